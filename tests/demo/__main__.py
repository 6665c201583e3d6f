"""The user story through the real command, SDK and shell. Only the model is scripted."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import mini_agent
from mini_agent.errors import SandboxError
from mini_agent.sandbox import SandboxRunner
from mini_agent.tools import Boundary
from tests.support.command import COMMAND, clean_environment
from tests.support.files import tree
from tests.support.server import Reply, Server, bash, edit, read

SAMPLE = Path(__file__).with_name("project")
SCRIPT = [
    read("service.toml"),
    edit("service.toml", "port = 8080", "port = 9090"),
    "Done: the service now uses port 9090.",
    Reply(edit("service.toml", ":8080/", ":9090/"), bash("python check.py")),
    "The port and the health URL now both use 9090, and the check passes.",
]


def sandbox_options(workspace):
    try:
        asyncio.run(SandboxRunner(Boundary(workspace)).verify())
    except SandboxError:
        print("There is no sandbox on this machine, so the scripted commands run unconfined.")
        return ["--no-sandbox"]
    return []


def main():
    if "--installed" in sys.argv:
        package = Path(mini_agent.__file__).parent
        assert "site-packages" in package.parts
        assert (package / "py.typed").exists()
    print("The model is scripted: it is a local server that plays fixed replies, and needs no key.")
    print('It says "done" too early. Watch the check catch that.')
    with tempfile.TemporaryDirectory() as home, Server(*SCRIPT) as server:
        workspace = shutil.copytree(SAMPLE, Path(home, "project"))
        environment, original = clean_environment(home, server.url), tree(workspace)
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"

        def mini_agent_command(*arguments):
            print(f"\n$ mini-agent {shlex.join(arguments)}", flush=True)
            subprocess.run([*COMMAND, *arguments], cwd=workspace, env=environment, check=True)

        mini_agent_command(
            *("--allow-bash", *sandbox_options(workspace)),
            *("--check", "python check.py", "--protect", "check.py"),
            "Change the port to 9090 and run the checks",
        )
        assert (workspace / "service.toml").read_text().count("9090") == 2
        mini_agent_command("--diff")
        mini_agent_command("--undo")
        assert tree(workspace) == original


main()
