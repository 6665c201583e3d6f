"""Patches as HTML. They come from the store's exact copies, so the key has to be taken out."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from mini_agent.history.key_marks import KeyMarks
from mini_agent.report.markup import as_text, shortened

_CLASSES = {"+": "added", "-": "removed", "@": "place"}
_MARKS = {
    "new": "^new file",
    "deleted": "^deleted",
    "link": r"^\w+ file mode 120000",
    "binary": "(?m)^GIT binary",
}


class FileDiff(NamedTuple):
    """`note` says what the lines do not, such as that the file is new."""

    path: str
    note: str
    lines: list[str]

    @property
    def counts(self) -> str:
        added, removed = (sum(line[:1] == sign for line in self.lines) for sign in "+-")
        return f'<span class="good">+{added:,}</span> <span class="bad">&minus;{removed:,}</span>'

    def html(self, room: int) -> str:
        """At most about `room` characters of it."""
        text = shortened("\n".join(self.lines), room)
        blocks = groupby(text.split("\n"), key=lambda line: _CLASSES.get(line[:1], "same"))
        spans = (
            f'<span class="{kind}">{as_text(chr(10).join(lines))}</span>' for kind, lines in blocks
        )
        return f'<pre class="diff">{"".join(spans)}</pre>' if self.lines else ""


def split_patch(patch: bytes, keys: KeyMarks) -> Iterator[FileDiff]:
    text = patch.decode(errors="replace")
    keys.recognise(text)  # guard: key-in-report
    for part in re.split(r"(?m)^diff --git ", text)[1:]:
        head, *hunks = re.split(r"(?m)^(?=@@ )", part, maxsplit=1)
        first_line, _, facts = head.partition("\n")
        # A binary patch is left out: it is of no use to a reader, and could hold the key.
        notes = [note for note, mark in _MARKS.items() if re.search(mark, facts[:300])]
        if mode := re.search(r"(?m)^new mode (\d+)", facts):
            notes.append(f"mode {mode[1]}")
        lines = "".join(hunks).replace("\r\n", "\n").removesuffix("\n").split("\n")
        yield FileDiff(_path_in(first_line), ", ".join(notes), lines if hunks else [])


def _path_in(names: str) -> str:
    """Git gives the name twice, as `a/NAME b/NAME`, and quotes it if it is odd."""
    name = names[len(names) // 2 + 1 :]
    if name.startswith('"'):
        unquoted = re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), name[1:-1].encode())
        name = unquoted.decode(errors="replace")
    return name.removeprefix("b/")
