"""A recorded session, told as it happened."""

import re
from collections.abc import Iterable, Iterator

from mini_agent.history.blobs import Blobs
from mini_agent.notes import (
    CallJudged,
    CheckResult,
    Concern,
    RedoEnded,
    RunEnded,
    RunStarted,
    TornRecord,
    UndoEnded,
)
from mini_agent.session_format import Record
from mini_agent.terminal.lines import Line, block, one_line
from mini_agent.terminal.narrator import Narrator
from mini_agent.terminal.tally import RunTally, Tally
from mini_agent.types import (
    Approval,
    ApprovalDecided,
    AssistantMessage,
    CallStarted,
    CheckStarted,
    MessageRecorded,
    ToolCall,
    ToolMessage,
    UserMessage,
)

_GAP = Line("")
_UNFINISHED = Line("── this run has no closing record: it was killed, or is still going", "yellow")


def transcript(records: Iterable[Record], blobs: Blobs | None = None) -> Iterator[Line]:
    """Stream the lines. With `blobs`, changes are shown as the diffs of the real files."""
    narrate = Narrator(output_lines=20, diff_lines=200, blobs=blobs, whole_calls=True)
    calls: dict[str, ToolCall] = {}
    tally = Tally()
    runs, is_open = 0, False
    for record in records:
        tally.add(record)
        match record:
            case ToolMessage():
                yield from narrate(MessageRecorded(record))
            case AssistantMessage():
                calls = {call.id: call for call in record.tool_calls}
                yield from (_GAP, Line("assistant", "bold"))
                if record.content.strip():
                    yield from block(record.content, None, indent="  ")
                yield from narrate(MessageRecorded(record))
            case CallJudged() if record.call_id in calls:
                yield from narrate(_as_event(record, calls[record.call_id]))
            case UserMessage():
                speaker, limit = ("host", 20) if record.from_host else ("user", None)
                if record.is_remark:
                    speaker = "user, during the run"
                yield from (_GAP, Line(speaker, "bold"), *block(record.content, limit, indent="  "))
            case RunStarted():
                if is_open:
                    yield _UNFINISHED
                if runs:
                    yield _GAP
                runs += 1
                is_open = True
                yield _heading(record, runs)
            case RunEnded():
                is_open = False
                yield from _ending(record, tally.runs[-1])
            case CheckResult():
                yield from narrate(CheckStarted(record.command))
                yield from narrate(record)
            case Concern():
                yield from block(record.text, None, "yellow")
            case UndoEnded():
                yield Line(f"── run {record.run} was undone", "yellow")
            case RedoEnded():
                yield Line(f"── run {record.run} was redone", "yellow")
            case TornRecord():
                yield Line("── a record that a crash cut short was set aside here", "yellow")
            case _:
                yield from narrate(record)
    if is_open:
        yield _UNFINISHED
    yield from (_GAP, Line(f"In all: {tally}", "bold"))


def _as_event(judged: CallJudged, call: ToolCall) -> CallStarted | ApprovalDecided:
    if judged.allowed:
        return CallStarted(call, judged.effect)
    return ApprovalDecided(call, Approval(False, judged.reason))


def _heading(start: RunStarted, number: int) -> Line:
    to_the_second = re.sub(r"\.\d+", "", start.time)
    facts = filter(None, [f"── run {number}", to_the_second, start.model, start.workspace])
    return Line(one_line(" · ".join(facts), 400), "bold")


def _ending(end: RunEnded, tally: RunTally) -> Iterator[Line]:
    exit_code = "" if end.exit_code is None else f" (exit {end.exit_code})"
    text = f"── {end.stop_reason}{exit_code}: {tally}"
    yield from (_GAP, Line(one_line(text), "green" if end.exit_code == 0 else "red"))
    for command in end.how_to_take:
        yield from block(command, None, "dim")
    if end.error:
        yield from block(end.error, None, "red")
