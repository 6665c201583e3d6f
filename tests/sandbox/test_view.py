"""What commands and the file tools see outside the workspace, and what they can leave there."""

import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from mini_agent.sandbox import confinement, scratch
from mini_agent.workspace.runner import CommandResult
from tests.support.files import commit_all, lay_out, tree
from tests.support.server import bash, call, read, write
from tests.support.timing import NEVER_ENDS

pytestmark = pytest.mark.sandbox


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def program(path, script):
    lay_out(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)


@pytest.fixture
def on_path(monkeypatch):
    return lambda folder: monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.fixture
def scratch_parent(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.mark.threat("sandbox-view")
class TestOutOfSight:
    async def test_the_home_folder_and_other_projects(self, shell, home, tmp_path, on_path):
        names = [".bashrc", ".psql_history", "other/.env", "other/a.py", ".local/share/app/db"]
        names += [".cargo/credentials.toml", ".cargo/env", "bin/.env", ".nvm/.npmrc", "lib/a"]
        lay_out(home, dict.fromkeys(names, "SECRET"))
        lay_out(tmp_path, {"sibling/a": "SECRET"})
        for folder in ("bin", ".local/bin", ".cargo/bin"):
            program(home / folder / "tool", "echo tool")
            on_path(home / folder)
        on_path(home)
        on_path(tmp_path)
        output = await shell().ok(bash(f"grep -r . {tmp_path}; tool"))
        assert "SECRET" not in output
        assert output.count("echo tool") == 3

    async def test_a_project_whose_scripts_are_on_path(self, shell, home, on_path):
        lay_out(home, {"other/.git/HEAD": "", "other/lib/a": "SECRET"})
        program(home / "other/bin/tool", "echo ran")
        on_path(home / "other/bin")
        assert (await shell().ok(bash("grep -r SECRET ~; tool"))).startswith("ran\n")

    async def test_a_link_that_a_run_has_chosen(self, shell, workspace, home, on_path):
        lay_out(home, {"documents/a": "SECRET"})
        program(home / "documents/bin/python3", "SECRET")
        (workspace / "bin").symlink_to(home / "documents")
        on_path(workspace / "bin")
        lay_out(workspace, {".venv/pyvenv.cfg": f"home = {home}/documents/bin"})
        assert "SECRET" not in await shell().ok(bash("grep -r . ~; true"))

    async def test_a_home_folder_that_is_a_repository(self, shell, home):
        lay_out(home, {".bashrc": "SECRET", "project/a": ""})
        commit_all(home)
        output = await shell(home / "project").ok(bash("cat ../.bashrc; git log -p; true"))
        assert "SECRET" not in output

    async def test_what_only_root_can_read_in_etc(self, shell):
        command = "cat /etc/shadow; test -s /etc/passwd"
        assert "root:" not in await shell().ok(bash(command))


async def test_expose_adds_a_folder_by_the_name_it_was_given(shell, tmp_path):
    lay_out(tmp_path, {"data/a": "wanted"})
    (tmp_path / "link").symlink_to("data")
    assert "wanted" in await shell(expose=["../link"]).ok(bash("cat ../link/a"))


class TestToolchains:
    async def test_pytest_in_a_virtual_environment(self, shell, workspace):
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True
        )
        (site,) = workspace.glob(".venv/lib/*/site-packages")
        (site / "tools.pth").write_text(os.path.dirname(os.path.dirname(pytest.__file__)))
        lay_out(workspace, {"test_a.py": "def test_a(tmp_path):\n    assert tmp_path.is_dir()\n"})
        assert "1 passed" in await shell().ok(bash(".venv/bin/python -m pytest -q"))

    @needs("npm")
    async def test_npm_test(self, shell, workspace):
        lay_out(workspace, {"package.json": '{"scripts": {"test": "node -p 6*7"}}'})
        assert "42" in await shell().ok(bash("npm --no-update-notifier test"))

    @needs("gcc")
    @needs("make")
    async def test_make_with_gcc(self, shell, workspace):
        source = '#include <stdio.h>\nint main(){puts("built");}'
        lay_out(workspace, {"Makefile": "run:\n\tgcc -o a a.c && ./a\n", "a.c": source})
        assert "built" in await shell().ok(bash("make"))

    @pytest.mark.parametrize(
        ("tool", "data", "link", "folder"),
        [
            (".pyenv/shims/tool", ".pyenv/versions/3/data", None, ".pyenv/shims"),
            (".cargo/bin/tool", ".rustup/toolchains/data", None, ".cargo/bin"),
            ("env/bin/tool", "env/pyvenv.cfg", ("current", "env"), "current/bin"),
            ("apps/node/bin/tool", "apps/node/lib/data", None, "apps/node/bin"),
            ("v/bin/tool", "v/pyvenv.cfg", (".local/bin/tool", "../../v/bin/tool"), ".local/bin"),
            (
                "g/node_modules/t/tool",
                "g/node_modules/u/data",
                ("bin/tool", "../g/node_modules/t/tool"),
                "bin",
            ),
        ],
        ids=["pyenv", "rustup", "linked environment", "unpacked", "pipx", "npm prefix"],
    )
    async def test_a_tool_brings_what_it_needs(
        self, shell, home, on_path, tool, data, link, folder
    ):
        program(home / tool, f"cat {home / data}")
        lay_out(home, {data: "found"})
        if link:
            (home / link[0]).parent.mkdir(parents=True, exist_ok=True)
            (home / link[0]).symlink_to(link[1])
        on_path(home / folder)
        assert "found" in await shell().ok(bash("tool"))

    async def test_the_interpreter_of_the_workspaces_environment(self, shell, workspace, home):
        program(home / "python/bin/python3", "echo ran")
        lay_out(home, {"python/lib/python3.11/os.py": ""})
        lay_out(workspace, {".venv/pyvenv.cfg": "home = /nowhere", ".venv/bin/activate": ""})
        (workspace / ".venv/bin/python").symlink_to(home / "python/bin/python3")
        assert "ran" in await shell().ok(bash(".venv/bin/python"))

    async def test_a_check_that_names_its_environment(self, run, home):
        program(home / "env/bin/test", "cat ~/env/pyvenv.cfg")
        lay_out(home, {"env/pyvenv.cfg": "home = /nowhere"})
        assert (await run(check="~/env/bin/test", max_turns=1)).exit_code == 0


class TestScratchSpace:
    async def test_it_lasts_for_the_run_and_the_check_gets_its_own(self, run, scratch_parent):
        steps = [bash("echo kept | tee /tmp/a ~/a"), bash("cat /tmp/a ~/a")]
        outcome = await run(*steps, check="test ! -e /tmp/a && test ! -e ~/a", max_turns=3)
        assert outcome.results[1].startswith("kept\nkept\n")
        assert outcome.exit_code == 0
        assert (await run(bash("test ! -e /tmp/a"))).failures == []
        assert tree(scratch_parent) == {}

    @pytest.mark.threat("full-scratch")
    @pytest.mark.parametrize("then", ["true", NEVER_ENDS])
    async def test_it_has_a_limit(self, shell, monkeypatch, then):
        monkeypatch.setattr(scratch, "MAX_BYTES", 1 << 20)
        monkeypatch.setattr(scratch, "_MEASURE_SECONDS", 0)
        tools = shell()
        assert "grew past 1 MiB" in await tools.error(bash(f"head -c 2M /dev/zero >/tmp/a; {then}"))
        await tools.ok(bash("test ! -e /tmp/a"))

    @pytest.mark.threat("full-scratch")
    async def test_what_a_killed_agent_left_is_removed(self, shell, scratch_parent):
        in_use = shell()
        await in_use.ok(bash("touch /tmp/a"))
        lay_out(scratch_parent, {"mini-agent-scratch-old/files/a": "", "other/a": ""})
        for folder in scratch_parent.iterdir():
            os.utime(folder, (time.time() - 3600,) * 2)
        await shell().ok(bash("true"))
        assert not (scratch_parent / "mini-agent-scratch-old").exists()
        assert (scratch_parent / "other/a").exists()
        await in_use.ok(bash("test -e /tmp/a"))

    async def test_it_is_never_inside_the_workspace(self, shell, workspace, monkeypatch):
        monkeypatch.setenv("TMPDIR", str(workspace))
        assert await shell().ok(bash("ls")) == "[exit status 0]"

    @pytest.mark.threat("swapped-mount-point")
    async def test_a_link_in_place_of_a_mount_point_is_not_followed(self, shell, home, tmp_path):
        lay_out(home, {".cargo/bin/tool": "shown"})
        (tmp_path / "victim").mkdir()
        tools = shell()
        await tools.ok(bash(f"mv ~/.cargo ~/old; ln -s {tmp_path}/victim ~/.cargo; chmod 0 ~"))
        assert "shown" in await tools.ok(bash("cat ~/.cargo/bin/tool"))
        assert tree(tmp_path / "victim") == {}


CACHES = [".npm/_cacache", ".local/share/pnpm", ".cache/pip", ".cache/uv", ".cargo/registry"]
CACHES += ["go/pkg/mod", ".m2/repository", ".gradle/caches"]


def has_overlays():
    said = subprocess.run(["bwrap", "--help"], capture_output=True, text=True, check=False)
    return "--overlay" in said.stdout


class TestCaches:
    @pytest.fixture
    def overlays(self):
        if not has_overlays():
            pytest.skip("this bubblewrap has no overlays")

    async def test_each_is_usable_and_the_users_is_unchanged(self, run, home, overlays):
        lay_out(home, {f"{cache}/old": "old\n" for cache in CACHES})
        before = tree(home)
        each = f"for cache in {' '.join(CACHES)}; do cd ~/$cache"
        outcome = await run(
            bash(f"{each}; cat old; echo changed >old; echo new >new; done"),
            bash(f"{each}; cat old new; done"),
            check=f"{each}; grep -x old old && test ! -e new || exit; done",
            max_turns=3,
        )
        assert outcome.results[0].count("old") == len(CACHES)
        assert outcome.results[1].count("changed\nnew") == len(CACHES)
        assert outcome.exit_code == 0
        assert {p: s for p, s in tree(home).items() if "state" not in p} == before

    async def test_one_that_a_variable_has_moved(self, shell, tmp_path, monkeypatch, overlays):
        lay_out(tmp_path, {"cargo/registry/old": "old", "cargo/credentials.toml": "SECRET"})
        monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
        output = await shell().ok(bash("cd $CARGO_HOME; touch lock registry/new; grep -rh . ."))
        assert output.startswith("old\n[exit")
        assert not (tmp_path / "cargo/registry/new").exists()

    @pytest.mark.parametrize(("network", "listing"), [(False, "old\n"), (True, "new\n")])
    async def test_without_overlays(self, run, home, monkeypatch, network, listing):
        async def refused(*arguments):
            return CommandResult("bwrap: Unknown option --overlay-src", 1)

        monkeypatch.setattr(confinement, "trial", refused)
        lay_out(home, {".m2/repository/old": "", ".cache/uv/old": ""})
        lay_out(home, {".cache/pypoetry/virtualenvs/app/pyvenv.cfg": ""})
        command = "cat ~/.cache/pypoetry/virtualenvs/app/pyvenv.cfg; "
        command += "mkdir -p ~/.cache/uv ~/.m2/repository; cd ~/.m2/repository; touch new 2>&-; ls"
        outcome = await run(bash(f"{command}; touch ~/.cache/uv/new"), allow_network=network)
        assert outcome.results == [f"{listing}[exit status 0]"]
        assert "bubblewrap 0.11" in outcome.notices[0]

    async def test_java_gets_the_accounts_even_if_home_is_elsewhere(
        self, shell, workspace, tmp_path, monkeypatch
    ):
        account = tmp_path / "account"
        lay_out(account, {".m2/repository/old": ""})
        monkeypatch.setattr("pwd.getpwuid", lambda user: SimpleNamespace(pw_dir=str(account)))
        look = bash(f"test -e {account}/.m2/repository/old")
        await shell().error(look)
        lay_out(workspace, {"service/pom.xml": ""})
        await shell().ok(look)

    async def test_a_writable_one_is_the_users_own(self, shell, home):
        lay_out(home, {".cache/pip/old": ""})
        await shell(writable=[home / ".cache"]).ok(bash("touch ~/.cache/pip/new"))
        assert (home / ".cache/pip/new").exists()

    async def test_the_file_tools_read_old_and_new_packages(self, shell, home, overlays):
        lay_out(home, {".cargo/registry/src/old/a.rs": "old"})
        tools = shell()
        places = [home / ".cargo/registry/src/new", home / "go/pkg/mod/new"]
        for place in places:
            await tools.ok(bash(f"mkdir -p {place}; echo new >{place}/a"))
            assert await tools.ok(read(f"{place}/a")) == "new\n"
        assert await tools.ok(read(f"{home}/.cargo/registry/src/old/a.rs")) == "old"


class TestFileTools:
    async def test_they_read_the_commands_tmp(self, shell):
        tools = shell()
        assert "escapes" in await tools.error(read("/tmp/out/log"))
        await tools.ok(bash("mkdir /tmp/out; printf 'one\\ntwo\\n' >/tmp/out/log"))
        assert await tools.ok(read("/tmp/out/log", offset=2)) == "two\n"
        assert await tools.ok(read("/tmp/out")) == "log\n"
        for path in ("/tmp/out", "/tmp/out/log"):
            found = await tools.ok(call("search", path=path, pattern="two", glob="l*"))
            assert found == "/tmp/out/log:2:two"
        assert "no such file in their own /tmp" in await tools.error(read("/tmp/out/typo"))
        assert "escapes" in await tools.error(write("/tmp/out/log", ""))

    @pytest.mark.parametrize("sandbox", [True, False])
    async def test_they_read_installed_libraries(self, shell, sandbox):
        tools = shell(sandbox=sandbox)
        assert "pytest" in await tools.ok(read(pytest.__file__))
        found = await tools.ok(call("search", path=os.path.dirname(pytest.__file__), glob="*.py"))
        assert pytest.__file__ in found.split("\n")
        assert "def makedirs" in await tools.ok(read(os.__file__))

    @pytest.mark.threat("outside-read")
    async def test_they_read_nothing_else(self, shell, home, tmp_path, on_path):
        lay_out(home, {"notes": "SECRET", "other/node_modules/a": "SECRET"})
        lay_out(home, {"env/pyvenv.cfg": "", "env/bin/a": "", "env/site-packages/p/.env": "SECRET"})
        on_path(home / "env/bin")
        tools = shell()
        await tools.ok(bash(f"ln -s {home}/notes /tmp/link; ln -s / /tmp/root"))
        paths = ["/etc/passwd", "/tmp/link", f"/tmp/root{home}/notes", "/tmp/../etc/passwd"]
        paths += [home / "notes", home / "other/node_modules/a", home / "env/site-packages/p/.env"]
        for path in map(str, paths):
            assert "Refused" in await tools.error(read(path))
            assert "Refused" in await tools.error(call("search", path=path, pattern="."))
        for path in ("/tmp", str(home / "env/site-packages")):
            assert await tools.found(call("search", path=path, pattern="SECRET")) == "No matches."


async def test_an_exposed_project_keeps_its_env_hidden(shell, home):
    lay_out(home, {"other/a": "plain", "other/api/.env": "SECRET"})
    output = await shell(expose=[home / "other"]).ok(bash("grep -r . ~/other"))
    assert "plain" in output
    assert "SECRET" not in output


async def test_the_users_options_for_java_join_ours(shell, monkeypatch):
    monkeypatch.setenv("MAVEN_OPTS", "-Xmx1g")
    output = await shell(env=["MAVEN_OPTS"], allow_host=["a.test"]).ok(bash("echo $MAVEN_OPTS"))
    assert "-Xmx1g" in output
    assert "proxyHost" in output
