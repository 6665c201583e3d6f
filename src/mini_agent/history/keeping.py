"""Keeping the contents that a call's changes name, on a disk that the call may have filled.

Undo needs the old contents and the record, so there must be room for those. New contents are only
for the patch and for redo, and are kept as far as the rest of the room allows.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from mini_agent.entries import Change, Entry, is_uncopied
from mini_agent.errors import HistoryError
from mini_agent.history import limits
from mini_agent.history.blobs import Blobs
from mini_agent.history.mirror import NOT_IN_PACK, Mirror, Row
from mini_agent.history.pending import RESERVE_BYTES
from mini_agent.history.states import read_entry, status_at, uncopied
from mini_agent.workspace.fingerprint import Status

# A change stands in the session and in the mirror, and again in an undo's record.
_RECORD_BYTES = 1024
_DISK_BLOCK_BYTES = 4096


class Keeper:
    """For one call, which has made `count` changes."""

    def __init__(self, root: str, blobs: Blobs, count: int) -> None:
        self._root = root
        self._blobs = blobs
        self._record_bytes = count * _RECORD_BYTES

    def room_needed(self, old_rows: list[Row]) -> int:
        sizes = (row.size + _DISK_BLOCK_BYTES for row in old_rows if self._is_missing(row))
        return self._record_bytes + sum(sizes)

    async def keep_old(self, row: Row, mirror: Mirror) -> Entry:
        if self._is_missing(row) and row.offset != NOT_IN_PACK:
            await self._blobs.put(mirror.blocks(row))
        if self._is_missing(row):  # guard: lost-copy
            return Entry("uncovered", row.mode, "its copy was lost or damaged")
        return row.entry

    async def keep_new(self, path: str, entry: Entry | None) -> Entry | None:
        """`entry` is what was seen at `path`. The result is what has been kept."""
        if entry is None or entry.kind != "file":
            return entry
        status = status_at(self._root, path)
        if status is None:
            return None
        if self._blobs.size(entry.content) == status.size:
            return entry
        return await self.keep_file(path, status)

    async def keep_file(self, path: str, status: Status) -> Entry | None:
        needed = status.size + self._record_bytes + RESERVE_BYTES
        with suppress(HistoryError):
            if status.size > limits.MAX_FILE_BYTES or self._blobs.has_room_for(needed):
                return await read_entry(os.path.join(self._root, path), status, self._blobs.put)
        return uncopied("unkept", status)

    def expendable(self, changes: list[Change], deadline_ns: int) -> Iterator[tuple[str, Status]]:
        """What the call wrote on the store's disk, and an undo would remove. Bulkiest first."""
        if os.stat(self._root).st_dev != os.stat(self._blobs.folder).st_dev:
            return
        # An uncopied thing that looks new may be, or hold, one that was only moved.
        has_moves = any(is_uncopied(change.before) and change.after is None for change in changes)
        kinds = ("file",) if has_moves else ("file", "large", "installed")
        found = []
        for change in changes:
            status = status_at(self._root, change.path)
            if status is None or status.ctime_ns > deadline_ns or is_uncopied(change.before):
                continue
            if change.after and change.after.kind in kinds:
                found.append((change.after.kind != "file", status.size, change.path, status))
        for *_, path, status in sorted(found, reverse=True):
            yield path, status

    def _is_missing(self, row: Row) -> bool:
        return row.kind == "file" and self._blobs.size(row.content) != row.size
