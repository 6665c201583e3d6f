"""Reading the workspace's state, and keeping the contents of each file that is read.

A file is hashed again only if its timestamps have moved, or are too fresh to be trusted.
"""

import math
import os
import stat
import time
from collections.abc import Iterable

from mini_agent.cancellation import Pacer
from mini_agent.entries import Entry
from mini_agent.errors import HistoryError, ToolError
from mini_agent.history.blobs import Blobs
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.disk import open_regular, parents
from mini_agent.workspace.fingerprint import is_settled, stamp_of
from mini_agent.workspace.ignore import IgnoreRules
from mini_agent.workspace.walk import walk

MAX_FILE_BYTES = 32 * 1024 * 1024
MAX_TREE_BYTES = 4 * 1024 * 1024 * 1024
MAX_ENTRIES = 200_000

Snapshot = dict[str, Entry]
Rules = dict[str, str]


class UntrackableError(HistoryError):
    pass


class Scanner:
    def __init__(self, boundary: Boundary, blobs: Blobs) -> None:
        self._boundary = boundary
        self._blobs = blobs
        self.root = boundary.root
        self._prefix = boundary.root.rstrip("/") + "/"
        self._known: dict[str, tuple[bytes, Entry]] = {}
        self._pacer = Pacer()
        self.unkept: dict[int, str] = {}
        """By inode, the paths that were seen but not kept since the last `tree` began."""

    async def tree(self, rules: Rules, also: Iterable[str] = ()) -> Snapshot:
        """All that `rules` do not ignore, and the paths in `also` even if they do."""
        snapshot: Snapshot = {}
        unknown: list[str] = []
        others, size = set(also), 0
        self.unkept = {}
        ignored = IgnoreRules(self._boundary, texts=rules)
        skipped: set[str] = set()
        unreadable: list[str] = []
        for path, found in walk(
            self.root,
            enter=lambda folder: folder not in skipped,
            on_error=lambda folder, error: unreadable.append(folder),
        ):
            is_ignored = ignored.ignores(path, is_folder=found.is_dir(follow_symlinks=False))
            if is_ignored or self._boundary.is_hidden(found.path):
                skipped.add(path)
                self.unkept[found.inode()] = path
                if not is_ignored and not found.is_dir():
                    others.add(path)
                await self._pacer.breathe()
                continue
            try:
                status = found.stat(follow_symlinks=False)
            except OSError:
                unknown.append(path)
                continue
            known = self._known.get(path)
            if known and known[0] == stamp_of(status):
                snapshot[path] = known[1]
                continue
            unknown.append(path)
            size += status.st_size if status.st_size <= MAX_FILE_BYTES else 0
            count = len(unknown) + len(snapshot)
            if count > MAX_ENTRIES or size > MAX_TREE_BYTES:  # guard: uncovered-change
                raise UntrackableError(
                    f"the workspace holds more than {MAX_ENTRIES:,} paths or "
                    f"{MAX_TREE_BYTES >> 30} GiB that .gitignore does not exclude, so shell "
                    "changes were not tracked"
                )
            await self._pacer.breathe()
        for path in unknown:
            await self._pacer.breathe()
            if entry := self._entry(path, MAX_FILE_BYTES):
                snapshot[path] = entry
        snapshot |= await self.paths(others - snapshot.keys(), MAX_FILE_BYTES)
        for path in unreadable:
            if not path:
                raise UntrackableError(
                    "the workspace cannot be listed, so changes were not tracked"
                )
            snapshot[path] = Entry("uncovered", 0, "an unreadable folder")
        return snapshot

    async def paths(self, paths: Iterable[str], max_bytes: float = math.inf) -> Snapshot:
        snapshot: Snapshot = {}
        for path in paths:
            await self._pacer.breathe()
            if entry := self.path(path, max_bytes):
                snapshot[path] = entry
        return snapshot

    def path(self, path: str, max_bytes: float = math.inf) -> Entry | None:
        """One path's state. Beyond a link there is nothing."""
        if lies_beyond_link(self.root, path):  # guard: forged-session
            return None
        return self._entry(path, max_bytes)

    def _entry(self, path: str, max_bytes: float) -> Entry | None:
        full, now = self._prefix + path, time.time_ns()
        if full in self._boundary.records:
            return None
        try:
            status = os.lstat(full)
            stamp, entry = self._known.get(path, (None, None))
            if entry is None or stamp != stamp_of(status):
                entry = self._read(full, status, max_bytes)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ToolError):
            return Entry("uncovered", 0, "unreadable")
        if entry.kind == "uncovered":
            self.unkept[status.st_ino] = path
        elif is_settled(status.st_ctime_ns, now):
            self._known[path] = (stamp_of(status), entry)
        return entry

    def _read(self, full: str, status: os.stat_result, max_bytes: float) -> Entry:
        mode, version = stat.S_IMODE(status.st_mode), f"{status.st_size} {status.st_mtime_ns}"
        if self._boundary.is_hidden(full):  # guard: hidden-file
            return Entry("uncovered", mode, f"hidden; {version}")
        if stat.S_ISDIR(status.st_mode):
            return Entry("folder", mode)
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", 0, os.readlink(full))
        if not stat.S_ISREG(status.st_mode):
            return Entry("uncovered", mode, "a pipe, socket or device")
        if status.st_size > max_bytes:  # guard: uncovered-change
            return Entry("uncovered", mode, f"larger than {MAX_FILE_BYTES >> 20} MiB; {version}")
        if not os.access(full, os.R_OK):
            return Entry("uncovered", mode, f"unreadable; {version}")
        with open_regular(full) as file:
            return Entry("file", mode, self._blobs.put(file))


def lies_beyond_link(root: str, path: str) -> bool:
    return any(os.path.islink(f"{root}/{parent}") for parent in parents(path))
