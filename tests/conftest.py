import asyncio
import functools
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import tests.support.site.sitecustomize  # noqa: F401 - it confines this process to loopback
from mini_agent import Host, Settings, load_session, redaction, workspace_tools
from mini_agent.errors import SandboxError
from mini_agent.sandbox import SandboxRunner
from mini_agent.tools import Boundary
from tests.support.command import Agent
from tests.support.fakes import Scripted, Toolbox, results
from tests.support.server import Server

pytest_plugins = ["tests.threats.results"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

for name in list(os.environ):
    if name.upper().startswith(("ANTHROPIC_", "XDG_", "GIT_")) or name.upper().endswith("_PROXY"):
        del os.environ[name]


def pytest_runtest_setup(item):
    if item.get_closest_marker("sandbox") and (reason := _why_no_sandbox()):
        pytest.skip(reason)


@functools.cache
def _why_no_sandbox():
    with tempfile.TemporaryDirectory() as folder:
        try:
            asyncio.run(SandboxRunner(Boundary(folder)).verify())
        except SandboxError as error:
            return str(error)[:80]
    return ""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("NO_COLOR", raising=False)
    return folder


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", [])


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path.resolve() / "work"
    folder.mkdir()
    return folder


@pytest.fixture
def tools(workspace):
    return Toolbox(workspace_tools(workspace, sandbox=False))


@pytest.fixture
def server():
    with Server() as server:
        yield server
    assert server.refusals == []


@pytest.fixture
def agent(workspace, home, server, monkeypatch, capfdbinary, request):
    agent = Agent(workspace, home, server, monkeypatch, capfdbinary, request.node.nodeid)
    yield agent
    for process in agent.started:
        with process:
            process.kill()


@pytest.fixture
def shell(workspace):
    return lambda root=workspace, **options: Toolbox(workspace_tools(root, **options))


@pytest.fixture
def run(workspace, tmp_path):
    """One run of a session, through a new host. The outcome also gets `results` and `messages`."""

    async def run(*steps, **settings):
        defaults = {"workspace": workspace, "session": tmp_path / "session.jsonl"}
        defaults |= {"allow_bash": True, "max_turns": 100}
        async with Host(Settings(**defaults | settings), client=Scripted(steps)) as host:
            known = len(load_session(host.settings.session)) if host.settings.session else 0
            outcome = await host.run("task")
            outcome.messages = host.messages[known:]
        outcome.results = [result.content for result in results(outcome.messages)]
        outcome.failures = [r.content for r in results(outcome.messages) if r.is_error]
        return outcome

    return run
