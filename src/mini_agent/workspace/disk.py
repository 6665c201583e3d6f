"""Opening and replacing files so that nothing blocks and nothing is left half-written."""

import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from typing import BinaryIO, Literal

from mini_agent.errors import ToolError


def open_regular(path: str) -> FileIO:
    """Open for reading. A link is not followed, and a pipe is not waited for."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):  # guard: special-file
        os.close(descriptor)
        kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or device"
        raise ToolError(f"{os.path.basename(path)} is {kind}, not a regular file.")
    return FileIO(descriptor)


def open_private(path: str | os.PathLike[str], mode: Literal["wb", "ab"]) -> BinaryIO:
    """Open a file of our own, which no other user may read."""
    return open(path, mode, opener=partial(os.open, mode=0o600))


def parents(path: str) -> list[str]:
    """The folders above a relative path, outermost first."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names))]


def staging_path(path: str) -> str:
    """Where a new version is written first. It is predictable, so undo can clear up a kill."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".mini-agent-{zlib.crc32(os.fsencode(name)):08x}.tmp")


@contextmanager
def staged(path: str) -> Iterator[str]:
    """Build the new `path` at the path yielded. It takes the old one's place whole or not at all.

    Replacing also leaves any other hard link to the old file as it was.
    """
    staging = staging_path(path)
    with suppress(FileNotFoundError):
        os.unlink(staging)
    try:
        yield staging
        os.replace(staging, path)
    except BaseException:  # guard: failed-write
        with suppress(OSError):
            os.unlink(staging)
        raise


@contextmanager
def replacing(path: str, mode: int | None = None) -> Iterator[BinaryIO]:
    """Write a file atomically. Its owner, attributes and, unless one is given, mode survive."""
    old = os.lstat(path) if os.path.isfile(path) and not os.path.islink(path) else None
    # Nobody may read the new contents who could not read the old.
    initial = 0o666 if old is None and mode is None else 0o600
    with staged(path) as staging:
        descriptor = os.open(staging, os.O_WRONLY | os.O_CREAT | os.O_EXCL, initial)
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if old is not None:  # guard: lost-metadata
                with suppress(OSError):
                    os.chown(descriptor, old.st_uid, old.st_gid)  # guard: lost-metadata
                shutil.copystat(path, staging)
                os.utime(descriptor)
            if mode is not None:
                os.chmod(descriptor, mode)


def write_bytes(path: str, data: bytes) -> None:
    # A rename needs only the folder's permission, and would override the file's.
    if os.path.exists(path) and not os.access(path, os.W_OK):  # guard: protected-file
        raise ToolError(f"{os.path.basename(path)} is read-only on disk.")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with replacing(path) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
