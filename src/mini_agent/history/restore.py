"""Putting paths back as they were. `undo` has checked beforehand that this is safe.

Each step replaces one path atomically, and a path that is already as it was is skipped, so an
interrupted restore can simply be repeated.
"""

import errno
import os
import shutil
import stat
from dataclasses import dataclass

from mini_agent.entries import Change, Entry, is_folder
from mini_agent.errors import HistoryError
from mini_agent.history.blobs import Blobs
from mini_agent.history.scanner import Snapshot, lies_beyond_link
from mini_agent.workspace.disk import replacing, staged


def restore(changes: list[Change], now: Snapshot, root: str, blobs: Blobs) -> list[str]:
    """`now` has the changed paths and their parents. Returns new folders that are not empty."""
    # A folder that did not change is still opened up, and closed again, if it is read-only.
    wanted: dict[str, Entry | None] = {
        path: entry
        for path, entry in now.items()
        if is_folder(entry) and not entry.mode & stat.S_IWUSR
    }
    wanted |= {change.path: change.before for change in changes}
    pending = [(_Place(root, p), wanted[p], now.get(p)) for p in sorted(wanted)]
    kept_folders = set()
    for place, _, current in pending:
        if current and is_folder(current):
            _set_folder_mode(place, current.mode | stat.S_IRWXU)
    for place, before, current in reversed(pending):
        if is_folder(current) and not is_folder(before):
            if not _remove_folder(os.fspath(place)):
                kept_folders.add(place.path)
        elif current and not is_folder(current) and (before is None or is_folder(before)):
            os.unlink(place)
    for place, before, current in pending:
        if before and before != current:
            _create(os.fspath(place), before, blobs)
    for place, before, current in reversed(pending):
        final = current if place.path in kept_folders else before
        if final and is_folder(final):
            _set_folder_mode(place, final.mode)
    return sorted(kept_folders)


@dataclass(frozen=True)
class _Place:
    """A path that is checked again at each use, since restoring itself creates links."""

    root: str
    path: str

    def __fspath__(self) -> str:
        if lies_beyond_link(self.root, self.path):
            raise HistoryError(f"undo stopped: {self.path} now lies beyond a link")
        return os.path.join(self.root, self.path)


def _set_folder_mode(place: _Place, mode: int) -> None:
    status = os.lstat(place)
    if stat.S_ISDIR(status.st_mode) and stat.S_IMODE(status.st_mode) != mode:
        os.chmod(place, mode)


def _remove_folder(full: str) -> bool:
    try:
        os.rmdir(full)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
        return False
    return True


def _create(full: str, entry: Entry, blobs: Blobs) -> None:
    os.makedirs(full if entry.kind == "folder" else os.path.dirname(full), exist_ok=True)
    if entry.kind == "link":
        with staged(full) as staging:
            os.symlink(entry.content, staging)
    elif entry.kind == "file":
        mode = entry.mode
        mode &= ~(stat.S_ISUID | stat.S_ISGID)  # guard: forged-session
        with blobs.open(entry.content) as source, replacing(full, mode) as file:
            shutil.copyfileobj(source, file)
