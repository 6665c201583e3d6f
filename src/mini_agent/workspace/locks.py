"""Taking turns in a workspace, so that no run takes another's changes for its own.

A call that can change files holds an exclusive lock on the workspace's folder, and a shared lock
on each folder above it. Runs in `repo/a` and `repo/b` therefore work side by side, while a run in
`repo` takes turns with both. The kernel drops the locks if their holder dies.
"""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from contextvars import ContextVar

from mini_agent.errors import HistoryError
from mini_agent.workspace.disk import parents
from mini_agent.workspace.paths import within

_RETRY_SECONDS = 0.02
_held: ContextVar[tuple[str, ...]] = ContextVar("held", default=())


@asynccontextmanager
async def taking_turn(root: str, on_wait: Callable[[], object]) -> AsyncIterator[None]:
    """Wait for the workspace's turn. `on_wait` is called once if another run has it."""
    if any(within(root, held) or within(held, root) for held in _held.get()):  # guard: two-runs
        raise HistoryError("a tool cannot change its workspace through a second run")
    locks = try_turn(root)
    if locks is None:
        on_wait()
    while locks is None:
        await asyncio.sleep(_RETRY_SECONDS)
        locks = try_turn(root)
    with locks:
        locks.callback(_held.set, _held.get())
        _held.set((*_held.get(), root))
        yield


def try_turn(root: str) -> ExitStack | None:
    """The locks, to be closed at the end of the turn; or None if another run has one of them."""
    above = [(folder or "/", fcntl.LOCK_SH) for folder in parents(root) if root != "/"]
    with ExitStack() as locks:
        for folder, kind in [*above, (root, fcntl.LOCK_EX)]:
            # A folder that cannot be opened or locked cannot be another run's workspace either.
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                locks.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                except BlockingIOError:  # guard: two-runs
                    return None
        return locks.pop_all()
