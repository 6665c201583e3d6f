"""Helping the model through its turns: after a reply that cannot be used, and near the last one."""

import re
from collections.abc import Awaitable, Sequence
from typing import Protocol

from mini_agent.errors import CutReplyError, EmptyReplyError, MissingCallError, ModelError
from mini_agent.journal import Journal
from mini_agent.types import Message, RunResult, StopReason, UserMessage

MAX_NUDGES = 3
"""In a row. A usable reply starts the count again."""
UNFINISHED = "UNFINISHED"
TWO_TURNS_LEFT = UserMessage(
    "You have two turns left, this one included. Make your last calls now, and then end with your "
    f"report. If the task is not done by then, begin the report with the word {UNFINISHED}.",
    from_host=True,
)
_TURNS_AGAIN = UserMessage("This is a new run, so your turns start again.", from_host=True)
_NUDGES: dict[type[ModelError], str] = {
    CutReplyError: (
        "Your last reply was cut at the limit on output tokens, so all of it was discarded and "
        "none of its calls ran. Go on in smaller steps: think less, and write a long file in parts."
    ),
    EmptyReplyError: "Your last reply was empty. Go on with the task, or give your report.",
    MissingCallError: (
        "Your last reply announced a tool call but held none, so it was discarded. Make the call, "
        "or give your report."
    ),
}


class Loop(Protocol):
    def __call__(self, *, user: str | UserMessage, max_turns: int) -> Awaitable[RunResult]:
        """`run_agent`, with its other arguments filled in."""


class TurnKeeper:
    """Runs the loop any number of times, within one limit on turns.

    After an unusable reply it tells the model, and goes on. That reply costs a turn too.
    """

    def __init__(self, loop: Loop, journal: Journal, max_turns: int) -> None:
        self._loop = loop
        self._journal = journal
        self._has_had_reply = False
        self.turns_left = max_turns

    async def run(self, user: str | UserMessage) -> StopReason:
        in_a_row = 0
        while True:
            known = len(self._journal.messages)
            try:
                result = await self._loop(user=user, max_turns=self.turns_left)
                self._count_replies(result.new_messages)
                return result.stop_reason
            except tuple(_NUDGES) as error:  # guard: unusable-reply
                replies = self._count_replies(self._journal.messages[known:])
                in_a_row = 1 if replies else in_a_row + 1
                self.turns_left -= 1
                # A model that has never said anything is probably the wrong one.
                is_mute = isinstance(error, EmptyReplyError) and not self._has_had_reply
                if is_mute or in_a_row > MAX_NUDGES:  # guard: unusable-reply
                    raise
                # With no turns left this is only recorded, for a resumed model to read.
                user = UserMessage(_NUDGES[type(error)], from_host=True)

    def _count_replies(self, messages: Sequence[Message]) -> int:
        replies = sum(message.role == "assistant" for message in messages)
        self.turns_left -= replies
        self._has_had_reply |= replies > 0
        return replies


class Countdown:
    """For one run. It warns the model of its last turns, and reads the report that follows."""

    def __init__(self, history: Sequence[Message]) -> None:
        notices = (each for each in reversed(history) if each in (TWO_TURNS_LEFT, _TURNS_AGAIN))
        self._has_old_warning = next(notices, None) == TWO_TURNS_LEFT
        self._is_first_turn = True
        self._has_warned = False

    def notices(self, turns_left: int) -> list[UserMessage]:
        notices = [_TURNS_AGAIN] if self._has_old_warning and self._is_first_turn else []
        self._is_first_turn = False
        if turns_left == 2:
            self._has_warned = True
            notices.append(TWO_TURNS_LEFT)
        return notices

    def says_unfinished(self, report: str) -> bool:
        if self._has_warned and re.search(rf"\b{UNFINISHED}\b", report):
            return True
        # A later run's report may mention the word in passing, so there it has to come first.
        was_asked = self._has_warned or self._has_old_warning
        return was_asked and bool(re.match(rf"[\W_]*{UNFINISHED}", report, re.IGNORECASE))
