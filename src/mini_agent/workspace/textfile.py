"""Files as the model sees them: Unicode, with `\\n` and no byte-order mark, however they are saved.

A file is UTF-16 if its mark says so, and otherwise UTF-8 in which any other byte is shown as its
Windows-1252 character. An edit writes such bytes back as they were, or is refused.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import BinaryIO

from mini_agent.errors import ToolError
from mini_agent.workspace.disk import open_regular

BLOCK_BYTES = 256 * 1024
MAX_EDIT_BYTES = 32 * 1024 * 1024
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
_LEGACY = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]
_LEGACY_BYTES = codecs.charmap_build("".join(_LEGACY))


def _show_legacy(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _LEGACY[error.object[error.start]], error.start + 1


codecs.register_error("mini_agent.legacy", _show_legacy)


class BinaryFileError(ToolError):
    pass


def _layout(head: bytes) -> tuple[bytes, str, str]:
    """The mark, the codec and the error handler for a file that starts with `head`."""
    mark = next(filter(head.startswith, _MARKS))
    codec = _MARKS[mark]
    start = head[:8192]
    if b"\0" in start and "\0" in start.decode(codec, "replace"):  # guard: binary-file
        raise BinaryFileError(
            "This is a binary file (it holds NUL bytes), or UTF-16 with no byte-order mark, or "
            "UTF-32. Inspect or convert it with a shell command such as file, xxd or iconv."
        )
    return mark, codec, "mini_agent.legacy" if codec == "utf-8" else "replace"


def text_blocks(file: BinaryIO, max_bytes: int = BLOCK_BYTES) -> Iterator[str]:
    """The file's text in pieces of bounded size, which end anywhere."""
    size = min(max_bytes, BLOCK_BYTES)
    data = file.read(size)
    mark, codec, errors = _layout(data)
    data, following = data[len(mark) :], file.read(size)
    if not following:
        # Most files are one block, and need none of the care that its edges take below.
        yield _with_newlines(data.decode(codec, errors))
        return
    decoder = codecs.getincrementaldecoder(codec)(errors)
    held = ""
    while data or following:
        text = held + decoder.decode(data, final=not following)
        held = "\r" if following and text.endswith("\r") else ""
        yield _with_newlines(text.removesuffix(held))
        data, following = following, file.read(size)


def _with_newlines(text: str) -> str:
    # Looking for one character is much quicker than looking for two.
    return text.replace("\r\n", "\n") if "\r" in text else text


def read_start(path: str) -> str:
    """The first block of a small file, such as a `.gitignore`; empty if it cannot be read."""
    with suppress(OSError, ToolError), open_regular(path) as file:
        return next(text_blocks(file), "")
    return ""


class TextFile:
    """A whole file, twice: `shown` for matching, and `exact`, which encodes back to its bytes.

    The two have the same length, and differ only where a byte is not UTF-8.
    """

    def __init__(self, data: bytes) -> None:
        self._mark, self._codec, errors = _layout(data)
        self._body = data[len(self._mark) :]
        self.shown = self._body.decode(self._codec, errors)
        try:
            is_plain = self.shown.isascii()
            self.exact = (
                self.shown if is_plain else self._body.decode(self._codec, "surrogateescape")
            )
        except UnicodeDecodeError:
            raise BinaryFileError("This file is marked as UTF-16, but is not valid.") from None

    def encode(self, exact: str) -> bytes:
        return self._mark + exact.encode(self._codec, "surrogateescape").removeprefix(self._mark)

    def to_exact(self, text: str) -> str:
        """New text, spelled as this file spells its characters."""
        if text.isascii() or self._is_unicode:
            return text
        # In another script, only what the file already shows is sure to mean what it seems to.
        is_known = self._is_western or all(c.isascii() or c in self.shown for c in set(text))
        if is_known and self._body.decode("utf-8", "ignore").isascii():
            with suppress(UnicodeEncodeError):
                data, _ = codecs.charmap_encode(text, "strict", _LEGACY_BYTES)
                return data.decode("ascii", "surrogateescape")
        raise ToolError(  # guard: foreign-encoding
            "This file is in a legacy encoding, or a mixture, that cannot safely hold the new "
            "non-ASCII text. Nothing was changed. Use ASCII, or convert the file to UTF-8 first."
        )

    def may_split_character(self, text: str) -> bool:
        """In Shift-JIS, GBK and Big5, the second byte of a character can look like ASCII."""
        # `exact` has the byte N as the character U+DC00 + N. Western letters start at 0xA0.
        first_bytes = f"[\udc81-{chr(0xDC00 + (0x9F if self._is_western else 0xFE))}]"
        return bool(re.search(f"{first_bytes}(?=[@-~]){re.escape(text)}", self.exact))

    @cached_property
    def _is_western(self) -> bool:
        """Western text has its accents one or two at a time."""
        return not re.search(rb"[\x80-\xff]{4}", self._body)

    @cached_property
    def _is_unicode(self) -> bool:
        return self.shown == self.exact
