"""What the file tools share for one run: the boundary, and what the model has seen."""

import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mini_agent.cancellation import Pacer
from mini_agent.errors import RefusalError, ToolError
from mini_agent.redaction import Redactor
from mini_agent.tools.base import Arguments, ValidatedTool
from mini_agent.types import ToolCall, ToolResult
from mini_agent.workspace.boundary import WHY_HIDDEN, Boundary, check_path
from mini_agent.workspace.fingerprint import Fingerprints, digest_of, stamp_of

_MAX_HASHED_BYTES = 4 * 1024 * 1024


Locate = Callable[[str], str | None]
"""From an absolute path outside the workspace to the file to read for it, if any may be read."""


class Files:
    def __init__(self, boundary: Boundary, redact: Redactor, locate: Locate) -> None:
        self._locate = locate
        self.boundary = boundary
        self.redact = redact
        self._fingerprints = Fingerprints()
        self._pacer = Pacer()
        self._seen: dict[str, str | bytes] = {}

    def existing(self, path: str, *, write: bool = False) -> str:
        """Resolve `path`. A miss names the file it resembles, and never picks that one."""
        return self._present(path, self.boundary.resolve(path, write=write))

    def _present(self, path: str, real: str) -> str:
        if not os.path.lexists(real):
            raise ToolError(f"{path} does not exist.{self._suggestion(real)}")
        return real

    def readable(self, path: str) -> str:
        """Like `existing`, but also for what may be read outside the workspace."""
        check_path(path)
        boundary = self.boundary
        named = os.path.join(boundary.root, path)
        real = None if boundary.holds(os.path.realpath(named)) else self._locate(named)
        if real is None:
            return self.existing(path)
        if boundary.is_hidden(real):  # guard: outside-read
            raise RefusalError(f"{path} {WHY_HIDDEN}.")
        return self._present(path, real)

    def refuse_folder(self, path: str) -> None:
        if path.endswith("/") or os.path.isdir(os.path.join(self.boundary.root, path)):
            # A refusal comes first, so that the model learns nothing of what lies outside.
            self.boundary.resolve(path, write=True)
            raise ToolError(f"{path} names a folder, not a regular file.")

    async def remember(self, real: str, written: bytes | None = None) -> None:
        """The model now knows this file as it is. What was just `written` need not be read."""
        if written is not None:
            self.boundary.secrets.adopt(real)
        if written is not None and len(written) <= _MAX_HASHED_BYTES:
            self._seen[real] = await digest_of([written], self._pacer)
        else:
            self._seen[real] = await self._version(real)

    def has_seen(self, real: str) -> bool:
        return real in self._seen

    async def is_stale(self, real: str) -> bool:
        return real in self._seen and await self._version(real) != self._seen[real]

    async def _version(self, real: str) -> str | bytes:
        """Contents decide where that is cheap, so that a mere touch is not a change."""
        status = os.lstat(real)
        if status.st_size > _MAX_HASHED_BYTES:
            return stamp_of(status)
        return await self._fingerprints.of(real)

    def _suggestion(self, real: str) -> str:
        from rapidfuzz import fuzz, process

        folder, name = os.path.split(real)
        names: list[str] = []
        with suppress(OSError):
            names = [n for n in os.listdir(folder) if not self.boundary.is_hidden(f"{folder}/{n}")]
        best = process.extractOne(name, names, scorer=fuzz.ratio, processor=_plain, score_cutoff=80)
        return f" Did you mean {best[0]!a} in that folder?" if best else ""


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


class FileTool(ValidatedTool[Arguments]):
    def __init__(self, files: Files) -> None:
        self.files = files

    async def execute(self, call: ToolCall) -> ToolResult:
        # Contents are redacted as they are read. This is for the names of files.
        result = await super().execute(call)
        return replace(result, content=self.files.redact(result.content))
