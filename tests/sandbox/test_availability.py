import sys

import pytest

from mini_agent import MiniAgentError, workspace_tools
from mini_agent.errors import SandboxError
from tests.support.fakes import Toolbox
from tests.support.files import lay_out
from tests.support.server import bash, write


def fake_bubblewrap(folder, script):
    lay_out(folder, {"bwrap": f"#!/bin/sh\n{script}\n"})
    (folder / "bwrap").chmod(0o755)
    return str(folder)


async def assert_no_fallback(workspace, cause):
    tools = Toolbox(workspace_tools(workspace))
    await tools.ok(write("file", "needs no sandbox"))
    with pytest.raises(SandboxError, match=f"{cause}.*--no-sandbox"):
        await tools(bash(": >ran"))
    assert not (workspace / "ran").exists()


@pytest.fixture(autouse=True)
def linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")


@pytest.mark.threat("no-sandbox")
class TestTheLibraryNeverFallsBack:
    async def test_not_installed(self, workspace, home, monkeypatch):
        monkeypatch.setenv("PATH", str(home))
        await assert_no_fallback(workspace, "not installed")

    async def test_namespaces_forbidden(self, workspace, home, monkeypatch):
        script = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
        monkeypatch.setenv("PATH", fake_bubblewrap(home, script))
        await assert_no_fallback(workspace, "uid map.*bwrap-userns-restrict.*sysctl.*container")

    async def test_macos(self, workspace, monkeypatch):
        tools = Toolbox(workspace_tools(workspace))
        monkeypatch.setattr(sys, "platform", "darwin")
        with pytest.raises(SandboxError, match=r"macOS.*--no-sandbox"):
            await tools(bash(":"))


@pytest.mark.threat("planted-sandbox")
async def test_a_bwrap_in_the_workspace_is_never_run(workspace, monkeypatch):
    monkeypatch.setenv("PATH", fake_bubblewrap(workspace / ".venv/bin", f": >{workspace}/ran"))
    await assert_no_fallback(workspace, "outside the workspace")


def test_a_writable_folder_must_exist(workspace):
    with pytest.raises(MiniAgentError, match="--writable"):
        workspace_tools(workspace, writable=["absent"])


@pytest.mark.threat("planted-sandbox")
async def test_nor_is_one_in_a_writable_folder(workspace, home, monkeypatch):
    monkeypatch.setenv("PATH", fake_bubblewrap(home / "bin", f": >{workspace}/ran"))
    with pytest.raises(SandboxError, match="not installed"):
        await Toolbox(workspace_tools(workspace, writable=[home / "bin"]))(bash("true"))
    assert not (workspace / "ran").exists()


@pytest.mark.threat("planted-sandbox")
@pytest.mark.sandbox
async def test_bubblewrap_loads_no_library_that_a_command_can_write(shell, workspace, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(workspace / "build"))
    output = await shell().ok(bash("echo $LD_LIBRARY_PATH; grep -c LD_ /proc/1/environ; true"))
    assert output.startswith(f"{workspace}/build\n0\n")
