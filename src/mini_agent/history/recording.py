"""A session's records, regrouped as what a replay does and expects."""

from collections.abc import Iterable
from dataclasses import dataclass, field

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
    for record in records:
        match record:
            case UserMessage():
                scenes.append(Scene(record, has_new_tools=has_new_tools, follows_undo=follows_undo))
                has_new_tools = False
            case AssistantMessage():
                steps = {call.id: Step(call) for call in record.tool_calls}
                scenes[-1].replies.append(record)
                scenes[-1].steps += steps.values()
            case ToolMessage():
                steps[record.tool_call_id].result = record
            case RunStarted():
                has_new_tools = not record.same_tools
            case UndoEnded():
                follows_undo = True
            case CheckResult() if scenes:
                scenes[-1].was_checked = True
            case CallWatched() if record.call_id in steps:
                steps[record.call_id].was_watched = True
            case FilesChanged() if record.call_id in steps and not record.not_covered:
                steps[record.call_id].changes = record.changes
    return scenes
