"""Making sense of what format 1 stored, which left ignored paths out of its looks.

Three things need help: a call that was killed, a file that was moved into view, and a cache folder.
"""

import os
from dataclasses import dataclass, field, replace
from datetime import datetime

from mini_agent.entries import Change, Entry, Move, State, WorkspacePath, is_folder
from mini_agent.errors import HistoryError
from mini_agent.history.changes import RecordedRun
from mini_agent.history.states import state_at, status_at, uncopied
from mini_agent.history.store import Store
from mini_agent.notes import CallWatched, FilesChanged
from mini_agent.session_format import adapter_for
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.ignore import IgnoreRules
from mini_agent.workspace.walk import walk

_CLOCK_TICK_NS = 10_000_000
_MOVED = Entry("uncovered", 0, "moved from a path that is not tracked")


@dataclass(frozen=True)
class _Baseline:
    """A first look at the tree: its entries, and the text of each folder's `.gitignore`."""

    entries: dict[WorkspacePath, State] = field(default_factory=dict)
    rules: dict[str, str] = field(default_factory=dict)


async def changes_of_killed_call(
    call: CallWatched, boundary: Boundary, store: Store
) -> tuple[FilesChanged, int]:
    """All that differs from the call's first look, and when its agent was last alive."""
    died = (store.folder / "alive" / call.alive).stat().st_mtime_ns
    first_look = call.before
    paths = set(first_look)
    if call.baseline:
        try:
            baseline = adapter_for(_Baseline).validate_json(store.blobs.read(call.baseline))
        except (HistoryError, ValueError) as error:
            gap = f"a call did not finish, and its changes are not known: {error}"
            return FilesChanged(call.call_id, not_covered=gap), died
        first_look = baseline.entries | call.before
        paths = first_look.keys() | _paths_in_view(boundary, first_look, baseline.rules)
    changes = []
    for path in sorted(paths):
        change = await _compare(boundary.root, path, first_look.get(path), call.started, store)
        if change.before != change.after:
            changes.append(change)
    return FilesChanged(
        call.call_id, _with_moves_marked(changes, boundary.root, call.started)
    ), died


def _paths_in_view(
    boundary: Boundary, first_look: dict[str, Entry | None], texts: dict[str, str]
) -> set[str]:
    """What the first look would have seen, had it been there. The rules must be that look's."""
    rules = IgnoreRules(boundary, only_gitignore=True)
    for folder in ["", *(f"{path}/" for path, entry in first_look.items() if is_folder(entry))]:
        rules.assume(f"{folder}.gitignore", texts.get(folder, ""))

    def is_in_view(path: str, is_folder: bool = True) -> bool:
        full = os.path.join(boundary.root, path)
        entry = first_look.get(path)
        if (
            boundary.is_hidden(full)
            or full in boundary.records
            or (entry and entry.kind == "uncovered")
        ):
            return False
        return not rules.ignores(path, is_folder=is_folder)

    found = walk(boundary.root, enter=is_in_view)
    return {path for path, entry in found if is_in_view(path, entry.is_dir(follow_symlinks=False))}


async def _compare(
    root: str, path: str, before: Entry | None, started: int, store: Store
) -> Change:
    if before and before.kind == "uncovered":
        status = status_at(root, path)
        is_untouched = status is not None and status.ctime_ns < started
        return Change(path, before, before if is_untouched else None)
    return Change(path, before, await state_at(root, path, store.blobs.put))


def _with_moves_marked(changes: list[Change], root: str, started: int) -> list[Change]:
    """A file that looks new but is older than the call came from an ignored path, and must stay."""
    restorable = {change.before for change in changes}

    def was_moved(change: Change) -> bool:
        status = status_at(root, change.path)
        is_old = status is not None and status.mtime_ns < started
        return is_old and not is_folder(change.after) and change.after not in restorable

    return [replace(c, before=_MOVED) if not c.before and was_moved(c) else c for c in changes]


def mark_moves(run: RecordedRun, root: str) -> set[str]:
    """Mark the files that `run` moved out of an ignored path as uncovered, and return them."""
    started = _start_of(run)
    if started is not None:
        run.changes = _with_moves_marked(run.changes, root, started)
    return {change.path for change in run.changes if change.before == _MOVED}


def caches_made(run: RecordedRun, new_folders: list[str], root: str) -> list[Move]:
    """A folder such as `.pytest_cache` ignores its own files, so only the folder was recorded."""
    started = _start_of(run)
    moves = []
    for path in new_folders:
        folder = status_at(root, path)
        tag = status_at(root, f"{path}/CACHEDIR.TAG")
        if folder and tag and started is not None and tag.ctime_ns > started:
            moves.append(Move(path, None, uncopied("installed", folder)))
    return moves


def _start_of(run: RecordedRun) -> int | None:
    """The earliest time, in nanoseconds, that a file written by `run` can have."""
    try:
        return int(datetime.fromisoformat(run.started).timestamp() * 1e9) - _CLOCK_TICK_NS
    except ValueError:
        return None
