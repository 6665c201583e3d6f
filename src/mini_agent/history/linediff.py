"""Comparing lists of lines, in time that stays reasonable for large files.

`difflib` formats the result, but its own matching takes minutes on a long file with many changes.
"""

import io
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

Lines = Sequence[bytes]
# Lines times differences. Past this, the file is shown as replaced whole.
_MAX_WORK = 10**10


def split_lines(data: bytes) -> list[bytes]:
    """As git does: only a newline ends a line."""
    return io.BytesIO(data).readlines()


def hunks(old: Lines, new: Lines) -> Iterator[bytes]:
    """The body of a unified diff, a line at a time."""
    for group in _Matcher(old, new).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_stop, _, new_stop) = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_range(old_start, old_stop), _range(new_start, new_stop))
        for tag, i, j, k, m in group:
            sides = [(b" ", old[i:j])] if tag == "equal" else [(b"-", old[i:j]), (b"+", new[k:m])]
            for sign, lines in sides:
                for line in lines:
                    ending = b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n"
                    yield sign + line + ending


def carry_over(old: Lines, new: Lines, onto: Lines) -> list[bytes] | None:
    """Make in `onto` the changes that turn `old` into `new`; None if it lacks their lines."""
    shared = [
        (i, j, k - i) for tag, i, j, k, _ in _Matcher(old, onto).get_opcodes() if tag == "equal"
    ]
    result: list[bytes] = []
    done = 0
    for tag, i, j, k, m in _Matcher(old, new).get_opcodes():
        if tag != "equal":
            place = bisect_right(shared, i, key=lambda block: block[0]) - 1
            start, stop, shift = shared[place] if place >= 0 else (0, -1, 0)
            # An insertion has no lines of its own, so those on both sides must be shared.
            follows_other = i == start and (i > 0 or shift > 0)
            precedes_other = j == stop and (j < len(old) or j + shift < len(onto))
            if j > stop or (i == j and (follows_other or precedes_other)):
                return None
            result += [*onto[done : i + shift], *new[k:m]]
            done = j + shift
    return [*result, *onto[done:]]


def _range(start: int, stop: int) -> bytes:
    return b"%d,%d" % (start + (stop > start), stop - start)


class _Matcher(SequenceMatcher[int]):
    def __init__(self, old: Lines, new: Lines) -> None:
        super().__init__(a=(), b=())
        numbers: dict[bytes, int] = {}
        self._old, self._new = (
            [numbers.setdefault(x, len(numbers)) for x in s] for s in (old, new)
        )

    def get_opcodes(self) -> list[Any]:
        from rapidfuzz.distance import Levenshtein

        old, new = self._old, self._new
        limit = _MAX_WORK // max(len(old), len(new), 1)
        if Levenshtein.distance(old, new, score_cutoff=limit, score_hint=64) > limit:
            return [("replace", 0, len(old), 0, len(new))]
        codes: list[Any] = []
        for tag, i, j, k, m in Levenshtein.opcodes(old, new, score_hint=64):
            # Neighbouring edits read better as one: all that went, then all that came.
            if codes and "equal" not in (tag, codes[-1][0]):
                _, i, _, k, _ = codes.pop()
            codes.append(("equal" if tag == "equal" else "replace", i, j, k, m))
        return codes
