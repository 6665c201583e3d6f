"""Running until every verifier accepts the model's "done"."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from mini_agent.cancellation import unless_signalled
from mini_agent.journal import Journal
from mini_agent.types import StopReason, UserMessage
from mini_agent.unattended.turns import Loop, TurnKeeper


class Verifier(Protocol):
    async def objection(self, journal: Journal, *, can_go_on: bool) -> str:
        """Why the work is not done, in words for the model; or nothing, to accept it.

        `can_go_on` is false if the model has no turn left. An exception ends the run.
        """


class Reminder:
    """Sends the model back once, if `find` finds anything. It never fails a run."""

    def __init__(self, find: Callable[[], Awaitable[list[str]]]) -> None:
        self._find = find
        self._has_reminded = False

    async def objection(self, journal: Journal, *, can_go_on: bool) -> str:
        if self._has_reminded or not can_go_on:  # guard: loose-git
            return ""
        reasons = await self._find()
        self._has_reminded = bool(reasons)
        return "\n".join(reasons)


async def run_verified(
    loop: Loop,
    verifiers: Sequence[Verifier],
    *,
    user: str | UserMessage,
    max_turns: int,
    journal: Journal,
    signal: asyncio.Event,
) -> StopReason:
    """Run the loop again with the first objection each time, within one turn limit."""
    keeper = TurnKeeper(loop, journal, max_turns)
    while True:
        stop_reason = await keeper.run(user)
        if stop_reason != "complete":
            return stop_reason
        objection: str | None = ""
        for verifier in verifiers:
            judging = verifier.objection(journal, can_go_on=keeper.turns_left > 0)
            objection = await unless_signalled(judging, signal)
            if objection != "":
                break
        if objection is None:
            return "aborted"
        if objection:  # guard: false-done
            # With no turns left this is only recorded, for a resumed model to read.
            user = UserMessage(objection, from_host=True)
            continue
        return "complete"
