"""Taking back a run. Everything is checked before anything is changed."""

import io
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from mini_agent.entries import Change, is_folder
from mini_agent.errors import HistoryError, ToolError
from mini_agent.history.changes import RecordedRun, net_changes, read_runs, split_covered
from mini_agent.history.diff import diff_changes
from mini_agent.history.recovery import recover
from mini_agent.history.restore import restore
from mini_agent.history.scanner import Snapshot
from mini_agent.history.tracker import ChangeTracker
from mini_agent.notes import UndoEnded, UndoStarted
from mini_agent.session import close_calls
from mini_agent.types import UserMessage
from mini_agent.workspace.boundary import within
from mini_agent.workspace.disk import parents
from mini_agent.workspace.walk import walk

_MAX_NAMED = 50
_CLOCK_TICK_SECONDS = 0.01


@dataclass(frozen=True)
class Undone:
    """`patch` is a file that `git apply` takes to bring back what was removed.

    `caches` says where whole folders were moved to. `not_covered` could not be restored, and
    `left_alone` is probably someone else's.
    """

    run: int
    paths: list[str]
    patch: str | None
    caches: dict[str, str]
    not_covered: list[str]
    left_alone: list[str]


async def undo_last_run(tracker: ChangeTracker) -> Undone:
    """Undo the newest run of the tracker's session that has not been undone yet."""
    session, root, blobs = tracker.session, tracker.boundary.root, tracker.store.blobs
    tracker.end_open_run()
    run = _last_run(tracker)
    if run.workspace != root and os.path.isdir(run.workspace):  # guard: wrong-workspace
        raise HistoryError(f"run {run.number} worked in {run.workspace}; undo it there")
    await recover(session, tracker.scanner, tracker.store)  # guard: killed-mid-change
    run = _last_run(tracker)  # again, with what recovery has added

    net, not_covered = split_covered(net_changes(run.changes))
    _check_boundary(tracker, list(net))  # guard: forged-session
    now = await tracker.scanner.paths({p for path in net for p in (*parents(path), path)})
    changes = [replace(steps[0], after=steps[-1].after) for steps in net.values()]
    conflicts = [path for path, steps in net.items() if len(steps) > 1]
    conflicts += _conflicts(changes, now, root, is_resumed=bool(run.undo))
    if conflicts:  # guard: undo-conflict
        raise HistoryError(
            "nothing was undone, because these have changed since the run wrote them: "
            + _some(sorted(set(conflicts)))
        )
    # Building the patch also proves that every kept content is whole.
    diff = diff_changes(changes, blobs, prefix=tracker.boundary.prefix_in_repository)
    patch = blobs.put(io.BytesIO(diff.patch)) if diff.patch else None

    tracker.journal.note(UndoStarted(run.number, patch))
    caches = _set_caches_aside(changes, now, run, tracker)
    now = {
        path: entry
        for path, entry in now.items()
        if caches.keys().isdisjoint([path, *parents(path)])
    }
    kept_folders = restore(changes, now, root, blobs)
    paths = [change.path for change in changes if not change.is_folder_only]
    close_calls(session, first_may_have_run=True)
    notice = (
        f"[The user undid run {run.number} of this conversation. These files are back as they "
        f"were before it: {_some(paths) or 'none had changed'}. Read files again before you edit.]"
    )
    tracker.journal.append(UserMessage(notice, from_host=True))  # guard: unnoticed-undo
    tracker.journal.note(UndoEnded(run.number))
    return Undone(
        run.number,
        paths,
        patch and blobs.path(patch),
        caches,
        not_covered + run.gaps,
        [f"{path}/ (it holds files that the run's record does not)" for path in kept_folders]
        + [f"{path} (it appeared after the agent was killed)" for path in run.changed_after_kill],
    )


def _last_run(tracker: ChangeTracker) -> RecordedRun:
    runs = [run for run in read_runs(tracker.session.notes) if not run.is_undone]
    if not runs:
        raise HistoryError(
            "nothing to undo: the session has no tracked run left. --sessions lists earlier "
            "sessions, and --undo --session FILE undoes one"
        )
    return runs[-1]


def _check_boundary(tracker: ChangeTracker, paths: list[str]) -> None:
    """A session grants nothing: undo may write only what a tool could, under today's options."""
    try:
        for path in paths:
            tracker.boundary.check(os.path.join(tracker.boundary.root, path), path, write=True)
    except ToolError as error:
        raise HistoryError(f"nothing was undone. {error}") from None


def _conflicts(changes: list[Change], now: Snapshot, root: str, *, is_resumed: bool) -> list[str]:
    wanted = {change.path: change.before for change in changes}
    conflicts = []
    for change in changes:
        path, before, after = change.path, change.before, change.after
        current = now.get(path)
        # An interrupted undo leaves gaps where a kind changes, and folders opened for writing.
        was_underway = is_resumed and (is_folder(before) or is_folder(after))
        if current not in (before, after) and not (
            was_underway and (not current or is_folder(current))
        ):
            conflicts.append(path)
        if before is None:
            continue
        for parent in parents(path):
            eventual = wanted.get(parent, now.get(parent))
            if eventual and not is_folder(eventual):
                conflicts.append(parent)
        if is_folder(current) and not is_folder(before):
            conflicts += [inside for inside, _ in walk(root, path) if inside not in wanted]
    return conflicts


def _set_caches_aside(
    changes: list[Change], now: Snapshot, run: RecordedRun, tracker: ChangeTracker
) -> dict[str, str]:
    """A folder such as `.pytest_cache` ignores its own files, so only the folder is on record."""
    boundary, moved = tracker.boundary, {}
    for change in changes:
        path, before = change.path, change.before
        full = os.path.join(boundary.root, path)
        is_cache = before is None and is_folder(now.get(path)) and _is_cache_of(full, run)
        if is_cache and not any(within(p, full) for p in (*boundary.protected, *boundary.hidden)):
            shelf = tracker.store.private_folder("removed", os.urandom(8).hex())
            moved[path] = str(shutil.move(full, shelf))
    return moved


def _is_cache_of(folder: str, run: RecordedRun) -> bool:
    with suppress(OSError, ValueError):
        tagged = os.lstat(f"{folder}/CACHEDIR.TAG").st_ctime
        return tagged > datetime.fromisoformat(run.started).timestamp() - _CLOCK_TICK_SECONDS
    return False


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(paths[:_MAX_NAMED]) + more
