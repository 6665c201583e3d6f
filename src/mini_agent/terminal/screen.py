"""A terminal in two parts: the scrollback, which only grows, and a footer that is redrawn."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Protocol, TextIO, cast

from rich.console import Console
from rich.text import Text

from mini_agent.terminal.lines import Line, discard_output, wants_colour

_ERASE_DOWN = "\r\x1b[J"
_HIDE_CURSOR = "\x1b[?25l"
_SHOW_CURSOR = "\x1b[?25h"


class Screen(Protocol):
    @property
    def console(self) -> Console: ...

    def print(self, lines: Sequence[Text]) -> None:
        """Add to the scrollback."""

    def set_footer(self, rows: Sequence[Text]) -> None:
        """Replace the footer. A row that is too wide is cut."""


class _Stream:
    """A terminal can go away, as when ssh drops. The run must still end in good order."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.encoding = stream.encoding
        self.fileno = stream.fileno
        self.isatty = stream.isatty

    def write(self, text: str) -> None:
        try:
            self._stream.buffer.write(text.encode(self.encoding, "replace"))
            self._stream.flush()
        except OSError:  # guard: broken-terminal
            discard_output(self._stream)

    def flush(self) -> None:
        """Each write has been flushed already."""


def open_console(stream: TextIO) -> Console:
    file = cast(TextIO, _Stream(stream))
    return Console(file=file, color_system="auto" if wants_colour(stream) else None)


def as_texts(lines: Iterable[Line], redact: Callable[[str], str]) -> list[Text]:
    return [Text(Line(redact(text)).paint(False), style) for text, style in lines]


def render_lines(console: Console, lines: Sequence[Text]) -> str:
    """The terminal wraps them, so that a long command or path can be copied in one piece."""
    with console.capture() as captured:
        console.print(Text("\n").join(lines), soft_wrap=True)
    return captured.get()


def render_rows(console: Console, rows: Sequence[Text]) -> str:
    """Each takes exactly one row of the screen, and ends with a newline."""
    with console.capture() as captured:
        for row in rows:
            console.print(row, no_wrap=True, overflow="crop")
    return captured.get()


class OutputScreen:
    """The screen of a run that reads no keys.

    The cursor rests at the footer's start, so erasing the footer takes no knowledge of what was
    drawn. That lets a signal handler do it, and nothing of the shell's is erased after `fg`.
    """

    def __init__(self, stream: TextIO) -> None:
        self.console = open_console(stream)
        self._footer = ""

    def print(self, lines: Sequence[Text]) -> None:
        if lines:
            self._write(render_lines(self.console, lines))

    def set_footer(self, rows: Sequence[Text]) -> None:
        footer = ""
        if rows:
            footer = f"{_HIDE_CURSOR}{render_rows(self.console, rows)}\x1b[{len(rows)}A"
        if footer != self._footer:
            self._footer = footer
            self._write("")

    def clear(self) -> None:
        """Leave the terminal to the shell. This uses no buffer, so a signal handler may call it."""
        if self._can_redraw():
            with suppress(OSError):
                os.write(self.console.file.fileno(), f"{_ERASE_DOWN}{_SHOW_CURSOR}".encode())

    def _write(self, text: str) -> None:
        if self._can_redraw():
            text = _ERASE_DOWN + text + (self._footer or _SHOW_CURSOR)
        self.console.file.write(text)

    def _can_redraw(self) -> bool:
        """In the background, the cursor is on a line that somebody else is using."""
        if self.console.is_dumb_terminal:
            return False
        # A terminal that is not our controlling one has no foreground to ask about.
        with suppress(OSError):
            return os.tcgetpgrp(self.console.file.fileno()) == os.getpgrp()
        return True
