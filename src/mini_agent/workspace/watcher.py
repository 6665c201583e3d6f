"""Asking the kernel which files have changed, through Linux's inotify.

The kernel queues an event before the call that caused it returns. So once a command has ended,
everything that it did is in the queue, and there is nothing to wait for.

A watcher answers only when it is sure. In each of these cases it says that it does not know:

- The queue has overflowed.
- A folder was made, moved, removed or given other permissions. What happened in a new folder
  before it could be watched was not reported.
- A name came and went. It may have been a hard link, and a write is reported only under the name
  that it went through.
"""

import ctypes
import errno
import os
import struct
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress

_MODIFIED, _ATTRIBUTES, _CLOSED_AFTER_WRITING = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATED, _DELETED = 0x40, 0x80, 0x100, 0x200
_FOLDER_DELETED, _FOLDER_MOVED = 0x400, 0x800
_ONLY_FOLDERS, _DO_NOT_FOLLOW, _IS_FOLDER = 0x1000000, 0x2000000, 0x40000000
_OF_FILES = _MODIFIED | _ATTRIBUTES | _CLOSED_AFTER_WRITING
_OF_NAMES = _MOVED_FROM | _MOVED_TO | _CREATED | _DELETED
_MASK = _OF_FILES | _OF_NAMES | _FOLDER_DELETED | _FOLDER_MOVED | _ONLY_FOLDERS | _DO_NOT_FOLLOW
_MOUNTS = "/proc/self/mounts"
_EVENT = struct.Struct("iIII")
# Another machine can change files on these without our kernel hearing of it.
_REMOTE = (
    "nfs",
    "cifs",
    "smb",
    "9p",
    "fuse",
    "virtiofs",
    "vboxsf",
    "ceph",
    "lustre",
    "afs",
    "gpfs",
)


class Watcher:
    """Making one, and `watch`, raise `OSError` if there is no inotify, or not enough of it."""

    def __init__(self, root: str) -> None:
        if sys.platform != "linux" or _has_remote_mount(root):
            raise OSError(errno.ENOSYS, "changes cannot be watched here")
        self._root = root
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._prefixes: dict[int, str] = {}
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def watch(self, folder: str) -> None:
        """Call this before listing `folder`, so that no change falls in between."""
        path = os.fsencode(os.path.join(self._root, folder))
        # A folder that is gone or unreadable cannot be listed either, and its parent is watched.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            number = _checked(self._libc.inotify_add_watch(self._descriptor, path, _MASK))
            self._prefixes[number] = f"{folder}/" if folder else ""

    def changed_files(self) -> set[str] | None:
        """The paths that have changed since the last call, or None if they are not all known."""
        changed: set[str] = set()
        appeared: set[str] = set()
        is_sure = True
        for number, mask, name in self._events():
            # An event with no name is about the queue, or about a watched folder itself.
            is_about_a_file = name and not mask & _IS_FOLDER and number in self._prefixes
            if not is_about_a_file:  # guard: missed-change
                is_sure = False
                continue
            path = self._prefixes[number] + name
            if mask & (_DELETED | _MOVED_TO) and path in appeared:  # guard: missed-change
                is_sure = False
            if mask & (_CREATED | _MOVED_TO):
                appeared.add(path)
            changed.add(path)
        return changed if is_sure else None

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 65_536):
                place = 0
                while place < len(data):
                    number, mask, _, length = _EVENT.unpack_from(data, place)
                    place += _EVENT.size + length
                    yield number, mask, os.fsdecode(data[place - length : place].rstrip(b"\0"))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _has_remote_mount(root: str) -> bool:
    """Whether the file system that holds `root`, or one mounted inside it, is a remote one."""
    folder = os.path.join(root, "")
    kind_at_root, longest = "", 0
    with open(_MOUNTS, errors="surrogateescape") as mounts:
        for line in mounts:
            _, point, kind, *_ = line.split(" ")
            point = os.path.join(point.replace("\\040", " "), "")
            if folder.startswith(point) and len(point) >= longest:
                kind_at_root, longest = kind, len(point)
            elif point.startswith(folder) and kind.startswith(_REMOTE):
                return True
    return kind_at_root.startswith(_REMOTE)
