"""Runs and their changes, as a session's notes tell them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from mini_agent.entries import Change, Entry
from mini_agent.notes import FilesChanged, RunStarted, UndoEnded, UndoStarted
from mini_agent.types import Note
from mini_agent.workspace.disk import parents


@dataclass
class RecordedRun:
    """One task of the user's, as the notes tell it. `gaps` says what was not tracked at all."""

    number: int
    workspace: str
    prefix: str
    started: str
    changes: list[Change] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    changed_after_kill: list[str] = field(default_factory=list)
    undo: UndoStarted | UndoEnded | None = None

    @property
    def is_undone(self) -> bool:
        return isinstance(self.undo, UndoEnded)


def read_runs(notes: Iterable[Note]) -> list[RecordedRun]:
    runs: list[RecordedRun] = []
    for note in notes:
        match note:
            case RunStarted():
                runs.append(RecordedRun(len(runs) + 1, note.workspace, note.prefix, note.time))
            case FilesChanged() if runs:
                runs[-1].changes += note.changes
                runs[-1].changed_after_kill += note.changed_after_kill
                if note.not_covered and note.not_covered not in runs[-1].gaps:
                    runs[-1].gaps.append(note.not_covered)
            case UndoStarted() | UndoEnded() if 0 < note.run <= len(runs):
                runs[note.run - 1].undo = note
    return runs


def net_changes(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Join each path's changes. More than one remains where someone else's came in between."""
    joined: dict[str, list[Change]] = {}
    for change in changes:
        steps = joined.setdefault(change.path, [])
        if steps and steps[-1].after == change.before:
            change = replace(change, before=steps.pop().before)
        if change.before != change.after:
            steps.append(change)
    return {path: joined[path] for path in sorted(joined) if joined[path]}


def why_uncovered(changes: Iterable[Change]) -> str:
    """Why a side of one of these changes was not kept; empty if all were."""
    entries = (entry for change in changes for entry in (change.before, change.after) if entry)
    return next((e.content.partition(";")[0] for e in entries if e.kind == "uncovered"), "")


def split_covered(net: Mapping[str, list[Change]]) -> tuple[dict[str, list[Change]], list[str]]:
    """The paths whose every state was kept; and a line for each other one, saying why not."""
    covered, not_covered = {}, []
    for path, steps in net.items():
        if reason := why_uncovered(steps):
            not_covered.append(f"{path} ({reason})")
        else:
            covered[path] = steps
    return covered, not_covered


def compare(before: Mapping[str, Entry], after: Mapping[str, Entry]) -> list[Change]:
    if before == after:
        return []
    paths = [path for path, entry in after.items() if before.get(path) != entry]
    paths += before.keys() - after.keys()
    return without_unseen([Change(p, before.get(p), after.get(p)) for p in sorted(paths)])


def without_unseen(changes: list[Change]) -> list[Change]:
    """What lies in a folder that was not covered has neither appeared nor gone."""
    unseen = {change.path for change in changes if why_uncovered([change])}
    if unseen:  # guard: uncovered-change
        return [change for change in changes if unseen.isdisjoint(parents(change.path))]
    return changes
