"""Limits on time and tokens. They only set the loop's signal, and remember why."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager

from mini_agent.cli import exit_code_for_stop_reason
from mini_agent.errors import ModelError, UsageError
from mini_agent.types import DoneEvent, ModelClient, ModelEvent, ModelRequest, Usage
from mini_agent.unattended.report import Ending

LIMIT_EXIT_CODE = 2
LONG_MAX_TURNS = 50
"""For a run that a check or a person may send back to work."""


class Stop:
    """A run's signal, with the first reason that was given for setting it."""

    def __init__(self) -> None:
        self.signal = asyncio.Event()
        self.reason: Ending = "aborted"
        self.exit_code = exit_code_for_stop_reason("aborted")
        self._deadline = math.inf

    def request(self, reason: Ending, exit_code: int) -> None:
        if not self.signal.is_set():
            self.reason, self.exit_code = reason, exit_code
            self.signal.set()

    def by_signal(self, number: int) -> None:
        self.request("aborted", 128 + number)

    @staticmethod
    @contextmanager
    def on(signal: "asyncio.Event | Stop | None") -> Iterator["Stop"]:
        """A `Stop` that follows `signal`. A plain event may be shared, so no limit ever sets it."""
        if signal is None or isinstance(signal, Stop):
            yield signal or Stop()
            return
        if not isinstance(signal, asyncio.Event):
            raise UsageError("the signal must be an asyncio.Event")
        stop = Stop()
        if signal.is_set():
            stop.signal.set()

        async def follow(event: asyncio.Event) -> None:
            await event.wait()
            stop.signal.set()

        following = asyncio.create_task(follow(signal))
        try:
            yield stop
        finally:
            following.cancel()

    def is_out_of_time(self) -> bool:
        """Also for code that is blocking the event loop, and with it the timer."""
        if time.monotonic() > self._deadline:
            self.request("time_limit", LIMIT_EXIT_CODE)
        return self.reason == "time_limit"

    @contextmanager
    def after(self, seconds: float | None) -> Iterator[None]:
        """Stop if the block takes longer than `seconds`."""
        with ExitStack() as stack:
            if seconds is not None:  # guard: time-limit
                loop = asyncio.get_running_loop()
                timer = loop.call_later(seconds, self.request, "time_limit", LIMIT_EXIT_CODE)
                stack.callback(timer.cancel)
                stack.callback(setattr, self, "_deadline", math.inf)
                self._deadline = time.monotonic() + seconds
            yield


class MeteredClient:
    """Counts replies and tokens, discarded ones too, and sends nothing once `budget` is spent.

    Give the loop `stop.signal`, so that a spent budget ends the run in good order.
    """

    def __init__(self, inner: ModelClient, stop: Stop, budget: int | None = None) -> None:
        self._inner = inner
        self._stop = stop
        self._budget = budget
        self.usage = Usage()
        self.turns = 0

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        spent = self.usage.prompt_tokens + self.usage.output_tokens
        if self._budget is not None and spent >= self._budget:  # guard: token-budget
            self._stop.request("token_budget", LIMIT_EXIT_CODE)
            return
        try:
            async for event in self._inner.stream(request):
                if isinstance(event, DoneEvent):
                    self.usage += event.usage
                    self.turns += 1
                yield event
        except ModelError as error:
            if isinstance(error.usage, Usage):
                self.usage += error.usage
            raise
