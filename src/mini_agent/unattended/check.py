"""Running until a command of the user's, not the model's word, says that the work is done."""

import asyncio
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from mini_agent.agent import run_agent
from mini_agent.cancellation import unless_signalled
from mini_agent.errors import ToolError
from mini_agent.session import MemorySession
from mini_agent.tools.boundary import Boundary
from mini_agent.tools.disk import open_regular
from mini_agent.tools.runner import CommandRunner
from mini_agent.types import Message, Session, StopReason, UserMessage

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
    """Create it before the run: that is when the protected paths are hashed."""

    def __init__(
        self,
        command: str,
        runner: CommandRunner,
        boundary: Boundary,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        on_event: Callable[[CheckStarted | CheckResult], object] = lambda event: None,
    ) -> None:
        self._command = command
        self._runner = runner
        self._boundary = boundary
        self._timeout = timeout
        self._emit = on_event
        self._original = dict(self._protected())

    async def run(self, session: Session) -> CheckResult:
        self._emit(CheckStarted(self._command))
        # Before and after, since the check runs the model's code, which could do or undo either.
        earlier = self._tampered()
        ran = await self._runner.run(self._command, self._timeout)
        tampered = sorted(earlier | self._tampered())
        passed, status = ran.succeeded, ran.status
        if tampered:  # guard: tampered-check
            passed, status = False, f"{status}, but protected paths have changed"
        result = CheckResult(self._command, passed, ran.exit_code, status, ran.report(), tampered)
        session.note("check", **asdict(result))
        self._emit(result)
        return result

    def _tampered(self) -> set[str]:
        changed = self._original.items() ^ dict(self._protected()).items()
        return {os.path.relpath(path, self._boundary.root) for path, _ in changed}

    def _protected(self) -> Iterator[tuple[str, object]]:
        """Paths are taken as the user named them, so a swapped parent or link shows."""
        for named in self._boundary.protected_as_named:
            below = (f"{at}/{name}" for at, dirs, files in os.walk(named) for name in dirs + files)
            for path in (named, *below):
                if os.path.realpath(path) not in self._boundary.records:
                    yield path, _fingerprint(path)


def _fingerprint(path: str) -> object:
    real = os.path.realpath(path)
    with suppress(OSError, ToolError):
        mode = os.stat(real).st_mode
        if not stat.S_ISREG(mode):
            return real, mode
        with open_regular(real) as file:
            return real, mode, hashlib.file_digest(file, "sha256").digest()
    return real, os.path.lexists(path)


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


def _feedback(result: CheckResult) -> str:
    text = f"The check `{result.command}` failed, so the task is not done.\n\n{result.output}"
    if result.tampered:
        text += (
            "\n\nThese protected paths changed, and no pass counts until they are as they were: "
        )
        text += ", ".join(result.tampered[:50])
    return text
