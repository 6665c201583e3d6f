"""Visible, bounded retries."""

import asyncio
import math
import random
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import count

from mini_agent.errors import ModelError
from mini_agent.types import ModelClient, ModelEvent, ModelRequest, Retrying

PATIENCE_SECONDS = 240
QUICK_RETRIES = 2
MAX_WAIT_SECONDS = 300
_MAX_BACKOFF_SECONDS = 60


@dataclass(frozen=True)
class RetryingClient:
    """Passes each attempt on as it streams. A `Retrying` event takes back one that failed.

    Without a number of `retries`, it goes on until its waits add up to `PATIENCE_SECONDS`. A
    failure that suggests a wrong address gets only `QUICK_RETRIES`.
    """

    inner: ModelClient
    retries: int | None = None

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        waited = 0.0
        for attempt in count(1):
            try:
                async for event in self.inner.stream(request):
                    yield event
                return
            except ModelError as error:  # guard: transient-failure
                if not error.retryable:
                    raise
                delay = _delay(error, attempt)
                retries = self._retries_for(error)
                is_spent = waited >= PATIENCE_SECONDS if retries is None else attempt > retries
                if is_spent:
                    raise
                notice = Retrying(str(error), attempt, retries, delay)
            yield notice
            await asyncio.sleep(delay)
            waited += delay

    def _retries_for(self, error: ModelError) -> int | None:
        if self.retries is None and error.looks_permanent:
            return QUICK_RETRIES
        return self.retries


def _delay(error: ModelError, attempt: int) -> float:
    if error.retry_after is None:
        return min(2.0 ** min(attempt - 1, 6), _MAX_BACKOFF_SECONDS) * random.uniform(0.6, 1)
    if error.retry_after > MAX_WAIT_SECONDS:  # guard: long-retry-after
        failure = ModelError(
            f"{error.args[0]}. It asks for a wait of {error.retry_after:.0f} s, longer than the "
            f"{MAX_WAIT_SECONDS} s that a retry waits: "
            f"try again in {math.ceil(error.retry_after / 60)} min",
            retry_after=error.retry_after,
            kind=error.kind,
        )
        failure.request_id = error.request_id
        raise failure from error
    # A server that keeps asking for no wait at all must not be flooded.
    return max(error.retry_after, (attempt - 1) / 10)
