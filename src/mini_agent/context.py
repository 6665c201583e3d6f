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

LEFT_OUT = (
    "[Earlier steps were left out to fit the context budget. Read files again if you need them.]"
)
_EARLIER_TASKS = " The user's earlier requests, which may be done already:"
_REMINDER_SHARE = 0.05
_LEAST_BUDGET_TO_REMIND = 10_000
_SHORTENED = "\n[Shortened to fit the context budget. Ask for less at a time.]\n"


def trim_context(
    messages: Sequence[Message], budget: int, *, target: int | None = None
) -> list[Message]:
    """Keep the newest messages that fit in `target` characters, which defaults to `budget`.

    The current task and the newest unit are always kept. They may use the whole budget, and
    past that the unit's results are shortened, to the target if they can be.
    """
    target = budget if target is None else target
    units = list(_units(messages))
    sizes = [_size(unit) for unit in units]
    remaining, task = sum(sizes), 0
    for cut, unit in enumerate(units):
        if _is_task(unit[0]):
            task = cut
        anchor, anchor_size = (units[task], sizes[task]) if task < cut else ([], 0)
        if anchor_size + remaining <= target:
            return anchor + [message for kept in units[cut:] for message in kept]
        if cut == len(units) - 1:
            return _shorten(anchor + unit, budget, target)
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
        self._size = 0
        self._seen = 0
        self._tasks: list[Message] = []
        self._notice = UserMessage(LEFT_OUT, from_host=True)

    def view(self, history: Sequence[Message]) -> list[Message]:
        """What to send now. `history` must extend the history of the previous call."""
        if self._budget is None:
            return list(history)
        for unit in _units(history[self._seen :]):
            self._seen += len(unit)
            self._kept += unit
            self._size += _size(unit)
            self._tasks += filter(_is_task, unit)
            if self._size > self._budget:
                self._trim(self._budget, is_current=self._seen == len(history))
        if len(self._kept) < self._seen:  # guard: silent-trim
            # The gap comes after the first task if that was kept apart from the rest.
            is_unbroken = history[-len(self._kept)] is self._kept[0]
            gap = 0 if is_unbroken else 1
            return [*self._kept[:gap], self._notice, *self._kept[gap:]]
        return list(self._kept)

    def _trim(self, budget: int, *, is_current: bool) -> None:
        self._notice = replace(self._notice, content=LEFT_OUT + _reminder(self._tasks[:-1], budget))
        room = budget - len(self._notice.content)
        try:
            self._kept = trim_context(self._kept, room, target=room // 2)
        except ContextError:
            if is_current:
                raise
            # What overflowed in an earlier run must not stop this one.
            self._kept = self._tasks[-1:]
        self._size = _size(self._kept) + len(self._notice.content)


def _reminder(earlier: list[Message], budget: int) -> str:
    """The first task and the last few: "go on" is a task too, and means nothing without them."""
    quoted = earlier[:1] + earlier[1:][-3:]
    if not quoted or budget < _LEAST_BUDGET_TO_REMIND:
        return ""
    share = int(budget * _REMINDER_SHARE) // len(quoted)
    return _EARLIER_TASKS + "".join(f"\n- {_clip(task.content, share)}" for task in quoted)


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
    size = 0
    for message in messages:
        size += len(message.content)
        if isinstance(message, AssistantMessage):
            for call in message.tool_calls:
                size += len(call.name) + len(to_json(call.input).decode())
            if message.provider_data:
                size += len(to_json(message.provider_data).decode())
    return size


def _shorten(messages: list[Message], budget: int, target: int) -> list[Message]:
    """Give the results equal shares of the room; what a short one leaves goes to the others."""
    size = _size(messages)
    lengths = sorted(len(m.content) for m in messages if isinstance(m, ToolMessage))
    fixed = size - sum(lengths)
    least = fixed + sum(min(length, len(_SHORTENED)) for length in lengths)
    if least > budget:  # guard: budget-too-small
        raise ContextError(
            "the smallest consistent context, the task and the newest step, "
            f"does not fit in the {max(budget, 0):,} characters that the budget leaves"
        )
    room = (target if size > budget and 2 * least <= target else budget) - fixed
    for done, length in enumerate(lengths):
        share = room // (len(lengths) - done)
        if length > share:  # guard: oversized-results
            return [
                replace(m, content=_clip(m.content, share)) if m.role == "tool" else m
                for m in messages
            ]
        room -= length
    return messages


def _clip(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    half = (length - len(_SHORTENED)) // 2
    return text[:half] + _SHORTENED + text[len(text) - half :]
