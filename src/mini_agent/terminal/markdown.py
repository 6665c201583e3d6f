"""Markdown that arrives in pieces, rendered in time proportional to its length.

Text that can no longer change its look is rendered once and handed over for the scrollback.
Only the open block is rendered again, and a long one is handed over early to keep that bounded.
"""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.markdown import Markdown
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

from mini_agent.text import printable

_MAX_OPEN_CHARS = 2000
_MAX_OPEN_LINES = 40
_FENCE = re.compile(r"( *)(`{3,}|~{3,})\s*([\w+#.-]*)[^`]*")
_TABLE_RULE = re.compile(r"[\s|:-]*-[\s|:-]*")
_THEME = "ansi_dark"
# With HTML and references on, `List<int>` and `[1]: url` would vanish from a reply.
_PARSER = (
    MarkdownIt(options_update={"html": False})
    .enable(["strikethrough", "table"])
    .disable("reference")
)


class _Prose(Markdown):
    def __init__(self, text: str) -> None:
        super().__init__("", code_theme=_THEME, hyperlinks=False)
        self.parsed = _PARSER.parse(text)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Without padding and blank edges, which spoil copying and resizing."""
        parts = super().__rich_console__(console, options)
        rendered = console.render(Group(*parts), options)  # type: ignore[arg-type]
        for segments in Segment.split_lines(rendered):
            line = Text()
            for text, style, _ in segments:
                # Markdown decodes entities such as &#x202e; into the characters themselves.
                text = printable(text)  # guard: terminal-codes
                line.append(text, style)
            line.rstrip()
            if line:
                yield line


class MarkdownStream:
    def __init__(self, *, after_gap: bool = False) -> None:
        self._arrived: list[str] = []
        self._partial = ""
        self._lines: list[str] = []
        self._fence = ""
        self._language = ""
        self._needs_gap = self._has_output = after_gap

    def feed(self, text: str) -> None:
        self._arrived.append(text)

    def settled(self, *, final: bool = False) -> list[RenderableType]:
        """What has become ready for the scrollback since the last call."""
        text = self._partial + printable("".join(self._arrived).replace("\r", ""))
        self._arrived.clear()
        *lines, self._partial = (
            text + "\n" * (final and not text.endswith("\n") and bool(text))
        ).split("\n")
        ready = [piece for line in lines for piece in self._take(line)]
        if len(self._partial) > _MAX_OPEN_CHARS:
            head, _, self._partial = self._partial.rpartition(" ")
            if not head or len(self._partial) > _MAX_OPEN_CHARS:
                head, self._partial = f"{head} {self._partial}".lstrip(), ""
            ready += [*self._take(head), *self._close()]
        if final or self._fence:
            ready += self._close()
        return ready

    def open_block(self) -> RenderableType | None:
        lines = [*self._lines, self._partial] if self._partial else self._lines
        return self._render(lines) if lines else None

    def _take(self, line: str) -> Iterator[RenderableType]:
        if self._fence:
            if re.fullmatch(rf"\s*{self._fence}{self._fence[0]}*\s*", line):
                yield from self._close()
                self._fence, self._needs_gap = "", True
            else:
                self._lines.append(line)
        elif fence := _FENCE.fullmatch(line):
            yield from self._close()
            _, self._fence, self._language = fence.groups()
            self._needs_gap = True
        elif not line.strip():
            yield from self._close()
            self._needs_gap = True
        else:
            is_long = (
                len(self._lines) >= _MAX_OPEN_LINES or sum(map(len, self._lines)) > _MAX_OPEN_CHARS
            )
            if is_long:
                # The rest of a table is still a table only under its heading.
                heading = (
                    self._lines[:2] if _TABLE_RULE.fullmatch("".join(self._lines[1:2])) else []
                )
                yield from self._close()
                self._lines = heading if "|" in line else []
            self._lines.append(line)

    def _close(self) -> list[RenderableType]:
        if not self._lines:
            return []
        rendered = self._render(self._lines)
        self._lines, self._needs_gap, self._has_output = [], False, True
        return [rendered]

    def _render(self, lines: list[str]) -> RenderableType:
        text = "\n".join(lines)
        body: RenderableType
        if self._fence:
            code = Syntax("", self._language or "text", theme=_THEME).highlight(f"{text}\n")
            code.remove_suffix("\n")
            body = code
        else:
            body = _Prose(text)
        return Group(Text(), body) if self._needs_gap and self._has_output else body
