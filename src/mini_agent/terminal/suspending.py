"""Ctrl-Z. A command has a session of its own, so the terminal's signal never reaches it."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mini_agent.workspace.jobs import jobs_paused


@contextmanager
def on_suspend(handler: Callable[[], object]) -> Iterator[None]:
    """Call `handler` for SIGTSTP, in the middle of whatever the program is doing."""
    previous = signal.getsignal(signal.SIGTSTP)
    if previous != signal.SIG_IGN:
        signal.signal(signal.SIGTSTP, lambda number, frame: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, previous)


def suspend(*, whole_group: bool = False) -> None:
    """Stop this process and its commands, and return when the shell continues it.

    The `whole_group` takes in a wrapper such as `uv run`, which is what the shell waits for.
    """
    handler = signal.getsignal(signal.SIGTSTP)
    # Whoever started us with the signal ignored has no way to continue us.
    if handler == signal.SIG_IGN:
        return
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    try:
        with jobs_paused():
            os.kill(0 if whole_group else os.getpid(), signal.SIGTSTP)
    finally:
        signal.signal(signal.SIGTSTP, handler)
