"""Finding a context budget that the server's window holds.

A budget counts characters and a window counts tokens, so only the server knows whether a request
fits. When it says no, the budget shrinks, and stays so for as long as the session is open.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

from mini_agent.context import ContextWindow
from mini_agent.errors import ContextError
from mini_agent.types import DoneEvent, Message, ModelClient, ModelEvent, ModelRequest, Retrying

MAX_SHRINKS = 10
_SMALL_HISTORY_CHARS = 5000
# The later shares are for a task that takes most of the room by itself.
_SHARES = (0.6, 0.8, 0.95)


class Budget:
    """One session's window on its history."""

    def __init__(self, characters: int) -> None:
        self._characters = characters
        self.window = ContextWindow(characters)

    def view(self, history: Sequence[Message]) -> list[Message]:
        """What a shrunk budget cannot hold may still fit the server, which is the judge."""
        with suppress(ContextError):
            return self.window.view(history)
        self.window = ContextWindow(self._characters)
        return self.window.view(history)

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
            fitted = replace(request, messages=self.budget.view(request.messages))
            try:
                async for event in self.inner.stream(fitted):
                    if isinstance(event, DoneEvent) and event.stop_reason == "overflowed":
                        yield self._as_cut(event)
                    else:
                        yield event
                return
            except ContextError as error:  # guard: prompt-too-long
                has_shrunk = attempt <= MAX_SHRINKS and self.budget.shrink(request.messages)
                if not has_shrunk:
                    raise
                mend = f"Sending at most {self.budget.window.budget:,} characters of history"
                notice = Retrying(f"{mend}, since {error}", attempt, MAX_SHRINKS, delay=0)
            yield notice

    def _as_cut(self, done: DoneEvent) -> DoneEvent:
        """The reply has filled the window. Raises `ContextError` if the history is to blame."""
        is_reply_larger = done.usage.output_tokens > done.usage.prompt_tokens
        if is_reply_larger or self.budget.window.size < _SMALL_HISTORY_CHARS:
            return replace(done, stop_reason="cut")
        error = ContextError(f"the model's reply is unusable: {done.detail or done.stop_reason}")
        error.request_id = done.request_id
        raise error
