"""`search`: lines by regular expression, or files by glob.

RE2 takes time linear in the text for every pattern, which is why it has no look-around and no
back-references. A deadline bounds the rest.
"""

import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import Field

from mini_agent.cancellation import Pacer
from mini_agent.errors import ToolError
from mini_agent.text import valid_text
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.files import FileTool
from mini_agent.types import Effect
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.ignore import IgnoreRules
from mini_agent.workspace.patterns import compile_glob, compile_regex
from mini_agent.workspace.textfile import text_blocks
from mini_agent.workspace.walk import walk

MAX_RESULTS = 500
MAX_BYTES = 30_000
MAX_SECONDS = 20
_SHOWN_BYTES = 300
# A line too long to hold is searched in windows, which overlap by this many characters.
_OVERLAP = 4096
# Bytes times the size of the pattern: about a second at worst, which signals have to wait for.
_WORK_PER_WINDOW = 200_000_000
_NARROW = "Narrow the search with path, glob or pattern to see the rest."


class SearchArguments(ToolArguments):
    pattern: str = Field("", max_length=4000, description="RE2 regex; (?i) ignores case")
    path: str = "."
    glob: str = Field("", max_length=1000, description="As in .gitignore: *.py, src/**")


class Search(FileTool[SearchArguments]):
    name = "search"
    description = (
        "Find lines that match pattern, as path:line:text. Without pattern, list files. "
        "Skips binary and git-ignored files."
    )
    arguments = SearchArguments
    effect = Effect.reads()

    async def run(self, arguments: SearchArguments) -> str:
        lines: list[str] = []
        room, deadline, pacer = MAX_BYTES, time.monotonic() + MAX_SECONDS, Pacer()
        for line in self._results(arguments):
            if pacer.is_due():
                await pacer.breathe()
            if time.monotonic() > deadline:  # guard: endless-search
                raise ToolError("\n".join([*lines, f"[Stopped after {MAX_SECONDS} s. {_NARROW}]"]))
            if line:
                room -= len(line.encode()) + 1
                if room < 0 or len(lines) == MAX_RESULTS:  # guard: endless-search
                    return "\n".join([*lines, f"[Cut after {len(lines)} results. {_NARROW}]"])
                lines.append(line)
        if not lines and ("\n" in arguments.pattern or "\\n" in arguments.pattern):
            return "No matches. A match cannot span lines."
        return "\n".join(lines) or "No matches."

    def _results(self, arguments: SearchArguments) -> Iterator[str]:
        """Yield each result, and an empty string after each bounded piece of work."""
        regex = compile_regex(arguments.pattern) if arguments.pattern else None
        boundary, start = self.files.boundary, self.files.readable(arguments.path)
        is_inside = boundary.holds(start)
        # Outside the workspace, results are named as the model named the folder.
        base = boundary.relative(start) if is_inside else os.path.normpath(arguments.path)
        if not os.path.isdir(start):
            yield from self._hits(regex, base, start) if regex else [valid_text(base)]
            return
        selects = compile_glob(arguments.glob, base if is_inside else "")
        selected = 0
        rules = IgnoreRules(boundary, base) if is_inside else None
        top, below, lead = (boundary.root, base, "") if is_inside else (start, "", f"{base}/")
        prefix = os.path.join(top, "")

        def is_in_view(path: str, is_folder: bool = True) -> bool:
            if boundary.is_hidden(prefix + path):  # guard: hidden-file
                return False
            return not (rules and rules.ignores(path, is_folder=is_folder))

        for path, entry in walk(top, below, enter=is_in_view):
            yield ""
            if entry.is_dir(follow_symlinks=False) or not selects(path):
                continue
            if not is_in_view(path, is_folder=False):
                continue
            selected += 1
            if regex is None:
                yield valid_text(lead + path)
            elif entry.is_file(follow_symlinks=False):
                try:
                    yield from self._hits(regex, lead + path, entry.path)
                except (OSError, ToolError):
                    continue
        if arguments.glob and not selected:
            yield "No matches: the glob selects no file. Write several as *.{py,js}."

    def _hits(self, regex: Any, label: str, real: str) -> Iterator[str]:
        with open_regular(real) as file:
            reported = 0
            blocks = text_blocks(file, _WORK_PER_WINDOW // regex.programsize)
            blocks = self.files.redact.stream(blocks)  # guard: key-at-cut
            for count, window in enumerate(_windows(blocks)):
                if count:
                    yield ""
                for number, text in _matching_lines(regex, window):
                    if number > reported:
                        reported = number
                        yield f"{valid_text(label)}:{number}:{text}"


class _Window(NamedTuple):
    """Whole lines, or a stretch of a long one. `line` and `column` say where it starts."""

    data: bytes
    line: int
    column: int
    is_open: bool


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


def _matching_lines(regex: Any, window: _Window) -> Iterator[tuple[int, str]]:
    data, number, counted = window.data, window.line, 0
    # A window's edges are not a line's: `^` and `$` must not match there.
    at = int(window.column > 1)
    while at < len(data) and (found := regex.search(data, at)):
        begin, end = found.span()
        start = data.rfind(b"\n", 0, begin) + 1
        if start == len(data) or (window.is_open and end == len(data) and begin > end - _OVERLAP):
            return
        at = data.find(b"\n", end) + 1 or len(data) + 1
        number, counted = number + data.count(b"\n", counted, start), start
        line = data[start : at - 1]
        if len(line) <= _SHOWN_BYTES:
            yield number, line.decode()
        else:
            lead = max(begin - start - _SHOWN_BYTES // 3, 0)
            column = (1 if start else window.column) + len(line[:lead].decode(errors="ignore"))
            shown = line[lead : lead + _SHOWN_BYTES].decode(errors="ignore")
            yield number, f"{shown} [cut; read_file offset={number} column={column} starts here]"
