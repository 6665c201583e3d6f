"""The lines of one file that a search shows, found in flat memory.

A file is matched in *windows*: as many whole lines as one block holds, or a stretch of a line that
is too long to hold. Each generator here yields None between windows, so that the search can look
at its clock.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from mini_agent.workspace.line_pattern import LinePattern
from mini_agent.workspace.textfile import TextReader

_SHOWN_BYTES = 300
# The windows of one long line overlap by this many characters.
_OVERLAP = 4096
# Bytes times the size of the pattern: about a second at worst, which signals have to wait for.
_WORK_PER_WINDOW = 200_000_000


class Line(NamedTuple):
    number: int
    text: str
    is_match: bool = True


class _Window(NamedTuple):
    """`line` and `column` say where it starts. It `is_open` if its last line goes on."""

    data: bytes
    line: int
    column: int
    is_open: bool


def matching_lines(reader: TextReader, pattern: LinePattern) -> Iterator[Line | None]:
    reported = 0
    for count, window in enumerate(_windows(reader.blocks(_WORK_PER_WINDOW // pattern.size))):
        if count:
            yield None
        for line in _matches_in(window, pattern):
            if line.number > reported:
                reported = line.number
                yield line


def with_context(reader: TextReader, matches: list[Line], context: int) -> Iterator[Line | None]:
    """`matches` and the lines around them, for which the file is read a second time."""
    by_number = {match.number: match for match in matches}
    near = {number + step for number in by_number for step in range(-context, context + 1)}
    wanted = deque(sorted(number for number in near if number > 0))
    windows = _windows(reader.blocks())
    while wanted and (window := next(windows, None)):
        yield None
        lines = window.data.removesuffix(b"\n").split(b"\n") if window.data else []
        while wanted and wanted[0] < window.line + len(lines):
            number = wanted.popleft()
            text = _excerpt(lines[number - window.line], number, column=1, match_at=0)
            yield by_number.get(number) or Line(number, text, is_match=False)


def _windows(blocks: Iterator[str]) -> Iterator[_Window]:
    text, line, column = next(blocks, ""), 1, 1
    for block in blocks:
        if whole := text.rfind("\n") + 1:
            yield _Window(text[:whole].encode(), line, column, is_open=False)
            text, line, column = text[whole:], line + text.count("\n"), 1
        else:
            yield _Window(text.encode(), line, column, is_open=True)
            text, column = text[-_OVERLAP:], column + max(len(text) - _OVERLAP, 0)
        text += block
    yield _Window(text.encode(), line, column, is_open=False)


def _matches_in(window: _Window, pattern: LinePattern) -> Iterator[Line]:
    data, number, counted = window.data, window.line, 0
    # A window's edges are not a line's: `^` and `$` must not match there.
    for begin, end in pattern.spans(data, int(window.column > 1)):
        start = data.rfind(b"\n", 0, begin) + 1
        if start == len(data) or (window.is_open and end == len(data) and begin > end - _OVERLAP):
            return
        stop = data.find(b"\n", end)
        line = data[start:] if stop < 0 else data[start:stop]
        number += data.count(b"\n", counted, start)
        counted = start
        column = 1 if start else window.column
        yield Line(number, _excerpt(line, number, column, match_at=begin - start))


def _excerpt(line: bytes, number: int, column: int, match_at: int) -> str:
    """A short line, or the part of a long one around its match. `line` starts at `column`."""
    if len(line) <= _SHOWN_BYTES:
        return line.decode()
    lead = max(match_at - _SHOWN_BYTES // 3, 0)
    # Decoding drops half a character, so the excerpt starts with a whole one.
    before = line[:lead].decode(errors="ignore")
    column += len(before)
    shown = line[len(before.encode()) :][:_SHOWN_BYTES].decode(errors="ignore")
    return f"{shown} [cut; read_file offset={number} column={column} starts here]"
