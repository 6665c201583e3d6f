"""Telling whether a file has changed: cheaply by its stamp, or surely by its digest.

A *stamp* is what `stat` says of a file. Any change moves the file's ctime, which no program can
set back, so the same stamp means the same contents. There is one exception. File clocks tick
coarsely, so a second change within the tick of the first leaves the stamp as it was. A stamp is
therefore trusted only if it was *settled*, that is older than a tick, when the file was read.
"""

import hashlib
import os
import stat
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

from mini_agent.cancellation import Pacer
from mini_agent.workspace.disk import open_regular

BLOCK_BYTES = 1024 * 1024
# Packed, because an index holds one for every path. Times wrap around, rather than overflow.
_STAMP = struct.Struct("<IIQQQQ")
_WRAP = 2**64


class Status(NamedTuple):
    mode: int
    links: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def stamp_of(status: os.stat_result) -> bytes:
    return _STAMP.pack(
        status.st_mode,
        status.st_nlink,
        status.st_ino,
        status.st_size,
        status.st_mtime_ns % _WRAP,
        status.st_ctime_ns % _WRAP,
    )


def status_in(stamp: bytes) -> Status:
    return Status._make(_STAMP.unpack(stamp))


def mode_in(stamp: bytes) -> int:
    """Several times quicker than `status_in`, for a look at every path of a tree."""
    return int.from_bytes(stamp[:4], "little")


def links_in(stamp: bytes) -> int:
    return int.from_bytes(stamp[4:8], "little")


def version_of(status: Status) -> str:
    """The part of a stamp that stays the same when the file is moved, even to another disk."""
    if stat.S_ISDIR(status.mode):
        return f"{status.mode:o}"
    return f"{status.mode:o}-{status.size}-{status.mtime_ns}"


def is_settled(ctime_ns: int, now_ns: int) -> bool:
    """Whether a later change is sure to get another ctime. Some systems count whole seconds."""
    tick_ns = 20_000_000 if ctime_ns % 1_000_000_000 else 2_000_000_000
    return ctime_ns + tick_ns < now_ns


def blocks_of(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, BLOCK_BYTES), b"")


async def digest_of(
    blocks: Iterable[bytes], pacer: Pacer, take: Callable[[bytes], object] | None = None
) -> str:
    """The SHA-256 of a file's blocks, in flat memory. `take` gets each block as it passes."""
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
        if take:
            take(block)
        if pacer.is_due():
            await pacer.breathe()
    return digest.hexdigest()


class Fingerprints:
    """Digests of files. A file is read again only if its stamp has moved, or was not settled."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[bytes, str]] = {}
        self._pacer = Pacer()

    async def of(self, path: str) -> str:
        """Raises `OSError` or `ToolError` unless `path` is a regular file that can be read."""
        now = time.time_ns()
        with open_regular(path) as file:
            status = os.fstat(file.fileno())
            known_stamp, digest = self._known.get(path, (b"", ""))
            if known_stamp == stamp_of(status):
                return digest
            digest = await digest_of(blocks_of(file), self._pacer)
        if is_settled(status.st_ctime_ns, now):
            self._known[path] = (stamp_of(status), digest)
        return digest
