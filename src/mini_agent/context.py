"""The context budget: which part of the history goes into a request, and in which form.

The budget counts the history's characters, not the system prompt's or the tools'. The *unit* of
trimming is a user message, or a reply together with the results of its calls. Units that are
dropped go oldest first, and the current task always stays, with the user's remarks on it.

How the window makes room
-------------------------
`ContextWindow` sends everything until the budget is full. Then, in one go:

1. It puts every unit in outline (see `outline.py`), so the model keeps its words and its calls.
2. If even the outline takes three quarters of the room, it drops units until that is a half.
3. It restores the units that the model has not seen yet: whole if they fit, or else shortened.
4. It restores older units, newest first, until half of the room beside the outline is in use.

The other half is for the next turns, in which the request only grows. A window that changed on
every turn would lose the provider's prompt cache on every turn. What it holds depends on the
history and the budget alone, so a resumed session finds the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter

from mini_agent.errors import ContextError
from mini_agent.outline import SHORTEST_RESULT, in_outline, shortened, size_of
from mini_agent.types import Message, ToolMessage, UserMessage

LEFT_OUT = (
    "[Earlier steps were left out to fit the context budget. Read files again if you need them.]"
)
_EARLIER_TASKS = " The user's earlier requests, which may be done already:"
_REMINDER_SHARE = 0.05
_LEAST_BUDGET_TO_REMIND = 10_000


@dataclass(eq=False)
class _Unit:
    messages: list[Message]
    is_outline: bool = False

    @cached_property
    def size(self) -> int:
        return size_of(self.messages)

    @cached_property
    def outline(self) -> "_Unit":
        return self if self.is_outline else _Unit(in_outline(self.messages), is_outline=True)

    @property
    def is_reply(self) -> bool:
        return self.messages[0].role == "assistant"

    @property
    def is_task(self) -> bool:
        return _is_task(self.messages[0])

    @property
    def is_remark(self) -> bool:
        first = self.messages[0]
        return isinstance(first, UserMessage) and first.is_remark


def trim_context(
    messages: Sequence[Message], budget: int, *, target: int | None = None
) -> list[Message]:
    """Keep the newest whole units that fit in `target` characters, which defaults to `budget`.

    The current task and the newest unit are always kept. They may use the whole budget, and
    past that the unit's results are shortened, to the target if they can be.
    """
    target = budget if target is None else target
    units = list(_units(messages))
    anchors, cut = _choose_cut(units, target)
    kept = _messages_of([*(units[place] for place in anchors), *units[cut:]])
    fitted = _fit(kept, budget, target)
    if fitted is None:  # guard: budget-too-small
        raise _too_small(budget)
    return fitted


class ContextWindow:
    def __init__(self, budget: int | None) -> None:
        self.budget = budget
        self._kept: list[_Unit] = []
        self._view: list[Message] | None = []
        """The messages of `_kept`. A resume makes room many times, and needs these only once."""
        self._seen = 0
        self._tasks: list[Message] = []
        self._notice = UserMessage(LEFT_OUT, from_host=True)
        self._gap: int | None = None
        """The place in `_view` where units were dropped."""
        self.size = 0
        """Of the latest view."""

    def view(self, history: Sequence[Message]) -> list[Message]:
        """What to send now. `history` must extend the history of the previous call."""
        if self.budget is None:
            return list(history)
        for unit in _units(history[self._seen :]):
            # A request came before each reply, so on a resume we trim where that request did.
            if unit.is_reply and self.size > self.budget:
                self._make_room(self.budget)
            self._add(unit)
        if self.size > self.budget and not self._make_room(self.budget):  # guard: budget-too-small
            raise _too_small(self.budget)
        if self._view is None:
            self._view = _messages_of(self._kept)
        if self._gap is not None:  # guard: silent-trim
            return [*self._view[: self._gap], self._notice, *self._view[self._gap :]]
        return list(self._view)

    def _add(self, unit: _Unit) -> None:
        self._seen += len(unit.messages)
        self._kept.append(unit)
        if self._view is not None:
            self._view += unit.messages
        self.size += unit.size
        if unit.is_task:
            self._tasks += unit.messages

    def _make_room(self, budget: int) -> bool:
        """Returns False if even the task and the newest unit, in outline, do not fit."""
        notice = UserMessage(LEFT_OUT + _reminder(self._tasks[:-1], budget), from_host=True)
        room = budget - len(notice.content)
        task = size_of(self._tasks[-1:])
        units, gap = self._kept, self._gap
        outlines = [unit.outline for unit in units]
        if _size(outlines) - task > (room - task) * 3 // 4:
            anchors, cut = _choose_cut(outlines, task + (room - task) // 2)
            if cut > len(anchors):
                units = [*(units[place] for place in anchors), *units[cut:]]
                outlines = [unit.outline for unit in units]
                gap = len(anchors)
        spare = room - _size(outlines)
        if spare < 0:
            return False
        self._kept = _restored(units, spare)  # guard: lost-work
        self._view = None
        self._gap = gap
        self._notice = notice
        # The newest reply's thinking may take this past the budget, which must not trim again.
        self.size = min(_size(self._kept) + len(notice.content), budget)
        return True


def _choose_cut(units: Sequence[_Unit], target: int) -> tuple[list[int], int]:
    """The newest units that fit, but at least one, start at the cut.

    The *anchors* are kept from before it: the task in force there, and the user's remarks on that.
    """
    remaining = _size(units)
    anchors: list[int] = []
    anchored = 0
    cut = 0
    for cut, unit in enumerate(units):
        if unit.is_task:
            anchors, anchored = [], 0
        if anchored + remaining <= target or cut == len(units) - 1:
            break
        if unit.is_task or unit.is_remark or cut == 0:
            anchors.append(cut)
            anchored += unit.size
        remaining -= unit.size
    return anchors, cut


def _restored(units: list[_Unit], spare: int) -> list[_Unit]:
    """Steps 3 and 4. `spare` is the room that is left beside the units' outlines."""
    replies = (place for place in reversed(range(len(units))) if units[place].is_reply)
    unseen_from = next(replies, 0)
    kept = [unit.outline for unit in units]
    least = _size(kept[unseen_from:])
    unseen = _fit_unseen(units[unseen_from:], least + spare, least + spare // 2)
    kept[unseen_from:] = unseen
    allowance = spare // 2 - (_size(unseen) - least)
    for place in reversed(range(unseen_from)):
        allowance -= units[place].size - kept[place].size
        if allowance < 0:
            break
        kept[place] = units[place]
    return kept


def _fit_unseen(units: list[_Unit], budget: int, target: int) -> list[_Unit]:
    """The model wrote its long arguments itself, so those go before any result is shortened."""
    messages = _messages_of(units)
    if size_of(messages, with_thinking=False) <= budget:
        return units
    fitted = _fit([units[0].outline.messages[0], *messages[1:]], budget, target)
    return [unit.outline for unit in units] if fitted is None else list(_units(fitted))


def _fit(messages: list[Message], budget: int, target: int) -> list[Message] | None:
    """Give the results equal shares of the room; what a short one leaves goes to the others.

    Thinking is not counted, since it cannot be sent back once what came before it has changed.
    """
    size = size_of(messages, with_thinking=False)
    if size <= budget:
        return messages
    lengths = sorted(size_of([message]) for message in messages if _can_shorten(message))
    fixed = size - sum(lengths)
    least = fixed + sum(min(length, SHORTEST_RESULT) for length in lengths)
    if least > budget:
        return None
    room = (target if 2 * least <= target else budget) - fixed
    while lengths[0] <= room // len(lengths):
        room -= lengths.pop(0)
    share = room // len(lengths)
    shorten = partial(shortened, length=share)  # guard: oversized-results
    return [shorten(message) if _can_shorten(message) else message for message in messages]


def _too_small(budget: int) -> ContextError:
    return ContextError(
        "the smallest consistent context, the task and the newest step, "
        f"does not fit in the {max(budget, 0):,} characters that the budget leaves"
    )


def _reminder(earlier: list[Message], budget: int) -> str:
    """The first task and the last few: "go on" is a task too, and means nothing without them."""
    quoted = earlier[:1] + earlier[1:][-3:]
    if not quoted or budget < _LEAST_BUDGET_TO_REMIND:
        return ""
    share = max(int(budget * _REMINDER_SHARE) // len(quoted), 2 * SHORTEST_RESULT)
    return _EARLIER_TASKS + "".join(f"\n- {shortened(task, share).content}" for task in quoted)


def _is_task(message: Message) -> bool:
    return isinstance(message, UserMessage) and not message.from_host and not message.is_remark


def _can_shorten(message: Message) -> bool:
    return message.role != "assistant" and not _is_task(message)


def _units(messages: Sequence[Message]) -> Iterator[_Unit]:
    unit: list[Message] = []
    for message in messages:
        if unit and not isinstance(message, ToolMessage):
            yield _Unit(unit)
            unit = []
        unit.append(message)
    if unit:
        yield _Unit(unit)


def _messages_of(units: Sequence[_Unit]) -> list[Message]:
    return list(chain.from_iterable(unit.messages for unit in units))


def _size(units: Sequence[_Unit]) -> int:
    return sum(map(attrgetter("size"), units))
