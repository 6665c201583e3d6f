"""Playing a session's model turns through the real loop and tools, to the first difference.

The record supplies the model's side and nothing else. It can keep a call from running, if that
was denied or cut short the first time, but only today's policy can let one run.
Only what a patch carries is compared: logs and caches differ every time.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mini_agent.agent import run_agent
from mini_agent.approval import ask_policy, deny_bash_by_default
from mini_agent.entries import Change, Entry
from mini_agent.errors import HistoryError
from mini_agent.history.changes import why_uncovered
from mini_agent.history.recording import Step, read_scenes
from mini_agent.history.states import state_at
from mini_agent.history.tracker import ChangeTracker
from mini_agent.session_format import Record
from mini_agent.types import (
    AgentEvent,
    Approval,
    AssistantMessage,
    BeforeToolCall,
    DoneEvent,
    MessageRecorded,
    ModelEvent,
    ModelRequest,
    OnEvent,
    Session,
    TextEvent,
    Tool,
    ToolCall,
    ToolCallEvent,
    ToolMessage,
    ToolResult,
    WrappedTool,
)


@dataclass
class Replayed:
    """`difference` is empty if all that was played matched. `remarks` are not failures."""

    calls: int = 0
    turns: int = 0
    difference: str = ""
    ends_with_check: bool = False
    remarks: list[str] = field(default_factory=list)


async def replay(
    records: Iterable[Record],
    *,
    tracker: ChangeTracker,
    tools: Callable[[], Sequence[Tool]],
    session: Session | None = None,
    before_tool_call: BeforeToolCall = deny_bash_by_default,
    signal: asyncio.Event | None = None,
    on_event: OnEvent | None = None,
    check: Callable[[], Awaitable[object]] | None = None,
) -> Replayed:
    """Play `records` into the tracker's current run. A difference sets `signal`.

    `tools` is called wherever the record had new ones. `check` is awaited
    wherever the record has one, since a check can change files too.
    """
    scenes = read_scenes(records)
    if not any(scene.replies for scene in scenes):
        raise HistoryError("the session holds no model turn to replay")
    player = _Player(tracker, before_tool_call, signal or asyncio.Event(), on_event)
    current: Sequence[Tool] = ()
    for scene in scenes:
        if scene.has_new_tools or not current:
            current = [_ComparedTool(tool, player) for tool in tracker.track(tools())]
        if not scene.replies:
            # The user may say several things before one turn. The host's notices are not repeated.
            if not scene.user.from_host:
                (session or tracker.journal).append(scene.user)
            continue
        player.outcome.ends_with_check = scene.was_checked
        player.replies += scene.replies
        player.steps += scene.steps
        await run_agent(
            client=player,
            tools=current,
            user=scene.user,
            max_turns=len(scene.replies),
            signal=player.signal,
            before_tool_call=player.approve,
            session=session or tracker.journal,
            on_event=player.watch,
        )
        if player.outcome.difference and scene.follows_undo:
            player.outcome.remarks.append(
                "this run was recorded after an undo, which is not replayed"
            )
        if player.signal.is_set():
            break
        if scene.was_checked and check:
            await check()
        elif scene.was_checked:
            player.outcome.remarks.append("a recorded check was not run; --check names one to run")
    return player.outcome


class _Player:
    """The replay's model, approval policy and observer."""

    def __init__(
        self,
        tracker: ChangeTracker,
        policy: BeforeToolCall,
        signal: asyncio.Event,
        emit: OnEvent | None,
    ) -> None:
        self.signal = signal
        self.replies: deque[AssistantMessage] = deque()
        self.steps: deque[Step] = deque()
        self.outcome = Replayed()
        self._tracker = tracker
        self._policy = policy
        self._emit = emit
        self._states: dict[str, Entry | None] = {}

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        reply = self.replies.popleft()
        self.outcome.turns += 1
        yield TextEvent(reply.content)
        for call in reply.tool_calls:
            yield ToolCallEvent(call)
        yield DoneEvent()

    async def approve(self, call: ToolCall) -> Approval:
        if not self.steps[0].was_completed:  # guard: replay-permission
            return Approval(False, "it was denied, refused or cut short when it was recorded")
        return await ask_policy(self._policy, call)

    async def read_expected_paths(self, call_id: str) -> None:
        root = self._tracker.boundary.root
        paths = [change.path for change in self.steps[0].changes or () if change.in_patch]
        self._states = {path: change.after for path, change in self._made(call_id).items()}
        for path in paths:
            if path not in self._states:
                self._states[path] = await state_at(root, path)

    def _made(self, call_id: str) -> dict[str, Change]:
        last_call = self._tracker.last_call
        return {c.path: c for c in last_call.changes} if last_call.call_id == call_id else {}

    def watch(self, event: AgentEvent) -> None:
        if self._emit:
            self._emit(event)
        result = event.message if isinstance(event, MessageRecorded) else None
        if isinstance(result, ToolMessage) and not self.signal.is_set():
            step = self.steps.popleft()
            self.outcome.calls += 1
            label = f"call {self.outcome.calls} ({step.call.name})"
            if difference := self._compare(step, result, label):  # guard: replay-differs
                self.outcome.difference = f"{label} {difference}"
                self.signal.set()

    def _compare(self, step: Step, result: ToolMessage, label: str) -> str:
        if step.result is None or not step.was_completed:
            if step.was_watched and (step.changes is None or any(c.in_patch for c in step.changes)):
                return "was interrupted while it could change files, so it cannot be repeated"
            return ""
        if result.status != "ran":  # guard: replay-differs
            return f"ran when it was recorded, and is {result.status} now:\n{result.content[:1000]}"
        if result.is_error != step.result.is_error:
            then, now = ("failed", "succeeded") if step.result.is_error else ("succeeded", "failed")
            return f"{then} when it was recorded, and {now} now:\n{result.content[-1000:]}"
        if result.content != step.result.content:
            self.outcome.remarks.append(f"the output of {label} reads differently")
        if step.changes is None:
            return ""
        made = self._made(result.tool_call_id)
        expected = {change.path: change for change in step.changes}
        for path in sorted(made.keys() | expected.keys()):
            change = expected.get(path) or made[path]
            if not change.in_patch:
                continue
            if reason := why_uncovered([change]):
                self.outcome.remarks.append(f"{path} was not compared ({reason})")
            elif path in expected:
                then, now = _describe(change.after), _describe(self._states.get(path))
                if then != now:
                    return f"left {path} different: recorded {then}, now {now}"
                if path in made and _describe(made[path].before) != _describe(change.before):
                    self.outcome.remarks.append(
                        f"{label} overwrote another {path} than it did then"
                    )
            elif not change.is_folder_only and change.before != change.after:
                return f"changed {path}, which it did not when it was recorded"
        return ""


@dataclass(frozen=True)
class _ComparedTool(WrappedTool):
    """Reading files takes time, which an observer does not have. So it is done with the call."""

    player: _Player

    async def execute(self, call: ToolCall) -> ToolResult:
        result = await self.inner.execute(call)
        await self.player.read_expected_paths(call.id)
        return result


def _describe(entry: Entry | None) -> str:
    """Of a mode only the execute bit counts: the rest depends on the checkout's umask."""
    if entry is None:
        return "nothing"
    executable = "executable " * (entry.kind == "file" and bool(entry.mode & 0o100))
    return f"{executable}{entry.kind} {entry.content}".strip()
