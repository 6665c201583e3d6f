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
from mini_agent.history.scanner import Scanner
from mini_agent.history.store import Store
from mini_agent.session import MemorySession
from mini_agent.session_format import Note

HEARTBEAT_SECONDS = 0.05
# A command dies with the agent, but the agent may have missed a few beats on a busy machine.
_SLACK_SECONDS = 0.3


async def recover(session: MemorySession, scanner: Scanner, store: Store) -> None:
    """If the last watched call has no record of its changes, write one."""
    watch = next((n for n in reversed(session.notes) if n.kind in ("watch", "changes")), None)
    if watch is None or watch.kind != "watch":
        return
    changes: list[Change] = []
    later: list[str] = []
    gap = ""
    try:
        deadline = _time_of_death(session, watch, scanner, store) + _SLACK_SECONDS
        found = await _differences(watch, scanner, store)
        new_paths = {change.path for change in found if change.before is None}
        for change in found:
            if _changed_at(scanner.root, change, new_paths) > deadline:  # guard: killed-mid-change
                if change.before is None:
                    later.append(encode_name(change.path))
                    continue
                # The call may have changed it first, and nothing can tell.
                change = change._replace(after=Entry("uncovered", 0, "changed after the kill"))
            changes.append(change)
    except HistoryError as error:
        gap = f"the agent was killed during a call, and its changes are not known: {error}"
    session.note(
        "changes",
        call_id=watch.data.get("call_id"),
        changes=encode_changes(changes),
        not_covered=gap,
        changed_after_kill=later,
    )


def _time_of_death(session: MemorySession, watch: Note, scanner: Scanner, store: Store) -> float:
    # In another folder every file would differ from the first look, and so seem the call's.
    workspaces = [run.workspace for run in read_runs(session.notes)]
    if workspaces[-1:] != [scanner.root]:  # guard: wrong-workspace
        raise HistoryError("it ran in another workspace")
    with reading(watch), suppress(FileNotFoundError):
        return (store.folder / "alive" / read_digest(watch.data["alive"])).stat().st_mtime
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


def _changed_at(root: str, change: Change, new_paths: set[str]) -> float:
    """When the change was made; 0 for a removal, which has no time and is safe to undo."""
    if change.after is None:
        return 0
    # Moving a folder here leaves the times of what is in it as they were.
    paths = [change.path, *new_paths.intersection(parents(change.path))]
    with suppress(OSError):
        return max(os.lstat(os.path.join(root, path)).st_ctime for path in paths)
    return 0
