"""A run on a terminal: finished lines go to the scrollback, and only the last few are redrawn."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TextIO, cast

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from mini_agent.terminal.lines import Line, discard_output, wants_colour
from mini_agent.terminal.markdown import MarkdownStream
from mini_agent.terminal.narrator import Narrator
from mini_agent.types import CallStarted, CheckStarted, MessageRecorded, Retrying, TextEvent

_FRAME_SECONDS = 0.05


class _Screen:
    """A terminal can go away, as when ssh drops. The run must still end in good order."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:  # guard: broken-terminal
            discard_output(self._stream)


def open_console(stream: TextIO) -> Console:
    screen = cast(TextIO, _Screen(stream))
    return Console(file=screen, color_system="auto" if wants_colour(stream) else None)


def print_lines(console: Console, lines: Iterable[Line], redact: Callable[[str], str]) -> None:
    _print(console, [Text(Line(redact(text)).paint(False), style) for text, style in lines])


def _print(console: Console, lines: list[Text]) -> None:
    if lines:
        # The terminal wraps, so that a long command or path can be copied in one piece.
        console.print(Text("\n").join(lines), soft_wrap=True)


class LiveView:
    """An observer of a run. With `show_text` it also streams the model's text, as Markdown."""

    def __init__(
        self, console: Console, narrate: Narrator, redact: Callable[[str], str], *, show_text: bool
    ) -> None:
        self._console = console
        self._narrate = narrate
        self._redact = redact
        self._show_text = show_text
        self._markdown = MarkdownStream(console, redact)
        self._needs_gap = False
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None
        self._doing = ("waiting for the model", time.monotonic())

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        self._start()
        frames = asyncio.create_task(self._animate())
        try:
            yield
        finally:
            frames.cancel()
            self._stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the screen to a prompt."""
        self._stop()
        try:
            yield
        finally:
            self._start()

    def __call__(self, event: object) -> None:
        if isinstance(event, TextEvent):
            if self._show_text:
                self._markdown.feed("\n" * self._needs_gap + event.text)
                self._needs_gap = False
            return
        self._end_text()
        lines = list(self._narrate(event))
        print_lines(self._console, lines, self._redact)
        self._needs_gap |= bool(lines)
        if isinstance(event, CallStarted | CheckStarted):
            self._doing = ("running", time.monotonic())
        elif isinstance(event, MessageRecorded | Retrying):
            self._doing = ("waiting for the model", time.monotonic())

    def _start(self) -> None:
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def _stop(self) -> None:
        live, self._live = self._live, None
        if live:
            live.update(Text())
            live.stop()
        self._end_text()

    async def _animate(self) -> None:
        while True:
            if self._live:
                self._draw(self._live)
            await asyncio.sleep(_FRAME_SECONDS)

    def _draw(self, live: Live) -> None:
        settled = self._markdown.settled()
        doing, since = self._doing
        self._spinner.update(text=Text(f"{doing} ({time.monotonic() - since:.0f} s)", "dim"))
        # What scrolls off the top could not be erased again.
        lines = self._markdown.open_lines()[-max(self._console.height - 3, 1) :]
        live.update(Group(*lines, self._spinner), refresh=True)
        _print(self._console, settled)

    def _end_text(self) -> None:
        settled = self._markdown.settled(final=True)
        self._markdown = MarkdownStream(self._console, self._redact)
        if self._live and settled:
            self._live.update(self._spinner, refresh=True)
        _print(self._console, settled)
