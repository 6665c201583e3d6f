"""`edit_file`: replace an exact piece of text, and no other byte.

Matching is done on the file as `read_file` shows it, and is never fuzzy: a miss only quotes the
nearest lines. `splice.py` explains how a match is then written into the file's own bytes.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice

from pydantic import Field

from mini_agent.errors import ToolError
from mini_agent.redaction import secrets_in
from mini_agent.text import valid_text
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.elision import check_no_stand_in, has_marker
from mini_agent.tools.files import FileTool
from mini_agent.tools.splice import splice
from mini_agent.types import Effect
from mini_agent.workspace.disk import open_regular, write_bytes
from mini_agent.workspace.textfile import MAX_EDIT_BYTES, NAME_THE_ENCODING, TextFile


class EditArguments(ToolArguments):
    path: str
    old_text: str = Field(min_length=1)
    new_text: str
    replace_all: bool = False
    encoding: str = ""


class EditFile(FileTool[EditArguments]):
    name = "edit_file"
    description = (
        "Replace old_text in a file with new_text. old_text must match exactly, whitespace "
        "included, and only once unless replace_all is set. Write line ends as \\n: the file "
        "keeps its own, and its encoding."
    )
    arguments = EditArguments
    effect = Effect.writes("path")

    def vet(self, arguments: EditArguments) -> None:
        self.files.refuse_folder(arguments.path)

    async def run(self, arguments: EditArguments) -> str:
        real = self.files.existing(arguments.path, write=True)
        with open_regular(real) as file:
            size = os.fstat(file.fileno()).st_size
            _check_size(size)  # guard: huge-file
            data = file.read()
        document = TextFile(data, arguments.encoding, may_be_foreign=True)
        old, new = (t.replace("\r\n", "\n") for t in (arguments.old_text, arguments.new_text))
        # An edit that is about carriage returns has to see them.
        is_literal = old == new or "\r" in old
        if is_literal:
            old, new = arguments.old_text, arguments.new_text
        if old == new:
            raise ToolError("old_text and new_text are the same, so nothing would change.")
        self.files.redact.check_placeholders(old, new)
        check_no_stand_in(old, new)
        _check_encoding(document, data, old, new)
        view = valid_text(document.exact) if is_literal else document.shown
        first, count = view.find(old), view.count(old)
        if not count:  # guard: edit-mismatch
            advice = self._advice_on_miss(arguments, data, view, old)
            raise ToolError(f"old_text was not found in {arguments.path}.{advice}")
        if not arguments.replace_all and view.find(old, first + 1) >= 0:  # guard: edit-mismatch
            raise ToolError(
                f"old_text occurs {max(count, 2)} times in {arguments.path}. Add the lines "
                "around it to make it unique, or set replace_all."
            )
        _check_size(size + count * (len(new) - len(old)))

        is_known = self.files.has_seen(real) and not await self.files.is_stale(real)
        if is_literal:
            edited = document.exact.replace(old, new)
        elif document.line_end == "\r":  # guard: mixed-line-ends
            edited = document.exact.replace(old.replace("\n", "\r"), new.replace("\n", "\r"))
        else:
            edited = "".join(splice(document.exact, view, old, new))
        write_bytes(real, document.encode(edited))
        if is_known:
            await self.files.remember(real)
        line = view.count("\n", 0, first) + 1
        places = f"line {line}" if count == 1 else f"{count} places, from line {line}"
        return f"Edited {arguments.path} at {places}."

    def _advice_on_miss(self, arguments: EditArguments, data: bytes, view: str, old: str) -> str:
        if has_marker(old):
            return " The note about elided base64 is not in the file. Match the text beside it."
        # In the wrong encoding, a quoted key would no longer look like the key.
        if arguments.encoding and secrets_in(data.decode("latin-1")):  # guard: key-in-encoding
            return ""
        return _nearest(self.files.redact(view), old)


def _check_encoding(document: TextFile, data: bytes, old: str, new: str) -> None:
    """Refuse an edit that could write a wrong character, or change one outside the match."""
    if document.is_foreign and not (old + new).isascii():  # guard: foreign-encoding
        raise ToolError(
            "This file is not UTF-8, and the edit is not all ASCII. Nothing was changed. "
            f"{NAME_THE_ENCODING}, to read_file and then to edit_file."
        )
    # Only a match on such text itself shows that it was read in the right encoding.
    if document.is_also_utf8 and old.isascii() and not new.isascii():  # guard: foreign-encoding
        raise ToolError(
            f"This file's text is valid UTF-8, so {document.codec} would mix two encodings. "
            "Nothing was changed. Leave out encoding; or, if you are sure, include some of the "
            "file's non-ASCII text in old_text."
        )
    if document.may_split_character(old):  # guard: foreign-encoding
        raise ToolError(
            "This file is not UTF-8, and old_text may start in the middle of a character. "
            f"Nothing was changed. {NAME_THE_ENCODING}, or start old_text elsewhere."
        )
    # Some encodings, such as cp932, have two spellings of one character.
    if document.encode(document.exact) != data:  # guard: foreign-encoding
        raise ToolError(
            f"Saving this file as {document.codec} would change bytes outside the edit. Nothing "
            "was changed. An ASCII edit needs no encoding."
        )


def _check_size(size: int) -> None:
    if size > MAX_EDIT_BYTES:
        raise ToolError(
            f"edit_file handles up to {MAX_EDIT_BYTES >> 20} MiB, and this needs {size:,} bytes. "
            "Use a shell command such as sed."
        )


def _nearest(view: str, old: str) -> str:
    """The lines most like `old`, quoted so that whitespace shows."""
    from rapidfuzz import fuzz, process

    wanted = old.strip("\n").split("\n")
    key = max(wanted, key=lambda line: len(line.strip()))

    def lines() -> Iterator[str]:
        return (line[0] for line in re.finditer(r"(?m)^.{0,300}", view))

    best = process.extractOne(key[:300], lines(), scorer=fuzz.ratio, processor=str.strip)
    assert best is not None
    start = max(best[2] - min(wanted.index(key), 10) - 1, 0)
    shown = islice(enumerate(lines(), 1), start, start + min(len(wanted), 20) + 2)
    return " The nearest lines, quoted:\n" + "\n".join(f"{n}: {text!r}" for n, text in shown)
