"""The two looks around a call, and keeping the contents of what differs between them.

A call that names its paths is looked at directly. Any other is compared through the mirror.
The caller must hold the workspace's turn from the first look until after the second.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from mini_agent.entries import Change, Entry, is_folder
from mini_agent.errors import HistoryError, TreeTooLargeError
from mini_agent.history import limits
from mini_agent.history.blobs import Blobs, keeping_in
from mini_agent.history.mirror import NOT_IN_PACK, Mirror, Row
from mini_agent.history.pending import RESERVE_BYTES, PendingCall, PendingFile
from mini_agent.history.scanner import Rows, Scanner
from mini_agent.history.states import only_digest, read_entry, status_at, uncopied
from mini_agent.history.store import Store
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.fingerprint import Status
from mini_agent.workspace.git import Repository
from mini_agent.workspace.index import Index
from mini_agent.workspace.walk import remove_tree


class Lookout:
    def __init__(self, boundary: Boundary, store: Store) -> None:
        self.folder = store.copy_folder(boundary.root)
        self.pending = PendingFile(self.folder)
        self.boundary = boundary
        self.store = store
        own = [*boundary.own_folders, os.path.realpath(store.folder)]
        self.index = Index(boundary.root, own)
        self._mirror = Mirror(self.folder)
        self.scanner = Scanner(boundary, self.index, self._mirror, [*own, *boundary.records])
        # Old contents wait here, and join the blobs only if the call does change something.
        self._staged = Blobs(self.folder / "staged", sparing=store.blobs)
        self._new_rows: Rows | None = None
        self._old_sizes: dict[str, int] = {}

    async def look_at_paths(self, call_id: str, paths: Iterable[str]) -> PendingCall:
        root = self.boundary.root
        statuses = {path: status_at(root, path) for path in paths}
        self._old_sizes = {path: status.size for path, status in statuses.items() if status}
        named = {
            path: status and await read_entry(os.path.join(root, path), status, self._stage)
            for path, status in statuses.items()
        }
        return PendingCall(call_id, is_confined=True, named=named)

    async def look_at_tree(self, call_id: str, *, is_confined: bool, afresh: bool) -> PendingCall:
        afresh = self.scanner.load() or afresh
        if afresh:
            self._mirror.renew_if_stale()
        try:
            with self._mirror.copying():
                rows = await self.scanner.differences(afresh=afresh, copy=True)
        except TreeTooLargeError as error:
            raise TreeTooLargeError(
                f"{error}, so its changes could not be undone; use a smaller --workspace, or "
                "--no-session to do without undo"
            ) from None
        self.scanner.commit(rows)
        if afresh and rows:
            self.store.trim_copies(sparing=self.folder)
        surroundings = self._surroundings(is_confined)
        return PendingCall(call_id, is_confined, None, self._mirror.edition, surroundings)

    async def look_again(self, call: PendingCall) -> tuple[list[Change], str]:
        """What has changed, and what could not be seen. Record both, and then call `finish`."""
        if call.named is None and not self.store.blobs.has_room_for(
            RESERVE_BYTES
        ):  # guard: full-disk
            self.pending.free_reserve()
        self._new_rows = None
        if call.named is not None:
            return await self._compare_paths(call.named), ""
        if self._mirror.edition != call.edition:
            self.scanner.load()
        if self._mirror.edition != call.edition:  # guard: lost-copy
            return [], "the copy of the workspace was lost, so a call's changes are not known"
        try:
            rows = await self.scanner.differences()
        except TreeTooLargeError as error:  # guard: endless-tree
            return [], f"{error}, so a call's changes are not known"
        changes = await self._compare_rows(rows, call.is_confined)
        self._new_rows = rows
        now = self._surroundings(call.is_confined)
        gaps = [what for what, state in call.surroundings.items() if now.get(what) != state]
        locked = self.index.unreadable.intersection(c.path for c in changes if is_folder(c.after))
        gaps += (f"{path} (its contents could not be listed)" for path in sorted(locked))
        return changes, "; ".join(gaps)

    def finish(self) -> None:
        self.pending.clear()
        if os.access(self._staged.folder, os.F_OK):
            remove_tree(self._staged.folder)
        rows, self._new_rows = self._new_rows, None
        if rows is not None:
            self.scanner.commit(rows)

    async def _stage(self, blocks: Iterable[bytes]) -> str:
        with keeping_in(self.folder):
            os.makedirs(self._staged.folder, mode=0o700, exist_ok=True)
        return await self._staged.put(blocks)

    async def _compare_paths(self, named: dict[str, Entry | None]) -> list[Change]:
        root = self.boundary.root
        changes = []
        for path, before in sorted(named.items()):
            status = status_at(root, path)
            # A file of another size has surely changed, so it can be kept as it is hashed.
            if status and stat.S_ISREG(status.mode) and status.size != self._old_sizes.get(path):
                after = await self._keep_file(path, status)
            else:
                after = status and await read_entry(os.path.join(root, path), status, only_digest)
                after = after if after == before else await self._keep_new(path, after)
            if after != before:
                changes.append(Change(path, before, after))
        if any(change.before for change in changes):
            self.store.blobs.take_all_of(self._staged)
        return changes

    async def _compare_rows(self, rows: Rows, is_confined: bool) -> list[Change]:
        """Old contents are kept first. If the disk is nearly full, undo needs only those."""
        changes = []
        for path, row in sorted(rows.items()):
            old = self._mirror.rows.get(path)
            before, after = old and old.entry, row and row.entry
            if before == after or (is_confined and _is_same_repository(before, after)):
                continue
            changes.append(Change(path, await self._keep_old(old), after))
        for place, change in enumerate(changes):
            after = await self._keep_new(change.path, change.after)
            if after != change.after:
                changes[place] = replace(change, after=after)
                rows[change.path] = Row.of(after) if after else None
        return changes

    async def _keep_old(self, row: Row | None) -> Entry | None:
        if row is None or row.kind != "file":
            return row and row.entry
        blobs = self.store.blobs
        if blobs.size(row.content) != row.size and row.offset != NOT_IN_PACK:
            await blobs.put(self._mirror.blocks(row))
        if blobs.size(row.content) != row.size:  # guard: lost-copy
            return Entry("uncovered", row.mode, "its copy was lost or damaged")
        return row.entry

    async def _keep_new(self, path: str, entry: Entry | None) -> Entry | None:
        if entry is None or entry.kind != "file":
            return entry
        status = status_at(self.boundary.root, path)
        if status is None or self.store.blobs.size(entry.content) == status.size:
            return status and entry
        return await self._keep_file(path, status)

    async def _keep_file(self, path: str, status: Status) -> Entry | None:
        """New contents are only for the patch and for redo, so they must not fill the disk."""
        blobs = self.store.blobs
        with suppress(HistoryError):
            if status.size > limits.MAX_FILE_BYTES or blobs.has_room_for(
                status.size + RESERVE_BYTES
            ):
                return await read_entry(os.path.join(self.boundary.root, path), status, blobs.put)
        return uncopied("unkept", status)  # guard: full-disk

    def _surroundings(self, is_confined: bool) -> dict[str, str]:
        """What a call can change that has no row in the mirror, by the words that report it."""
        root = self.boundary.root
        states = {}
        with suppress(OSError):
            states["the workspace folder's own mode"] = oct(stat.S_IMODE(os.stat(root).st_mode))
        if not is_confined and not os.path.isdir(f"{root}/.git"):  # guard: uncovered-change
            repository = Repository(self.boundary.repository)
            states["the repository that holds the workspace (git's own files)"] = repository.state()
        return states


def _is_same_repository(before: Entry | None, after: Entry | None) -> bool:
    if before is None or after is None:
        return False
    return before.kind == after.kind == "repository" and before.inode == after.inode
