"""Every target here is a file, folder or socket that the test has made."""

import os
import re
import socket
import sys
import time

import pytest

from mini_agent import MiniAgentError
from mini_agent.sandbox import arguments, launch
from tests.support.files import HOLD_LOCK, commit_all, lay_out, lock_is_free, tree
from tests.support.server import bash
from tests.support.timing import NEVER_ENDS

pytestmark = pytest.mark.sandbox


@pytest.mark.threat("sandbox-writes")
class TestWrites:
    async def test_only_the_workspace_and_named_folders_are_writable(self, shell, workspace, home):
        lay_out(home, {"cache/old": "", "shown/old": ""})
        tools = shell(writable=[home / "cache"], expose=[home / "shown"])
        await tools.ok(bash("touch here ~/cache/there ~/scratch"))
        assert "--writable" in await tools.error(bash("touch ~/shown/new"))
        await tools.error(bash("touch /usr/new || touch /new"))
        assert set(tree(workspace)) == {"here"}
        assert set(tree(home)) == {"cache", "cache/old", "cache/there", "shown", "shown/old"}

    @pytest.mark.parametrize(
        "command",
        [
            "mv .git g",
            "echo >sub/.git",
            "touch tests/new",
            "rm -r tests",
            "ln tests/t l && echo >l",
        ],
    )
    async def test_git_and_protected_paths_are_read_only(self, shell, workspace, command):
        lay_out(workspace, dict.fromkeys([".git/config", "sub/.git", "tests/t"], "kept"))
        before = tree(workspace, with_git=True)
        await shell(protect=["tests"]).error(bash(command))
        assert tree(workspace, with_git=True) == before


@pytest.mark.threat("renamed-parent")
async def test_the_folder_above_a_protected_path_stays_where_it_is(shell, workspace):
    lay_out(workspace, {"p/q/tests/t": "", "p/a": ""})
    tools = shell(protect=["p/q/tests"])
    assert "holds a guarded path" in await tools.error(bash("mv p other"))
    await tools.error(bash("mv p/q p/other"))
    await tools.ok(bash("perl -e 'rename q(p/a), q(a) or die'"))


async def test_the_users_git_folder_cannot_be_moved(run, workspace):
    lay_out(workspace, {"a": ""})
    commit_all(workspace)
    assert "the user's repository" in (await run(bash("mv .git other"))).failures[0]


async def test_read_only(shell):
    assert "Read-only file system" in await shell(read_only=True).error(bash("touch a"))


@pytest.mark.threat("sandbox-secrets")
class TestSecrets:
    async def test_environment_files_stay_hidden_wherever_they_go(self, shell, workspace):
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

    async def test_credentials_and_the_store_stay_out_of_an_exposed_home(self, shell, home):
        names = [".ssh/id", ".netrc", ".local/state/mini-agent/s", ".config/mini-agent/config.toml"]
        lay_out(home, dict.fromkeys(names, "SECRET"))
        lay_out(home, {".ssh/known_hosts": "known", "notes": "plain"})
        output = await shell(expose=[home, home / ".ssh/known_hosts"]).ok(bash("grep -rh . ~"))
        assert "SECRET" not in output
        assert "known" in output
        assert "plain" in output

    async def test_a_writable_home_cannot_free_a_secret_or_plant_settings(self, shell, home):
        lay_out(home, {".config/gh/hosts.yml": "SECRET"})
        tools = shell(home)
        await tools.error(bash("mv .config moved"))
        await tools.error(bash("mkdir -p .config/mini-agent; touch .config/mini-agent/config.toml"))
        assert not (home / ".config/mini-agent/config.toml").exists()

    async def test_git_diff_works_and_does_not_print_a_committed_secret(self, shell, workspace):
        lay_out(workspace, {".env": "SECRET\n", "a": "old\n"})
        commit_all(workspace)
        output = await shell().ok(bash("echo new >a; git diff; git log -p"))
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
    async def test_the_hosts_tmp_is_out_of_sight(self, shell, tmp_path):
        (tmp_path / "file").touch()
        await shell().ok(bash(f"test ! -e {tmp_path}/file"))

    async def test_a_socket_anywhere_else_is_covered(self, shell, tmp_path_factory, monkeypatch):
        path = str(tmp_path_factory.mktemp("s") / "s")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
            listener.listen()
            connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"
            monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{os.path.dirname(path)}")
            output = await shell().error(bash(f'ls {path} && {sys.executable} -c "{connect}"'))
        assert re.search("Connection refused|Permission denied", output)


@pytest.mark.threat("sandbox-isolation")
class TestIsolation:
    async def test_no_network_unless_it_is_allowed(self, shell, server):
        connect = bash(f"exec 3<>/dev/tcp/127.0.0.1/{server.server_port}")
        assert "--allow-host localhost:PORT" in await shell().error(connect)
        await shell(allow_network=True).ok(connect)

    async def test_no_capabilities_and_no_sight_of_the_agent(self, shell):
        command = f"grep CapEff /proc/self/status; test ! -e /proc/{os.getpid()}/environ"
        assert "CapEff:\t0000000000000000" in await shell().ok(bash(command))

    async def test_a_daemon_dies_with_the_call(self, shell, workspace):
        await shell().ok(bash(f"{HOLD_LOCK}; setsid {NEVER_ENDS} >/dev/null 2>&1 & sleep 0.1"))
        assert lock_is_free(workspace)


async def test_a_history_file_that_links_to_dev_null_breaks_nothing(shell, home):
    (home / ".bash_history").symlink_to("/dev/null")
    assert (
        await shell(expose=[home]).ok(bash("echo x >/dev/null; cat /dev/null")) == "[exit status 0]"
    )


@pytest.mark.threat("sandbox-secrets", "hidden-workspace")
async def test_a_workspace_in_a_hidden_folder_does_not_uncover_it(shell, home):
    lay_out(home, {".codex/auth": "SECRET", ".codex/work/a": "mine"})
    with pytest.raises(MiniAgentError, match="which is hidden"):
        await shell(home / ".codex/work")(bash("true"))
    output = await shell(home / ".codex/work", expose=["."]).ok(bash("touch b; grep -r . .."))
    assert ("SECRET" in output, "mine" in output) == (False, True)


@pytest.mark.threat("vanished-mount")
async def test_a_path_that_vanishes_before_it_is_covered_fails_no_command(shell, home, monkeypatch):
    (home / ".netrc").touch()
    tools, real = shell(expose=[home]), launch.wrap

    def remove_after_planning(*arguments):
        line = real(*arguments)
        (home / ".netrc").unlink(missing_ok=True)
        return line

    monkeypatch.setattr(launch, "wrap", remove_after_planning)
    assert await tools.ok(bash("echo once")) == "once\n[exit status 0]"


async def test_a_socket_bound_by_a_relative_name_is_covered(shell, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s")
        await shell().ok(bash("test ! -S s"))


async def test_placeholders_parse(shell, home):
    lay_out(home, {".claude.json": "SECRET", ".m2/settings.xml": "SECRET"})
    output = await shell(expose=[home]).ok(bash("cat ~/.claude.json ~/.m2/*"))
    assert output.startswith("{}\n<settings/>\n")


@pytest.mark.threat("many-mounts")
async def test_thousands_of_secrets_are_hidden_and_their_neighbours_are_not(shell, workspace):
    lay_out(workspace, {f"p{number}/.env": "SECRET" for number in range(3100)})
    lay_out(workspace, {"p7/a": "plain", "folder/.env/prod": "SECRET"})
    command = "umount p7/.env; echo >p7/.env; grep -rl SECRET .; cat p7/a; yes | head -1"
    output = await shell().ok(bash(f"{command}; grep CapEff /proc/self/status"))
    assert "plainy\nCapEff:\t0000000000000000" in output
    assert "./p" not in output
    assert "./folder" not in output
    assert (workspace / "p7/.env").read_text() == "SECRET"


@pytest.mark.threat("many-mounts")
async def test_more_mounts_than_bubblewrap_takes_are_an_error(shell, monkeypatch):
    monkeypatch.setattr(arguments, "_MAX_ARGUMENTS", 10)
    with pytest.raises(MiniAgentError, match="smaller --workspace"):
        await shell()(bash("true"))


@pytest.mark.threat("fork-bomb")
async def test_the_number_of_processes_is_limited(shell, monkeypatch):
    monkeypatch.setattr(launch, "MAX_PROCESSES", 321)
    assert (await shell().ok(bash("ulimit -H -u"))).startswith("321\n")


async def test_the_users_own_start_up_file_still_runs(shell, workspace, monkeypatch):
    lay_out(workspace, {"start up": "greeting=hello"})
    monkeypatch.setenv("BASH_ENV", str(workspace / "start up"))
    assert "hello" in await shell(env=["BASH_ENV"]).ok(bash("echo $greeting"))
