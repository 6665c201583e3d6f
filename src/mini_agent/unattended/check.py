"""Running until a command of the user's, not the model's word, says that the work is done."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from mini_agent.agent import open_journal, run_agent
from mini_agent.approval import deny_bash_by_default
from mini_agent.history.tracker import ChangeTracker, tracker_of
from mini_agent.journal import Journal
from mini_agent.notes import CheckResult
from mini_agent.types import (
    BeforeToolCall,
    CheckStarted,
    Message,
    ModelClient,
    Note,
    OnEvent,
    Session,
    StopReason,
    Tool,
    UserMessage,
)
from mini_agent.unattended.limits import LONG_MAX_TURNS
from mini_agent.unattended.protected import ProtectedPaths
from mini_agent.unattended.verify import run_verified
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.runner import CommandRunner

DEFAULT_TIMEOUT = 600.0


class Check:
    """For `run_checked`. `earlier` are a resumed session's notes: its tampering still counts."""

    def __init__(
        self,
        command: str,
        runner: CommandRunner,
        boundary: Boundary,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        earlier: Iterable[Note] = (),
    ) -> None:
        self._command = command
        self._runner = runner
        self._timeout = timeout
        # Imported only now, since most runs have no check.
        from mini_agent.unattended.check_files import CheckFiles

        self.protected = ProtectedPaths(boundary, earlier, CheckFiles(command, boundary))

    async def run(self, journal: Journal, tracker: ChangeTracker | None) -> CheckResult:
        journal.tell(CheckStarted(self._command))
        # Before and after, since the check runs the model's code, which could do or undo either.
        before = await self.protected.changes()
        if tracker:  # guard: untracked-change
            ran = await tracker.run_command(self._runner, self._command, self._timeout)
        else:
            ran = await self._runner.run(self._command, self._timeout)
        tampered = sorted(before | await self.protected.changes())
        passed, status = ran.succeeded, ran.status
        if tampered:  # guard: tampered-check
            passed, status = False, f"{status}, but protected paths have changed"
        result = CheckResult(
            command=self._command,
            passed=passed,
            exit_code=ran.exit_code,
            status=status,
            output=ran.report(),
            tampered=tampered,
            timed_out=ran.timed_out_after is not None,
        )
        journal.note(result)
        return result


@dataclass
class CheckVerifier:
    """A check as the judge of one run. `last` is its latest result."""

    check: Check
    tracker: ChangeTracker | None
    last: CheckResult | None = None

    async def objection(self, journal: Journal, *, can_go_on: bool) -> str:
        self.last = await self.check.run(journal, self.tracker)
        return "" if self.last.passed else _feedback(self.last)


@dataclass(frozen=True)
class CheckedRun:
    """`stop_reason` is `complete` only if `check`, the last one, passed on the final files."""

    messages: list[Message]
    stop_reason: StopReason
    check: CheckResult | None


async def run_checked(
    *,
    check: Check,
    client: ModelClient,
    tools: Sequence[Tool],
    user: str | UserMessage,
    system: str = "",
    max_turns: int = LONG_MAX_TURNS,
    signal: asyncio.Event | None = None,
    before_tool_call: BeforeToolCall | None = deny_bash_by_default,
    session: Session | None = None,
    session_path: str | os.PathLike[str] | None = None,
    context_chars: int | None = None,
    on_event: OnEvent | None = None,
) -> CheckedRun:
    """`run_agent`, again with the check's output each time it fails, within one turn limit.

    A check can change files too, so if the tools are tracked, their tracker also watches it.
    """
    signal = signal or asyncio.Event()
    with open_journal(session, session_path, on_event) as journal:
        loop = partial(
            run_agent,
            client=client,
            tools=tools,
            system=system,
            signal=signal,
            before_tool_call=before_tool_call,
            session=journal,
            context_chars=context_chars,
        )
        verifier = CheckVerifier(check, tracker_of(tools))
        async with check.protected.watching(journal, signal):
            stop_reason = await run_verified(
                loop, [verifier], user=user, max_turns=max_turns, journal=journal, signal=signal
            )
        return CheckedRun(list(journal.messages), stop_reason, verifier.last)


def _feedback(result: CheckResult) -> str:
    text = f"The check `{result.command}` failed, so the task is not done.\n\n{result.output}"
    if result.tampered:
        text += (
            "\n\nThese protected paths changed, and no pass counts until they are as they were: "
        )
        text += ", ".join(result.tampered[:50])
        text += (
            ". What decides how the check runs is protected too. In a shared file such as "
            "pyproject.toml or package.json, that is only the test runner's part."
        )
    return text
