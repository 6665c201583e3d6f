import pytest

from mini_agent import FileSession, allow_all, run_agent, workspace_tools
from mini_agent.history import ChangeTracker, Store, session_diff, undo_last_run
from mini_agent.tools import Boundary
from tests.support.fakes import results, turn


class History:
    """A session that is opened anew for each step, as by one command after another."""

    def __init__(self, workspace, path):
        self.workspace, self.path = workspace, path

    async def run(self, *steps):
        """A step is a call, or a function that stands for a person at work between two calls."""

        def rounds():
            for step in steps:
                if callable(step):
                    step()
                else:
                    yield turn(step)
            yield turn("done")

        class Lazily:
            pending = rounds()

            async def stream(self, request):
                for event in next(self.pending):
                    yield event

        with (
            FileSession(self.path) as session,
            ChangeTracker(session, Boundary(self.workspace)) as tracker,
        ):
            await tracker.start_run("task")
            result = await run_agent(
                client=Lazily(),
                tools=tracker.track(workspace_tools(self.workspace, sandbox=False)),
                user="task",
                max_turns=100,
                before_tool_call=allow_all,
                session=session,
            )
            self.results = results(result.new_messages)
            return [change.path for change in tracker.net_changes()]

    async def undo(self, **options):
        boundary = Boundary(self.workspace, **options)
        with FileSession(self.path) as session, ChangeTracker(session, boundary) as tracker:
            return await undo_last_run(tracker)

    def diff(self, **options):
        with FileSession(self.path) as session:
            return session_diff(session.notes, Store().blobs, **options)


@pytest.fixture
def history(workspace, tmp_path):
    return History(workspace, tmp_path / "session.jsonl")
