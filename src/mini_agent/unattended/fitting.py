"""Finding a context budget that the server's window holds.

A budget counts characters and a window counts tokens, so only the server knows whether a request
fits. When it says no, the budget shrinks, and stays so for the rest of the session.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

from mini_agent.context import ContextWindow
from mini_agent.errors import ContextError
from mini_agent.types import DoneEvent, Message, ModelClient, ModelEvent, ModelRequest, Retrying

MAX_SHRINKS = 10
# The later shares are for a task that takes most of the room by itself.
_SHARES = (0.6, 0.8, 0.95)


class Budget:
    """One session's window on its history."""

    def __init__(self, characters: int) -> None:
        self.window = ContextWindow(characters)

    def shrink(self, history: Sequence[Message]) -> bool:
        """Go below the size of the latest request. Returns False if nothing smaller can be sent."""
        for share in _SHARES:
            window = ContextWindow(int(self.window.size * share))
            with suppress(ContextError):
                window.view(history)
                self.window = window
                return True
        return False


@dataclass(frozen=True)
class FittingClient:
    """Takes requests with the whole history, and sends what fits."""

    inner: ModelClient
    budget: Budget

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        for attempt in count(1):
            fitted = replace(request, messages=self.budget.window.view(request.messages))
            try:
                async for event in self.inner.stream(fitted):
                    if isinstance(event, DoneEvent) and event.stop_reason == "overflowed":
                        raise _overflow(event)
                    yield event
                return
            except ContextError as error:
                has_shrunk = attempt <= MAX_SHRINKS and self.budget.shrink(request.messages)
                if not has_shrunk:  # guard: prompt-too-long
                    raise
                mend = f"Sending at most {self.budget.window.budget:,} characters of history"
                notice = Retrying(f"{mend}, since {error}", attempt, MAX_SHRINKS, delay=0)
            yield notice


def _overflow(done: DoneEvent) -> ContextError:
    error = ContextError(f"the model's reply is unusable: {done.detail or done.stop_reason}")
    error.request_id = done.request_id
    return error
