"""Taking back a run, and taking back that undo. All is checked before anything is changed."""

import os
from dataclasses import dataclass, field

from mini_agent.entries import Move, is_folder
from mini_agent.errors import HistoryError, ToolError
from mini_agent.history.changes import Net, RecordedRun, read_runs
from mini_agent.history.plan import Plan, check_against_disk, moves_to_undo, plan_undo
from mini_agent.history.restore import Leftovers, restore
from mini_agent.history.timeline import next_to_redo, next_to_undo
from mini_agent.history.tracker import ChangeTracker
from mini_agent.notes import RedoEnded, RedoStarted, UndoEnded, UndoStarted
from mini_agent.session import close_calls
from mini_agent.types import UserMessage
from mini_agent.workspace.names import is_git_name
from mini_agent.workspace.paths import within

_MAX_NAMED = 50


@dataclass(frozen=True)
class Restored:
    """What an undo or a redo did to a run. `paths` are the files of its patch, `ignored` the rest.

    `not_covered` could not be restored, and nor could the `installed` folders. `left_alone` is
    probably someone else's. There was no room to keep the `gone_for_good` for a redo.
    """

    run: RecordedRun
    paths: list[str]
    ignored: list[str]
    not_covered: list[str]
    left_alone: list[str]
    installed: list[str] = field(default_factory=list)
    gone_for_good: list[str] = field(default_factory=list)


async def undo_last_run(tracker: ChangeTracker) -> Restored:
    """Undo the newest run of the tracker's session that has not been undone yet."""
    tracker.end_open_run()
    runs = read_runs(tracker.session.notes)
    run = next_to_undo(runs)
    _check_workspace(run, tracker)
    if await tracker.recover(to_undo=run is runs[-1]):  # guard: killed-mid-change
        run = read_runs(tracker.session.notes)[run.number - 1]
    moved_into_view: set[str] = set()
    if run.is_format_1:  # guard: uncovered-change
        from mini_agent.history.format_1 import mark_moves

        moved_into_view = mark_moves(run, tracker.boundary.root)
    net = run.net()
    async with tracker.turn():
        unfinished = run.undo if isinstance(run.last_step, UndoStarted) else None
        if unfinished and unfinished.shelf:
            moves, left, shelf = unfinished.moves, unfinished.left, unfinished.shelf
        else:
            moves, left, shelf = _moves(run, net, tracker), [], os.urandom(32).hex()
        plan = plan_undo(run, net, moves, left)
        await _check(plan, run, shelf, tracker, "undone", is_resumed=unfinished is not None)
        tracker.journal.note(
            UndoStarted(run.number, shelf, moves, sorted(plan.left | moved_into_view))
        )
        leftovers = _carry_out(plan, shelf, tracker)
    summary = run.summary()
    late = [f"{path} (it changed after the agent was killed)" for path in run.changed_after_kill]
    unkept = {move.path for move in moves if move.entry.kind == "unkept"} - plan.left
    restored = Restored(
        run,
        summary.patched,
        [name for name in summary.ignored if name.rstrip("/") not in plan.left],
        summary.not_covered,
        _left_alone(plan, leftovers) + late,
        summary.installed,
        sorted(unkept.union(leftovers.gone_for_good)),
    )
    _tell_model(tracker, "undid", "back as they were before it", restored)
    tracker.journal.note(UndoEnded(run.number))
    return restored


async def redo_last_undo(tracker: ChangeTracker) -> Restored:
    """Take back the session's newest undo."""
    tracker.end_open_run()
    run = next_to_redo(read_runs(tracker.session.notes))
    _check_workspace(run, tracker)  # guard: wrong-workspace
    await tracker.recover()
    undo = run.undo or UndoStarted(run.number)
    shelf = undo.shelf or "none"
    plan = plan_undo(run, run.net(), undo.moves, undo.left).reversed()
    is_resumed = isinstance(run.last_step, RedoStarted)
    async with tracker.turn():
        folder = _shelf_folder(shelf, tracker)
        gone = {
            transfer.target
            for transfer in plan.transfers
            if transfer.source is None and not os.path.lexists(f"{folder}/{transfer.slot}")
        }
        await _check(plan, run, shelf, tracker, "redone", is_resumed=is_resumed)
        tracker.journal.note(RedoStarted(run.number))
        leftovers = _carry_out(plan, shelf, tracker)
    summary = run.summary()
    ignored = [name for name in summary.ignored if name.rstrip("/") not in plan.left]
    lost = sorted(plan.left & gone)
    plan.left.difference_update(lost)
    not_covered = [f"{path} (the undo could not keep it)" for path in lost]
    restored = Restored(run, summary.patched, ignored, not_covered, _left_alone(plan, leftovers))
    _tell_model(tracker, "redid", "again as that run left them", restored)
    tracker.journal.note(RedoEnded(run.number))
    return restored


def _moves(run: RecordedRun, net: Net, tracker: ChangeTracker) -> list[Move]:
    moves = moves_to_undo(run)
    if run.is_format_1:
        from mini_agent.history.format_1 import caches_made

        new = [p for p, steps in net.items() if not steps[0].before and is_folder(steps[-1].after)]
        moves += caches_made(run, new, tracker.boundary.root)
    return moves


def _check_workspace(run: RecordedRun, tracker: ChangeTracker) -> None:
    is_elsewhere = run.workspace != tracker.boundary.root
    if is_elsewhere and os.path.isdir(run.workspace):  # guard: wrong-workspace
        raise HistoryError(f"run {run.number} worked in {run.workspace}; go there first")


async def _check(
    plan: Plan, run: RecordedRun, shelf: str, tracker: ChangeTracker, done: str, *, is_resumed: bool
) -> None:
    await tracker.adopt_made_secrets()
    try:
        if run.number not in tracker.own_runs:  # guard: forged-session
            _check_boundary(plan, tracker)
    except ToolError as error:
        raise HistoryError(f"nothing was {done}. {error}") from None
    folder = _shelf_folder(shelf, tracker)
    await check_against_disk(plan, tracker.boundary.root, folder, is_resumed=is_resumed)
    if plan.conflicts:  # guard: undo-conflict
        raise HistoryError(
            f"nothing was {done}, to spare later work (--diff and git apply can still take parts). "
            f"These have changed since: {_some(sorted(plan.conflicts))}"
        )
    for step in plan.steps:
        if step.wanted and step.wanted.kind == "file":  # guard: lost-contents
            tracker.store.blobs.verify(step.wanted.content)


def _check_boundary(plan: Plan, tracker: ChangeTracker) -> None:
    """A session grants nothing: it may lead us to write only what a tool could write today.

    Removing or moving a thing writes nothing, and a redo reverses it. So that is allowed for a
    protected or hidden path too, but never inside a `.git`, or for a file of our own.
    """
    boundary = tracker.boundary
    for step in plan.steps:
        if step.wanted is not None:
            boundary.check(os.path.join(boundary.root, step.path), step.path, write=True)
    ends = [path for t in plan.transfers for path in (t.source, t.target) if path]
    for path in [*ends, *(step.path for step in plan.steps)]:
        full = os.path.join(boundary.root, path)
        is_ours = any(within(full, own) for own in (*boundary.own_folders, *boundary.records))
        is_in_git = any(map(is_git_name, path.split("/")[:-1]))
        if boundary.read_only or is_ours or is_in_git:  # guard: forged-session
            raise ToolError(f"{path} cannot be changed under these options.")


def _carry_out(plan: Plan, shelf: str, tracker: ChangeTracker) -> Leftovers:
    if plan.transfers:
        tracker.store.private_folder("removed")
    folder = _shelf_folder(shelf, tracker)
    try:
        return restore(plan, tracker.boundary.root, folder, tracker.store.blobs)
    except OSError as error:
        raise HistoryError(f"stopped half-way: {error}. Mend that, and run this again") from error


def _left_alone(plan: Plan, leftovers: Leftovers) -> list[str]:
    lines = [f"{path} (it has changed since)" for path in sorted(plan.left)]
    folders = sorted(leftovers.kept_folders)
    return lines + [f"{path}/ (it holds files that are not this run's)" for path in folders]


def _shelf_folder(shelf: str, tracker: ChangeTracker) -> str:
    return str(tracker.store.folder / "removed" / shelf)


def _tell_model(tracker: ChangeTracker, verb: str, state: str, restored: Restored) -> None:
    close_calls(tracker.session, first_may_have_run=True)
    names = _some(restored.paths + restored.ignored) or "none had changed"
    notice = (
        f"[The user {verb} run {restored.run.number} of this conversation. These files are "
        f"{state}: {names}. Read files again before you edit.]"
    )
    tracker.journal.append(UserMessage(notice, from_host=True))  # guard: unnoticed-undo


def _some(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(paths[:_MAX_NAMED]) + more
