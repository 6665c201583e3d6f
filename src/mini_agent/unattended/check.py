"""Running until a command of the user's, not the model's word, says that the work is done."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from mini_agent.agent import run_agent
from mini_agent.cancellation import unless_signalled
from mini_agent.session import MemorySession
from mini_agent.session_format import Note
from mini_agent.tools.boundary import Boundary
from mini_agent.tools.runner import CommandRunner
from mini_agent.types import Message, Session, StopReason, UserMessage
from mini_agent.unattended.protected import ProtectedPaths

DEFAULT_MAX_TURNS = 50
DEFAULT_TIMEOUT = 600.0


@dataclass(frozen=True)
class CheckStarted:
    command: str


@dataclass(frozen=True)
class CheckResult:
    """`tampered` lists protected paths that are not as they were; then `passed` is false."""

    command: str
    passed: bool
    exit_code: int
    status: str
    output: str
    tampered: list[str]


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
        on_event: Callable[[CheckStarted | CheckResult], object] = lambda event: None,
    ) -> None:
        self._command = command
        self._runner = runner
        self._timeout = timeout
        self._emit = on_event
        self.protected = ProtectedPaths(boundary, earlier)

    async def run(self, session: Session) -> CheckResult:
        self._emit(CheckStarted(self._command))
        # Before and after, since the check runs the model's code, which could do or undo either.
        before = await self.protected.changes()
        ran = await self._runner.run(self._command, self._timeout)
        tampered = sorted(before | await self.protected.changes())
        passed, status = ran.succeeded, ran.status
        if tampered:  # guard: tampered-check
            passed, status = False, f"{status}, but protected paths have changed"
        result = CheckResult(self._command, passed, ran.exit_code, status, ran.report(), tampered)
        session.note("check", **asdict(result))
        self._emit(result)
        return result


@dataclass(frozen=True)
class CheckedRun:
    """`stop_reason` is `complete` only if `check`, the last one, passed on the final files."""

    messages: list[Message]
    stop_reason: StopReason
    check: CheckResult | None


async def run_checked(
    *,
    check: Check,
    user: str | UserMessage,
    max_turns: int = DEFAULT_MAX_TURNS,
    signal: asyncio.Event | None = None,
    session: Session | None = None,
    **options: Any,
) -> CheckedRun:
    """`run_agent`, again with the check's output each time it fails, within one turn limit."""
    signal = signal or asyncio.Event()
    session = MemorySession() if session is None else session
    last: CheckResult | None = None
    if await unless_signalled(check.protected.take_baseline(), signal) is None:
        return CheckedRun(list(session.messages), "aborted", last)
    try:
        while True:
            result = await run_agent(
                user=user, max_turns=max_turns, signal=signal, session=session, **options
            )
            if result.stop_reason != "complete":
                return CheckedRun(result.messages, result.stop_reason, last)
            verdict = await unless_signalled(check.run(session), signal)
            if verdict is None:
                return CheckedRun(result.messages, "aborted", last)
            last = verdict
            max_turns -= sum(message.role == "assistant" for message in result.new_messages)
            if not last.passed:  # guard: false-done
                # With no turns left this is only recorded, for a resumed model to read.
                user = UserMessage(_feedback(last), from_host=True)
                continue
            return CheckedRun(result.messages, "complete", last)
    finally:
        await check.protected.note_changes(session)  # guard: tampered-check


def _feedback(result: CheckResult) -> str:
    text = f"The check `{result.command}` failed, so the task is not done.\n\n{result.output}"
    if result.tampered:
        text += (
            "\n\nThese protected paths changed, and no pass counts until they are as they were: "
        )
        text += ", ".join(result.tampered[:50])
    return text
