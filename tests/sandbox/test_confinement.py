"""Every target here is a file, folder or socket that the test has made."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mini_agent import MiniAgentError, workspace_tools
from mini_agent.sandbox import mounts, runner
from mini_agent.workspace.boundary import ENV_TEMPLATES
from tests.support.fakes import Toolbox
from tests.support.files import HOLD_LOCK, commit_all, git, lay_out, tree, wait_for_no_orphan
from tests.support.server import bash

pytestmark = pytest.mark.sandbox


@pytest.fixture
def shell(workspace):
    return lambda root=workspace, **options: Toolbox(workspace_tools(root, **options))


@pytest.fixture
def visible(monkeypatch):
    """pytest's folders are under /tmp. This makes them stand for any other part of the host."""
    monkeypatch.setattr(mounts, "PRIVATE_FOLDERS", ("/run",))


@pytest.mark.threat("sandbox-writes")
class TestWrites:
    async def test_only_the_workspace_and_named_folders_are_writable(
        self, shell, workspace, home, visible
    ):
        (home / "cache").mkdir()
        tools = shell(writable=[home / "cache"])
        await tools.ok(bash("touch here ~/cache/there"))
        assert "sandbox probably caused this" in await tools.error(bash("touch ~/nowhere"))
        assert (set(tree(workspace)), set(tree(home))) == ({"here"}, {"cache", "cache/there"})

    @pytest.mark.parametrize(
        "command",
        [
            "echo x >.git/config",
            "mv .git g",
            "touch sub/.git/x",
            "touch tests/new",
            "rm -r tests",
            "ln tests/t l && echo x >l",
            "touch tests/w/x",
        ],
    )
    async def test_git_and_protected_paths_are_read_only(self, shell, workspace, command):
        lay_out(
            workspace,
            dict.fromkeys([".git/config", "sub/.git/config", "tests/t", "tests/w/k"], "kept"),
        )
        before = tree(workspace)
        await shell(protect=["tests"], writable=["tests/w"]).error(bash(command))
        assert (tree(workspace), (workspace / ".git/config").read_text()) == (before, "kept")


async def test_read_only(shell):
    assert "Read-only file system" in await shell(read_only=True).error(bash("touch a"))


@pytest.mark.threat("sandbox-secrets")
class TestSecrets:
    async def test_environment_files_stay_hidden_wherever_they_go(self, shell, workspace, visible):
        names = [".env", "a/node_modules/b/.env.local", "c/.env/prod", "../.env"]
        lay_out(workspace, dict.fromkeys(names, "SECRET") | {".env.example": "template"})
        tools = shell()
        time.sleep(0.05)  # Lets the folders' times settle, so that their listings are reused.
        for command in ("mv a moved; ln .env copy; echo x >.env", "true", "true"):
            output = (await tools(bash(f"{command}; cat ../.env; grep -r . ."))).content
            assert ("SECRET" in output, "template" in output) == (False, True)
        lay_out(workspace, {"moved/.env": "SECRET"})
        assert "--expose" in await tools.ok(bash("cat moved/.env"))
        assert (workspace / ".env").read_text() == "SECRET"

    async def test_credentials_and_the_store_are_out_of_sight(self, shell, home, visible):
        names = [".ssh/id", ".netrc", ".local/state/mini-agent/s", ".config/mini-agent/config.toml"]
        lay_out(
            home, dict.fromkeys(names, "SECRET") | {".ssh/known_hosts": "known", "notes": "plain"}
        )
        output = await shell(expose=[home / ".ssh/known_hosts"]).ok(bash("grep -rh . ~"))
        assert ("SECRET" in output, "known" in output, "plain" in output) == (False, True, True)

    async def test_a_writable_home_cannot_free_a_secret_or_plant_settings(self, shell, home):
        lay_out(home, {".config/gh/hosts.yml": "SECRET"})
        tools = shell(home)
        await tools.error(bash("mv .config moved"))
        await tools.error(bash("mkdir -p .config/mini-agent; touch .config/mini-agent/config.toml"))
        assert not (home / ".config/mini-agent/config.toml").exists()

    async def test_git_diff_works_and_does_not_print_a_committed_secret(self, shell, workspace):
        lay_out(workspace, {".env": "SECRET\n", "a": "old\n"})
        commit_all(workspace)
        output = await shell().ok(bash("echo new >a; git diff"))
        assert ("SECRET" in output, "+new" in output) == (False, True)

    async def test_a_folder_that_cannot_be_searched_is_covered(self, shell, workspace, monkeypatch):
        lay_out(workspace, {"locked/.env": "SECRET"})
        tools, scandir = shell(), os.scandir

        def refuse(path):
            if path.endswith("locked"):
                raise PermissionError
            return scandir(path)

        with monkeypatch.context() as patch:
            patch.setattr(os, "scandir", refuse)
            assert "SECRET" not in (await tools(bash("cat locked/.env"))).content


async def test_an_exposed_file_is_there(shell, workspace):
    lay_out(workspace, {".env": "wanted"})
    assert "wanted" in await shell(expose=[".env"]).ok(bash("cat .env"))


@pytest.mark.threat("sandbox-sockets")
class TestScratchAndSockets:
    async def test_tmp_is_private_and_lasts_one_command(self, shell, home):
        tools = shell()
        (home / "file").touch()
        await tools.ok(bash(f"mkdir -p {home} && test ! -e {home}/file && touch {home}/mine"))
        await tools.ok(bash(f"test ! -e {home}/mine"))

    async def test_a_socket_anywhere_else_is_covered(self, shell, tmp_path_factory, visible):
        path = str(tmp_path_factory.mktemp("s") / "s")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
            listener.listen()
            connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"
            assert "[Errno" in await shell().error(bash(f'{sys.executable} -c "{connect}"'))


@pytest.mark.threat("sandbox-isolation")
class TestIsolation:
    async def test_no_network_unless_it_is_allowed(self, shell, server):
        connect = bash(f"exec 3<>/dev/tcp/127.0.0.1/{server.server_port}")
        assert "--allow-network" in await shell().error(connect)
        await shell(allow_network=True).ok(connect)

    async def test_no_capabilities_and_no_sight_of_the_agent(self, shell):
        command = f"grep CapEff /proc/self/status; test ! -e /proc/{os.getpid()}/environ"
        assert "CapEff:\t0000000000000000" in await shell().ok(bash(command))

    async def test_a_daemon_dies_with_the_call(self, shell, workspace):
        await shell().ok(bash(f"{HOLD_LOCK}; setsid sleep 10 >/dev/null 2>&1 & sleep 0.1"))
        wait_for_no_orphan(workspace)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


class TestToolchains:
    async def test_pytest_in_a_virtual_environment(self, shell, workspace, tmp_path, monkeypatch):
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True
        )
        (site,) = workspace.glob(".venv/lib/*/site-packages")
        (site / "tools.pth").write_text(os.path.dirname(os.path.dirname(pytest.__file__)))
        lay_out(workspace, {"test_a.py": "def test_a(tmp_path):\n    assert tmp_path.is_dir()\n"})
        assert "1 passed" in await shell().ok(bash(".venv/bin/python -m pytest -q"))

    @needs("npm")
    async def test_npm_test(self, shell, workspace):
        lay_out(
            workspace,
            {
                "package.json": '{"scripts": {"test": "node -p 6*7"}}',
                ".npmrc": "update-notifier=false",
            },
        )
        assert "42" in await shell().ok(bash("npm test"))

    @needs("gcc")
    @needs("make")
    async def test_make_with_gcc(self, shell, workspace):
        lay_out(
            workspace,
            {
                "Makefile": "run:\n\tgcc -o a a.c && ./a\n",
                "a.c": '#include <stdio.h>\nint main(){puts("built");}',
            },
        )
        assert "built" in await shell().ok(bash("make"))

    async def test_git_status_and_diff_also_in_a_worktree(self, shell, workspace, tmp_path):
        lay_out(workspace, {"a": "old\n", "package/a": "old\n"})
        commit_all(workspace)
        git(workspace, "worktree", "add", "-q", tmp_path / "side")
        for root in (workspace, tmp_path / "side", workspace / "package"):
            output = await shell(root).ok(bash("echo new >a; git status --short && git diff"))
            assert (" M a\n" in output, "+new" in output) == (True, True)

    async def test_a_program_on_path_under_tmp(self, shell, tmp_path, monkeypatch):
        lay_out(
            tmp_path,
            {
                "env/pyvenv.cfg": "",
                "env/data": "found",
                "env/bin/tool": f"#!/bin/sh\ncat {tmp_path}/env/data",
            },
        )
        (tmp_path / "env/bin/tool").chmod(0o755)
        (tmp_path / "current").symlink_to("env")
        monkeypatch.setenv("PATH", f"{tmp_path}/current/bin:{os.environ['PATH']}")
        assert "found" in await shell().ok(bash("tool"))


async def test_a_history_file_that_links_to_dev_null_breaks_nothing(shell, home, visible):
    (home / ".bash_history").symlink_to("/dev/null")
    assert await shell().ok(bash("echo x >/dev/null; cat /dev/null")) == "[exit status 0]"


@pytest.mark.threat("sandbox-secrets", "hidden-workspace")
async def test_a_workspace_in_a_hidden_folder_does_not_uncover_it(shell, home):
    lay_out(home, {".codex/auth": "SECRET", ".codex/work/a": "mine"})
    with pytest.raises(MiniAgentError, match="which is hidden"):
        await shell(home / ".codex/work")(bash("true"))
    output = await shell(home / ".codex/work", expose=["."]).ok(bash("touch b; grep -r . .."))
    assert ("SECRET" in output, "mine" in output) == (False, True)


@pytest.mark.threat("vanished-mount")
async def test_a_path_that_vanishes_before_it_is_covered_fails_no_command(
    shell, home, visible, monkeypatch
):
    (home / ".netrc").touch()
    tools, real = shell(), runner.to_arguments

    def remove_after_planning(plan):
        (home / ".netrc").unlink(missing_ok=True)
        return real(plan)

    monkeypatch.setattr(runner, "to_arguments", remove_after_planning)
    assert await tools.ok(bash("echo once")) == "once\n[exit status 0]"


async def test_a_socket_bound_by_a_relative_name_is_covered(shell, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s")
        await shell().ok(bash("test ! -S s"))


async def test_placeholders_parse_and_caches_go_to_tmp(shell, home, visible):
    lay_out(home, {".claude.json": "SECRET", ".m2/settings.xml": "SECRET"})
    output = await shell().ok(bash("cat ~/.claude.json ~/.m2/*; echo $GOCACHE"))
    assert output.startswith("{}\n<settings/>\n/tmp/")


@pytest.mark.parametrize(
    ("said", "hint"), [("ModuleNotFoundError", None), ("KEY is not in .env", "--expose")]
)
async def test_the_sandbox_is_blamed_only_with_reason(shell, said, hint):
    output = await shell().error(bash(f"echo {said}; false"))
    assert hint in output if hint else "sandbox" not in output


def test_git_diffs_the_same_templates_that_the_boundary_shows():
    attributes = Path(runner.__file__).with_name("gitattributes").read_text()
    assert set(re.findall(r"\.env\.(\w+) diff", attributes)) == ENV_TEMPLATES


async def test_a_git_link_does_not_bring_a_private_folder_into_sight(shell, workspace, tmp_path):
    lay_out(tmp_path, {"private/note": ""})
    (workspace / ".git").symlink_to(tmp_path / "private")
    await shell().ok(bash("test ! -e .git/note"))
