"""The two looks around a call, and what differs between them.

A call that names its paths is looked at directly. Any other is compared through the mirror.
The caller must hold the workspace's turn from the first look until after the second.
"""

import os
import re
import stat
from bisect import bisect
from collections.abc import Iterable
from itertools import groupby, islice

from mini_agent.entries import ROOT, Change, Entry, is_folder
from mini_agent.errors import HistoryError, TreeTooLargeError
from mini_agent.history.blobs import Blobs, keeping_in
from mini_agent.history.keeping import Keeper
from mini_agent.history.mirror import Mirror, Row
from mini_agent.history.pending import RESERVE_BYTES, PendingCall, PendingFile
from mini_agent.history.scanner import Rows, Scanner
from mini_agent.history.states import only_digest, read_entry, state_at, status_at, uncopied
from mini_agent.history.store import Store
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.fingerprint import status_in
from mini_agent.workspace.git import Repository
from mini_agent.workspace.index import Index
from mini_agent.workspace.walk import remove_tree

_MAX_IN_PACKAGES = 3
_TOOLS_CACHE = re.compile(r"node_modules/\.(cache|vite[\w-]*|tmp|package-lock\.json)(/|$)")


class Lookout:
    def __init__(self, boundary: Boundary, store: Store, *, watch: bool = True) -> None:
        self.folder = store.copy_folder(boundary.root)
        self.pending = PendingFile(self.folder)
        self.boundary = boundary
        self.store = store
        own = [*boundary.own_folders, os.path.realpath(store.folder)]
        self.index = Index(boundary.root, own, watch=watch)
        self._touched = self.index.follow()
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
        return PendingCall(call_id, root, self.boundary.records, is_confined=True, named=named)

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
        self._touched.clear()
        if afresh and rows:
            self.store.trim_copies(sparing=self.folder)
        return PendingCall(
            call_id,
            self.boundary.root,
            self.boundary.records,
            is_confined,
            edition=self._mirror.edition,
            root_state=await state_at(self.boundary.root, ROOT),
            git_parts=[] if is_confined else sorted(self._git_parts()),
        )

    async def look_again(
        self, call: PendingCall, *, may_remove_until: int = 0
    ) -> tuple[list[Change], str]:
        """What has changed, and what could not be seen. Record both, and then call `finish`.

        If the disk is full, files that were written up to `may_remove_until` are removed to make
        room. That is for an undo, which is about to remove them anyway.
        """
        self._new_rows = None
        if call.named is not None:
            return await self._compare_paths(call.named), ""
        if not self.store.blobs.has_room_for(RESERVE_BYTES):  # guard: full-disk
            self.pending.free_reserve()
        if self._mirror.edition != call.edition:
            self.scanner.load()
        if self._mirror.edition != call.edition:  # guard: lost-copy
            return [], "the copy of the workspace was lost, so a call's changes are not known"
        try:
            rows = await self.scanner.differences()
        except TreeTooLargeError as error:  # guard: endless-tree
            return [], f"{error}, so a call's changes are not known"
        changes = await self._keep(self._changes_in(rows, call), rows, may_remove_until)
        self._new_rows = rows
        root_now = await state_at(self.boundary.root, ROOT)
        if call.root_state != root_now:
            changes.append(Change(ROOT, call.root_state, root_now))
        locked = self.index.unreadable.intersection(c.path for c in changes if is_folder(c.after))
        gaps = [f"{path} (its contents could not be listed)" for path in sorted(locked)]
        has_lost_parts = call.git_parts and not self._git_parts().issuperset(call.git_parts)
        if has_lost_parts:  # guard: uncovered-change
            gaps.append("the repository that holds the workspace (git's own files)")
        return changes, "; ".join(gaps)

    def changed_in_packages(self, changes: list[Change], started: int) -> list[str]:
        """A few of the files that the call has written or removed in installed folders."""
        stamps = self.index.stamps
        installed = (c.path for c in changes if c.after and c.after.kind == "installed")
        folders = tuple(sorted(f"{path}/" for path in installed))

        def was_written(path: str) -> bool:
            status = status_in(stamps[path]) if path in stamps else None
            return status is None or (not stat.S_ISDIR(status.mode) and status.ctime_ns >= started)

        inside = [p for p in self._touched if p.startswith(folders) and not _TOOLS_CACHE.search(p)]
        # Each folder has its own share, so that a busy cache cannot crowd out a package.
        by_folder = groupby(sorted(inside), lambda path: folders[bisect(folders, path) - 1])
        shares = (islice(filter(was_written, paths), _MAX_IN_PACKAGES) for _, paths in by_folder)
        return [path for share in shares for path in share]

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
        keeper = Keeper(root, self.store.blobs, len(named))
        changes = []
        for path, before in sorted(named.items()):
            status = status_at(root, path)
            if status is None:
                after = None
            elif stat.S_ISREG(status.mode) and status.size != self._old_sizes.get(path):
                # A file of another size has surely changed, so it can be kept as it is hashed.
                after = await keeper.keep_file(path, status)
            else:
                seen = await read_entry(os.path.join(root, path), status, only_digest)
                after = seen if seen == before else await keeper.keep_new(path, seen)
            if after != before:
                changes.append(Change(path, before, after))
        if any(change.before for change in changes):
            self.store.blobs.take_all_of(self._staged)
        return changes

    def _changes_in(self, rows: Rows, call: PendingCall) -> list[Change]:
        changes = []
        for path, row in sorted(rows.items()):
            old = self._mirror.rows.get(path)
            before = old.entry if old else None
            after = row.entry if row else None
            if before != after and not _is_users_git_work(before, after, call):
                changes.append(Change(path, before, after))
        return changes

    async def _keep(self, changes: list[Change], rows: Rows, may_remove_until: int) -> list[Change]:
        """Returns `changes` as far as they could be kept, and brings `rows` into line."""
        root, blobs = self.boundary.root, self.store.blobs
        keeper = Keeper(root, blobs, len(changes))
        old_rows = {c.path: self._mirror.rows[c.path] for c in changes if c.before}
        needed = keeper.room_needed(list(old_rows.values()))
        removed = {}
        if may_remove_until and not blobs.has_room_for(needed):  # guard: full-disk
            for path, status in keeper.expendable(changes, may_remove_until):
                remove_tree(os.path.join(root, path))
                removed[path] = uncopied("unkept", status)
                if blobs.has_room_for(needed + RESERVE_BYTES):
                    break
        if changes and not blobs.has_room_for(needed):  # guard: full-disk
            raise HistoryError(
                f"there is no room in {self.store.folder} to record what a call changed. Make "
                "room, or use --undo, which first removes what the call wrote"
            )
        befores = {path: await keeper.keep_old(row, self._mirror) for path, row in old_rows.items()}
        kept = []
        for change in changes:
            path = change.path
            after = removed.get(path) or await keeper.keep_new(path, change.after)
            if after != change.after:
                rows[path] = Row.of(after) if after and path not in removed else None
            kept.append(Change(path, befores.get(path), after))
        return kept

    def _git_parts(self) -> set[str]:
        """What an unconfined call must not take away from the repository, and no row covers."""
        repository = Repository(self.boundary.repository)
        has_a_row = os.path.isdir(f"{self.boundary.root}/.git")
        return repository.parts() if has_a_row else repository.parts() | {repository.state()}


def _is_users_git_work(before: Entry | None, after: Entry | None, call: PendingCall) -> bool:
    """A confined call cannot change the user's `.git`, so a commit made meanwhile is theirs."""
    if before is None or after is None or not call.is_confined:
        return False
    is_same = before.kind == after.kind == "repository" and before.inode == after.inode
    return is_same and before.inode not in call.open_repositories
