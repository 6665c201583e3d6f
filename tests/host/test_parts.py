"""The parts, put together by hand as the manual shows, keep the same promises."""

import asyncio

import pytest

from mini_agent import FileSession, run_agent, workspace_tools
from mini_agent.history import ChangeTracker, undo_last_run
from mini_agent.history.summary import summarize
from mini_agent.testing import FakeClient
from mini_agent.tools import Boundary, PlainRunner
from mini_agent.unattended import Check, run_checked
from tests.support.fakes import turn
from tests.support.files import tree
from tests.support.server import read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.jsonl"


@pytest.mark.threat("untracked-change")
async def test_what_a_check_writes_is_undone(workspace, path):
    boundary = Boundary(workspace)
    with FileSession(path) as session, ChangeTracker(session, boundary) as tracker:
        await tracker.start_run("task")
        await run_checked(
            check=Check("touch made", PlainRunner(workspace), boundary),
            client=FakeClient([turn("Done.")]),
            tools=tracker.track(workspace_tools(workspace)),
            user="task",
            session=session,
        )
        assert (await undo_last_run(tracker)).paths == ["made"]
    assert tree(workspace) == {}
    assert summarize(path).outcome == "undone"


@pytest.mark.parametrize(
    ("rounds", "listed"),
    [([turn("Done.")], "complete"), ([turn(read("."))], "stopped"), ([], "error")],
)
async def test_a_finished_run_is_listed_by_how_it_ended(workspace, path, rounds, listed):
    async def run():
        with FileSession(path) as session, ChangeTracker(session, Boundary(workspace)) as tracker:
            await tracker.start_run("task")
            client = FakeClient(rounds)
            await run_agent(client=client, tools=[], user="task", session=session, max_turns=1)

    await asyncio.gather(run(), return_exceptions=True)
    assert summarize(path).outcome == listed
