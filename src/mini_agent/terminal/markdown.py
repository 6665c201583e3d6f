"""Markdown that arrives in pieces, shown line by line in time proportional to its length.

It is styled, not laid out anew: every line and every word of a reply stays as it was written. A
full renderer would join lines, renumber lists, and turn `__init__.py` into a bold "init".
"""

import re
from collections.abc import Callable, Iterator
from itertools import groupby

from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Column, Table
from rich.text import Text

from mini_agent.text import printable

# Past these, what is still open is handed over early, so that redrawing it stays cheap.
_MAX_OPEN_CHARS = 2000
_MAX_OPEN_ROWS = 40
_FENCE = re.compile(r"([ \t]*+(?:[-*+] ++|\d++[.)] ++)?)(`{3,}+|~{3,}+) *+([\w+#.-]*+)([^`]*+)")
_LEAD = re.compile(r"( *+)(#{1,6} |[-*+] |\d{1,9}[.)] |> |>$|)")
_INLINE = re.compile(
    r"(?<!`)(?P<ticks>`++)(?P<cyan>[^`]++)(?P=ticks)"
    r"|(?<![\w*\\])\*\*(?P<bold>[^\s*][^*]*+)(?<!\s)\*\*(?![\w*])"
    r"|(?<![\w*/\\])\*(?P<italic>\w[^*]*+)(?<![\s/])\*(?![\w*])"
)
_MARKS = {"- ": "• ", "* ": "• ", "+ ": "• ", ">": "▌ ", "> ": "▌ "}


class MarkdownStream:
    """Yields lines that need no wrapping, but for code, which is left whole for copying."""

    def __init__(self, console: Console, redact: Callable[[str], str] = str) -> None:
        self._console = console
        self._redact = redact
        self._arrived: list[str] = []
        self._partial = ""
        self._rows: list[str] = []
        self._closing_fence: re.Pattern[str] | None = None
        self._language = ""
        self._is_in_list = False

    def feed(self, text: str) -> None:
        self._arrived.append(text)

    def settled(self, *, final: bool = False) -> list[Text]:
        """What has become ready for the scrollback since the last call."""
        text = self._partial + printable("".join(self._arrived).replace("\r", ""))
        self._arrived.clear()
        *lines, self._partial = self._redact(text).split("\n")
        if self._partial and (final or len(self._partial) > _MAX_OPEN_CHARS):
            cut = 0 if final else self._partial.rfind(" ", -100) + 1
            cut = cut or len(self._partial)
            lines.append(self._partial[:cut])
            self._partial = self._partial[cut:]
        ready: list[Text] = []
        for language, run in groupby(self._classify(lines), key=lambda pair: pair[0]):
            texts = [line for _, line in run]
            if language is None:
                ready += (shown for line in texts for shown in self._take(line))
            else:
                ready += [*self._close_table(), *_code(texts, language)]
        return ready + self._close_table() if final else ready

    def open_lines(self) -> list[Text]:
        """What may still change its look: a table, and half a line."""
        if self._closing_fence:
            half = list(Text(self._partial).wrap(self._console, self._console.width))
        else:
            half = self._prose(self._partial)
        return [*self._table(), *(half if self._partial else ())]

    def _classify(self, lines: list[str]) -> Iterator[tuple[str | None, str]]:
        """Pair each line of code with its language, and drop the fences."""
        for line in lines:
            if self._closing_fence and self._closing_fence.fullmatch(line):
                self._closing_fence = None
            elif self._closing_fence:
                yield self._language, line
            elif fence := _FENCE.fullmatch(line):
                lead, marks, self._language, rest = fence.groups()
                self._closing_fence = re.compile(rf"\s{{0,{len(lead) + 3}}}{marks[:99]}+\s*")
                if (lead + rest).strip():
                    yield None, lead + self._language + rest
            else:
                yield None, line

    def _take(self, line: str) -> list[Text]:
        if line.strip() and not line.startswith("  "):
            self._is_in_list = bool(re.match(r" ?([-*+]|\d+[.)]) ", line))
        if not line.lstrip().startswith("|"):
            return self._close_table() + self._prose(line)
        ready = []
        if len(self._rows) >= _MAX_OPEN_ROWS:
            heading = self._rows[:2] if self._is_table() else []
            ready, self._rows = self._table(), heading
        self._rows.append(line)
        return ready

    def _is_table(self) -> bool:
        return len(self._rows) > 1 and "-" in self._rows[1] and not self._rows[1].strip("|:- ")

    def _close_table(self) -> list[Text]:
        lines, self._rows = self._table(), []
        return lines

    def _table(self) -> list[Text]:
        rows = [re.findall(r"\|((?:`[^`]*+`|\\\||[^|])++)", row.strip()) for row in self._rows]
        width = max(map(len, rows), default=0)
        fits = width <= self._console.width // 6 and not any("||" in row for row in self._rows)
        if not (self._is_table() and fits):
            return [line for row in self._rows for line in self._prose(row)]
        heading, _, *body = ([_inline(c.strip().replace("\\|", "|")) for c in row] for row in rows)
        heading += [Text()] * (width - len(heading))
        columns = (Column(name, overflow="fold") for name in heading)
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
        for row in body:
            table.add_row(*row)
        lines = self._console.render_lines(table, pad=False)
        return [Text.assemble(*((part.text, part.style or "") for part in line)) for line in lines]

    def _prose(self, line: str) -> list[Text]:
        if line.startswith(("    ", "\t")) and not self._is_in_list:
            return list(Text(line).wrap(self._console, self._console.width))
        lead = _LEAD.match(line)
        assert lead is not None
        indent, mark = lead[1][: self._console.width // 2], lead[2]
        body = _inline(line[lead.end() :])
        if mark.startswith("#"):
            body.stylize("bold underline")
            mark = ""
        first = indent + _MARKS.get(mark, mark)
        wrapped = body.wrap(
            self._console, max(self._console.width - len(first), 1), overflow="fold"
        )
        lines = [Text(" " * len(first) if n else first) + part for n, part in enumerate(wrapped)]
        for shown in lines:
            shown.rstrip()
        return lines


def _inline(source: str) -> Text:
    text, done = Text(), 0
    for found in _INLINE.finditer(source):
        style = found.lastgroup or ""
        inner = Text(found[style]) if style == "cyan" else _inline(found[style])
        inner.stylize(style)
        text.append(source[done : found.start()]).append(inner)
        done = found.end()
    return text.append(source[done:])


def _code(lines: list[str], language: str) -> list[Text]:
    code = Syntax("", language or "text", theme="ansi_dark").highlight("\n".join(lines) + "\n")
    return list(code.split("\n", allow_blank=True))[: len(lines)]
