"""A session's records, regrouped as a reviewer reads them: runs, their steps, and what is odd."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mini_agent.entries import Change
from mini_agent.history.changes import RecordedRun
from mini_agent.history.leaning import without_leftovers
from mini_agent.history.tracker import CHECK_CALL
from mini_agent.notes import (
    CheckResult,
    Concern,
    FilesChanged,
    HostContacted,
    KeyRedacted,
    ProtectedChanged,
    ReplyDiscarded,
    RunEnded,
    RunStarted,
)
from mini_agent.session_format import Record
from mini_agent.terminal.lines import describe_call, first_of, one_line
from mini_agent.terminal.tally import RunTally, Tally
from mini_agent.types import AssistantMessage, Retrying, ToolCall, ToolMessage, UserMessage

_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|testdata|__tests__|__snapshots__|e2e)/"
    r"|(^|/)(test_[^/]*|conftest\.py|tests?\.\w+)$|([._-](test|spec)|[a-z]Tests?)\.\w+$"
)


@dataclass
class Step:
    """A call, a check or a message. `mark` is a word for anything but plain success."""

    actor: str
    title: str
    output: str = ""
    mark: str = ""
    call: ToolCall | None = None
    changes: list[Change] = field(default_factory=list)


@dataclass
class Run:
    """`start` is None for the messages of a program that recorded no runs.

    The three dictionaries are sets that keep their order.
    """

    start: RunStarted | None
    tally: RunTally
    task: str = ""
    remarks: list[str] = field(default_factory=list)
    last_words: str = ""
    is_undone: bool = False
    end: RunEnded | None = None
    check: CheckResult | None = None
    steps: list[Step] = field(default_factory=list)
    concerns: dict[str, None] = field(default_factory=dict)
    turned_down: dict[str, None] = field(default_factory=dict)
    hosts: dict[str, None] = field(default_factory=dict)

    def warn(self, concern: str) -> None:
        self.concerns[concern] = None


def read_review(records: Iterable[Record]) -> tuple[list[Run], Tally]:
    tally = Tally()
    runs = [Run(None, tally.runs[-1])]
    steps: dict[str, Step] = {}
    for record in records:
        tally.add(record)
        if isinstance(record, RunStarted):
            runs.append(Run(record, tally.runs[-1]))
        elif isinstance(record, UserMessage | AssistantMessage | ToolMessage):
            _take_message(runs[-1], record, steps)
        else:
            _take_note(runs[-1], record, steps)
    return [run for run in runs if run.start or run.steps], tally


def concerns_about_changes(run: RecordedRun) -> Iterator[str]:
    summary = run.summary()
    if tests := [path for path in summary.patched if _TEST_PATH.search(path)]:
        yield f"Tests changed: {first_of(tests)}"
    if ignored := without_leftovers(summary.ignored):
        yield f"Changed outside the patch: {first_of(ignored)}"
    if summary.not_covered:
        yield f"Not covered by undo: {first_of(summary.not_covered)}"


def permissions_of(run: Run) -> list[str]:
    if run.start is None or not run.start.options:
        return ["not recorded"]
    options = run.start.options
    granted = ["read the workspace" if options.get("read_only") else "edit the workspace"]
    if options.get("allow_bash") or options.get("chat"):
        approval = "" if options.get("allow_bash") else ", if approved"
        place = "unconfined" if options.get("no_sandbox") else "in the sandbox"
        granted.append(f"run commands {place}{approval}")
    if options.get("allow_network"):
        granted.append("reach every host")
    lists = {"allow_host": "reach", "writable": "write to", "expose": "see", "env": "get"}
    for name, verb in lists.items():
        if listed := listed_in(run, name):
            granted.append(f"{verb} {listed}")
    return granted


def listed_in(run: Run, option: str) -> str:
    values = run.start.options.get(option) if run.start else None
    return ", ".join(map(str, values)) if isinstance(values, list) else ""


def _take_message(
    run: Run, message: UserMessage | AssistantMessage | ToolMessage, steps: dict[str, Step]
) -> None:
    if isinstance(message, UserMessage):
        if message.is_remark:
            run.remarks.append(message.content)
        elif not message.from_host:
            run.task = run.task or message.content
        actor = "host" if message.from_host else "user"
        run.steps.append(Step(actor, message.content, message.content))
    elif isinstance(message, AssistantMessage):
        if message.content.strip():
            run.last_words = message.content
            run.steps.append(Step("model", message.content, message.content))
        for call in message.tool_calls:
            title = describe_call(call).removeprefix(call.name)
            steps[call.id] = Step(call.name, title, mark="no result", call=call)
            run.steps.append(steps[call.id])
    elif step := steps.pop(message.tool_call_id, None):
        step.output = message.content
        step.mark = "failed" if message.is_error else ""
        if message.status != "ran":
            step.mark = message.status.replace("_", " ")
        if message.status in ("denied", "refused"):
            what = one_line(f"{step.actor} {step.title.strip()}", 120)
            run.turned_down[f"{what}: {one_line(message.content, 200)}"] = None


def _take_note(run: Run, note: object, steps: dict[str, Step]) -> None:
    match note:
        case FilesChanged(call_id, changes) if call_id == CHECK_CALL:
            steps[call_id] = Step("check", "", changes=changes)
        case FilesChanged(call_id, changes) if call_id in steps:
            steps[call_id].changes = changes
        case CheckResult():
            run.check = note
            changes = steps.pop(CHECK_CALL).changes if CHECK_CALL in steps else []
            mark = "" if note.passed else "failed"
            run.steps.append(Step("check", note.command, note.output, mark, changes=changes))
            if note.tampered:
                run.warn(f"Protected paths were changed before a check: {first_of(note.tampered)}")
        case HostContacted(host, port, allowed=True):
            run.hosts[f"{host}:{port}"] = None
        case HostContacted(host, port):
            run.turned_down[f"A command was refused the host {host}:{port}"] = None
        case ProtectedChanged(changed) if changed:
            run.warn(f"Protected paths were left changed: {first_of(sorted(changed))}")
        case KeyRedacted():
            run.warn("The API key turned up in the session, and was redacted")
        case Concern(text):
            run.warn(text[:1].upper() + text[1:])
        case Retrying(error):
            run.steps.append(Step("retry", error, error))
        case ReplyDiscarded(error):
            run.steps.append(Step("discarded", error, error))
        case RunEnded():
            run.end = note
