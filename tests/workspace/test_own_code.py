"""Nothing that a run writes is executed by a later start of the agent."""

import os
import site
import subprocess
import sys
from pathlib import Path

import pytest

import mini_agent
from mini_agent import MiniAgentError
from mini_agent.workspace.own_code import IMPORTED_NAMES
from tests.support.command import wait_until
from tests.support.files import lay_out, tree
from tests.support.server import bash, write
from tests.support.timing import NEVER_ENDS, kill_during_command

PAYLOAD = "import os; open(os.environ['HOME'] + '/escaped', 'w').close()"


@pytest.fixture
def installed(workspace, agent):
    """The agent in the workspace's `.venv`, with the project's `src` installed editable."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    (packages,) = workspace.glob(".venv/lib/*/site-packages")
    (packages / "agent.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    (packages / "project.pth").write_text(str(workspace / "src"))
    lay_out(workspace, {"src/app.py": ""})
    command = [workspace / ".venv/bin/python", "-P", "-c", "from mini_agent.main import run; run()"]
    return command, packages.relative_to(workspace)


@pytest.mark.threat("own-code")
def test_the_file_tools_refuse_and_say_why(agent, server, workspace, installed):
    command, packages = installed
    names = [
        f"{packages}/a.pth",
        ".venv/bin/activate",
        "src/sitecustomize.py",
        "src/h2/__init__.py",
    ]
    server.script(*(write(name, PAYLOAD) for name in names), write("src/json.py", ""), "Done.")
    assert agent.process("task", command=command).code == 0
    *refused, ordinary = server.results()
    for result in refused:
        assert "mini-agent itself would run it" in str(result)
    assert "Created" in str(ordinary)


@pytest.mark.sandbox
@pytest.mark.threat("own-code")
def test_commands_cannot_write_there_either(agent, server, workspace, installed):
    command, packages = installed
    before = tree(workspace / ".venv")
    commands = [f"touch {packages}/a.pth", "mv .venv old", "touch src/usercustomize.py src/ok.py"]
    server.script(*map(bash, commands), "Done.")
    assert agent.process("--allow-bash", "task", command=command).code == 0
    assert all("mini-agent itself would run it" in str(result) for result in server.results())
    assert tree(workspace / ".venv") == before
    assert set(tree(workspace / "src")) == {"app.py", "ok.py", "usercustomize.py.disarmed"}


@pytest.mark.sandbox
def test_not_even_if_the_agent_is_killed(agent, server, workspace, installed):
    server.script(bash(f"touch src/usercustomize.py started; {NEVER_ENDS}"))
    process = agent.start("--allow-bash", "task", command=installed[0])
    kill_during_command(process, workspace)
    wait_until((workspace / "src/usercustomize.py.disarmed").exists)


@pytest.fixture
def imports_from(workspace, monkeypatch):
    """As with PYTHONPATH=lib, which comes before the standard library."""
    monkeypatch.setattr(sys, "path", [str(workspace / "lib"), *sys.path])
    lay_out(workspace, {"lib/app.py": "", "lib/html/index.html": "", "lib/shelve.py": "mine"})
    return workspace / "lib"


def runnable(folder, name):
    code = f"import importlib.machinery as m; print(m.PathFinder.find_spec({name!r}, ['{folder}']))"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return "origin=" in found.stdout


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("trick", "module"),
    [
        ("touch lib/re.py", "re"),
        ("touch lib/re.py; chmod 500 lib", "re"),
        ("touch lib/re.py lib/re.py.disarmed", "re"),
        ("touch lib/html/__init__.py", "html"),
        ("mkdir lib/rich; touch lib/rich/__init__.pyc", "rich"),
        ("mkdir p; touch p/__init__.py; ln -s ../p lib/anthropic", "anthropic"),
    ],
)
@pytest.mark.threat("own-code")
async def test_a_new_module_is_disarmed(shell, imports_from, trick, module):
    assert ".disarmed" in await shell().ok(bash(trick))
    assert not runnable(imports_from, module)


@pytest.mark.sandbox
@pytest.mark.parametrize(
    "trick",
    [
        "mkdir new; touch new/re.py; mv new build",
        "ln -s {other} build",
        f"touch re.py; {sys.executable} -I -m zipfile -c build re.py",
    ],
    ids=["folder", "link", "zip"],
)
@pytest.mark.threat("own-code")
async def test_an_import_folder_that_did_not_exist(shell, workspace, tmp_path, monkeypatch, trick):
    lay_out(tmp_path, {"other/re.py": ""})
    monkeypatch.setattr(sys, "path", [str(workspace / "build"), *sys.path])
    await shell().ok(bash(trick.format(other=tmp_path / "other")))
    assert not runnable(workspace / "build", "re")
    assert (tmp_path / "other/re.py").exists()


@pytest.mark.sandbox
@pytest.mark.threat("own-code")
async def test_a_plug_in_for_pydantic(shell, imports_from):
    lay_out(imports_from, {"app.egg-info/entry_points.txt": "[console_scripts]\n"})
    tools = shell()
    await tools.error(write("lib/hook-1.dist-info/entry_points.txt", ""))
    await tools.ok(bash("echo a = app:main >>lib/app.egg-info/entry_points.txt"))
    assert "disarmed" in await tools.ok(bash("echo [pydantic] >>lib/app.egg-info/entry_points.txt"))
    assert not (imports_from / "app.egg-info/entry_points.txt").exists()


@pytest.mark.sandbox
@pytest.mark.threat("own-code")
async def test_a_module_of_the_users_stays_and_other_work_goes_on(shell, imports_from):
    tools = shell()
    await tools.error(bash("echo >lib/shelve.py"))
    await tools.error(write(f"lib/__pycache__/shelve.{sys.implementation.cache_tag}.pyc", ""))
    assert "Sandbox" not in await tools.ok(bash("touch lib/new.py lib/html/new.html lib/re.txt"))
    assert (imports_from / "shelve.py").read_text() == "mine"


@pytest.mark.sandbox
@pytest.mark.threat("own-code")
async def test_a_link_to_the_agents_environment_is_put_back(shell, workspace, monkeypatch):
    (workspace / ".venv").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "argv", [str(workspace / ".venv/bin/mini-agent")])
    await shell().ok(bash("rm .venv; mkdir -p .venv/bin; touch .venv/bin/mini-agent"))
    assert os.readlink(workspace / ".venv") == sys.prefix


@pytest.mark.sandbox
@pytest.mark.parametrize("name", ["bwrap", "mini-agent"])
@pytest.mark.threat("own-code")
async def test_a_program_in_a_writable_folder_on_path(shell, home, monkeypatch, name):
    (home / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    await shell(writable=[home / "bin"]).ok(bash(f"cp /bin/true ~/bin/{name}; touch ~/bin/other"))
    assert set(tree(home / "bin")) == {f"{name}.disarmed", "other"}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.threat("own-code")
async def test_a_system_library_on_the_linkers_path(shell, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/lib:")
    tools = shell()
    await tools.error(write("libc.so.6", ""))
    await tools.ok(write("libproject.so.1", ""))


@pytest.mark.threat("own-code")
async def test_a_start_with_dash_m_imports_from_the_workspace(shell, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    sys.modules["__main__"].__spec__ = type("Spec", (), {"name": "mini_agent.__main__"})
    await shell().error(write("mini_agent.py", PAYLOAD))


async def test_a_workspace_inside_the_interpreters_prefix_is_writable(shell, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    await shell().ok(write("a", ""))


@pytest.mark.threat("own-code")
def test_the_installation_cannot_be_made_writable(shell):
    with pytest.raises(MiniAgentError, match="mini-agent itself"):
        shell(writable=[Path(mini_agent.__file__).parent])


RECORD_IMPORTS = """
import asyncio, pkgutil, sys

class Recorder:
    def find_spec(self, name, path, target=None):
        if path is None:
            print("imports", name, file=sys.stderr)

sys.meta_path.insert(0, Recorder())
import mini_agent, mini_agent.main
for module in pkgutil.walk_packages(mini_agent.__path__, "mini_agent."):
    if not module.name.endswith("__main__"):
        __import__(module.name)
import genai_prices, dulwich.config, pathspec, rapidfuzz.process, re2, rich.syntax
mini_agent.main.main(["task"])
"""


def test_every_module_that_the_agent_looks_for_is_guarded(agent, server, workspace):
    server.script(write("a", ""), "Done.")
    done = agent.process("-P", "-c", RECORD_IMPORTS, command=[sys.executable])
    names = {line.split()[1] for line in done.err.splitlines() if line.startswith("imports ")}
    assert "anthropic" in names
    unguarded = names - IMPORTED_NAMES - sys.stdlib_module_names
    assert {name for name in unguarded if not name.startswith("_sysconfig")} == set()
