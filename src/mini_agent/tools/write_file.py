"""`write_file`: create or replace a whole file, without losing what the model has not seen."""

import os
from contextlib import suppress

from mini_agent.errors import RefusalError, ToolError
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.elision import check_no_stand_in, count_dropped
from mini_agent.tools.files import FileTool
from mini_agent.types import Effect
from mini_agent.workspace.disk import open_regular, write_bytes
from mini_agent.workspace.textfile import (
    MAX_EDIT_BYTES,
    NAME_THE_ENCODING,
    TextFile,
    codec_named,
    encode,
)


class WriteArguments(ToolArguments):
    path: str
    content: str
    encoding: str = ""


class WriteFile(FileTool[WriteArguments]):
    name = "write_file"
    description = (
        "Create a file, and its folders, or replace all of one. To change a part, use edit_file."
    )
    arguments = WriteArguments
    effect = Effect.writes("path")

    def vet(self, arguments: WriteArguments) -> None:
        self.files.refuse_folder(arguments.path)

    async def run(self, arguments: WriteArguments) -> str:
        real = self.files.boundary.resolve(arguments.path, write=True)
        exists = os.path.lexists(real)
        if exists and await self.files.is_stale(real):  # guard: stale-write
            raise RefusalError(
                f"{arguments.path} has changed on disk since you read it. Read it again first."
            )
        content = arguments.content
        codec = codec_named(arguments.encoding) if arguments.encoding else ""
        old = _text_at(real, codec) if exists else None
        old_text = old.shown if old else ""
        self.files.redact.check_placeholders(old_text, content)
        check_no_stand_in(old_text, content)
        if old and old.is_foreign:
            _check_foreign(content, codec)
        plain = encode(content, codec or "utf-8")
        data = plain
        # Reading hid the encoding and the line ends, so writing has to put them back.
        if old and self.files.has_seen(real):  # guard: foreign-encoding
            data = _saved_like(old, content, codec)
        write_bytes(real, data)
        await self.files.remember(real, data)

        report = f"{'Replaced' if exists else 'Created'} {arguments.path} ({len(data):,} bytes)."
        if data != plain:
            report += (
                " It keeps its encoding, byte-order mark and line ends. To change those, give "
                "another encoding, or edit_file the \\r."
            )
        if exists and old is None:
            report += f" It is now {codec or 'utf-8'} text, whatever it was before."
        if dropped := count_dropped(old_text, content):  # guard: elision-written
            report += f" {dropped} long run(s) of base64 that it held are gone."
        return report


def _text_at(real: str, codec: str) -> TextFile | None:
    """The file as a plain read shows it; or, if that takes it for binary, as `codec` does."""
    with open_regular(real) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
            return None
        data = file.read()
    for encoding in ("", codec):
        with suppress(ToolError):
            return TextFile(data, encoding, may_be_foreign=True)
    return None


def _check_foreign(content: str, codec: str) -> None:
    if "\ufffd" in content:  # guard: foreign-encoding
        raise ToolError(
            "This file is not UTF-8, and writing \ufffd would lose the characters that it stands "
            f"for. Nothing was changed. {NAME_THE_ENCODING}, to read_file and then to write_file."
        )
    if not codec and not content.isascii():  # guard: foreign-encoding
        raise ToolError(
            "This file is not UTF-8, and the content is not all ASCII. Nothing was changed. "
            f"{NAME_THE_ENCODING}; or utf-8, to convert it."
        )


def _saved_like(old: TextFile, content: str, codec: str) -> bytes:
    """`content` with the old line ends and, unless `codec` is another, the old encoding."""
    if "\r" not in content:  # guard: mixed-line-ends
        content = content.replace("\n", old.line_end)
    # The name utf-16 also covers a file that is utf-16-le.
    is_same_encoding = not codec or old.codec.startswith(codec)
    if not is_same_encoding:
        return encode(content, codec)
    return old.encode(content.removeprefix("\ufeff") if old.mark else content)
