"""Reading one path's state from the disk."""

import os
import stat
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from mini_agent.cancellation import Pacer
from mini_agent.entries import Entry, UncopiedKind
from mini_agent.errors import ToolError
from mini_agent.history import limits
from mini_agent.workspace.disk import open_regular, parents
from mini_agent.workspace.fingerprint import (
    Status,
    blocks_of,
    digest_of,
    stamp_of,
    status_in,
    version_of,
)
from mini_agent.workspace.git import Repository
from mini_agent.workspace.index import Index, portable_part

Digester = Callable[[Iterable[bytes]], Awaitable[str]]
"""Returns the digest of a file's blocks, and may keep them. It raises only `HistoryError`."""

_pacer = Pacer()


async def only_digest(blocks: Iterable[bytes]) -> str:
    return await digest_of(blocks, _pacer)


def uncopied(kind: UncopiedKind, status: Status, version: str = "") -> Entry:
    """A folder's `version` has to be given, because it depends on what the folder holds."""
    return Entry(kind, stat.S_IMODE(status.mode), f"{status.inode} {version or version_of(status)}")


async def read_entry(full: str, status: Status, digest: Digester) -> Entry | None:
    """The state of the path whose `lstat` gave `status`; None if it has gone since."""
    mode = stat.S_IMODE(status.mode)
    if stat.S_ISDIR(status.mode):
        return Entry("folder", mode)
    try:
        if stat.S_ISLNK(status.mode):
            return Entry("link", 0, os.readlink(full))
        if not stat.S_ISREG(status.mode):
            return uncopied("special", status)
        if status.size > limits.MAX_FILE_BYTES:  # guard: unkept-file
            return uncopied("large", status)
        with open_regular(full) as file:
            return Entry("file", mode, await digest(blocks_of(file)))
    except FileNotFoundError:
        return None
    except (OSError, ToolError):
        return uncopied("unreadable", status)


def status_at(root: str, path: str) -> Status | None:
    """Beyond a link there is nothing."""
    if lies_beyond_link(root, path):  # guard: forged-session
        return None
    with suppress(OSError):
        return status_in(stamp_of(os.lstat(os.path.join(root, path))))
    return None


async def state_at(root: str, path: str, digest: Digester = only_digest) -> Entry | None:
    status = status_at(root, path)
    return status and await read_entry(os.path.join(root, path), status, digest)


async def is_unchanged(root: str, path: str, entry: Entry) -> bool:
    """Whether the uncopied `entry` is at `path`, in the same version."""
    status = status_at(root, path)
    if status is None or not stat.S_ISDIR(status.mode):
        return status is not None and version_of(status) == entry.version
    full = os.path.join(root, path)
    if entry.kind == "repository":
        return Repository(os.path.dirname(full)).state() == entry.version
    index = Index(full, watch=False)
    await index.refresh()
    return portable_part(index.version("")) == portable_part(entry.version)


def lies_beyond_link(root: str, path: str) -> bool:
    return "/" in path and any(os.path.islink(f"{root}/{parent}") for parent in parents(path))
