"""Scratch space: a private folder on the host's disk, which goes when the run ends.

It has these parts:

    frame/    The sandbox's read-only root. It holds only mount points, links and our own files.
    files/    What commands write outside the workspace: /tmp and the home folder.
    layers/   What they add to each of the user's caches.

Commands can write to `files`, and so can swap one of its folders for a link. Bubblewrap would
follow that link as it mounts. Every path is therefore made plain again before each command.
"""

import asyncio
import fcntl
import os
import stat
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from glob import glob

from mini_agent.cancellation import Pacer
from mini_agent.errors import SandboxError
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.paths import within_any
from mini_agent.workspace.walk import remove_tree, walk

MAX_BYTES = 8 * 1024**3
_PREFIX = "mini-agent-scratch-"
_GLANCE_SECONDS = 0.1
_MEASURE_SECONDS = 5
_ABANDONED_SECONDS = 60


class Scratch:
    def __init__(self, boundary: Boundary) -> None:
        parent = _choose_parent(boundary)
        _remove_abandoned(parent)
        self.folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        lock = os.open(self.folder, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_SH)
        self._finalizer = weakref.finalize(self, _remove, self.folder, lock)
        self.frame = make_folder(self.folder, "/frame")
        self.files = make_folder(self.folder, "/files")
        self._free_when_measured = self._free_bytes()
        self._measured_at = time.monotonic()
        self._used = 0
        self._in_frame: dict[str, object] = {}
        self._given: dict[str, bytes] = {}
        # On a small disk, leave room for the session and for undo.
        self.limit = min(MAX_BYTES, self._free_when_measured // 2)

    def close(self) -> None:
        """This also happens when nothing refers to it any more, and when the process exits."""
        self._finalizer()

    def layer(self, cache: str) -> tuple[str, str]:
        """The upper folder of the overlay on `cache`, and the one that the kernel works in."""
        place = f"/layers/{cache.replace('%', '%25').replace('/', '%2F')[-200:]}"
        return make_folder(self.folder, f"{place}/upper"), make_folder(self.folder, f"{place}/work")

    def prepare(self, make: Callable[..., object], base: str, path: str, *more: str) -> None:
        """Make a mount point or a link. Once is enough in the frame, which is read-only."""
        if base != self.frame:
            make(base, path, *more)
        elif self._in_frame.get(path) != (make, more):
            # Turning a folder into a file takes away whatever was made below it.
            if path in self._in_frame:
                self._in_frame.clear()
            make(base, path, *more)
            self._in_frame[path] = (make, more)

    def put(self, path: str, data: bytes) -> None:
        """Give commands a file of ours, which they can read at `path`."""
        if self._given.get(path) == data:
            return
        make_folder(self.frame, os.path.dirname(path))
        with open(self.frame + path, "wb") as file:
            file.write(data)
        self._given[path] = data

    async def wait_until_full(self) -> None:
        while True:
            await asyncio.sleep(_GLANCE_SECONDS)
            if await self.is_full():
                return

    async def is_full(self) -> bool:
        """Measuring takes time, so it waits until the disk has lost enough to matter."""
        free = self._free_bytes()
        may_be_full = self._used + self._free_when_measured - free > self.limit
        if may_be_full or time.monotonic() > self._measured_at + _MEASURE_SECONDS:
            self._used = await self._measure()
            self._free_when_measured = free
            self._measured_at = time.monotonic()
        return self._used > self.limit

    def empty(self) -> None:
        remove_tree(self.files)
        remove_tree(f"{self.folder}/layers")
        make_folder(self.folder, "/files")
        self._free_when_measured = self._free_bytes()
        self._used = 0

    async def _measure(self) -> int:
        used = 0
        pacer = Pacer()
        for _, entry in walk(self.folder):
            await pacer.breathe()
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                used += status.st_blocks * 512 // (1 if entry.is_dir() else status.st_nlink or 1)
        return used

    def _free_bytes(self) -> int:
        disk = os.statvfs(self.folder)
        return disk.f_bavail * disk.f_frsize


def make_folder(base: str, path: str) -> str:
    """Make sure that `path`, below `base`, is a folder with no link on the way to it."""
    place = base
    for name in filter(None, path.split("/")):
        place = f"{place}/{name}"
        mode = _mode_of(place)
        if mode and not stat.S_ISDIR(mode):  # guard: swapped-mount-point
            os.unlink(place)
        if not stat.S_ISDIR(mode):
            os.mkdir(place, 0o755)
        elif mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(place, 0o755)
    return place


def make_file(base: str, path: str) -> None:
    """The same for a regular file, on which another is to be mounted."""
    make_folder(base, os.path.dirname(path))
    if not stat.S_ISREG(_mode_of(base + path)):
        remove_tree(base + path)  # guard: swapped-mount-point
        os.close(os.open(base + path, os.O_CREAT | os.O_EXCL, 0o644))


def make_link(base: str, path: str, text: str) -> None:
    make_folder(base, os.path.dirname(path))
    if not os.path.islink(base + path) or os.readlink(base + path) != text:
        remove_tree(base + path)  # guard: swapped-mount-point
        os.symlink(text, base + path)


def _mode_of(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0


def _choose_parent(boundary: Boundary) -> str:
    """One that commands cannot see. /var/tmp comes before /tmp, which is often in memory."""
    in_sight = [boundary.repository, *boundary.writable, *boundary.exposed]
    named = (os.environ.get("TMPDIR"), "/var/tmp", "/tmp")
    usable = [os.path.realpath(path) for path in named if path and os.access(path, os.W_OK)]
    if not usable:
        raise SandboxError("the sandbox needs a temporary folder; set TMPDIR to a writable one")
    return min(usable, key=lambda folder: within_any(folder, in_sight))


def _remove_abandoned(parent: str) -> None:
    """A killed agent leaves its scratch space behind, and unlocked."""
    for name in glob(f"{_PREFIX}*", root_dir=parent):
        with suppress(OSError):
            descriptor = os.open(f"{parent}/{name}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(descriptor)
                is_old = status.st_mtime < time.time() - _ABANDONED_SECONDS
                if is_old and status.st_uid == os.getuid():  # guard: full-scratch
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_tree(f"{parent}/{name}")
            finally:
                os.close(descriptor)


def _remove(folder: str, lock: int) -> None:
    with suppress(OSError):
        remove_tree(folder)
    os.close(lock)
