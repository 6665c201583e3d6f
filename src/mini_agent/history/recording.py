"""A session's records, regrouped as what a replay does and expects."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from mini_agent.entries import Change
from mini_agent.notes import CallWatched, CheckResult, FilesChanged, RunStarted, UndoEnded
from mini_agent.session_format import Record
from mini_agent.types import AssistantMessage, ToolCall, ToolMessage, UserMessage


@dataclass
class Step:
    """One recorded call. `changes` is None if they were not tracked, or never looked at."""

    call: ToolCall
    result: ToolMessage | None = None
    was_watched: bool = False
    changes: list[Change] | None = None

    @property
    def was_completed(self) -> bool:
        """False if a policy, the boundary or a signal stopped it."""
        return self.result is not None and self.result.status == "ran"


@dataclass
class Scene:
    """A user message, the replies that followed it, and whether the host then ran a check."""

    user: UserMessage
    replies: list[AssistantMessage] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    was_checked: bool = False
    has_new_tools: bool = False
    follows_undo: bool = False


def read_scenes(records: Iterable[Record]) -> list[Scene]:
    scenes: list[Scene] = []
    steps: dict[str, Step] = {}
    has_new_tools, follows_undo = True, False
    steps_by_run: list[list[Step]] = [[]]
    for record in records:
        match record:
            case UserMessage():
                scenes.append(Scene(record, has_new_tools=has_new_tools, follows_undo=follows_undo))
                has_new_tools = False
            case AssistantMessage():
                steps = {call.id: Step(call) for call in record.tool_calls}
                scenes[-1].replies.append(record)
                scenes[-1].steps += steps.values()
                steps_by_run[-1] += steps.values()
            case ToolMessage():
                steps[record.tool_call_id].result = record
            case RunStarted():
                has_new_tools = not record.same_tools
                steps_by_run.append([])
            case UndoEnded():
                follows_undo = True
            case CheckResult() if scenes:
                scenes[-1].was_checked = True
            case CallWatched() if record.call_id in steps:
                steps[record.call_id].was_watched = True
            case FilesChanged() if record.call_id in steps and not record.not_covered:
                steps[record.call_id].changes = record.changes
    for run in steps_by_run:
        _spread_final_verdicts(run)
    return scenes


def _spread_final_verdicts(run: list[Step]) -> None:
    """A run may build something first and ignore it later. Then no call is judged by it."""
    verdicts = {change.path: change.in_patch for step in run for change in step.changes or ()}
    for step in run:
        if step.changes:
            step.changes = [
                c if verdicts[c.path] else replace(c, in_patch=False) for c in step.changes
            ]
