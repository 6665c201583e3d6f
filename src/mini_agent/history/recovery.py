"""Taking the second look at a call that the agent did not survive."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace

from mini_agent.entries import Change, Entry, State, WorkspacePath
from mini_agent.errors import HistoryError
from mini_agent.history.changes import compare, read_runs
from mini_agent.history.moves import mark_moves
from mini_agent.history.scanner import Scanner
from mini_agent.history.store import Store
from mini_agent.notes import CallWatched, FilesChanged
from mini_agent.session import MemorySession
from mini_agent.session_format import adapter_for
from mini_agent.workspace.disk import parents

HEARTBEAT_SECONDS = 0.05
# A command dies with the agent, but the agent may have missed a few beats on a busy machine.
_SLACK_NS = 300_000_000


@dataclass(frozen=True)
class Baseline:
    entries: dict[WorkspacePath, State] = field(default_factory=dict)
    rules: dict[str, str] = field(default_factory=dict)


async def recover(session: MemorySession, scanner: Scanner, store: Store) -> None:
    """If the last watched call has no record of its changes, write one."""
    watch = next(
        (n for n in reversed(session.notes) if isinstance(n, CallWatched | FilesChanged)), None
    )
    if not isinstance(watch, CallWatched):
        return
    changes: list[Change] = []
    later: list[str] = []
    gap = ""
    try:
        died = _time_of_death(session, watch, scanner, store)
        started = watch.started
        found = await _differences(watch, scanner, store)
        late = _made_later(found, scanner.root, started, died + _SLACK_NS)
        for change in found:
            if change.path in late:  # guard: killed-mid-change
                if change.before is None:
                    later.append(change.path)
                    continue
                # The call may have changed it first, and nothing can tell.
                change = replace(change, after=Entry("uncovered", 0, "changed after the kill"))
            changes.append(change)
        changes = mark_moves(changes, scanner.root, started, {})
    except HistoryError as error:
        gap = f"the agent was killed during a call, and its changes are not known: {error}"
    session.note(FilesChanged(watch.call_id, changes, gap, later))


def _time_of_death(
    session: MemorySession, watch: CallWatched, scanner: Scanner, store: Store
) -> int:
    # In another folder every file would differ from the first look, and so seem the call's.
    workspaces = [run.workspace for run in read_runs(session.notes)]
    if workspaces[-1:] != [scanner.root]:  # guard: wrong-workspace
        raise HistoryError("it ran in another workspace")
    with suppress(FileNotFoundError):
        return (store.folder / "alive" / watch.alive).stat().st_mtime_ns
    raise HistoryError("it was not recorded in this store")


async def _differences(watch: CallWatched, scanner: Scanner, store: Store) -> list[Change]:
    digest = watch.baseline
    baseline = (
        adapter_for(Baseline).validate_json(store.blobs.read(digest)) if digest else Baseline()
    )
    entries = baseline.entries | watch.before
    before = {path: entry for path, entry in entries.items() if entry}
    folders = ["", *(f"{path}/" for path, entry in before.items() if entry.kind == "folder")]
    rules = {folder: baseline.rules.get(folder, "") for folder in folders}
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
