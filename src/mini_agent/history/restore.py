"""Carrying out a plan that has been checked.

The order is:

1. Open up read-only folders.
2. Lift each uncopied thing out of the way, and put those that are leaving on the shelf.
3. Remove what is not wanted, from the inside out. This comes before writing, to free the disk.
4. Create what is wanted, from the outside in.
5. Put down the uncopied things that are arriving.
6. Give folders their final modes.

Each action replaces one path atomically, and what is done already is skipped, so an interrupted
restore can simply be repeated.
"""

import errno
import os
import shutil
import stat
from dataclasses import dataclass
from typing import NamedTuple

from mini_agent.entries import ROOT, Entry, is_folder
from mini_agent.errors import HistoryError
from mini_agent.history.blobs import Blobs
from mini_agent.history.pending import RESERVE_BYTES
from mini_agent.history.plan import Plan
from mini_agent.history.states import lies_beyond_link
from mini_agent.workspace.disk import replacing, staged
from mini_agent.workspace.walk import remove_tree, walk


class Leftovers(NamedTuple):
    """`kept_folders` were to go, but hold something else. `gone_for_good` did not fit the shelf."""

    kept_folders: list[str]
    gone_for_good: list[str]


def restore(plan: Plan, root: str, shelf: str, blobs: Blobs) -> Leftovers:
    # A folder that did not change is still opened up, and closed again, if it is read-only.
    wanted: dict[str, Entry | None] = {
        path: entry
        for path, entry in plan.now.items()
        if entry and is_folder(entry) and not entry.mode & stat.S_IWUSR
    }
    wanted |= {step.path: step.wanted for step in plan.steps}
    outermost_first = sorted(wanted, key=lambda path: (path != ROOT, path))
    pending = [(_Place(root, path), wanted[path], plan.now[path]) for path in outermost_first]
    leftovers = Leftovers([], [])

    for place, _, current in pending:
        if current and is_folder(current):
            _set_folder_mode(place, current.mode | stat.S_IRWXU)

    is_tight = bool(plan.transfers) and not _has_room(plan, root, blobs)
    # One thing may lie inside another, so the innermost is lifted first and put down last.
    for transfer in sorted(plan.transfers, key=lambda t: t.source or "", reverse=True):
        halfway = os.path.join(root, transfer.halfway)
        slot = f"{shelf}/{transfer.slot}"
        if not os.path.lexists(halfway):
            _move(os.fspath(_Place(root, transfer.source)) if transfer.source else slot, halfway)
        if transfer.target is None and not _shelve(transfer.entry, halfway, slot, is_tight):
            remove_tree(halfway)
            leftovers.gone_for_good.append(transfer.source or "")

    for place, entry, current in reversed(pending):
        if is_folder(current) and not is_folder(entry):
            if not _remove_folder(os.fspath(place)):
                leftovers.kept_folders.append(place.path)
        elif current and not is_folder(current) and (entry is None or is_folder(entry)):
            os.unlink(place)

    for place, entry, current in pending:
        if entry and entry != current:
            _create(os.fspath(place), entry, blobs)

    for transfer in sorted(plan.transfers, key=lambda t: t.target or ""):
        if transfer.target:
            target = os.fspath(_Place(root, transfer.target))
            if os.path.lexists(target):  # guard: changed-during-undo
                raise HistoryError(f"stopped half-way: {transfer.target} is in the way")
            os.makedirs(os.path.dirname(target), exist_ok=True)
            _move(os.path.join(root, transfer.halfway), target)

    kept_folders = set(leftovers.kept_folders)
    for place, entry, current in reversed(pending):
        final = current if place.path in kept_folders else entry
        if final and is_folder(final):
            _set_folder_mode(place, final.mode)
    return leftovers


def _has_room(plan: Plan, root: str, blobs: Blobs) -> bool:
    files = (step.wanted for step in plan.steps if step.wanted and step.wanted.kind == "file")
    needed = sum(blobs.size(file.content) or 0 for file in files)
    return shutil.disk_usage(root).free > needed + RESERVE_BYTES


def _shelve(entry: Entry, halfway: str, slot: str, is_tight: bool) -> bool:
    """Keep something that the run made, for redo. Undo matters more, so False means no room."""
    is_bulky = entry.kind in ("installed", "large")
    if entry.kind == "unkept" or (is_bulky and is_tight):  # guard: full-disk
        return False
    try:
        os.makedirs(os.path.dirname(slot), mode=0o700, exist_ok=True)
        _move(halfway, slot)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # guard: full-disk
            return False
        raise  # guard: failed-restore
    return True


@dataclass(frozen=True)
class _Place:
    """A path that is checked again at each use, since restoring itself creates links."""

    root: str
    path: str

    def __fspath__(self) -> str:
        if lies_beyond_link(self.root, self.path):  # guard: changed-during-undo
            raise HistoryError(f"stopped half-way: {self.path} now lies beyond a link")
        return os.path.join(self.root, self.path)


def _set_folder_mode(place: _Place, mode: int) -> None:
    status = os.lstat(place)
    if stat.S_ISDIR(status.st_mode) and stat.S_IMODE(status.st_mode) != mode:
        os.chmod(place, mode)


def _remove_folder(full: str) -> bool:
    try:
        os.rmdir(full)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:  # guard: failed-restore
            raise
        return False
    return True


def _create(full: str, entry: Entry, blobs: Blobs) -> None:
    os.makedirs(full if entry.kind == "folder" else os.path.dirname(full), exist_ok=True)
    if entry.kind == "link":
        with staged(full) as staging:
            os.symlink(entry.content, staging)
    elif entry.kind == "file":
        mode = _without_special_rights(entry.mode)  # guard: forged-session
        with replacing(full, mode) as file:
            file.writelines(blobs.blocks(entry.content))


def _without_special_rights(mode: int) -> int:
    return mode & ~(stat.S_ISUID | stat.S_ISGID)


def _move(source: str, target: str) -> None:
    """`target` appears whole or not at all. If it is there already, only `source` is left to go."""
    if not os.path.lexists(target):
        mode = os.lstat(source).st_mode
        # Moving a folder rewrites its `..`, and a move to another disk has to read.
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
        is_closed = mode & needed != needed
        if is_closed:
            os.chmod(source, mode | needed)
        try:
            os.rename(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _copy_to_another_disk(source, target)
        if is_closed:
            os.chmod(target, stat.S_IMODE(mode))
    remove_tree(source)


def _copy_to_another_disk(source: str, target: str) -> None:
    staging = f"{target}.tmp"
    remove_tree(staging)  # guard: failed-restore
    pairs = [(source, staging)]
    try:
        if stat.S_ISDIR(os.lstat(source).st_mode):
            found = walk(source, on_error=_raise)
            pairs += ((entry.path, f"{staging}/{path}") for path, entry in found)
        for original, copy in pairs:
            _copy_one(original, copy)
        # Modes come last, since a folder may be read-only.
        for original, copy in reversed(pairs):
            shutil.copystat(original, copy, follow_symlinks=False)
        os.rename(staging, target)
    except BaseException:  # guard: full-disk
        remove_tree(staging)
        raise


def _copy_one(source: str, target: str) -> None:
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target)
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        shutil.copyfile(source, target, follow_symlinks=False)
    else:
        os.mknod(target, mode)


def _raise(folder: str, error: OSError) -> None:
    raise error  # guard: failed-restore
