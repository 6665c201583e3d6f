"""The command's output: the answer or JSON on stdout, and everything else on stderr."""

import os
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import TextIO

from mini_agent.cli import FAILURE_PREFIX
from mini_agent.redaction import Redactor
from mini_agent.terminal.lines import (
    Line,
    count,
    describe_usage,
    is_terminal,
    one_line,
    wants_colour,
)
from mini_agent.terminal.narrator import Narrator
from mini_agent.unattended.limits import Stop
from mini_agent.unattended.report import JsonReport, Outcome

CLOSED_STDOUT_EXIT_CODE = 128 + signal.SIGPIPE


class Streams:
    def __init__(self, api_key: str, *, json: bool) -> None:
        self.redact = Redactor(api_key)
        self.json = JsonReport(self.write, self.redact) if json else None
        self.quiet = False
        self._run_in = ""
        self.stdout_error: OSError | None = None if sys.stdout else BrokenPipeError()

    def write(self, text: str | bytes) -> None:
        """Write to stdout at once. After a failure nothing more is written."""
        if self.stdout_error is None:
            try:
                _write(sys.stdout, text)
            except OSError as error:  # guard: closed-stdout
                self.stdout_error = error

    def print(self, lines: Iterable[Line]) -> str:
        """Write lines to stdout; or, for JSON, return them as the result's text."""
        if self.json:
            return "".join(f"{line.text}\n" for line in lines)
        colour, lines = wants_colour(sys.stdout), iter(lines)
        while self.stdout_error is None and (batch := list(islice(lines, 500))):
            self.write(self._paint(batch, colour))
        return ""

    def tell(self, *lines: Line) -> None:
        """Write to stderr. If nobody reads it, that is no reason to stop working."""
        if lines and sys.stderr:
            with suppress(OSError):
                _write(sys.stderr, self._paint(lines, wants_colour(sys.stderr)))

    @asynccontextmanager
    async def watching(self, stop: Stop, workspace: str) -> AsyncIterator[Callable[[object], None]]:
        """Yield a run's observer, which shows its progress and writes its JSON."""
        self._run_in = workspace
        async with self._progress() as show:

            def observe(event: object) -> None:
                show(event)
                if self.json:
                    self.json(event)
                if self.stdout_error:  # guard: closed-stdout
                    stop.request("aborted", CLOSED_STDOUT_EXIT_CODE)

            yield observe

    @asynccontextmanager
    async def _progress(self) -> AsyncIterator[Callable[[object], None]]:
        narrate = Narrator()
        if self.quiet:
            yield lambda event: None
        elif is_terminal(sys.stderr):
            from mini_agent.terminal.live import LiveView, open_console

            view = LiveView(open_console(sys.stderr), narrate, self.redact, show_text=False)
            async with view.showing():
                yield view
        else:
            yield lambda event: self.tell(*narrate(event))

    def finish(self, outcome: Outcome) -> int:
        """Write the last words, and return the exit code."""
        if self.json:
            self.json(outcome)
        elif outcome.text and not outcome.error:
            self.print([Line(outcome.text.replace("\r\n", "\n").removesuffix("\n"))])
        if isinstance(self.stdout_error, BrokenPipeError):  # guard: closed-stdout
            return outcome.exit_code or CLOSED_STDOUT_EXIT_CODE
        if self.stdout_error:
            outcome.exit_code, outcome.error = 1, f"cannot write to stdout: {self.stdout_error}"
        if outcome.error:
            self.tell(Line(f"{FAILURE_PREFIX} {outcome.error}", "red"))
        self.tell(*(Line(f"mini-agent: {notice}", "yellow") for notice in outcome.notices))
        if self._run_in and not self.quiet:
            self.tell(*_summarize(outcome, self._run_in))
        return outcome.exit_code

    def _paint(self, lines: Iterable[Line], colour: bool) -> str:
        return self.redact("".join(f"{line.paint(colour)}\n" for line in lines))


def _summarize(outcome: Outcome, workspace: str) -> list[Line]:
    facts = describe_usage(outcome.turns, outcome.usage)
    if outcome.files_changed is not None:
        facts += f", {count(len(outcome.files_changed), 'file')} changed"
        facts += f": {one_line(', '.join(outcome.files_changed))}" * bool(outcome.files_changed)
    lines = [Line(f"{outcome.stop_reason}: {facts}", "red" if outcome.exit_code else "green")]
    return lines + how_to_resume(outcome.session, workspace)


def how_to_resume(session: str | None, workspace: str, *options: str) -> list[Line]:
    elsewhere = ["--workspace", workspace] * (workspace != os.getcwd())
    words = ["mini-agent", *options, *elsewhere, "--session", session or ""]
    return [Line(f"resume: {shlex.join(words)}{' TASK' * (not options)}", "dim")] if session else []


def _write(stream: TextIO, text: str | bytes) -> None:
    data = text if isinstance(text, bytes) else text.encode(stream.encoding, "backslashreplace")
    try:
        stream.buffer.write(data)
        stream.buffer.flush()
    except OSError:
        # Otherwise Python would try again on its way out, complain, and change the exit code.
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), stream.fileno())
        raise
