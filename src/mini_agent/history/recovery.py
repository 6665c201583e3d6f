"""Taking the second look at a call that the agent did not survive."""

import json
import os
from contextlib import suppress

from mini_agent.errors import HistoryError
from mini_agent.history.changes import (
    Change,
    Entry,
    compare,
    encode_changes,
    encode_name,
    parents,
    read_digest,
    read_entry,
    read_path,
    read_runs,
    reading,
)
from mini_agent.history.moves import mark_moves
from mini_agent.history.scanner import Scanner
from mini_agent.history.store import Store
from mini_agent.session import MemorySession
from mini_agent.session_format import Note

HEARTBEAT_SECONDS = 0.05
# A command dies with the agent, but the agent may have missed a few beats on a busy machine.
_SLACK_NS = 300_000_000


async def recover(session: MemorySession, scanner: Scanner, store: Store) -> None:
    """If the last watched call has no record of its changes, write one."""
    watch = next((n for n in reversed(session.notes) if n.kind in ("watch", "changes")), None)
    if watch is None or watch.kind != "watch":
        return
    changes: list[Change] = []
    later: list[str] = []
    gap = ""
    try:
        died = _time_of_death(session, watch, scanner, store)
        with reading(watch):
            started = int(watch.data["started"])
        found = await _differences(watch, scanner, store)
        late = _made_later(found, scanner.root, started, died + _SLACK_NS)
        for change in found:
            if change.path in late:  # guard: killed-mid-change
                if change.before is None:
                    later.append(encode_name(change.path))
                    continue
                # The call may have changed it first, and nothing can tell.
                change = change._replace(after=Entry("uncovered", 0, "changed after the kill"))
            changes.append(change)
        changes = mark_moves(changes, scanner.root, started, {})
    except HistoryError as error:
        gap = f"the agent was killed during a call, and its changes are not known: {error}"
    session.note(
        "changes",
        call_id=watch.data.get("call_id"),
        changes=encode_changes(changes),
        not_covered=gap,
        changed_after_kill=later,
    )


def _time_of_death(session: MemorySession, watch: Note, scanner: Scanner, store: Store) -> int:
    # In another folder every file would differ from the first look, and so seem the call's.
    workspaces = [run.workspace for run in read_runs(session.notes)]
    if workspaces[-1:] != [scanner.root]:  # guard: wrong-workspace
        raise HistoryError("it ran in another workspace")
    with reading(watch), suppress(FileNotFoundError):
        return (store.folder / "alive" / read_digest(watch.data["alive"])).stat().st_mtime_ns
    raise HistoryError("it was not recorded in this store")


async def _differences(watch: Note, scanner: Scanner, store: Store) -> list[Change]:
    with reading(watch):
        digest = watch.data.get("baseline")
        manifest = json.loads(store.blobs.read(read_digest(digest))) if digest else {}
        listed = manifest.get("entries", {}) | watch.data["before"]
        entries = {read_path(path): read_entry(entry) for path, entry in listed.items()}
        before = {path: entry for path, entry in entries.items() if entry}
        folders = ["", *(f"{path}/" for path, entry in before.items() if entry.kind == "folder")]
        rules = {folder: str(manifest.get("rules", {}).get(folder, "")) for folder in folders}
    return compare(
        before, await (scanner.tree(rules, before) if digest else scanner.paths(entries))
    )


def _made_later(changes: list[Change], root: str, started: int, deadline: int) -> set[str]:
    """A removal has no time, and is safe to undo, so it always counts as the call's."""
    times = {}
    for change in changes:
        with suppress(OSError):
            times[change.path] = os.lstat(os.path.join(root, change.path)).st_ctime_ns
    late = {path for path, time in times.items() if time > deadline}
    # A folder's time moves with its entries, so one that holds the call's work is the call's.
    for path, time in times.items():
        if started <= time <= deadline:
            late.difference_update(parents(path))
    # What is older than the call came here in a folder that was moved.
    return late | {path for path in times if not late.isdisjoint(parents(path))}
