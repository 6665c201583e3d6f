"""Long runs of base64, such as a notebook's images, which a read leaves out.

A read shows a run's first characters, its *stub*, and then a marker that says how to read the
rest. Neither is the file's text, so the tools that write refuse them in the place of a run.
"""

import re
from collections.abc import Iterator

from mini_agent.errors import RefusalError

MIN_RUN_CHARS = 1000
STUB_CHARS = 32
_DIGIT = "[A-Za-z0-9+/_-]"
# Inside a JSON string, base64 may be wrapped with a backslash and an n.
_RUN = re.compile(rf"{_DIGIT}{{60,}}+(?:\\n{_DIGIT}{{60,}}+)*+")
_REST_OF_RUN = re.compile(rf"(?:{_DIGIT}++|\\n(?={_DIGIT}))*+")
_STUB = re.compile(rf"(?<!{_DIGIT}){_DIGIT}{{{STUB_CHARS}}}(?!{_DIGIT})")
_MARKER = re.compile(r"\[[\d,]+ characters of base64 elided")
# Hexadecimal, DNA and long numbers use the same characters, but not all three kinds.
_KINDS = [re.compile(kind) for kind in ("[a-z]", "[A-Z]", "[0-9]")]


def runs_in(text: str) -> Iterator[re.Match[str]]:
    if len(text) < MIN_RUN_CHARS:
        return
    for run in _RUN.finditer(text):
        start = run[0][:MIN_RUN_CHARS]
        if len(start) == MIN_RUN_CHARS and all(kind.search(start) for kind in _KINDS):
            yield run


def rest_of_run(text: str) -> int:
    """How many characters at the start of `text` could be the rest of a run."""
    rest = _REST_OF_RUN.match(text)
    return rest.end() if rest else 0


def marker(length: int, line: int, column: int) -> str:
    return f"[{length:,} characters of base64 elided; offset={line} column={column} reads them]"


def has_marker(text: str) -> bool:
    return bool(_MARKER.search(text))


def check_no_stand_in(old: str, new: str) -> None:
    """Refuse to write `new` in place of `old` if it has a marker or a stub where data belongs."""
    has_new_marker = len(_MARKER.findall(new)) > len(_MARKER.findall(old))
    new_stubs = set(_STUB.findall(new))
    if new_stubs:
        new_stubs -= set(_STUB.findall(old))
    has_stub = new_stubs and any(run[0][:STUB_CHARS] in new_stubs for run in runs_in(old))
    if has_new_marker or has_stub:  # guard: elision-written
        raise RefusalError(
            "The new text holds base64 as read_file shortens it, so the real data would be lost. "
            "Nothing was changed. Use edit_file on the text around it, or cp for a copy."
        )


def count_dropped(old: str, new: str) -> int:
    """How many of the runs in `old` are not in `new`."""
    runs = [run[0] for run in runs_in(old)]
    kept = {run[0] for run in runs_in(new)} if runs else set()
    return sum(run not in kept for run in runs)
