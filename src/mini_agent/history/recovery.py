"""Taking the second look at a call that the agent did not survive.

Whoever next takes the workspace's turn *settles* that call, before anything else changes: a new
run, an undo or a diff. The result waits in the store until the killed session asks for it.

A person may have worked in the meantime. File times tell the two apart: what was last changed
after the agent died is not the call's.
"""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mini_agent.entries import Change, Entry
from mini_agent.history.blobs import keeping_in
from mini_agent.history.lookout import Lookout
from mini_agent.history.patch_rules import PatchRules
from mini_agent.history.pending import PendingFile
from mini_agent.history.store import Store
from mini_agent.notes import CallWatched, FilesChanged, RunStarted
from mini_agent.session_format import decode_record, encode_note, parse_object
from mini_agent.types import Note
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.disk import parents, replacing
from mini_agent.workspace.locks import try_turn
from mini_agent.workspace.paths import within

# A command dies with the agent, but the agent may have missed a few beats on a busy machine.
_SLACK_NS = 300_000_000


async def settle(store: Store, root: str, *, to_undo: str = "") -> None:
    """Settle the killed calls of this workspace, and of any that holds it or lies in it.

    The caller must hold the workspace's turn. `to_undo` is the id of a call that is to be undone.
    """
    for folder in store.copies_with_pending_calls():
        left_behind = PendingFile(folder).read()
        place = left_behind[0].workspace if left_behind else ""
        if place and (within(place, root) or within(root, place)) and os.path.isdir(place):
            await _settle_one_in_turn(store, folder, to_undo)


async def _settle_one_in_turn(store: Store, folder: Path, to_undo: str) -> None:
    """A run in a neighbouring folder may be at it already, perhaps in this very event loop."""
    while True:
        with suppress(BlockingIOError), store.using_copy(folder, wait=False):
            return await _settle_one(store, folder, to_undo)
        await asyncio.sleep(0.02)


async def _settle_one(store: Store, folder: Path, to_undo: str) -> None:
    pending = PendingFile(folder)
    left_behind = pending.read()
    if left_behind is None:
        return
    call, died = left_behind
    boundary = Boundary(call.workspace, records=call.records)
    lookout = Lookout(boundary, store, watch=False)
    lookout.pending = pending
    may_remove_until = died + _SLACK_NS if call.id == to_undo else 0
    changes, gap = await lookout.look_again(call, may_remove_until=may_remove_until)
    changes = PatchRules(boundary, store.blobs).judge(changes, by_name=call.named is not None)
    note = FilesChanged(call.call_id, changes, gap)
    note = without_later_work(note, boundary.root, call.started, died)
    results = store.private_folder("killed")
    with keeping_in(results), replacing(str(results / call.id), 0o600) as file:
        file.write(encode_note(note))
    lookout.finish()


async def look_up_without_waiting(
    call: CallWatched, notes: list[Note], boundary: Boundary, store: Store
) -> FilesChanged:
    """For a reader, who must not wait for a call that is in fact still running."""
    if turn := try_turn(boundary.root):
        with turn:
            await settle(store, boundary.root)
    return await changes_of_killed(call, notes, boundary, store)


async def changes_of_killed(
    call: CallWatched, notes: list[Note], boundary: Boundary, store: Store
) -> FilesChanged:
    """What `call` changed. Settle the workspace first, if its turn can be had."""
    with suppress(OSError, ValueError):
        found = decode_record(parse_object((store.folder / "killed" / call.alive).read_bytes()))
        if isinstance(found, FilesChanged):
            return found
    # In another folder every file would differ from the first look, and so seem the call's.
    workspaces = [note.workspace for note in notes if isinstance(note, RunStarted)]
    if workspaces[-1:] != [boundary.root]:  # guard: wrong-workspace
        reason = "it ran in another workspace"
    elif (store.folder / "alive" / call.alive).exists():
        from mini_agent.history.format_1 import changes_of_killed_call

        note, died = await changes_of_killed_call(call, boundary, store)
        return without_later_work(note, boundary.root, call.started, died)
    else:
        reason = "it is still running, or was not recorded in this store"
    gap = f"a call did not finish, and its changes are not known: {reason}"
    return FilesChanged(call.call_id, not_covered=gap)


def without_later_work(note: FilesChanged, root: str, started: int, died: int) -> FilesChanged:
    late = _made_later(note.changes, root, started, died + _SLACK_NS)
    changes = []
    left = []
    for change in note.changes:
        if change.path not in late:
            changes.append(change)
        elif change.before is None or not change.in_patch:  # guard: killed-mid-change
            left.append(change.path)
        else:
            # The call may have changed it first, and nothing can tell.
            changes.append(replace(change, after=Entry("uncovered", 0, "changed after the kill")))
    return replace(note, changes=changes, changed_after_kill=left)


def _made_later(changes: list[Change], root: str, started: int, deadline: int) -> set[str]:
    """A removal has no time, and is safe to undo, so it always counts as the call's."""
    times = {}
    for change in changes:
        with suppress(OSError):
            times[change.path] = os.lstat(os.path.join(root, change.path)).st_ctime_ns
    late = {path for path, time in times.items() if time > deadline}
    # A folder's time moves whenever an entry is added. If the folder holds something that the
    # call wrote, then the call made the folder, however late its time is.
    for path, time in times.items():
        if started <= time <= deadline:
            late.difference_update(parents(path))
    # Anything older than the call came here in a folder that was moved, and shares its verdict.
    return late | {path for path in times if not late.isdisjoint(parents(path))}
