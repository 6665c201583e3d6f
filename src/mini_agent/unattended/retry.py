"""Visible, bounded retries. The loop sees only the attempt that finished."""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from itertools import count

from mini_agent.errors import ModelError
from mini_agent.types import ModelClient, ModelEvent, ModelRequest, TextEvent

MAX_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Retrying:
    """The text streamed since the last message is void. `attempt` counts from 1 to `retries`."""

    error: str
    attempt: int
    retries: int
    delay: float


@dataclass(frozen=True)
class RetryingClient:
    """`on_event` gets each attempt's text as it streams, and a notice when one is discarded."""

    inner: ModelClient
    retries: int = 2
    on_event: Callable[[TextEvent | Retrying], object] = lambda event: None

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        for attempt in count(1):
            events: list[ModelEvent] = []
            try:
                async for event in self.inner.stream(request):
                    events.append(event)
                    if isinstance(event, TextEvent):
                        self.on_event(event)
                break
            except ModelError as error:  # guard: transient-failure
                if not error.retryable:
                    raise
                delay = _delay(error, attempt)
                if attempt > self.retries:
                    raise
                self.on_event(Retrying(str(error), attempt, self.retries, delay))
                await asyncio.sleep(delay)
        for event in events:
            yield event


def _delay(error: ModelError, attempt: int) -> float:
    if error.retry_after is None:
        return min(2.0 ** min(attempt - 1, 6), MAX_WAIT_SECONDS) * random.uniform(0.5, 1)
    if error.retry_after > MAX_WAIT_SECONDS:  # guard: long-retry-after
        raise ModelError(
            f"{error}. It asks for a wait of {error.retry_after:.0f} s, longer than the "
            f"{MAX_WAIT_SECONDS} s that a retry waits: "
            f"try again in {math.ceil(error.retry_after / 60)} min"
        ) from error
    return error.retry_after
