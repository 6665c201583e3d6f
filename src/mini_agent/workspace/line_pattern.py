r"""A search's regular expression, in which `\w`, `\d`, `\s` and `\b` know all of Unicode.

How it works
------------
RE2 knows those only for ASCII, and `\b` cannot be rewritten without look-around. So a line that
is not ASCII is *framed* before it is matched. Each character becomes four: an ASCII stand-in of
its kind, a NUL, the character itself, and the stand-in again. With `.` for the NUL:

    ö!     is framed as     a.öa!.!!

Each atom of the pattern is rewritten to match one frame. `\w` and its like test the stand-in, and
all others test the character. `\b` needs no change, since it now stands between two stand-ins.
The NUL keeps a match in step with the frames. It is all still RE2, so time stays linear.

Framing is slow, so three patterns share the work:

- `plain`, as it was given, judges ASCII lines.
- `loose` picks the other lines that might match. It has no `\b`, and its `\w` and the like accept
  all that is not ASCII.
- `framed` judges those lines.
"""

import heapq
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from mini_agent.workspace.patterns import compile_regex

Span = tuple[int, int]

# RE2 has accepted the pattern by the time that this divides it.
_TOKEN = re.compile(
    r"""
      \\Q (?P<quoted> .*? ) (?: \\E | \Z )
    | (?P<operator> \(\?P?<[^>]*> | \(\?[a-zA-Z-]*[:)] | [()|^$*+?] | \{\d+(?:,\d*)?\} | \\[bBAz] )
    | \[ \^?+ \]?+ (?: \[:\^?[a-z]+:\] | \\. | [^\]] )*+ \]
    | \\[pPx]\{[^}]*\} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\. | .
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_KINDS = (r"\w", r"\W", r"\d", r"\D", r"\s", r"\S")
_BOUNDARIES = (r"\b", r"\B")
_NO_CHARACTER = r"\P{Any}"


class LinePattern:
    """Matches within single lines of UTF-8 bytes."""

    def __init__(self, pattern: str) -> None:
        self._plain = compile_regex(pattern)
        self.size: int = self._plain.programsize
        """The work for each byte, at worst."""
        tokens = list(_tokens(pattern))
        self._needs_frames = any(token in _BOUNDARIES or _kinds_in(token) for token, _ in tokens)
        if self._needs_frames:
            self._loose = compile_regex("".join(_loosened(token) for token, _ in tokens))
            self._framed = compile_regex(
                "".join(_framed(token) if is_atom else token for token, is_atom in tokens)
            )
            self.size = max(self.size, self._loose.programsize, self._framed.programsize)
            self._frames = _Frames()
            self._not_ascii = compile_regex(r"[^\x00-\x7f]")

    def spans(self, data: bytes, at: int) -> Iterator[Span]:
        """The first match in each line, from the byte `at` on."""
        spans = _first_in_each_line(self._plain, data, at)
        if not self._needs_frames or data.isascii():
            return spans
        in_ascii = (span for span in spans if data[_line_at(data, span[0])].isascii())
        return heapq.merge(in_ascii, self._spans_beyond_ascii(data, at))

    def _spans_beyond_ascii(self, data: bytes, first: int) -> Iterator[Span]:
        at = 0
        while not_ascii := self._not_ascii.search(data, at):
            candidate = self._loose.search(data, _line_at(data, not_ascii.start()).start)
            if not candidate:
                return
            line = _line_at(data, candidate.start())
            at = line.stop + 1
            if data[line].isascii():
                continue
            text = data[line].decode()
            frames = text.translate(self._frames).encode()
            if found := self._framed.search(frames, int(first > line.start)):
                begin, end = (text[: frames.count(0, 0, place)] for place in found.span())
                yield line.start + len(begin.encode()), line.start + len(end.encode())


class _Frames(dict[int, str]):
    """A table for `str.translate`, which fills as it is used."""

    def __missing__(self, code: int) -> str:
        character = chr(code) if code else "\N{SYMBOL FOR NULL}"
        if character.isascii():
            stand_in = character
        elif character.isdecimal():
            stand_in = "0"
        elif character.isalnum() or unicodedata.category(character).startswith("M"):
            stand_in = "a"
        else:
            stand_in = " " if character.isspace() else "-"
        self[code] = f"{stand_in}\0{character}{stand_in}"
        return self[code]


def _first_in_each_line(regex: Any, data: bytes, at: int) -> Iterator[Span]:
    while at < len(data) and (found := regex.search(data, at)):
        span = found.span()
        yield span
        at = data.find(b"\n", span[1]) + 1 or len(data)


def _line_at(data: bytes, place: int) -> slice:
    end = data.find(b"\n", place)
    return slice(data.rfind(b"\n", 0, place) + 1, len(data) if end < 0 else end)


def _tokens(pattern: str) -> Iterator[tuple[str, bool]]:
    """Each piece of the pattern, and whether it is an atom, which matches one character."""
    for token in _TOKEN.finditer(pattern):
        if token["quoted"] is None:
            yield token[0], not token["operator"]
        else:
            yield from ((rf"\x{{{ord(character):x}}}", True) for character in token["quoted"])


def _kinds_in(token: str) -> str:
    return "".join(escape for escape in _ESCAPE.findall(token) if escape in _KINDS)


def _loosened(token: str) -> str:
    if token in _BOUNDARIES:
        return "(?:)"
    return rf"(?:{token}|[^\x00-\x7f])" if _kinds_in(token) else token


def _framed(atom: str) -> str:
    r"""`\C` is any one byte, which is all that a stand-in takes."""
    kinds = _kinds_in(atom)
    if not kinds:
        return rf"(?:\C\x00{atom}\C)"
    if atom == kinds:
        return rf"(?:{kinds}\x00.\C)"
    # A set such as `[\w.-]` has two parts: kinds for the stand-in, and the rest for the character.
    rest = _ESCAPE.sub(lambda escape: _NO_CHARACTER if escape[0] in _KINDS else escape[0], atom)
    if atom.startswith("[^"):
        return rf"(?:[^{kinds}]\x00{rest}\C)"
    return rf"(?:[{kinds}]\x00.\C|\C\x00{rest}\C)"
