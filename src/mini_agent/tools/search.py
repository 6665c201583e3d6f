"""`search`: lines by regular expression, or files by glob.

RE2 takes time linear in the text for every pattern, which is why it has no look-around and no
back-references. A deadline bounds the rest. `search_scope.py` chooses the files, and
`search_lines.py` finds the lines in one.
"""

import os
import re
import time
from collections.abc import Iterator

from pydantic import Field

from mini_agent.cancellation import Pacer
from mini_agent.errors import ToolError
from mini_agent.text import valid_text
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.files import Files, FileTool
from mini_agent.tools.search_lines import Line, matching_lines, with_context
from mini_agent.tools.search_scope import Reason, Scope, Skipped
from mini_agent.types import Effect
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.line_pattern import LinePattern
from mini_agent.workspace.textfile import BinaryFileError, TextReader, codec_named

MAX_RESULTS = 500
MAX_BYTES = 30_000
MAX_SECONDS = 20
_NARROW = "Narrow the search with path, glob or pattern to see the rest."
# A pattern with none of these is plain ASCII, and finds the same in any 8-bit encoding.
_MAY_MATCH_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]|\\[wWdDsSbBpPx]|\[\^|(?<!\\)\.(?!\*)")


class SearchArguments(ToolArguments):
    pattern: str = Field("", max_length=4000, description="RE2 regex; (?i) ignores case")
    path: str = "."
    glob: str = Field("", max_length=1000, description="As in .gitignore: *.py, src/**")
    context: int = Field(0, ge=0, le=100, description="Lines around a match")
    ignored: bool = Field(False, description="Also git-ignored files")
    encoding: str = ""


class Search(FileTool[SearchArguments]):
    name = "search"
    description = (
        "Find lines that match pattern, as path:line:text. Without pattern, list files. "
        "Says what it skipped, apart from .git."
    )
    arguments = SearchArguments
    effect = Effect.reads()

    def vet(self, arguments: SearchArguments) -> None:
        # Checked now, or every file would be reported as unreadable.
        if arguments.encoding:
            codec_named(arguments.encoding)

    async def run(self, arguments: SearchArguments) -> str:
        query = _Query(self.files, arguments)
        lines: list[str] = []
        room, deadline, pacer = MAX_BYTES, time.monotonic() + MAX_SECONDS, Pacer()
        for line in query.results():
            if pacer.is_due():
                await pacer.breathe()
            if time.monotonic() > deadline:  # guard: endless-search
                raise ToolError("\n".join([*lines, f"[Stopped after {MAX_SECONDS} s. {_NARROW}]"]))
            if line:
                room -= len(line.encode()) + 1
                if room < 0 or len(lines) == MAX_RESULTS:  # guard: endless-search
                    unit = "lines" if arguments.context else "results"
                    lines.append(f"[Cut after {len(lines)} {unit}. {_NARROW}]")
                    break
                lines.append(line)
        lines = lines or [query.why_nothing()]
        if arguments.encoding and arguments.pattern:  # guard: silent-skip
            lines.append(
                "[All was read in that encoding. For UTF-8 files, search without encoding.]"
            )
        if query.skipped:  # guard: silent-skip
            lines += query.skipped.lines()
        return "\n".join(lines)


class _Query:
    """One search. Each generator yields None after a bounded piece of work that gave no line."""

    def __init__(self, files: Files, asked: SearchArguments) -> None:
        self._files = files
        self._asked = asked
        self._pattern = LinePattern(asked.pattern) if asked.pattern else None
        self._depends_on_encoding = bool(_MAY_MATCH_BEYOND_ASCII.search(asked.pattern))
        self._has_selected = False
        self._has_shown = False
        self.skipped = Skipped()

    def why_nothing(self) -> str:
        if self._asked.glob and not self._has_selected:
            if self.skipped:
                return "No matches: the glob selects no file, unless one was skipped."
            return "No matches: the glob selects no file. Write several as *.{py,js}."
        if "\n" in self._asked.pattern or "\\n" in self._asked.pattern:
            return "No matches. A match cannot span lines."
        return "No matches."

    def results(self) -> Iterator[str | None]:
        asked, pattern, boundary = self._asked, self._pattern, self._files.boundary
        start = self._files.readable(asked.path)
        # Outside the workspace, results are named as the model named the folder.
        base = boundary.relative(start) if boundary.holds(start) else os.path.normpath(asked.path)
        if not os.path.isdir(start):
            self._has_selected = True
            yield from self._in_file(pattern, base, start) if pattern else [valid_text(base)]
            return
        scope = Scope(boundary, start, base, asked.glob, self.skipped, with_ignored=asked.ignored)
        for found in scope.files():
            yield None
            if not found:
                continue
            self._has_selected = True
            label, entry = found
            if pattern is None:
                yield valid_text(label)
            elif entry.is_file(follow_symlinks=False):
                yield from self._in_file_if_text(pattern, label, entry.path)
            elif not os.path.isdir(entry.path):
                # The scope has already noted each link to a folder.
                self.skipped.add(Reason.LINK if entry.is_symlink() else Reason.UNREADABLE, label)

    def _in_file_if_text(self, pattern: LinePattern, label: str, real: str) -> Iterator[str | None]:
        try:
            yield from self._in_file(pattern, label, real)
        except BinaryFileError:
            self.skipped.add(Reason.BINARY, label)
        except (OSError, ToolError):
            self.skipped.add(Reason.UNREADABLE, label)

    def _in_file(self, pattern: LinePattern, label: str, real: str) -> Iterator[str | None]:
        is_garbled = False
        with open_regular(real) as file:
            reader = TextReader(file, self._files.redact, self._asked.encoding)
            lines = matching_lines(reader, pattern)
            if self._asked.context:
                lines = self._in_context(reader, lines)
            previous = -1
            for line in lines:
                if line is None:
                    yield None
                    continue
                if self._asked.context and self._has_shown and line.number != previous + 1:
                    yield "--"
                self._has_shown = True
                previous = line.number
                is_garbled |= not line.text.isascii()
                sign = ":" if line.is_match else "-"
                yield f"{valid_text(label)}{sign}{line.number}{sign}{line.text}"
        if reader.is_foreign and (self._depends_on_encoding or is_garbled):  # guard: foreign-text
            self.skipped.add(Reason.FOREIGN, label)

    def _in_context(
        self, reader: TextReader, found: Iterator[Line | None]
    ) -> Iterator[Line | None]:
        matches: list[Line] = []
        for line in found:
            yield None
            if line:
                matches.append(line)
            if len(matches) > MAX_RESULTS:
                break
        yield from with_context(reader, matches, self._asked.context)
