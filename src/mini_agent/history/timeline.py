"""Which run an undo takes back, and which undo a redo does, across a workspace's sessions.

Undo takes the run that was last at work or redone. Redo takes the run that was last undone.

A run that never got as far as a session counts too, or `mini-agent ... || mini-agent --undo` would
take back the good run before it. So the command first records an *attempt*, which is a tiny
session with one empty run, and withdraws it once the real run is on record.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from mini_agent.errors import HistoryError, SessionError
from mini_agent.history.changes import RecordedRun, read_runs
from mini_agent.history.store import Store
from mini_agent.session_format import decode_record, parse_object
from mini_agent.types import Note

_TURNING_POINT = re.compile(rb'"type": ?"(watch|(run|undo|redo)_(start|end))"')
# File times come from a coarser clock than the times of records.
_CLOCK_SLACK_SECONDS = 2

Choice = Callable[[list[RecordedRun]], RecordedRun]


def next_to_undo(runs: list[RecordedRun]) -> RecordedRun:
    return _latest([run for run in runs if not run.is_undone], "nothing to undo: no run is left")


def next_to_redo(runs: list[RecordedRun]) -> RecordedRun:
    return _latest([run for run in runs if run.is_undone], "nothing to redo: no run is undone")


def session_for(choose: Choice, store: Store, workspace: str, named: Path | None) -> Path:
    """The session that holds the chosen run. With `named`, only it and its attempts count."""
    sessions = [store.find(workspace, named)] if named else store.sessions(workspace)
    candidates: list[RecordedRun] = []
    paths: dict[int, Path] = {}
    for path in sorted([*sessions, *store.attempts(workspace, named)], key=_modified, reverse=True):
        # A session that was last written before the best run so far cannot hold a later one.
        if candidates and _modified(path) + _CLOCK_SLACK_SECONDS < max(map(_time_of, candidates)):
            break
        with suppress(HistoryError):
            run = choose(read_runs(_turning_points(path)))
            if named or run.workspace == workspace:
                candidates.insert(0, run)
                paths[id(run)] = path
    return paths[id(choose(candidates))]


def _latest(runs: list[RecordedRun], otherwise: str) -> RecordedRun:
    if not runs:
        raise HistoryError(otherwise)
    return max(reversed(runs), key=_time_of)


def _time_of(run: RecordedRun) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(run.last_step.time).timestamp()
    return 0


def _modified(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0


def _turning_points(path: Path) -> Iterator[Note]:
    """Only the records that decide the order, so that a long session is passed quickly."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not _TURNING_POINT.search(line, 0, 100) or not line.endswith(b"\n"):
                continue
            try:
                note = decode_record(parse_object(line))
            except ValueError:  # guard: undo-wrong-run
                raise SessionError(f"{path}: line {number} is corrupt") from None
            if isinstance(note, Note):
                yield note
