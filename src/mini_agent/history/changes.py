"""Runs and their changes, as a session's notes tell them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from mini_agent.entries import WHY_UNCOPIED, Change, is_uncopied, stands_for_folder
from mini_agent.history.whereabouts import Whereabouts
from mini_agent.notes import (
    CallWatched,
    FilesChanged,
    RedoEnded,
    RedoStarted,
    RunEnded,
    RunStarted,
    UndoEnded,
    UndoStarted,
)
from mini_agent.types import Note
from mini_agent.workspace.disk import parents

Net = dict[str, list[Change]]
"""Each path's joined changes. It has more than one if someone else's change came in between."""


@dataclass
class RecordedRun:
    """One task of the user's. `gaps` says what was not tracked at all.

    `last_step` is its latest note about its own progress, an undo or a redo.
    """

    number: int
    task: str
    workspace: str
    prefix: str
    started: str
    last_step: Note
    changes: list[Change] = field(default_factory=list)
    whereabouts: Whereabouts = field(default_factory=Whereabouts)
    gaps: list[str] = field(default_factory=list)
    changed_after_kill: list[str] = field(default_factory=list)
    in_packages: list[str] = field(default_factory=list)
    undo: UndoStarted | None = None
    is_format_1: bool = False

    @staticmethod
    def opened_by(note: RunStarted, number: int) -> "RecordedRun":
        return RecordedRun(number, note.task, note.workspace, note.prefix, note.time, note)

    @property
    def is_undone(self) -> bool:
        return isinstance(self.last_step, UndoEnded | RedoStarted)

    def add(self, note: FilesChanged) -> None:
        self.changes += note.changes
        self.whereabouts.add(note.changes)
        self.changed_after_kill += note.changed_after_kill
        self.in_packages += note.in_packages
        if note.not_covered and note.not_covered not in self.gaps:
            self.gaps.append(note.not_covered)

    def net(self) -> Net:
        """What a tool wrote inside an installed folder goes wherever that folder goes."""
        return net_changes(change for change in self.changes if self._carrier(change) is None)

    def summary(self) -> "Summary":
        net = self.net()
        carried = [path for path, steps in net.items() if is_in_patch(steps)]
        patched = [path for path in carried if not joined(net[path]).is_folder_only]
        reasons = {path: why for path, steps in net.items() if (why := why_uncovered(steps))}
        installed = set()
        for path, kind in self._damaged().items():
            if kind != "installed":  # guard: uncovered-change
                reasons[path] = WHY_UNCOPIED[kind]
            else:
                installed.add(f"{path}/")
        return Summary(
            patched=patched,
            ignored=sorted(installed.union(_folded(net, net.keys() - carried, patched))),
            not_covered=[f"{path} ({why})" for path, why in sorted(reasons.items())] + self.gaps,
            installed=sorted(installed),
        )

    def _carrier(self, change: Change) -> str | None:
        """The installed folder around `change`, if the run has made, moved or removed that."""
        if not change.in_installed:
            return None
        return next((p for p in parents(change.path) if p in self.whereabouts.disturbed), None)

    def _damaged(self) -> dict[str, str]:
        """The kinds of the uncopied things that the run changed or removed, by original path."""
        whereabouts = self.whereabouts
        damaged: dict[str, str] = {path: entry.kind for path, entry in whereabouts.lost.items()}
        for thing in whereabouts.things.values():
            if thing.origin and thing.first and thing.is_damaged:
                damaged[thing.origin] = thing.first.kind
        for carrier in filter(None, map(self._carrier, self.changes)):
            if origin := whereabouts.disturbed[carrier]:
                damaged[origin] = "installed"
        return damaged


@dataclass(frozen=True)
class Summary:
    """What a run changed. Each path is either `patched` or, perhaps as its folder, `ignored`.

    Undo restores all of it but the `not_covered`, and the `installed` folders that it changed.
    """

    patched: list[str]
    ignored: list[str]
    not_covered: list[str]
    installed: list[str]


def read_runs(notes: Iterable[Note]) -> list[RecordedRun]:
    runs: list[RecordedRun] = []
    for note in notes:
        match note:
            case RunStarted():
                runs.append(RecordedRun.opened_by(note, len(runs) + 1))
            case FilesChanged() if runs:
                runs[-1].add(note)
            case CallWatched() if runs:
                runs[-1].last_step = note
                runs[-1].is_format_1 |= note.baseline is not None
            case RunEnded() if runs and runs[-1].undo is None:
                runs[-1].last_step = note
            case UndoStarted() | UndoEnded() | RedoStarted() | RedoEnded():
                if 0 < note.run <= len(runs):
                    runs[note.run - 1].last_step = note
                    if isinstance(note, UndoStarted):
                        runs[note.run - 1].undo = note
    return runs


def unfinished_call(notes: list[Note]) -> CallWatched | None:
    """The session's last watched call, if its changes were never recorded."""
    for note in reversed(notes):
        if isinstance(note, (CallWatched, FilesChanged)):
            return note if isinstance(note, CallWatched) else None
    return None


def net_changes(changes: Iterable[Change]) -> Net:
    net: Net = {}
    for change in changes:
        steps = net.setdefault(change.path, [])
        # Uncopied things are followed by inode, so what others did to them in between is no gap.
        if steps and (steps[-1].after == change.before or is_uncopied(change.before)):
            change = joined([steps.pop(), change])
        if change.before != change.after:
            steps.append(change)
    return {path: net[path] for path in sorted(net) if net[path]}


def joined(steps: list[Change]) -> Change:
    """From the first step's state to the last one's. A new path has its latest verdict."""
    first, last = steps[0], steps[-1]
    if first is last:
        return first
    in_patch = last.in_patch and (first.in_patch or first.before is None)
    return replace(last, before=first.before, in_patch=in_patch)


def is_in_patch(steps: list[Change]) -> bool:
    return all(step.in_patch for step in steps)


def why_uncovered(changes: Iterable[Change]) -> str:
    """Why a side of one of these changes is not known; empty if all are."""
    entries = (entry for change in changes for entry in (change.before, change.after) if entry)
    return next((e.content.partition(";")[0] for e in entries if e.kind == "uncovered"), "")


def _folded(net: Net, outside: set[str], patched: list[str]) -> list[str]:
    """Name the paths `outside` the patch. A folder that came or went whole stands for its own."""
    shared = {folder for path in patched for folder in parents(path)} if outside else set()

    def is_whole(folder: str) -> bool:
        if folder not in net or folder in shared:
            return False
        change = joined(net[folder])
        has_come_or_gone = change.before is None or change.after is None
        return has_come_or_gone and stands_for_folder(change.before or change.after)

    names = set()
    for path in outside:
        change = joined(net[path])
        if whole := next(filter(is_whole, parents(path)), None):
            names.add(f"{whole}/")
        elif path not in shared:
            names.add(f"{path}/" if stands_for_folder(change.after or change.before) else path)
    return sorted(names)
