"""Leaving word that a run was attempted, in case it never reaches a session.

`history/timeline.py` says why. Where no run has been recorded there is none to protect, and then
nothing is written.
"""

import os
from contextlib import suppress
from pathlib import Path

from mini_agent.errors import MiniAgentError
from mini_agent.history.store import Store
from mini_agent.journal import Journal
from mini_agent.notes import FilesChanged, RunStarted
from mini_agent.session import FileSession
from mini_agent.types import Note


class Attempt:
    def __init__(self, workspace: str | None, session: str | None) -> None:
        self._workspace = workspace or "."
        self._session = Path(session) if session else None
        self._path: Path | None = None

    def record(self, task: str) -> None:
        self._write(f"did not start: {task}".removesuffix(": "))

    def record_untracked(self) -> None:
        self._write("with --no-session", FilesChanged("", not_covered="whatever that run changed"))

    def withdraw(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
            self._path = None

    def _write(self, task: str, *more: Note) -> None:
        self.withdraw()
        # If the store cannot be used, the run will say so, and an undo will fail as well.
        with suppress(MiniAgentError, OSError):
            store = Store()
            root = os.path.realpath(self._workspace)
            if not store.has_sessions(root):
                return
            self._path = store.new_attempt(root, self._session)
            with FileSession(self._path) as session:
                journal = Journal(session)
                for note in (RunStarted(task=task, workspace=root), *more):
                    journal.note(note)
