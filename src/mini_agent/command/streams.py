"""The command's output: the answer or JSON on stdout, and everything else on stderr."""

import json
import re
import select
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from io import UnsupportedOperation
from itertools import islice
from typing import TextIO

from mini_agent.cli import FAILURE_PREFIX
from mini_agent.command.options import Arguments
from mini_agent.command.process import Signals
from mini_agent.redaction import Redactor
from mini_agent.terminal.lines import (
    Line,
    count,
    describe_usage,
    discard_output,
    first_of,
    is_terminal,
    wants_colour,
)
from mini_agent.terminal.narrator import Narrator
from mini_agent.terminal.suspending import on_suspend, suspend
from mini_agent.types import OnEvent
from mini_agent.unattended.limits import Stop
from mini_agent.unattended.report import JsonReport, Outcome

_STALL_SECONDS = 2


class Streams:
    def __init__(self, signals: Signals, *, json: bool) -> None:
        self.redact = Redactor()
        self.json = JsonReport(self.write, self.redact) if json else None
        self.quiet = False
        self.has_schema = False
        self.on_run_start: Callable[[], object] = lambda: None
        self._signals = signals
        self._run_arguments: Arguments | None = None
        self._stop = Stop()
        self._make_room: Callable[[], object] = lambda: None
        self.stdout_error: OSError | None = None if sys.stdout else BrokenPipeError()

    def write(self, text: str | bytes) -> None:
        """Write to stdout at once. After a failure nothing more is written."""
        if self.stdout_error is None:
            self._make_room()
            try:
                self._write(sys.stdout, text)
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
                self._write(sys.stderr, self._paint(lines, wants_colour(sys.stderr)))

    def warn(self, warnings: Iterable[str]) -> None:
        self.tell(*(Line(f"mini-agent: {warning}", "yellow") for warning in warnings))

    @asynccontextmanager
    async def watching(self, arguments: Arguments) -> AsyncIterator[tuple[Stop, OnEvent]]:
        """Yield a run's stop signal, and the observer that shows its progress and its JSON."""
        self._signals.send_to_loop(self._stop.by_signal)  # guard: signal-mid-run
        async with self._progress() as show:

            def observe(event: object) -> None:
                if self._run_arguments is None:
                    self._run_arguments = arguments
                    self.on_run_start()
                show(event)
                if self.json:
                    self.json(event)
                if self.stdout_error:  # guard: closed-stdout
                    self._stop.by_signal(self._signals.received or signal.SIGPIPE)

            yield self._stop, observe

    @asynccontextmanager
    async def _progress(self) -> AsyncIterator[Callable[[object], None]]:
        narrate = Narrator()
        if self.quiet or not is_terminal(sys.stderr):
            with on_suspend(suspend):
                yield lambda event: None if self.quiet else self.tell(*narrate(event))
            return
        from mini_agent.terminal.live import LiveView
        from mini_agent.terminal.screen import OutputScreen

        screen = OutputScreen(sys.stderr)
        if is_terminal(sys.stdout):
            self._make_room = lambda: screen.set_footer([])

        def clear_and_suspend() -> None:
            screen.clear()  # guard: suspended-run
            suspend()

        view = LiveView(screen, narrate, self.redact, show_text=False)
        with on_suspend(clear_and_suspend):
            async with view.showing():
                yield view

    def finish(self, outcome: Outcome) -> int:
        """Write the last words, and return the exit code."""
        if self.json:
            self.json(outcome)
        elif self.has_schema:
            self.write(
                self.redact(_as_ascii(outcome.text)) + "\n" if outcome.exit_code == 0 else ""
            )
        elif outcome.text and not outcome.error:
            self.print([Line(outcome.text.replace("\r\n", "\n").removesuffix("\n"))])
        if isinstance(self.stdout_error, BrokenPipeError):  # guard: closed-stdout
            return outcome.exit_code or 128 + signal.SIGPIPE
        if self.stdout_error:
            outcome.fail(self.stdout_error, f"cannot write to stdout: {self.stdout_error}")
        if outcome.error:
            self.tell(Line(f"{FAILURE_PREFIX} {outcome.error}", "red"))
        self.warn(outcome.notices)
        if self._run_arguments and not self.quiet:
            self.tell(*_summarize(outcome, self._run_arguments))
        return outcome.exit_code

    def _write(self, stream: TextIO, text: str | bytes) -> None:
        data = text if isinstance(text, bytes) else text.encode(stream.encoding, "backslashreplace")
        try:
            for start in range(0, len(data), select.PIPE_BUF):
                _wait_until_writable(stream, self._must_end)
                stream.buffer.write(data[start : start + select.PIPE_BUF])
                stream.buffer.flush()
        except OSError:
            discard_output(stream)
            raise

    def _must_end(self) -> bool:
        return bool(self._signals.received) or self._stop.is_out_of_time()

    def _paint(self, lines: Iterable[Line], colour: bool) -> str:
        return self.redact("".join(f"{line.paint(colour)}\n" for line in lines))


def _summarize(outcome: Outcome, arguments: Arguments) -> Iterator[Line]:
    # In a script, nobody may ever read this line, and loading the prices would slow every run.
    cost = outcome.cost_usd if is_terminal(sys.stderr) else None
    facts = describe_usage(outcome.turns, outcome.usage, cost)
    if outcome.files_changed is not None:
        facts += f", {count(len(outcome.files_changed), 'file')} changed"
    if outcome.files_changed:
        facts += f": {first_of(outcome.files_changed)}"
    yield Line(f"{outcome.stop_reason}: {facts}", "red" if outcome.exit_code else "green")
    if outcome.ignored_changed:
        yield Line(
            f"also changed, outside the patch: {first_of(outcome.ignored_changed)}", "yellow"
        )
    if outcome.session:
        yield Line(arguments.how_to_resume(outcome.session), "dim")


def _as_ascii(answer: str) -> str:
    """The same JSON, in a form that no terminal obeys and every encoding holds."""
    escaped = re.sub(r"[^\0-~]", lambda found: json.dumps(found[0])[1:-1], answer)
    return escaped.replace("\r", "").replace("\x7f", "\\u007f")


def _wait_until_writable(stream: TextIO, must_end: Callable[[], bool]) -> None:
    """A slow reader is waited for, but one that has stalled must not keep a stopped run alive."""
    with suppress(UnsupportedOperation):
        while not select.select([], [stream], [], _STALL_SECONDS)[1]:
            if must_end():  # guard: closed-stdout
                raise BrokenPipeError
