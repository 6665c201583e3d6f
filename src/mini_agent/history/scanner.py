"""Comparing the workspace with its mirror.

The index says which paths may have changed. For each, the scanner works out the row that the
mirror should have now. A file is read only if its stamp has moved, or could not be trusted.

A folder is either *open*, and then each path in it has a row, or *uncopied*, and then its one row
stands for all that it holds. A look *afresh*, at the start of a run, decides which is which. After
that a folder stays what it was. So a command cannot hide its work in `src` by dropping a
`CACHEDIR.TAG` there, and `node_modules` is still recognised under another name.
"""

import os
import stat
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from mini_agent.cancellation import Pacer
from mini_agent.entries import WHY_UNCOPIED, Entry, Kind, UncopiedKind
from mini_agent.errors import TreeTooLargeError
from mini_agent.history import limits
from mini_agent.history.mirror import NOT_IN_PACK, Mirror, Row
from mini_agent.history.states import only_digest, read_entry, uncopied
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.fingerprint import Status, is_settled, mode_in, status_in, version_of
from mini_agent.workspace.git import Repository
from mini_agent.workspace.ignore import IgnoreRules
from mini_agent.workspace.index import Index
from mini_agent.workspace.names import is_git_name

Rows = dict[str, Row | None]
# Where a path lies, if that is not in an uncopied folder. Neither can be a folder's name.
_IN_THE_OPEN = ""
_AMONG_OUR_OWN = "/"


@dataclass
class _Look:
    """`vanished` has the uncopied entries that may have moved, by inode."""

    is_afresh: bool
    vanished: dict[int, Entry]
    too_heavy: set[str]
    rows: Rows = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    holders: dict[str, str] = field(default_factory=dict)


class Scanner:
    def __init__(
        self, boundary: Boundary, index: Index, mirror: Mirror, own: Iterable[str]
    ) -> None:
        """`own` are the absolute paths of our own files and folders, which are never looked at."""
        self._boundary = boundary
        self._index = index
        self._mirror = mirror
        self._prefix = os.path.join(boundary.root, "")
        self._own = {boundary.relative(path) for path in own if boundary.holds(path)}
        self._changed = index.follow()
        self._rules = IgnoreRules(boundary)
        self._pacer = Pacer()
        self._is_in_step = False
        self._linked: set[str] = set()
        self.uncopied: dict[str, Entry] = {}
        """The mirror's uncopied entries, but for the installed folders, of which there are many."""

    def load(self) -> bool:
        """Catch up with the mirror on disk. Returns whether another process had changed it."""
        has_changed = self._mirror.load()
        if has_changed:
            self._is_in_step = False
        return has_changed

    async def differences(self, *, afresh: bool = False, copy: bool = False) -> Rows:
        """The rows that are out of date, as they should be. Follow this with `commit`.

        With `copy`, new contents go to the mirror's pack. Without it, they are only hashed.
        """
        await self._index.refresh(also=self._linked)  # guard: missed-change
        is_whole = afresh or not self._is_in_step
        self._is_in_step = False
        paths = sorted(self._index.stamps.keys() | self._mirror.rows if is_whole else self._changed)
        self._changed.clear()
        if is_whole:
            self.uncopied = {}
            self._note_uncopied(self._mirror.rows)
        if afresh:
            self._rules = IgnoreRules(self._boundary)
        look = await self._sort_out(paths, afresh, too_heavy=set())
        if afresh and (too_heavy := self._too_heavy(look.files)):  # guard: unkept-file
            look = await self._sort_out(paths, afresh, too_heavy)
        await self._read_files(look, copy)
        known = self._mirror.rows
        return {path: row for path, row in look.rows.items() if row != known.get(path)}

    def commit(self, rows: Rows) -> None:
        self._mirror.update(rows)
        self._note_uncopied(rows)
        self._is_in_step = True

    def _note_uncopied(self, rows: Mapping[str, Row | None]) -> None:
        for path, row in rows.items():
            if row and row.kind in WHY_UNCOPIED and row.kind != "installed":
                self.uncopied[path] = row.entry
            elif self.uncopied:
                self.uncopied.pop(path, None)

    async def _sort_out(self, paths: list[str], afresh: bool, too_heavy: set[str]) -> _Look:
        """Settle every path but the files that may have to be read. Parents come first."""
        known, stamps = self._mirror.rows, self._index.stamps
        entries = (known[p].entry for p in paths if p in known and known[p].kind in WHY_UNCOPIED)
        look = _Look(afresh, {} if afresh else {e.inode: e for e in entries}, too_heavy)
        touched_holders = set()
        for path in paths:
            if self._pacer.is_due():
                await self._pacer.breathe()
            holder = self._holder(path.rpartition("/")[0], look)
            if holder != _IN_THE_OPEN or path not in stamps or path in self._own:
                touched_holders.add(holder)
                self._linked.discard(path)
                row = self._precious_row(path, look) if look.vanished and path in stamps else None
                if row or path in known:
                    look.rows[path] = row
            elif stat.S_ISDIR(mode_in(stamps[path])):
                look.rows[path] = self._folder_row(path, look)
            else:
                look.files.append(path)
        for holder in touched_holders - {_IN_THE_OPEN, _AMONG_OUR_OWN} - look.rows.keys():
            look.rows[holder] = self._folder_row(holder, look) if holder in stamps else None
        return look

    def _holder(self, folder: str, look: _Look) -> str:
        """The outermost uncopied folder that is `folder` or holds it."""
        unknown = []
        while folder and folder not in look.holders:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        holder = look.holders.get(folder, _IN_THE_OPEN)
        for below in reversed(unknown):
            if holder == _IN_THE_OPEN:
                row = look.rows[below] if below in look.rows else self._mirror.rows.get(below)
                if below in self._own:
                    holder = _AMONG_OUR_OWN
                elif row and row.kind in WHY_UNCOPIED:
                    holder = below
            look.holders[below] = holder
        return holder

    def _folder_row(self, path: str, look: _Look) -> Row:
        status = status_in(self._index.stamps[path])
        kind = self._why_folder_is_uncopied(path, status, look)
        if kind is None:
            return Row("folder", stat.S_IMODE(status.mode), "")
        return Row.of(uncopied(kind, status, self._version(path, status, kind)))

    def _why_folder_is_uncopied(
        self, path: str, status: Status, look: _Look
    ) -> UncopiedKind | None:
        if is_git_name(path.rpartition("/")[2]):
            return "repository"
        old = None if look.is_afresh else self._mirror.rows.get(path)
        if old and old.kind == "folder":  # guard: untracked-change
            return None
        if old and old.kind in WHY_UNCOPIED and old.entry.inode == status.inode:
            return _kind_of(old.entry)
        moved = look.vanished.get(status.inode)
        if moved and moved.version == self._index.version(path):
            return _kind_of(moved)
        if self._boundary.is_hidden(self._prefix + path):
            return "hidden"
        if path in self._index.unreadable:
            return "unreadable"
        if path in look.too_heavy:
            return "large"
        is_installed = limits.looks_installed(path, self._index.stamps.__contains__)
        if is_installed and not self._rules.tracks(path):
            return "installed"
        return None

    def _precious_row(self, path: str, look: _Look) -> Row | None:
        """Something like a `.env` keeps a row of its own if it is moved into an uncopied folder."""
        status = status_in(self._index.stamps[path])
        entry = look.vanished.get(status.inode)
        if entry is None or entry.kind == "installed":
            return None
        is_same = entry.version == self._version(path, status, entry.kind)
        return Row.of(entry) if is_same else None

    def _version(self, path: str, status: Status, kind: Kind) -> str:
        if not stat.S_ISDIR(status.mode):
            return version_of(status)
        if kind == "repository":
            return Repository(os.path.dirname(self._prefix + path)).state()
        return self._index.version(path)

    def _too_heavy(self, files: list[str]) -> set[str]:
        sizes = {path: status_in(self._index.stamps[path]).size for path in files}
        huge = [path for path, size in sizes.items() if size > limits.MAX_FILE_BYTES]
        chosen = limits.heaviest(sizes | dict.fromkeys(huge, 0))
        if len(chosen) > limits.MAX_READ_ONLY_PATHS:  # guard: endless-tree
            raise TreeTooLargeError(f"{self._boundary.root} holds too much to keep a copy of")
        return chosen

    async def _read_files(self, look: _Look, copy: bool) -> None:
        known = self._mirror.rows
        room = limits.MAX_TREE_BYTES
        for path in look.files:
            stamp = self._index.stamps[path]
            status = status_in(stamp)
            old = known.get(path)
            kind = self._why_file_is_uncopied(path, status, old, look)
            if status.links > 1:
                self._linked.add(path)
            if kind is None and old and old.stamp == stamp.hex():
                continue
            if kind is None and room < status.size <= limits.MAX_FILE_BYTES:
                kind = "large"
            if kind is not None:
                look.rows[path] = Row.of(uncopied(kind, status))
                continue
            look.rows[path] = row = await self._file_row(path, stamp, status, old, copy)
            room -= status.size if row and row.kind == "file" else 0

    def _why_file_is_uncopied(
        self, path: str, status: Status, old: Row | None, look: _Look
    ) -> UncopiedKind | None:
        """`read_entry` finds the other reasons, which depend on the file and not on its place."""
        moved = look.vanished.get(status.inode)
        if moved and moved.version == version_of(status):
            return _kind_of(moved)
        if is_git_name(path.rpartition("/")[2]):
            return "repository"
        if old and not look.is_afresh:
            return "hidden" if old.kind == "hidden" else None
        if self._boundary.is_hidden(self._prefix + path):  # guard: hidden-file
            return "hidden"
        return "large" if path in look.too_heavy else None

    async def _file_row(
        self, path: str, stamp: bytes, status: Status, old: Row | None, copy: bool
    ) -> Row | None:
        full = self._prefix + path
        trusted = stamp.hex() if is_settled(status.ctime_ns, time.time_ns()) else ""
        # A file that was only touched needs no second copy, so a known one is hashed first.
        if not copy or (old and old.kind == "file"):
            entry = await read_entry(full, status, only_digest)
            if entry and old and (entry.kind, entry.content) == (old.kind, old.content):
                return old._replace(mode=entry.mode, stamp=trusted if old.kind == "file" else "")
        offset = self._mirror.pack_bytes if copy else NOT_IN_PACK
        if copy:
            entry = await read_entry(full, status, self._mirror.copy)
        if entry is None or entry.kind != "file":
            return Row.of(entry) if entry else None
        size = self._mirror.pack_bytes - offset if copy else status.size
        return Row("file", entry.mode, entry.content, trusted, offset, size)


def _kind_of(entry: Entry) -> UncopiedKind:
    assert entry.kind not in ("file", "link", "folder", "uncovered")
    return entry.kind
