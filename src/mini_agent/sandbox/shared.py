"""Keeping commands from writing through a hard link to a file outside the workspace.

uv and pnpm install a package by linking its files to their caches. A write in place would then
change the cache, and every other project that uses it. A mount can only forbid the write, so:

1. Before a run's first command, we find each file that has more names than the workspace holds.
   Commands cannot add to these, since no link can be made from one mount to another.
2. The files are grouped into *places*, such as `node_modules/.pnpm`. Each place is read-only.
3. A place is *separated* when each of its shared files has been replaced by a copy. It is then
   writable like any other.

Separating takes time and disk, and ends a link that the user may want. So it is done at once only
for a small installation. Any other place waits until a command has been refused a write there.
"""

import os
import re
import shutil
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable

from mini_agent.cancellation import Pacer
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.disk import staged
from mini_agent.workspace.fingerprint import Status, links_in, status_in
from mini_agent.workspace.index import Index
from mini_agent.workspace.names import PACKAGE_FOLDERS, is_in_package
from mini_agent.workspace.paths import within_any

SMALL_BYTES = 512 * 1024**2
SMALL_FILES = 50_000
MAX_PLACES = 50
_PACKAGES = re.compile(f".*?/(?:{'|'.join(PACKAGE_FOLDERS)})/")

Sizes = dict[str, int]


class SharedFiles:
    """For one run. `places` are still shared. `stuck` says why some could not be separated."""

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self._has_looked = False
        self._wanted: set[str] = set()
        self.places: dict[str, Sizes] = {}
        self.stuck: dict[str, str] = {}
        self.notices: list[str] = []

    def want(self, places: Iterable[str]) -> None:
        """Have these separated before the next command."""
        self._wanted.update(place for place in places if place not in self.stuck)

    async def settle(self) -> None:
        """Call this before a command, and before a tracker looks: no content changes here."""
        if not self._has_looked:
            self.places = _group(await self._find(), self._boundary.root)
            self._has_looked = True
            self.want(place for place, files in self.places.items() if _is_small(files))
        # A file tool replaces the file that it writes, which also ends the link.
        for place in [place for place, files in self.places.items() if place in files]:
            if not _is_linked(place):
                del self.places[place]
                self._wanted.discard(place)
        for place in sorted(self._wanted):
            try:
                await self._separate(place)
            except OSError as error:  # guard: shared-file
                self.stuck[place] = error.strerror or str(error)
            self._wanted.remove(place)

    async def _find(self) -> Sizes:
        boundary = self._boundary
        if boundary.read_only:  # guard: sandbox-writes
            return {}
        index = boundary.index or Index(boundary.root, boundary.own_folders, watch=False)
        await index.refresh()
        linked = {
            name: status_in(stamp) for name, stamp in index.stamps.items() if links_in(stamp) > 1
        }
        names_inside = Counter(status.inode for status in linked.values())
        read_only = [*boundary.protected, *boundary.own_code.existing]

        def is_at_risk(path: str, status: Status) -> bool:
            if not stat.S_ISREG(status.mode) or status.links <= names_inside[status.inode]:
                return False
            return not (within_any(path, read_only) or boundary.is_hidden(path))

        paths = {os.path.join(boundary.root, name): status for name, status in linked.items()}
        return {path: status.size for path, status in paths.items() if is_at_risk(path, status)}

    async def _separate(self, place: str) -> None:
        files = self.places[place]
        size = sum(files.values())
        if size > shutil.disk_usage(self._boundary.root).free // 2:  # guard: shared-file
            raise OSError(f"copies would take {size >> 20:,} MiB, over half of the free disk")
        pacer = Pacer()
        for path in files:
            await pacer.breathe()
            _replace_by_copy(path)
        del self.places[place]
        self.notices.append(
            f"{self._boundary.relative(place) or 'the workspace'} shared {len(files):,} file(s) "
            f"with other folders through hard links. It now has copies ({size >> 10:,} KiB), "
            "so that commands cannot change the others"
        )


def _group(files: Sizes, root: str) -> dict[str, Sizes]:
    """An installation is one place, and any other file is a place by itself."""
    groups: defaultdict[str, Sizes] = defaultdict(dict)
    for path, size in files.items():
        packages = _PACKAGES.match(path)
        groups[packages[0] if packages else path][path] = size
    if len(groups) > MAX_PLACES:
        return {root: files}
    return {os.path.commonpath([min(group), max(group)]): group for group in groups.values()}


def _is_small(files: Sizes) -> bool:
    is_cheap = len(files) <= SMALL_FILES and sum(files.values()) <= SMALL_BYTES
    return is_cheap and all(map(is_in_package, files))


def _is_linked(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path) and os.stat(path).st_nlink > 1


def _replace_by_copy(path: str) -> None:
    """The copy has the same times, so that neither undo nor a build tool sees a change."""
    if not _is_linked(path):
        return
    with staged(path) as staging:
        os.close(os.open(staging, os.O_CREAT | os.O_EXCL, 0o600))
        status = os.stat(path)
        os.chown(staging, status.st_uid, status.st_gid)
        shutil.copy2(path, staging)
