"""A run on a terminal: finished lines go to the scrollback, and only the last few are redrawn."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from rich.cells import chop_cells
from rich.spinner import Spinner
from rich.text import Text

from mini_agent.notes import CheckResult
from mini_agent.redaction import Redactor
from mini_agent.terminal.markdown import MarkdownStream
from mini_agent.terminal.narrator import Narrator
from mini_agent.terminal.screen import Screen, as_texts
from mini_agent.text import printable
from mini_agent.types import CallStarted, CheckStarted, MessageRecorded, Retrying, TextEvent
from mini_agent.workspace.jobs import Job, running_jobs

_FRAME_SECONDS = 0.08
_TAIL_ROWS = 6
_INDENT = "    "
_RUNNING = "running"
_WAITING = "waiting for the model"


class LiveView:
    """An observer of a run. With `show_text` it also streams the model's text, as Markdown."""

    def __init__(
        self, screen: Screen, narrate: Narrator, redact: Callable[[str], str], *, show_text: bool
    ) -> None:
        self._screen = screen
        self._console = screen.console
        self._narrate = narrate
        self._redact = redact
        self._show_text = show_text
        self._markdown = MarkdownStream(self._console, redact)
        self._needs_gap = False
        self._spinner = Spinner("dots", style="cyan")
        self._is_paused = False
        self._doing = (_WAITING, time.monotonic())

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        frames = asyncio.create_task(self._animate())
        try:
            yield
        finally:
            frames.cancel()
            self._screen.set_footer([])
            self._end_text()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the screen to a question."""
        self._is_paused = True
        self._screen.set_footer([])
        try:
            yield
        finally:
            self._is_paused = False

    def __call__(self, event: object) -> None:
        if isinstance(event, TextEvent):
            if self._show_text:
                self._markdown.feed("\n" * self._needs_gap + event.text)
                self._needs_gap = False
            return
        self._end_text()
        lines = as_texts(self._narrate(event), self._redact)
        self._screen.print(lines)
        self._needs_gap |= bool(lines)
        if isinstance(event, CallStarted | CheckStarted):
            self._doing = (_RUNNING, time.monotonic())
        elif isinstance(event, MessageRecorded | Retrying | CheckResult):
            self._doing = (_WAITING, time.monotonic())

    async def _animate(self) -> None:
        while True:
            if not self._is_paused:
                self._draw()
            await asyncio.sleep(_FRAME_SECONDS)

    def _draw(self) -> None:
        settled = self._markdown.settled()
        rows = self._markdown.open_lines()
        doing, since = self._doing
        # The host's own scripts are jobs too, but they run between calls.
        if doing == _RUNNING:
            for job in running_jobs():
                rows += self._tail_of(job)
                since = job.started
        now = time.monotonic()
        self._spinner.update(text=Text(f"{doing} ({now - since:.0f} s)", "dim"))
        status = self._spinner.render(now)
        assert isinstance(status, Text)
        # What scrolls off the top could not be erased again.
        room = max(self._console.height - 3, 1)
        self._screen.set_footer([*rows[-room:], status])
        self._screen.print(settled)

    def _tail_of(self, job: Job) -> list[Text]:
        width = max(self._console.width - len(_INDENT), 2)
        lines = job.output.latest(Redactor()).rstrip().splitlines()
        rows: list[str] = []
        for line in lines[-_TAIL_ROWS:]:
            shown = printable(line).expandtabs()
            rows += chop_cells(shown[-width * _TAIL_ROWS :], width) or [""]
        return [Text(_INDENT + row, "dim") for row in rows[-_TAIL_ROWS:]]

    def _end_text(self) -> None:
        settled = self._markdown.settled(final=True)
        self._markdown = MarkdownStream(self._console, self._redact)
        if settled:
            # The footer holds the unfinished form of these lines.
            self._screen.set_footer([])
            self._screen.print(settled)
