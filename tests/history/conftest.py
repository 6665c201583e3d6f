import errno
import os
from contextlib import contextmanager, suppress
from unittest.mock import patch

import pytest

from mini_agent import FileSession, Host, Settings, load_session
from mini_agent.history import ChangeTracker, Store, redo_last_undo, session_diff, undo_last_run
from mini_agent.history.store import PENDING
from mini_agent.tools import Boundary
from mini_agent.workspace import index
from tests.support.fakes import Scripted, results


class Killed(BaseException):
    pass


class History:
    """A session that is opened anew for each step, as by one command after another."""

    def __init__(self, workspace, path):
        self.workspace, self.path = workspace, path
        self.settings = {"no_sandbox": True}

    async def run(self, *steps, **settings):
        """Returns the files that the patch carries. The rest is in `outcome` and `results`."""
        settings = Settings(
            workspace=self.workspace,
            session=self.path,
            allow_bash=True,
            max_turns=100,
            **self.settings | settings,
        )
        async with Host(settings, client=Scripted(steps)) as host:
            self.outcome = await host.run("task")
        self.results = results(load_session(self.path))
        return self.outcome.files_changed

    async def run_until_killed(self, *steps):
        """The agent dies just as the last call ends, before it has looked at what changed."""

        async def die(tracker, call):
            os.utime(tracker.lookout.folder / PENDING)
            raise Killed

        fatal = patch.object(ChangeTracker, "_close", die)
        with suppress(Killed):
            try:
                await self.run(*steps[:-1], lambda: fatal.start(), steps[-1])
            finally:
                fatal.stop()

    @contextmanager
    def tracker(self, **options):
        boundary = Boundary(self.workspace, **options)
        with FileSession(self.path) as session, ChangeTracker(session, boundary) as tracker:
            yield tracker

    async def undo(self, **options):
        with self.tracker(**options) as tracker:
            return await undo_last_run(tracker)

    async def redo(self):
        with self.tracker() as tracker:
            return await redo_last_undo(tracker)

    def diff(self, **options):
        with FileSession(self.path) as session:
            return session_diff(session.notes, Store().blobs, **options)


@pytest.fixture
def history(workspace, tmp_path):
    return History(workspace, tmp_path / "session.jsonl")


@pytest.fixture(params=["listed", "watched"])
def either_way(request, monkeypatch):
    """Runs a test twice: as a small tree is tracked, and as a large one is."""
    if request.param == "watched":
        monkeypatch.setattr(index, "MIN_PATHS_TO_WATCH", 0)


@pytest.fixture(params=["one disk", "two disks"])
def either_disk(request, monkeypatch):
    """With two disks, nothing can be renamed into or out of the store."""
    rename = os.rename

    def rename_within_a_disk(source, target):
        if ("/removed/" in str(source)) != ("/removed/" in str(target)):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    if request.param == "two disks":
        monkeypatch.setattr(os, "rename", rename_within_a_disk)
