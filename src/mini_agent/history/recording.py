"""A session's records, regrouped as what a replay does and expects."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from mini_agent.errors import RefusalError
from mini_agent.history.changes import Change, read_changes
from mini_agent.session import NOT_RUN, OUTCOME_UNKNOWN
from mini_agent.session_format import Note, Record
from mini_agent.types import AssistantMessage, ToolCall, ToolMessage, UserMessage


@dataclass
class Step:
    """One recorded call. `changes` is None if they were not tracked, or never looked at."""

    call: ToolCall
    result: ToolMessage | None = None
    was_denied: bool = False
    was_watched: bool = False
    changes: list[Change] | None = None

    @property
    def was_completed(self) -> bool:
        """False if a policy, the boundary or a signal stopped it."""
        cut_short = (NOT_RUN.content, OUTCOME_UNKNOWN.content)
        if self.was_denied or self.result is None or self.result.content in cut_short:
            return False
        return not (self.result.is_error and self.result.content.startswith(RefusalError.PREFIX))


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
        if isinstance(record, UserMessage):
            scenes.append(Scene(record, has_new_tools=has_new_tools, follows_undo=follows_undo))
            has_new_tools = False
        elif isinstance(record, AssistantMessage):
            steps = {call.id: Step(call) for call in record.tool_calls}
            scenes[-1].replies.append(record)
            scenes[-1].steps += steps.values()
        elif isinstance(record, ToolMessage):
            steps[record.tool_call_id].result = record
        elif record.kind == "run_start":
            has_new_tools = not record.data.get("same_tools")
        elif record.kind == "undo_end":
            follows_undo = True
        elif record.kind == "check" and scenes:
            scenes[-1].was_checked = True
        elif step := steps.get(str(record.data.get("call_id"))):
            _annotate(step, record)
    return scenes


def _annotate(step: Step, note: Note) -> None:
    if note.kind == "approval":
        step.was_denied = note.data.get("allowed") is not True
    elif note.kind == "watch":
        step.was_watched = True
    elif note.kind == "changes" and not note.data.get("not_covered"):
        step.changes = read_changes(note)
