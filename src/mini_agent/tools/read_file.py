"""`read_file`: one page of a file or of a folder's listing, in flat memory; or an image."""

import os
from collections.abc import Iterator

from pydantic import Field

from mini_agent.cancellation import Pacer
from mini_agent.errors import ToolError
from mini_agent.tools import elision
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.files import FileTool
from mini_agent.tools.images import is_image, show_image
from mini_agent.types import Effect, ToolResult
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.textfile import NAME_THE_ENCODING, TextReader

MAX_LINES = 2000
MAX_BYTES = 50_000
MAX_LINE_CHARS = 10_000
# Finding the end of a longer line is not worth the wait: the page stops there instead.
_MAX_SKIPPED_CHARS = 32_000_000
_STEP_CHARS = 100_000


class ReadArguments(ToolArguments):
    path: str
    offset: int = Field(1, ge=1, description="First line")
    limit: int = Field(MAX_LINES, ge=1, description="Lines")
    column: int = Field(1, ge=1, description="Where to start in a long line")
    encoding: str = Field("", description="If not UTF-8: cp1252, gbk...")


class ReadFile(FileTool[ReadArguments]):
    name = "read_file"
    description = (
        "Read a text file, see an image, or list a folder. Long output is paged, and says how to "
        "go on."
    )
    arguments = ReadArguments
    effect = Effect.reads()

    async def run(self, arguments: ReadArguments) -> str | ToolResult:
        real = self.files.readable(arguments.path)
        if os.path.isdir(real):
            text, closing = await _page(iter([self._listing(real)]), arguments)
            return text + closing or "(empty folder)"
        with open_regular(real) as file:
            # Noted first: a change made during the read must count as unseen.
            await self.files.remember(real)
            head = os.pread(file.fileno(), 16, 0)
            if is_image(head) and not arguments.encoding:
                return show_image(file)
            if head.startswith(b"%PDF-") and not arguments.encoding:
                raise ToolError(
                    "This is a PDF, which read_file cannot read. If you have a shell, pdftotext "
                    "may get its text."
                )
            reader = TextReader(file, self.files.redact, arguments.encoding)
            text, closing = await _page(reader.blocks(), arguments)
        if reader.is_foreign:  # guard: foreign-text
            text += (
                f"\n[This file is not valid {reader.codec}: \ufffd marks bytes that do not fit, "
                f"and other non-ASCII text may be wrong. {NAME_THE_ENCODING}.]"
            )
        return text + closing or "(empty file)"

    def _listing(self, folder: str) -> str:
        with os.scandir(folder) as entries:
            names = [
                entry.name.replace("\n", "\\n") + "/" * entry.is_dir(follow_symlinks=False)
                for entry in entries
                if not self.files.boundary.is_hidden(entry.path)
            ]
        return "".join(f"{name}\n" for name in sorted(names))


class _Cursor:
    """A place in a stream of text blocks. It holds little more than one block at a time."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text = ""
        self._at = 0
        self._pacer = Pacer()

    def has_more(self) -> bool:
        while self._at == len(self._text):
            if (block := next(self._blocks, None)) is None:
                return False
            self._text, self._at = block, 0
        return True

    def peek(self, limit: int) -> str:
        """The next `limit` characters, or fewer if a newline or the end comes first."""
        while not (stop := self._text.find("\n", self._at, self._at + limit) + 1):
            stop = self._at + limit
            if stop <= len(self._text) or (block := next(self._blocks, None)) is None:
                break
            self._text = self._text[self._at :] + block
            self._at = 0
        return self._text[self._at : stop]

    def take(self, limit: int) -> str:
        taken = self.peek(limit)
        self._at += len(taken)
        return taken

    async def skip_base64(self) -> int:
        """Skip to the end of a run, and say how far that was."""
        skipped = 0
        while skipped < _MAX_SKIPPED_CHARS:
            await self._pacer.breathe()
            length = elision.rest_of_run(self.peek(_STEP_CHARS))
            if not length:
                break
            self._at += length
            skipped += length
        return skipped

    async def skip_lines(self, count: int) -> None:
        while count and self.has_more():
            await self._pacer.breathe()
            *lines, rest = self._text[self._at :].split("\n", count)
            count -= len(lines)
            self._at = len(self._text) - (0 if count else len(rest))

    async def skip_in_line(self, count: int) -> bool:
        """Skip up to `count` characters, and say whether the line ended first."""
        while count > 0:
            await self._pacer.breathe()
            piece = self.take(min(count, _STEP_CHARS))
            if not piece or piece.endswith("\n"):
                return True
            count -= len(piece)
        return False


async def _page(blocks: Iterator[str], asked: ReadArguments) -> tuple[str, str]:
    """The lines asked for and, if more follow, the closing words that say how to go on."""
    cursor = _Cursor(blocks)
    await cursor.skip_lines(min(asked.offset - 1, 2**62))
    if asked.offset > 1 and not cursor.has_more():
        raise ToolError(f"offset={asked.offset} is past the end of {asked.path}.")
    if await cursor.skip_in_line(asked.column - 1):
        raise ToolError(f"column={asked.column} is past the end of line {asked.offset}.")

    lines: list[str] = []
    room = MAX_BYTES
    column = asked.column
    while cursor.has_more():
        if len(lines) == min(asked.limit, MAX_LINES):  # guard: huge-file
            break
        number = asked.offset + len(lines)
        line, column = await _take_line(cursor, number, column)
        is_cut = not line.endswith("\n") and cursor.has_more()
        room -= len(line.encode(errors="replace")) + 100 * is_cut
        if room < 0:  # guard: huge-file
            break
        if is_cut:  # guard: huge-file
            place = f"offset={number} column={column}"
            lines.append(f"{line}\n[This line is cut. Read the rest of it with {place}.]\n")
            if not await cursor.skip_in_line(_MAX_SKIPPED_CHARS):
                break
        else:
            lines.append(line)
        column = 1
    else:
        return "".join(lines), ""
    following = asked.offset + len(lines)
    closing = f"\n[Lines {asked.offset}-{following - 1}. Go on with offset={following}.]"
    return "".join(lines), closing


async def _take_line(cursor: _Cursor, number: int, column: int) -> tuple[str, int]:
    """As much of a line as may be shown, less its long runs of base64; and the column reached."""
    shown = ""
    give_up_at = column + _MAX_SKIPPED_CHARS
    while (room := MAX_LINE_CHARS - len(shown)) > 0 and column < give_up_at:
        ahead = cursor.peek(room + elision.MIN_RUN_CHARS)
        run = next(elision.runs_in(ahead), None)
        # To start reading inside a run is the way to ask for it.
        is_asked_for = (
            run and column > 1 and not shown and run.start() <= elision.rest_of_run(ahead)
        )
        if run and run.start() < room and not is_asked_for:  # guard: embedded-data
            before = cursor.take(run.start() + elision.STUB_CHARS)
            column += len(before)
            length = await cursor.skip_base64()
            shown += before + elision.marker(length, number, column)
            column += length
        else:
            rest = cursor.take(room)
            return shown + rest, column + len(rest)
    return shown, column
