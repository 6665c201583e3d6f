"""A model for tests: no SDK, no key, no network."""

from collections import deque
from collections.abc import AsyncIterator, Iterable

from mini_agent.types import DoneEvent, ModelEvent, ModelRequest


class FakeClient:
    """Each stream plays the next round. Past the last comes an empty reply, which is an error."""

    def __init__(self, rounds: Iterable[Iterable[ModelEvent]]) -> None:
        self._rounds = deque(rounds)
        self.requests: list[ModelRequest] = []

    @property
    def calls(self) -> int:
        """How many streams were opened."""
        return len(self.requests)

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        self.requests.append(request)
        for event in self._rounds.popleft() if self._rounds else [DoneEvent()]:
            yield event
