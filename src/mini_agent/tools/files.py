"""What the file tools share for one run: the boundary, and what the model has seen."""

import hashlib
import os
import unicodedata
from contextlib import suppress
from typing import BinaryIO

from mini_agent.errors import ToolError
from mini_agent.redaction import Redactor
from mini_agent.tools.base import Arguments, ValidatedTool
from mini_agent.tools.boundary import Boundary
from mini_agent.tools.disk import open_regular, stamp_of

_MAX_HASHED_BYTES = 4 * 1024 * 1024


class Files:
    def __init__(self, boundary: Boundary, redact: Redactor) -> None:
        self.boundary = boundary
        self.redact = redact
        self._versions: dict[str, object] = {}

    def existing(self, path: str, *, write: bool = False) -> str:
        """Resolve `path`. A miss names the file it resembles, and never picks that one."""
        real = self.boundary.resolve(path, write=write)
        if not os.path.lexists(real):
            raise ToolError(f"{path} does not exist.{self._suggestion(real)}")
        return real

    def remember(self, real: str) -> None:
        """The model now knows this file as it is."""
        with open_regular(real) as file:
            self._versions[real] = _version(file)

    def has_seen(self, real: str) -> bool:
        return real in self._versions

    def is_stale(self, real: str) -> bool:
        if real not in self._versions:
            return False
        with open_regular(real) as file:
            return _version(file) != self._versions[real]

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


def _version(file: BinaryIO) -> object:
    """Contents decide where that is cheap: clocks are coarse, and a touch is not a change."""
    status = os.fstat(file.fileno())
    if status.st_size > _MAX_HASHED_BYTES:
        return stamp_of(status)
    return hashlib.sha256(file.read()).digest()


class FileTool(ValidatedTool[Arguments]):
    def __init__(self, files: Files) -> None:
        self.files = files
