"""The context budget: which part of the history goes into a request.

The unit of trimming is a user message, or a reply together with the results of its calls. What
is kept is always a task followed by an unbroken run of the newest units, so it starts with a
user message and holds the current task. The budget counts the history's characters, not the
system prompt's or the tools'.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic_core import to_json

from mini_agent.errors import ContextError
from mini_agent.types import AssistantMessage, Message, ToolMessage, UserMessage

LEFT_OUT = UserMessage(
    "[Earlier steps were left out to fit the context budget. Read files again if you need them.]",
    from_host=True,
)
_SHORTENED = "\n[Shortened to fit the context budget. Ask for less at a time.]\n"


def trim_context(
    messages: Sequence[Message], budget: int, *, target: int | None = None
) -> list[Message]:
    """Keep the newest messages that fit in `target` characters, which defaults to `budget`.

    The current task and the newest unit are always kept. They may use the whole budget, and
    past that the unit's results are shortened.
    """
    units = list(_units(messages))
    sizes = [_size(unit) for unit in units]
    remaining, task = sum(sizes), 0
    for cut, unit in enumerate(units):
        if _is_task(unit[0]):
            task = cut
        anchor, anchor_size = (units[task], sizes[task]) if task < cut else ([], 0)
        if anchor_size + remaining <= (budget if target is None else target):
            return anchor + [message for kept in units[cut:] for message in kept]
        if cut == len(units) - 1:
            return _shorten(anchor + unit, budget)
        remaining -= sizes[cut]
    return []


class ContextWindow:
    """Keeps the cut between turns: it moves rarely, and then to half the budget.

    A window that slid every turn would lose the provider's prompt cache every turn. The cut
    depends on the history and the budget alone, so a resumed session finds the same one.
    """

    def __init__(self, budget: int | None) -> None:
        self._budget = budget
        self._kept: list[Message] = []
        self._kept_size = 0
        self._seen = 0

    def view(self, history: Sequence[Message]) -> list[Message]:
        """What to send now. `history` must extend the history of the previous call."""
        if self._budget is None:
            return list(history)
        for unit in _units(history[self._seen :]):
            self._seen += len(unit)
            self._kept += unit
            self._kept_size += _size(unit)
            if self._kept_size > self._room(self._budget):
                try:
                    self._trim(self._budget)
                except ContextError:
                    # What overflowed in an earlier run must not stop this one.
                    if self._seen == len(history):
                        raise
                    self._keep([message for message in self._kept if _is_task(message)][-1:])
        if len(self._kept) < self._seen:  # guard: silent-trim
            gap = 0 if history[-len(self._kept)] is self._kept[0] else 1
            return [*self._kept[:gap], LEFT_OUT, *self._kept[gap:]]
        return list(self._kept)

    def _room(self, budget: int) -> int:
        return budget - len(LEFT_OUT.content) * (len(self._kept) < self._seen)

    def _trim(self, budget: int) -> None:
        room = budget - len(LEFT_OUT.content)
        self._keep(trim_context(self._kept, room, target=room // 2))

    def _keep(self, messages: list[Message]) -> None:
        self._kept, self._kept_size = messages, _size(messages)


def _is_task(message: Message) -> bool:
    return isinstance(message, UserMessage) and not message.from_host


def _units(messages: Sequence[Message]) -> Iterator[list[Message]]:
    unit: list[Message] = []
    for message in messages:
        if unit and not isinstance(message, ToolMessage):
            yield unit
            unit = []
        unit.append(message)
    if unit:
        yield unit


def _size(messages: Sequence[Message]) -> int:
    size = sum(len(message.content) for message in messages)
    for message in messages:
        if isinstance(message, AssistantMessage):
            size += sum(len(call.name) + len(to_json(call.input)) for call in message.tool_calls)
            size += len(to_json(message.provider_data)) if message.provider_data else 0
    return size


def _shorten(messages: list[Message], budget: int) -> list[Message]:
    """Give the results equal shares of the room; what a short one leaves goes to the others."""
    lengths = sorted(len(m.content) for m in messages if isinstance(m, ToolMessage))
    room = budget - (_size(messages) - sum(lengths))
    if room < sum(min(length, len(_SHORTENED)) for length in lengths):  # guard: budget-too-small
        raise ContextError(
            f"the smallest consistent context, the task and the newest step, "
            f"does not fit in the {budget:,} characters that the budget leaves"
        )
    for done, length in enumerate(lengths):
        share = room // (len(lengths) - done)
        if length > share:  # guard: oversized-results
            return [_clip(m, share) if isinstance(m, ToolMessage) else m for m in messages]
        room -= length
    return messages


def _clip(result: ToolMessage, length: int) -> ToolMessage:
    text = result.content
    if len(text) <= length:
        return result
    half = (length - len(_SHORTENED)) // 2
    return replace(result, content=text[:half] + _SHORTENED + text[len(text) - half :])
