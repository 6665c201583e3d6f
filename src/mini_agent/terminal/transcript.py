"""A recorded session, told as it happened."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from mini_agent.history.blobs import Blobs
from mini_agent.history.changes import decode_name, read_changes, reading
from mini_agent.history.tracker import FilesChanged
from mini_agent.session_format import Note, Record
from mini_agent.terminal.lines import Line, block, describe_usage, one_line
from mini_agent.terminal.narrator import Narrator
from mini_agent.types import (
    Approval,
    ApprovalDecided,
    AssistantMessage,
    CallStarted,
    MessageRecorded,
    ToolCall,
    Usage,
    UserMessage,
)
from mini_agent.unattended.check import CheckResult, CheckStarted
from mini_agent.unattended.retry import Retrying

Built = TypeVar("Built", Usage, CheckResult, Retrying)


def transcript(records: Iterable[Record], blobs: Blobs | None = None) -> Iterator[Line]:
    """Stream the lines. With `blobs`, changes are shown as the diffs of the real files."""
    narrate = Narrator(output_lines=20, diff_lines=200, blobs=blobs, whole_calls=True)
    calls: dict[str, ToolCall] = {}
    tally = Tally()
    runs, is_open = 0, False
    for record in records:
        tally.add(record)
        if isinstance(record, UserMessage):
            speaker, limit = ("host", 20) if record.from_host else ("user", None)
            yield from (Line(""), Line(speaker, "bold"), *block(record.content, limit, indent="  "))
        elif not isinstance(record, Note):
            if isinstance(record, AssistantMessage):
                calls = {call.id: call for call in record.tool_calls}
                yield from (Line(""), Line("assistant", "bold"))
                yield from (
                    block(record.content, None, indent="  ") if record.content.strip() else ()
                )
            yield from narrate(MessageRecorded(record))
        elif record.kind in ("run_start", "run_end"):
            if is_open and record.kind == "run_start":
                yield _UNFINISHED
            is_open = record.kind == "run_start"
            runs += is_open
            with reading(record):
                yield from _run_start(record, runs) if is_open else _run_end(record)
        else:
            with reading(record):
                yield from _note(record, calls, narrate)
    if is_open:
        yield _UNFINISHED
    yield from (Line(""), Line(f"In all: {tally}", "bold"))


class Tally:
    """A session's usage. A run's closing record also counts the replies that were discarded."""

    def __init__(self) -> None:
        self._closed = self._total = (0, Usage())

    def add(self, record: Record) -> None:
        if isinstance(record, AssistantMessage):
            self._total = (self._total[0] + 1, self._total[1] + record.usage)
        elif isinstance(record, Note) and record.kind == "run_start":
            self._closed = self._total
        elif isinstance(record, Note) and record.kind == "run_end":
            with reading(record):
                turns, usage = record.data["turns"], _build(Usage, record.data["usage"])
                self._total = (self._closed[0] + turns, self._closed[1] + usage)

    def __str__(self) -> str:
        return describe_usage(*self._total)


_UNFINISHED = Line("── this run has no closing record: it was killed, or is still going", "yellow")


def _run_start(note: Note, number: int) -> list[Line]:
    facts = [
        re.sub(r"\.\d+", "", note.time),
        note.data.get("model"),
        decode_name(note.data["workspace"]),
    ]
    heading = Line(one_line(" · ".join([f"── run {number}", *filter(None, facts)]), 400), "bold")
    return [Line(""), heading] if number > 1 else [heading]


def _run_end(note: Note) -> Iterator[Line]:
    data = note.data
    usage = describe_usage(data["turns"], _build(Usage, data["usage"]))
    ending = one_line(f"── {data['stop_reason']} (exit {data['exit_code']}): {usage}")
    yield from (Line(""), Line(ending, "red" if data["exit_code"] else "green"))
    yield from block(data["error"], None, "red") if data.get("error") else ()


def _note(note: Note, calls: dict[str, ToolCall], narrate: Narrator) -> Iterator[Line]:
    data = note.data
    match note.kind:
        case "approval" if call := calls.get(data["call_id"]):
            approval = Approval(data["allowed"], data["reason"])
            yield from narrate(
                CallStarted(call) if approval.allowed else ApprovalDecided(call, approval)
            )
        case "changes":
            yield from narrate(
                FilesChanged(data["call_id"], read_changes(note), data["not_covered"])
            )
        case "check":
            yield from narrate(CheckStarted(data["command"]))
            yield from narrate(_build(CheckResult, data))
        case "retry":
            yield from narrate(_build(Retrying, data))
        case "undo_end":
            yield Line(one_line(f"── run {data['run']} was undone"), "yellow")
        case "torn_record":
            yield Line("── a record that a crash cut short was set aside here", "yellow")


def _build(kind: type[Built], data: Mapping[str, Any]) -> Built:
    """A later release may have added fields."""
    return kind(**{field.name: data[field.name] for field in fields(kind)})
