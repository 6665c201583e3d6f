"""What is in a tree, and what has changed in it since the last look.

An index has a stamp for every path. `refresh` brings it up to date in one of two ways:

- The quick way asks a `Watcher` which files have changed, and looks only at those.
- The sure way lists the whole tree. It is taken the first time, and whenever there is no
  watcher, or the watcher does not know.

Both give the same answer, so nothing else needs to know which was taken. Whoever wants to hear of
changes calls `follow`.
"""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import TYPE_CHECKING

from mini_agent.cancellation import Pacer
from mini_agent.errors import TreeTooLargeError
from mini_agent.workspace.fingerprint import is_settled, stamp_of, status_in, version_of
from mini_agent.workspace.git import BULK_FOLDERS
from mini_agent.workspace.paths import KERNEL_FOLDERS
from mini_agent.workspace.walk import MAX_PATHS, walk

if TYPE_CHECKING:
    from mini_agent.workspace.watcher import Watcher

# Closing a watcher takes about 10 ms, and so does listing this many paths. Watching starts once
# they have been listed, whether in one large tree or over many looks at a small one.
MIN_PATHS_TO_WATCH = 2000


class Index:
    """Paths start at `root`. The folders in `skip`, given as absolute paths, are not entered.

    `only` chooses among the regular files. Leaving the others out saves most of the work.
    `watch=False` is for an index that is refreshed only once.
    """

    def __init__(
        self,
        root: str,
        skip: Iterable[str] = (),
        *,
        only: Callable[[str], bool] | None = None,
        watch: bool = True,
    ) -> None:
        self.root = root
        self.stamps: dict[str, bytes] = {}
        self.unreadable: set[str] = set()
        """The folders that could not be listed."""
        self._prefix = os.path.join(root, "")
        self._skipped = {*skip, *KERNEL_FOLDERS}
        self._only = only
        self._children: dict[str, set[str]] = {}
        self._versions: dict[str, str] = {}
        self._unsettled: set[str] = set()
        self._followers: list[set[str]] = []
        self._watcher: Watcher | None = None
        self._can_watch = watch
        self._paths_listed = 0
        self._is_whole = False
        self._pacer = Pacer()

    def follow(self) -> set[str]:
        """A set to which each path is added whenever it may have changed. Empty it as you like."""
        self._followers.append(set(self.stamps))
        return self._followers[-1]

    def unfollow(self, follower: set[str]) -> None:
        self._followers = [each for each in self._followers if each is not follower]

    async def refresh(self, also: Collection[str] = ()) -> None:
        """`also` names files to look at in any case, such as those with other hard links."""
        changed = self._watcher.changed_files() if self._watcher else None
        was_whole, self._is_whole = self._is_whole, False
        if changed is None or not was_whole or not self._look_at(changed, also):
            await self._list_all()
        # If a signal cancels the work above, the next refresh has to list the tree again.
        self._is_whole = True

    def close(self) -> None:
        """Stop watching. The index still works, by listing."""
        self._can_watch = False
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def version(self, folder: str) -> str:
        """Two digests of what is below `folder`, as `PORTABLE_EXACT`. A rename changes neither.

        The first covers names, sizes and times, and so survives a move to another disk. The second
        covers the files' ctimes, and so shows a write whose time was set back, as by `cp -p`.
        """
        unknown = [folder]
        for path in unknown:
            unknown += (c for c in self._children.get(path, ()) if self._lacks_version(c))
        for path in reversed(unknown):
            described = sorted(map(self._describe, self._children.get(path, ())))
            portable = _digest(line for line, _ in described)
            exact = _digest(ctimes for _, ctimes in described)
            self._versions[path] = f"{portable}_{exact}"
        return self._versions[folder]

    def _lacks_version(self, path: str) -> bool:
        return path in self._children and path not in self._versions

    def _describe(self, path: str) -> tuple[str, str]:
        """The path's share of each of the two digests."""
        name = path.rpartition("/")[2]
        status = status_in(self.stamps[path])
        if not stat.S_ISDIR(status.mode):
            return f"{name}/{version_of(status)}/", str(status.ctime_ns)
        below = self._versions[path] if path in self._children else ""
        return f"{name}/{version_of(status)}/{portable_part(below)}", below

    def _look_at(self, changed: set[str], also: Collection[str]) -> bool:
        """The quick way. Returns False if it turns out not to be enough."""
        now = time.time_ns()
        for path in changed.union(also):
            try:
                status = os.lstat(self._prefix + path)
            except OSError:
                self._remove(path)
                continue
            # The file's other names have changed with it, and no event says which they are.
            has_other_names = status.st_nlink > 1 and path in changed
            if has_other_names or stat.S_ISDIR(status.st_mode):  # guard: missed-change
                return False
            if self._is_wanted(path, stat.S_ISREG(status.st_mode)):
                self._put(path, status, now)
                if path in changed:
                    self._report(path)
        return True

    async def _list_all(self) -> None:
        self._start_watching()
        now = time.time_ns()
        gone = set(self.stamps)
        unreadable: set[str] = set()
        # A change within one tick of the last listing may have left these stamps as they were.
        for path in self._unsettled:  # guard: missed-change
            self._report(path)
        self._unsettled = set()

        def note_error(folder: str, error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                unreadable.add(folder)

        self._enter("")
        for path, entry in walk(self.root, enter=self._enter, on_error=note_error):
            self._paths_listed += 1
            if not self._is_wanted(path, entry.is_file(follow_symlinks=False)):
                continue
            try:
                self._put(path, entry.stat(follow_symlinks=False), now)
                gone.discard(path)
            except OSError as error:
                note_error(path.rpartition("/")[0], error)
            if self._pacer.is_due():
                await self._pacer.breathe()
            if len(self.stamps) - len(gone) > MAX_PATHS:  # guard: endless-tree
                raise TreeTooLargeError(f"{self.root} holds more than {MAX_PATHS:,} paths")
        for path in gone:
            self._remove(path)
        for path in unreadable ^ self.unreadable:
            self._report(path)
        self.unreadable = unreadable

    def _start_watching(self) -> None:
        if self._watcher or not self._can_watch:
            return
        listed = self._paths_listed
        if not listed:
            listed = len(list(islice(walk(self.root, enter=self._enter), MIN_PATHS_TO_WATCH)))
        if listed >= MIN_PATHS_TO_WATCH:
            from mini_agent.workspace.watcher import Watcher

            try:
                self._watcher = Watcher(self.root)
            except OSError:
                self.close()

    def _enter(self, folder: str) -> bool:
        above, _, name = f"/{folder}".rpartition("/")
        is_gits_bulk = name in BULK_FOLDERS and "/.git/" in f"{above}/" and "/refs" not in above
        if is_gits_bulk or self._prefix + folder in self._skipped:
            return False
        if self._watcher:
            try:
                self._watcher.watch(folder)
            except OSError:  # guard: missed-change
                self.close()
        return True

    def _is_wanted(self, path: str, is_regular: bool) -> bool:
        return not is_regular or self._only is None or self._only(path)

    def _put(self, path: str, status: os.stat_result, now: int) -> None:
        if not is_settled(status.st_ctime_ns, now):
            self._unsettled.add(path)
        stamp = stamp_of(status)
        if self.stamps.get(path) != stamp:
            self.stamps[path] = stamp
            self._children.setdefault(path.rpartition("/")[0], set()).add(path)
            self._report(path)

    def _remove(self, path: str) -> None:
        if self.stamps.pop(path, None):
            folder = path.rpartition("/")[0]
            self._children[folder].discard(path)
            if not self._children[folder]:
                del self._children[folder]
            self._report(path)

    def _report(self, path: str) -> None:
        for follower in self._followers:
            follower.add(path)
        while self._versions and path:
            path = path.rpartition("/")[0]
            self._versions.pop(path, None)


def portable_part(version: str) -> str:
    """The part of a folder's version that stays the same when it is moved to another disk."""
    return version.partition("_")[0]


def _digest(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()[:16]
