"""What a change to a file is, and how it stands in a session.

A session file is untrusted, so everything read from one is checked here: no path can leave the
workspace by its spelling, and no digest can leave the store.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from mini_agent.errors import HistoryError
from mini_agent.session_format import Note

_CONTENTS = {"file": "[0-9a-f]{64}", "link": "[^\0]+", "folder": "", "uncovered": "[^;].*"}


class Entry(NamedTuple):
    """One path's state. Where there is nothing, the state is None.

    `content` is a file's SHA-256, a link's target, or the reason why the path is `uncovered`.
    """

    kind: str
    mode: int = 0
    content: str = ""


class Change(NamedTuple):
    path: str
    before: Entry | None
    after: Entry | None

    @property
    def is_folder_only(self) -> bool:
        return all(entry is None or is_folder(entry) for entry in (self.before, self.after))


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
    undo: str = ""

    @property
    def is_undone(self) -> bool:
        return self.undo == "undo_end"


def read_runs(notes: Iterable[Note]) -> list[RecordedRun]:
    runs: list[RecordedRun] = []
    for note in notes:
        if note.kind == "run_start":
            workspace, prefix = (
                decode_name(str(note.data.get(n, ""))) for n in ("workspace", "prefix")
            )
            runs.append(RecordedRun(len(runs) + 1, workspace, prefix, note.time))
        elif note.kind == "changes" and runs:
            runs[-1].changes += read_changes(note)
            with reading(note):
                runs[-1].changed_after_kill += map(
                    read_path, note.data.get("changed_after_kill", ())
                )
            if (gap := note.data.get("not_covered")) and gap not in runs[-1].gaps:
                runs[-1].gaps.append(str(gap))
        elif note.kind in ("undo_start", "undo_end"):
            number = note.data.get("run")
            if isinstance(number, int) and 0 < number <= len(runs):
                runs[number - 1].undo = note.kind
    return runs


def net_changes(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Join each path's changes. More than one remains where someone else's came in between."""
    joined: dict[str, list[Change]] = {}
    for change in changes:
        steps = joined.setdefault(change.path, [])
        if steps and steps[-1].after == change.before:
            change = change._replace(before=steps.pop().before)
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


def parents(path: str) -> list[str]:
    """The folders above a relative path, outermost first."""
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def encode_name(name: str) -> str:
    """File names are bytes. Those that are not UTF-8, and `%` itself, are written as %XX."""
    return re.sub("[%\udc80-\udcff]", lambda found: f"%{ord(found[0]) & 0xFF:02X}", name)


def decode_name(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def encode_entry(entry: Entry | None) -> dict[str, object] | None:
    return entry and entry._asdict() | {"content": encode_name(entry.content)}


def encode_changes(changes: Iterable[Change]) -> list[dict[str, object]]:
    return [
        {"path": encode_name(path), "before": encode_entry(before), "after": encode_entry(after)}
        for path, before, after in changes
    ]


def read_changes(note: Note) -> list[Change]:
    with reading(note):
        return [
            Change(read_path(item["path"]), read_entry(item["before"]), read_entry(item["after"]))
            for item in note.data["changes"]
        ]


def read_path(text: str) -> str:
    path = decode_name(text)
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):  # guard: forged-session
        raise ValueError(f"{path!r} is not a plain path inside the workspace")
    return path


def read_digest(text: str) -> str:
    if not re.fullmatch(_CONTENTS["file"], text):
        raise ValueError("a digest is malformed")
    return text


def read_entry(data: Any) -> Entry | None:
    if data is None:
        return None
    entry = Entry(data["kind"], data["mode"], decode_name(data["content"]))
    is_valid = re.fullmatch(_CONTENTS[entry.kind], entry.content) and entry.mode in range(0o10000)
    if not is_valid or not isinstance(entry.mode, int):  # guard: forged-session
        raise ValueError(f"an entry of kind {entry.kind} is malformed")
    return entry


@contextmanager
def reading(note: Note) -> Iterator[None]:
    """Turn whatever a note of the wrong shape raises into an error that names its line."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise HistoryError(
            f"line {note.line} of the session is not a valid {note.kind} record: {error}"
        ) from None


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"
