"""`write_file`: create or replace a whole file, without losing what the model has not seen."""

import os
from contextlib import suppress

from mini_agent.errors import RefusalError
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.files import FileTool
from mini_agent.types import Effect
from mini_agent.workspace.disk import open_regular, write_bytes
from mini_agent.workspace.textfile import MAX_EDIT_BYTES, BinaryFileError, TextFile

_KEPT = " It keeps its encoding and any CRLF line ends; to drop those, edit_file \\r\\n to \\n."


class WriteArguments(ToolArguments):
    path: str
    content: str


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
        old = _text_at(real) if exists else None
        self.files.redact.check_placeholders(old.shown if old else "", arguments.content)
        plain = data = arguments.content.encode()
        # Reading hid the encoding and the line ends, so writing has to put them back.
        if old and self.files.has_seen(real):  # guard: foreign-encoding
            data = _saved_like(old, arguments.content)
        write_bytes(real, data)
        await self.files.remember(real, data)
        report = f"{'Replaced' if exists else 'Created'} {arguments.path} ({len(data):,} bytes)."
        return report if data == plain else report + _KEPT


def _text_at(real: str) -> TextFile | None:
    with open_regular(real) as file, suppress(BinaryFileError):
        if os.fstat(file.fileno()).st_size <= MAX_EDIT_BYTES:
            return TextFile(file.read())
    return None


def _saved_like(old: TextFile, content: str) -> bytes:
    if "\r" not in content and 2 * old.shown.count("\r\n") > old.shown.count("\n"):
        content = content.replace("\n", "\r\n")
    return old.encode(old.to_exact(content))
