"""Limits on time, tokens and money. They only set the loop's signal, and remember why."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from mini_agent.cli import exit_code_for_stop_reason
from mini_agent.errors import UsageError
from mini_agent.types import DoneEvent, ModelClient, ModelEvent, ModelRequest, Retrying, Usage
from mini_agent.unattended.prices import cost_of
from mini_agent.unattended.report import Ending

LIMIT_EXIT_CODE = 2
LONG_MAX_TURNS = 50
"""For a run with commands, which takes more steps than reading and editing alone."""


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
    """Counts replies and tokens, also those of replies that break off or are interrupted.

    It sends nothing once `budget` tokens are spent, or `cost_limit` dollars at the prices of
    `model`. Give the loop `stop.signal`, so that this ends the run in good order.
    """

    def __init__(
        self,
        inner: ModelClient,
        stop: Stop,
        budget: int | None = None,
        *,
        cost_limit: float | None = None,
        model: str | None = None,
    ) -> None:
        if cost_limit is not None:
            require_price(model)
        self._inner = inner
        self._stop = stop
        self._budget = budget
        self._cost_limit = cost_limit
        self._model = model
        self._cost = 0.0
        self._priced = 0
        self._before_latest = Usage()
        self.requests = [Usage()]
        """What each request has used so far."""
        self.turns = 0

    @property
    def usage(self) -> Usage:
        return self._before_latest + self.requests[-1]

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        spent = self.usage.prompt_tokens + self.usage.output_tokens
        if self._budget is not None and spent >= self._budget:  # guard: token-budget
            self._stop.request("token_budget", LIMIT_EXIT_CODE)
            return
        if self._cost_limit and self._cost_so_far() >= self._cost_limit:  # guard: cost-limit
            self._stop.request("cost_limit", LIMIT_EXIT_CODE)
            return
        self._start_request()
        async for event in self._inner.stream(replace(request, on_usage=self._count)):
            if isinstance(event, DoneEvent):
                self._count(event.usage)
                self.turns += 1
            elif isinstance(event, Retrying):
                self._start_request()
            yield event

    def _start_request(self) -> None:
        self._before_latest = self.usage
        self.requests.append(Usage())

    def _count(self, running_total: Usage) -> None:
        self.requests[-1] = running_total

    def _cost_so_far(self) -> float:
        self._cost += cost_of(self.requests[self._priced :], self._model) or 0
        self._priced = len(self.requests)
        return self._cost


def require_price(model: str | None) -> None:
    if cost_of([], model) is None:  # guard: cost-limit
        raise UsageError(
            f"--cost-limit cannot be kept, because no price is known for the model {model!r}; "
            "use --token-budget"
        )
