"""Visible, bounded retries."""

import asyncio
import math
import random
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import count

from mini_agent.errors import ModelError
from mini_agent.types import ModelClient, ModelEvent, ModelRequest, Retrying

PATIENT_RETRIES = 10
"""With waits that double up to a minute, these take three to five minutes."""
QUICK_RETRIES = 2
MAX_WAIT_SECONDS = 300
_MAX_BACKOFF_SECONDS = 60


@dataclass(frozen=True)
class RetryingClient:
    """Passes each attempt on as it streams. A `Retrying` event takes back one that failed.

    Without a number of `retries` it is patient, unless the failure suggests a wrong address.
    """

    inner: ModelClient
    retries: int | None = None

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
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
                if attempt > retries:
                    raise
                notice = Retrying(str(error), attempt, retries, delay)
            yield notice
            await asyncio.sleep(delay)

    def _retries_for(self, error: ModelError) -> int:
        if self.retries is not None:
            return self.retries
        return QUICK_RETRIES if error.looks_permanent else PATIENT_RETRIES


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
    return error.retry_after
