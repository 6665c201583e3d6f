"""Telling a file that a call made from one that it moved out of an ignored path.

Both look new, and undo would remove both; but of the second there is no other copy.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from mini_agent.entries import Change, Entry
from mini_agent.history.changes import without_unseen

_MOVED = Entry("uncovered", 0, "moved from a path that is not tracked")


def mark_moves(
    changes: list[Change], root: str, started: int, unkept: Mapping[int, str]
) -> list[Change]:
    """`started` is in the nanoseconds of file times. `unkept` has untracked paths by inode."""
    restorable = {change.before for change in changes}

    def was_moved(change: Change) -> bool:
        with suppress(OSError):
            status = os.lstat(os.path.join(root, change.path))
            # A new file can get a removed one's inode, but not its age.
            if unkept.get(status.st_ino, change.path) != change.path:
                return status.st_mtime_ns < started
            # Only a folder's move brings a file here without touching it.
            is_file = change.after is not None and change.after.kind == "file"
            return is_file and status.st_ctime_ns < started and change.after not in restorable
        return False

    return without_unseen([replace(c, before=_MOVED) if was_moved(c) else c for c in changes])
