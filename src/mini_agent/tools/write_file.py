"""`write_file`: create or replace a whole file, without losing what the model has not seen."""

import os
from contextlib import suppress

from mini_agent.errors import ToolError
from mini_agent.text import REDACTED
from mini_agent.tools.base import ToolArguments
from mini_agent.tools.disk import open_regular, write_bytes
from mini_agent.tools.files import FileTool
from mini_agent.tools.textfile import MAX_EDIT_BYTES, BinaryFileError, TextFile


class WriteArguments(ToolArguments):
    path: str
    content: str


class WriteFile(FileTool[WriteArguments]):
    name = "write_file"
    description = (
        "Create a file, and its folders, or replace all of one. To change a part, use edit_file."
    )
    arguments = WriteArguments

    async def run(self, arguments: WriteArguments) -> str:
        real = self.files.boundary.resolve(arguments.path, write=True)
        if arguments.path.endswith("/"):
            raise ToolError(f"{arguments.path} names a folder, not a file.")
        exists = os.path.lexists(real)
        data = self._over(real, arguments) if exists else arguments.content.encode()
        write_bytes(real, data)
        self.files.remember(real)
        return f"{'Replaced' if exists else 'Created'} {arguments.path} ({len(data):,} bytes)."

    def _over(self, real: str, arguments: WriteArguments) -> bytes:
        """The bytes to put in place of an existing file."""
        content = arguments.content
        if self.files.is_stale(real):  # guard: stale-write
            raise ToolError(
                f"{arguments.path} has changed on disk since you read it. Read it again first."
            )
        with open_regular(real) as file, suppress(BinaryFileError):
            if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
                return content.encode()
            old = TextFile(file.read())
            loses_secret = REDACTED in content and self.files.redact.finds(old.shown)
            if loses_secret:  # guard: placeholder-written
                raise ToolError(
                    f"{arguments.path} holds a secret that you see as {REDACTED}, and this would "
                    "overwrite it. Use edit_file, and leave that text out of the edit."
                )
            # Reading hid the encoding and the line ends, so writing has to put them back.
            if self.files.has_seen(real):  # guard: foreign-encoding
                if "\r" not in content and 2 * old.shown.count("\r\n") > old.shown.count("\n"):
                    content = content.replace("\n", "\r\n")
                return old.encode(old.to_exact(content))
        return content.encode()
