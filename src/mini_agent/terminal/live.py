"""A run on a terminal: finished lines go to the scrollback, and only the last few are redrawn."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.text import Text

from mini_agent.terminal.lines import Line, wants_colour
from mini_agent.terminal.markdown import MarkdownStream
from mini_agent.terminal.narrator import Narrator
from mini_agent.types import CallStarted, MessageRecorded, TextEvent
from mini_agent.unattended.check import CheckStarted
from mini_agent.unattended.retry import Retrying

_FRAME_SECONDS = 0.05


def open_console(stream: TextIO) -> Console:
    return Console(
        file=stream, highlight=False, color_system="auto" if wants_colour(stream) else None
    )


def print_lines(console: Console, lines: Iterable[Line], redact: Callable[[str], str]) -> None:
    texts = [Text(Line(redact(text)).paint(False), style) for text, style in lines]
    if texts:
        # The terminal wraps, so that a long command or path can be copied in one piece.
        console.print(Text("\n").join(texts), soft_wrap=True)


class LiveView:
    """An observer of a run. With `show_text` it also streams the model's text, as Markdown."""

    def __init__(
        self, console: Console, narrate: Narrator, redact: Callable[[str], str], *, show_text: bool
    ) -> None:
        self._console = console
        self._narrate = narrate
        self._redact = redact
        self._show_text = show_text
        self._markdown = MarkdownStream()
        self._has_lines = False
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
                self._markdown.feed(event.text)
            return
        lines = list(self._narrate(event))
        self._has_lines |= bool(lines)
        self._end_text()
        print_lines(self._console, lines, self._redact)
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
        with suppress(OSError):
            while True:
                if self._live:
                    self._draw(self._live)
                await asyncio.sleep(_FRAME_SECONDS)

    def _draw(self, live: Live) -> None:
        settled = self._markdown.settled()
        doing, since = self._doing
        self._spinner.update(text=Text(f"{doing} ({time.monotonic() - since:.0f} s)", "dim"))
        parts: list[RenderableType] = [self._spinner]
        if block := self._markdown.open_block():
            # What scrolls off the top could not be erased again.
            lines = self._console.render_lines(block, pad=False)[
                -max(self._console.height - 3, 1) :
            ]
            parts.insert(0, SegmentLines(lines, new_lines=True))
        live.update(Group(*parts), refresh=True)
        self._print(settled)

    def _end_text(self) -> None:
        settled = self._markdown.settled(final=True)
        self._markdown = MarkdownStream(after_gap=self._has_lines)
        if self._live and settled:
            self._live.update(self._spinner, refresh=True)
        self._print(settled)

    def _print(self, renderables: list[RenderableType]) -> None:
        if renderables:
            self._console.print(Group(*renderables))
