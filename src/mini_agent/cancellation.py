"""Letting the signal through: to work that waits, and to work that computes."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


async def unless_signalled(work: Awaitable[Result], signal: asyncio.Event) -> Result | None:
    """Await `work`; or, once `signal` is set, cancel it, let it clean up and return None."""
    task = asyncio.ensure_future(work)
    waiter = asyncio.create_task(signal.wait())
    try:
        await asyncio.wait((task, waiter), return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiter.cancel()
        if not task.done():  # guard: interrupt-waiting
            task.cancel()
            await asyncio.wait((task,))
    return None if task.cancelled() and signal.is_set() else task.result()


class Pacer:
    """Awaited inside a long computation, it lets signals and timers run now and then."""

    def __init__(self) -> None:
        self._due = 0.0

    def is_due(self) -> bool:
        """For a very tight loop, where even awaiting `breathe` would show."""
        return time.monotonic() >= self._due

    async def breathe(self) -> None:
        if self.is_due():
            await asyncio.sleep(0)
            self._due = time.monotonic() + 0.01
