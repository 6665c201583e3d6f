"""`read_file`: one page of a file or of a folder's listing, in flat memory."""

import os
from collections.abc import Iterator

from pydantic import Field

from mini_agent.cancellation import Pacer
from mini_agent.errors import ToolError
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.files import FileTool
from mini_agent.types import Effect
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.textfile import text_blocks

MAX_LINES = 2000
MAX_BYTES = 50_000
MAX_LINE_CHARS = 10_000
# Finding the end of a longer line is not worth the wait: the page stops there instead.
_MAX_SKIPPED_CHARS = 32_000_000


class ReadArguments(ToolArguments):
    path: str
    offset: int = Field(1, ge=1, description="First line")
    limit: int = Field(MAX_LINES, ge=1, description="Lines")
    column: int = Field(1, ge=1, description="Where to start in a long line")


class ReadFile(FileTool[ReadArguments]):
    name = "read_file"
    description = "Read a text file, or list a folder. Long output is paged, and says how to go on."
    arguments = ReadArguments
    effect = Effect.reads()

    async def run(self, arguments: ReadArguments) -> str:
        real = self.files.readable(arguments.path)
        if os.path.isdir(real):
            return await _page(iter([self._listing(real)]), arguments) or "(empty folder)"
        with open_regular(real) as file:
            # Noted first: a change made during the read must count as unseen.
            await self.files.remember(real)
            blocks = self.files.redact.stream(text_blocks(file))  # guard: key-at-cut
            return await _page(blocks, arguments) or "(empty file)"

    def _listing(self, folder: str) -> str:
        with os.scandir(folder) as entries:
            names = [
                entry.name.replace("\n", "\\n") + "/" * entry.is_dir(follow_symlinks=False)
                for entry in entries
                if not self.files.boundary.is_hidden(entry.path)
            ]
        return "".join(f"{name}\n" for name in sorted(names))


class _Cursor:
    """A place in a stream of text blocks. It holds one block at a time."""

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

    def take(self, limit: int) -> str:
        """Up to `limit` characters, stopping after a newline."""
        taken = ""
        while len(taken) < limit and not taken.endswith("\n") and self.has_more():
            stop = min(self._at + limit - len(taken), len(self._text))
            stop = self._text.find("\n", self._at, stop) + 1 or stop
            taken += self._text[self._at : stop]
            self._at = stop
        return taken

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
            piece = self.take(min(count, 1_000_000))
            if not piece or piece.endswith("\n"):
                return True
            count -= len(piece)
        return False


async def _page(blocks: Iterator[str], asked: ReadArguments) -> str:
    cursor = _Cursor(blocks)
    await cursor.skip_lines(min(asked.offset - 1, 2**62))
    if asked.offset > 1 and not cursor.has_more():
        raise ToolError(f"offset={asked.offset} is past the end of {asked.path}.")
    if await cursor.skip_in_line(asked.column - 1):
        raise ToolError(f"column={asked.column} is past the end of line {asked.offset}.")

    lines: list[str] = []
    room, column, has_more = MAX_BYTES, asked.column, False
    while line := cursor.take(MAX_LINE_CHARS):
        is_cut = not line.endswith("\n") and cursor.has_more()
        room -= len(line.encode(errors="replace")) + 100 * is_cut
        if room < 0 or len(lines) == min(asked.limit, MAX_LINES):  # guard: huge-file
            has_more = True
            break
        if is_cut:  # guard: huge-file
            place = f"offset={asked.offset + len(lines)} column={column + len(line)}"
            lines.append(f"{line}\n[This line is cut. Read the rest of it with {place}.]\n")
            if has_more := not await cursor.skip_in_line(_MAX_SKIPPED_CHARS):
                break
        else:
            lines.append(line)
        column = 1
    if has_more:
        following = asked.offset + len(lines)
        lines.append(f"\n[Lines {asked.offset}-{following - 1}. Go on with offset={following}.]")
    return "".join(lines)
