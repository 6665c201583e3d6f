"""File contents, each kept once under its SHA-256, for all sessions."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from mini_agent.errors import HistoryError


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)

    def path(self, digest: str) -> str:
        return f"{self._folder}/{digest[:2]}/{digest}"

    def put(self, file: BinaryIO) -> str:
        """Keep what `file` holds, and return its digest."""
        digest = _digest(file)
        with suppress(FileNotFoundError):
            # A power cut can leave a blob short.
            if os.stat(self.path(digest)).st_size == file.tell():
                return digest
        file.seek(0)
        try:
            return self._copy(file)
        except OSError as error:  # guard: full-disk
            raise HistoryError(
                f"cannot keep a file's contents in {self._folder}: {error.strerror}"
            ) from error

    def open(self, digest: str) -> BinaryIO:
        """Open a blob, having checked that it is whole."""
        with suppress(OSError), open(self.path(digest), "rb") as file:
            if _digest(file) == digest:
                return open(self.path(digest), "rb")
        raise HistoryError(  # guard: lost-contents
            f"the kept contents {digest[:12]} are missing from {self._folder}, or damaged"
        )

    def read(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    def __iter__(self) -> Iterator[Path]:
        return (path for path in Path(self._folder).rglob("*") if not path.is_dir())

    def _copy(self, file: BinaryIO) -> str:
        """The name comes from what was copied, in case the file changed since it was hashed."""
        staging = f"{self._folder}/{os.getpid()}-{threading.get_ident()}.tmp"
        with open(staging, "wb", opener=partial(os.open, mode=0o600)) as copy:
            digest = _digest(file, copy)
        try:
            os.replace(staging, self.path(digest))
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path(digest)), mode=0o700, exist_ok=True)
            os.replace(staging, self.path(digest))
        return digest


def _digest(file: BinaryIO, copy: BinaryIO | None = None) -> str:
    digest = hashlib.sha256()
    while block := file.read(1 << 18):
        digest.update(block)
        if copy:
            copy.write(block)
    return digest.hexdigest()
