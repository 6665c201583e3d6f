r"""Files as the model sees them: Unicode, with `\n` and no byte-order mark, however they are saved.

An encoding is never guessed. A file is in the encoding that the caller names, or that its
byte-order mark names, and otherwise in UTF-8. Bytes that do not fit are shown as U+FFFD, and the
file is then *foreign*: whoever shows it says so, and only ASCII may be written into it.

LF and CRLF end a line. A lone CR does so only in a file that has no LF at all. In any other it is
data, as it is to git, grep and compilers, whose line numbers ours must agree with.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import BinaryIO

from mini_agent.errors import ToolError
from mini_agent.redaction import Redactor
from mini_agent.text import valid_text
from mini_agent.workspace.disk import open_regular

BLOCK_BYTES = 256 * 1024
MAX_EDIT_BYTES = 32 * 1024 * 1024
NAME_THE_ENCODING = "Give the file's encoding, such as cp1252, gbk or cp932"
_HEAD_BYTES = 8192
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
# Python has these too, but they are not for files. Some are slow, or make lone surrogates.
_NOT_FOR_FILES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7")


class BinaryFileError(ToolError):
    pass


def codec_named(encoding: str) -> str:
    """Python's own name for `encoding`."""
    with suppress(LookupError, ValueError):
        # This fails for a codec that is not for text, such as base64.
        "a".encode(encoding)
        if (codec := codecs.lookup(encoding).name) not in _NOT_FOR_FILES:
            return codec
    raise ToolError(  # guard: unknown-encoding
        f"{encoding[:40]!r} is not a known encoding. Use a name such as cp1252, gbk or cp932."
    )


def encode(text: str, codec: str) -> bytes:
    """Lone surrogates stand for a foreign file's own bytes, and become those again."""
    try:
        return text.encode(codec, "surrogateescape")
    except UnicodeEncodeError as error:  # guard: foreign-encoding
        character = error.object[error.start]
        raise ToolError(f"{codec} cannot hold {character!r}. Nothing was changed.") from None


def _layout(head: bytes, encoding: str) -> tuple[bytes, str]:
    """The byte-order mark and the codec of a file that starts with `head`."""
    mark = next(filter(head.startswith, _MARKS))
    codec = _MARKS[mark]
    if encoding:
        named = codec_named(encoding).removesuffix("-sig")
        # A mark says more exactly what a name such as utf-16 means.
        if not codec.startswith(named):
            mark = b""
            codec = f"{named}-le" if named in ("utf-16", "utf-32") else named
    start = head[:_HEAD_BYTES]
    # Only in UTF-16 and UTF-32 can a NUL byte be part of a character.
    is_wide = codec.startswith(("utf-16", "utf-32"))
    has_nul = "\0" in start.decode(codec, "replace") if is_wide else b"\0" in start
    if has_nul:  # guard: binary-file
        raise BinaryFileError(
            "This is a binary file: it holds NUL bytes. Inspect it with a shell command such as "
            "file or xxd. If it is UTF-16 with no byte-order mark, give encoding utf-16-le."
        )
    return mark, codec


class TextReader:
    """An open file's text, redacted and in flat memory. It can be read any number of times."""

    def __init__(self, file: BinaryIO, redact: Redactor, encoding: str = "") -> None:
        self._descriptor = file.fileno()
        self._redact = redact
        self._is_encoding_named = bool(encoding)
        self._start = os.pread(self._descriptor, BLOCK_BYTES, 0)
        self._mark, self.codec = _layout(self._start, encoding)
        self.is_foreign = False
        """Whether what has been read so far holds bytes that do not fit `codec`."""

    def blocks(self, max_bytes: int = BLOCK_BYTES) -> Iterator[str]:
        """The text in pieces of bounded size, which end anywhere."""
        blocks = self._with_newlines(min(max_bytes, BLOCK_BYTES))
        return self._redact.stream(blocks)  # guard: key-at-cut

    def _with_newlines(self, size: int) -> Iterator[str]:
        line_end = ""
        held = ""
        for block in self._decoded(size):
            text = held + block
            # Looking for one character is much quicker than looking for two.
            if "\r" in text:
                line_end = line_end or ("\r\n" if "\n" in text or self._has_line_feed() else "\r")
                # The other half of a CRLF may open the next block.
                held = "\r" if line_end == "\r\n" and text.endswith("\r") else ""
                text = text.removesuffix(held).replace(line_end, "\n")
            yield text
        if held:
            yield held

    def _has_line_feed(self) -> bool:
        """It looks as far as an edit could reach, so that reads and edits agree on the lines."""
        blocks = islice(self._decoded(_HEAD_BYTES), MAX_EDIT_BYTES // _HEAD_BYTES)
        return any("\n" in block for block in blocks)

    def _decoded(self, size: int) -> Iterator[str]:
        # Most files are one valid block, and need none of the care that is taken below.
        if len(self._start) < min(size, BLOCK_BYTES) and not self._is_encoding_named:
            with suppress(UnicodeError):
                return iter([self._start[len(self._mark) :].decode(self.codec)])
        return self._decoded_in_blocks(size)

    def _decoded_in_blocks(self, size: int) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self.codec)()
        blocks = self._bytes(size)
        if self._is_encoding_named:  # guard: key-in-encoding
            # The wrong codec would turn the key into text that no longer looks like it.
            texts = self._redact.stream(block.decode("latin-1") for block in blocks)
            blocks = (text.encode("latin-1") for text in texts)
        following: bytes | None = next(blocks, None)
        while (data := following) is not None:
            following = next(blocks, None)
            state = decoder.getstate()
            try:
                text = decoder.decode(data, final=following is None)
            except UnicodeError:  # guard: foreign-text
                self.is_foreign = True
                decoder.setstate(state)
                decoder.errors = "replace"
                text = decoder.decode(data, final=following is None)
            yield text

    def _bytes(self, size: int) -> Iterator[bytes]:
        place = len(self._mark)
        while data := os.pread(self._descriptor, size, place):
            yield data
            place += len(data)


def read_start(path: str) -> str:
    """The first block of a small file, such as a `.gitignore`; empty if it cannot be read."""
    with suppress(OSError, ToolError), open_regular(path) as file:
        data = file.read(BLOCK_BYTES)
        mark, codec = _layout(data, "")
        return data[len(mark) :].decode(codec, "replace").replace("\r\n", "\n")
    return ""


class TextFile:
    """A whole file. `exact` is its text with its own line ends, and encodes back to its bytes.

    A file that does not fit its encoding is refused, unless it `may_be_foreign` and that encoding
    is only the default. `exact` then has a lone surrogate for each byte that is not UTF-8.
    """

    def __init__(self, data: bytes, encoding: str = "", *, may_be_foreign: bool = False) -> None:
        self.mark, self.codec = _layout(data, encoding)
        body = data[len(self.mark) :]
        self._data = data
        self.is_foreign = False
        try:
            self.exact = body.decode(self.codec)
        except UnicodeError:
            if encoding or self.codec != "utf-8" or not may_be_foreign:  # guard: foreign-encoding
                raise ToolError(f"This file is not valid {self.codec}.") from None
            self.is_foreign = True
            self.exact = body.decode(self.codec, "surrogateescape")

    @cached_property
    def shown(self) -> str:
        r"""The text as a read shows it: each line end is `\n`, and each foreign byte U+FFFD."""
        text = self.exact.replace("\r" if self.line_end == "\r" else "\r\n", "\n")
        return valid_text(text) if self.is_foreign else text

    @cached_property
    def line_end(self) -> str:
        """The one that most lines have."""
        if "\n" not in self.exact:
            return "\r" if "\r" in self.exact else "\n"
        return "\r\n" if 2 * self.exact.count("\r\n") > self.exact.count("\n") else "\n"

    @property
    def is_also_utf8(self) -> bool:
        """Whether its non-ASCII bytes fit UTF-8 too, which in another encoding they rarely do."""
        if self.codec == "utf-8" or self._data.isascii():
            return False
        return self._data.decode(errors="replace").encode() == self._data

    def encode(self, exact: str) -> bytes:
        return self.mark + encode(exact, self.codec)

    def may_split_character(self, text: str) -> bool:
        """In Shift-JIS, GBK and Big5, the second byte of a character can look like ASCII."""
        after_first_byte = rf"[^\x00-\x7f](?=[0-9@-~]){re.escape(text)}"
        return self.is_foreign and bool(re.search(after_first_byte, self.shown))
