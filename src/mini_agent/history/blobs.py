"""File contents that a session names, each kept once under its SHA-256, for all sessions.

A file of one block is one blob. A longer one is kept as a blob for each block, and a list of
their digests. A large file that grows, or changes in one place, then costs only its new blocks.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mini_agent.cancellation import Pacer
from mini_agent.errors import HistoryError
from mini_agent.workspace.disk import open_private
from mini_agent.workspace.fingerprint import BLOCK_BYTES, blocks_of, digest_of
from mini_agent.workspace.walk import walk

BLOCK_LIST = ".blocks"


class Blobs:
    """What `sparing` holds already is not written again here."""

    def __init__(self, folder: Path, sparing: "Blobs | None" = None) -> None:
        self._holders = [self, sparing] if sparing else [self]
        self.folder = str(folder)
        self._pacer = Pacer()

    def path(self, digest: str) -> str:
        return f"{self.folder}/{digest[:2]}/{digest}"

    def size(self, digest: str) -> int | None:
        """None if these contents are not kept."""
        with suppress(OSError):
            return os.stat(self.path(digest)).st_size
        with suppress(OSError, IndexError):
            *whole, last = self.parts(digest)
            return len(whole) * BLOCK_BYTES + os.stat(self.path(last)).st_size
        return None

    async def put(self, blocks: Iterable[bytes]) -> str:
        """Keep a file's blocks, and return the file's digest."""
        parts: list[str] = []
        first: list[bytes] = []

        def keep_part(block: bytes) -> None:
            parts.append(hashlib.sha256(block).hexdigest())
            self._write(parts[-1], block)

        def take(block: bytes) -> None:
            # The first block waits, because it may turn out to be the whole file.
            if not first and not parts:
                first.append(block)
                return
            if first:
                keep_part(first.pop())
            keep_part(block)

        digest = await digest_of(blocks, self._pacer, take)
        if parts:
            self._write(digest + BLOCK_LIST, "\n".join(parts).encode())
        else:
            self._write(digest, b"".join(first))
        return digest

    def blocks(self, digest: str) -> Iterator[bytes]:
        """The contents. If they are not whole, `HistoryError` is raised before the end."""
        found = hashlib.sha256()
        with suppress(OSError, ValueError):
            for part in [digest] if os.path.exists(self.path(digest)) else self.parts(digest):
                with open(self.path(part), "rb", buffering=0) as file:
                    for block in blocks_of(file):
                        found.update(block)
                        yield block
        if found.hexdigest() != digest:  # guard: lost-contents
            raise HistoryError(
                f"the kept contents {digest[:12]} are missing from {self.folder}, or damaged"
            )

    def read(self, digest: str) -> bytes:
        return b"".join(self.blocks(digest))

    def verify(self, digest: str) -> None:
        for _ in self.blocks(digest):
            pass

    def parts(self, digest: str) -> list[str]:
        return Path(self.path(digest) + BLOCK_LIST).read_text(errors="replace").split()

    def has_room_for(self, size: int) -> bool:
        with suppress(OSError):
            return shutil.disk_usage(self.folder).free > size
        return False

    def take_all_of(self, other: "Blobs") -> None:
        """Move another folder's blobs here. Both must be on one disk."""
        with keeping_in(self.folder):
            for path in list(other):
                self._place(str(path), path.name)

    def __iter__(self) -> Iterator[Path]:
        return (Path(entry.path) for _, entry in walk(self.folder) if not entry.is_dir())

    def _write(self, name: str, data: bytes) -> None:
        for holder in self._holders:
            # A power cut can leave a blob short.
            if os.access(holder.path(name), os.F_OK) and os.stat(holder.path(name)).st_size == len(
                data
            ):
                return
        staging = f"{self.folder}/{os.urandom(8).hex()}.tmp"
        with keeping_in(self.folder):
            try:
                with open_private(staging, "wb") as file:
                    file.write(data)
                self._place(staging, name)
            except OSError:  # guard: full-disk
                Path(staging).unlink(missing_ok=True)
                raise

    def _place(self, source: str, name: str) -> None:
        try:
            os.replace(source, self.path(name))
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path(name)), mode=0o700, exist_ok=True)
            os.replace(source, self.path(name))


@contextmanager
def keeping_in(folder: str | Path) -> Iterator[None]:
    """A failure of the store must not be taken for a workspace's file that cannot be read."""
    try:
        yield
    except OSError as error:  # guard: full-disk
        raise HistoryError(
            f"cannot keep what undo needs in {folder}: {error.strerror}. XDG_STATE_HOME moves "
            "the store, and --prune frees room in it"
        ) from error
