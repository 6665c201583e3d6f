"""A run's turn in its workspace, which starts with settling any call that was killed there."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

from mini_agent.history.store import Store, has_pending_call
from mini_agent.journal import Journal
from mini_agent.types import Waiting
from mini_agent.workspace.locks import taking_turn


class Turns:
    def __init__(self, root: str, store: Store, journal: Journal) -> None:
        self._root = root
        self._store = store
        self._journal = journal
        self._may_have_company = True

    @cached_property
    def folder(self) -> Path:
        """Where the store has this workspace's copy."""
        return self._store.copy_folder(self._root)

    @asynccontextmanager
    async def take(self, to_undo: str = "") -> AsyncIterator[None]:
        """`to_undo` is the id of a killed call that is about to be undone."""
        async with taking_turn(self._root, self._wait):
            # Other workspaces are searched only at first, and after another run was seen nearby.
            is_unsettled = has_pending_call(self.folder) or (
                self._may_have_company and self._store.copies_with_pending_calls()
            )
            if is_unsettled:  # guard: two-runs
                from mini_agent.history.recovery import settle

                with self._store.locked():
                    await settle(self._store, self._root, to_undo=to_undo)
            self._may_have_company = False
            yield

    def _wait(self) -> None:
        self._may_have_company = True
        self._journal.tell(Waiting())
