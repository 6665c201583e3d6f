"""A line about a session, for listing it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mini_agent.errors import ToolError
from mini_agent.notes import RedoEnded, RunEnded, RunStarted, UndoEnded
from mini_agent.session_format import Record, decode_record, parse_object
from mini_agent.types import UserMessage
from mini_agent.workspace.disk import open_regular

_PEEK_BYTES = 256 * 1024


@dataclass(frozen=True)
class SessionSummary:
    path: Path
    modified: float
    task: str
    outcome: str


def summarize(path: Path) -> SessionSummary:
    """Read only the two ends of a session, however long it is."""
    try:
        with open_regular(str(path)) as file:
            status = os.fstat(file.fileno())
            head = file.read(_PEEK_BYTES)
            file.seek(max(status.st_size - _PEEK_BYTES, 0))
            tail = file.read(_PEEK_BYTES)
    except (OSError, ToolError):
        return SessionSummary(path, 0, "", "unreadable")
    task = ""
    match _first_record(head.splitlines(), rb'"run_start"|"role": ?"user"'):
        case RunStarted(task=task) | UserMessage(content=task):
            pass
    match _first_record(reversed(tail.splitlines()), rb'"(run_start|run_end|undo_end|redo_end)"'):
        case RunEnded(stop_reason=outcome):
            pass
        case UndoEnded():
            outcome = "undone"
        case RedoEnded():
            outcome = "redone"
        case _:
            outcome = "unfinished"
    return SessionSummary(path, status.st_mtime, task, outcome)


def _first_record(lines: Iterable[bytes], mark: bytes) -> Record | None:
    """Only lines that open with `mark` are parsed. One that was cut at either end is passed by."""
    for line in lines:
        if re.search(mark, line[:100]):
            with suppress(ValueError):
                return decode_record(parse_object(line))
    return None
