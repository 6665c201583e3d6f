r"""Replacing a piece of a file's text, so that no other byte changes.

How it works
------------
There are two texts. `exact` is the file as it is, with its own line ends. The *view* is the file
as `read_file` shows it, in which every CRLF is one newline. The model quotes the view, so matches
are found there; but the result is built from slices of `exact`.

A model quotes context around its change to make the match unique. That context must keep its own
bytes, so the start and the end that the old and new text share are not written again. Only the
part between them is.

For example, the file is `a\r\nb\r\n`, and the edit turns `a\nb` into `a\nx\nb`. The shared start is
`a\n` and the shared end is `b`, so nothing is removed and `x\n` is inserted. Its newline takes the
ending of the line where the match starts, and the file becomes `a\r\nx\r\nb\r\n`.
"""

import operator
import re
from collections.abc import Iterator
from itertools import chain, repeat, takewhile

_LINE_END = re.compile(r"\r?\n")


def splice(exact: str, view: str, old: str, new: str) -> Iterator[str]:
    """The pieces of the edited file, with each match of `old` in `view` replaced by `new`."""
    shared_start = _common_length(old, new)
    shared_end = _common_length(old[shared_start:][::-1], new[shared_start:][::-1])
    removed_length = len(old) - shared_start - shared_end
    inserted = new[shared_start : len(new) - shared_end]
    first_line, *more_lines = inserted.split("\n")
    line_ends = _LineEnds(exact)

    # These two are the same place, in each of the two texts. All before it has been yielded.
    done_in_exact = 0
    done_in_view = 0
    for match_in_view in _matches(view, old):
        match_in_exact = _advance(exact, done_in_exact, match_in_view - done_in_view)
        removal_start = _advance(exact, match_in_exact, shared_start)
        removal_end = _advance(exact, removal_start, removed_length)
        yield exact[done_in_exact:removal_start]
        yield first_line
        if more_lines:
            # A new line ends as the one it replaces did, or else as the match's first line.
            replaced_ends = _LINE_END.findall(exact, removal_start, removal_end)
            ends = chain(replaced_ends, repeat(line_ends.at(match_in_exact)))
            yield "".join(end + line for end, line in zip(ends, more_lines, strict=False))
        done_in_exact = removal_end
        done_in_view = match_in_view + shared_start + removed_length
    yield exact[done_in_exact:]


class _LineEnds:
    """Asked about places in rising order, it goes over the text once, however long a line is."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._last_newline = text.rfind("\n")
        self._newline = -1

    def at(self, place: int) -> str:
        """How the line that holds `place` ends. A last line with no end follows the one before."""
        if place > self._last_newline:
            self._newline = self._last_newline
        elif place > self._newline:
            self._newline = self._text.find("\n", place)
        is_crlf = self._newline > 0 and self._text[self._newline - 1] == "\r"
        return "\r\n" if is_crlf else "\n"


def _matches(view: str, old: str) -> Iterator[int]:
    place = view.find(old)
    while place >= 0:
        yield place
        place = view.find(old, place + len(old))


def _advance(exact: str, place: int, count: int) -> int:
    """The place in `exact` that is `count` characters of the view further on."""
    while count:
        stop = place + count
        if exact.startswith("\r\n", stop - 1):
            stop += 1
        # Each CRLF that was passed is only one character of the view, so there is more to go.
        passed_in_view = stop - place - exact.count("\r\n", place, stop)
        count -= passed_in_view
        place = stop
    return place


def _common_length(one: str, other: str) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))
