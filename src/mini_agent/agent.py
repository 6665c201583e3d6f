"""The loop: the model proposes, the host checks, a tool acts, and every step is recorded.

Three invariants keep the history fit to send again, however a run ends:

- Every recorded call gets exactly one result, before any other message.
- A reply is recorded whole or not at all, and no call runs before its reply is on record.
- Text is made valid, and redacted, by the journal on its way into the session.
"""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from mini_agent.approval import ask_policy, deny_bash_by_default
from mini_agent.cancellation import unless_signalled
from mini_agent.context import ContextWindow
from mini_agent.errors import (
    ContextError,
    CutReplyError,
    EmptyReplyError,
    MiniAgentError,
    MissingCallError,
    ModelError,
    ModelRefusalError,
    UsageError,
)
from mini_agent.journal import Journal
from mini_agent.notes import CallJudged, ReplyDiscarded
from mini_agent.outline import GAP_COPIED, copies_a_gap
from mini_agent.session import (
    NOT_RUN,
    OUTCOME_UNKNOWN,
    FileSession,
    MemorySession,
    close_calls,
    open_calls,
)
from mini_agent.text import map_fields
from mini_agent.types import (
    ApprovalDecided,
    AssistantMessage,
    BeforeToolCall,
    BeforeTurn,
    CallStarted,
    DoneEvent,
    Effect,
    ModelClient,
    ModelRequest,
    OnEvent,
    Retrying,
    RunResult,
    Session,
    StopReason,
    TextEvent,
    Tool,
    ToolCall,
    ToolCallEvent,
    ToolMessage,
    ToolResult,
    ToolSpec,
    UserMessage,
)

DEFAULT_MAX_TURNS = 8
_ERRORS_BY_ENDING: dict[str, type[MiniAgentError]] = {
    "cut": CutReplyError,
    "no_call": MissingCallError,
    "refused": ModelRefusalError,
    "overflowed": ContextError,
}


async def run_agent(
    *,
    client: ModelClient,
    tools: Sequence[Tool],
    user: str | UserMessage,
    system: str = "",
    max_turns: int = DEFAULT_MAX_TURNS,
    signal: asyncio.Event | None = None,
    before_tool_call: BeforeToolCall | None = deny_bash_by_default,
    session: Session | None = None,
    session_path: str | os.PathLike[str] | None = None,
    context_chars: int | None = None,
    on_event: OnEvent | None = None,
    before_turn: BeforeTurn = lambda turns_left: (),
) -> RunResult:
    """Add `user` to the history, then take turns until the model is done or must stop."""
    opening = as_task(user)
    check_names(tools)
    with open_journal(session, session_path, on_event) as journal:
        loop = _Loop(
            client=client,
            tools=tools,
            system=journal.clean(system),
            signal=signal or asyncio.Event(),
            policy=before_tool_call or deny_bash_by_default,
            journal=journal,
            window=ContextWindow(context_chars),
            before_turn=before_turn,
        )
        close_calls(journal, first_may_have_run=True)  # guard: killed-mid-call
        known = len(journal.messages)
        stop_reason = await loop.run(opening, max_turns)
        messages = list(journal.messages)
        return RunResult(messages, stop_reason, messages[known:])


def as_task(user: str | UserMessage) -> UserMessage:
    task = UserMessage(user) if isinstance(user, str) else user
    if not task.content.strip():  # guard: blank-task
        raise UsageError("the task is blank")
    return task


def check_names(tools: Sequence[Tool]) -> None:
    if len({tool.spec.name for tool in tools}) < len(tools):
        raise UsageError("two tools have the same name")


@contextmanager
def open_journal(
    session: Session | None, path: str | os.PathLike[str] | None, on_event: OnEvent | None
) -> Iterator[Journal]:
    """A journal on the given session, on the file at `path`, or else in memory."""
    if session is not None and path is not None:
        raise UsageError("pass session or session_path, not both")
    with ExitStack() as stack:
        if path is not None:
            session = stack.enter_context(FileSession(path))
        journal = Journal.of(MemorySession() if session is None else session)
        with journal.observed_by(on_event):
            yield journal


@dataclass(kw_only=True)
class _Loop:
    client: ModelClient
    tools: Sequence[Tool]
    system: str
    signal: asyncio.Event
    policy: BeforeToolCall
    journal: Journal
    window: ContextWindow
    before_turn: BeforeTurn
    last_started_id: str = ""

    async def run(self, opening: UserMessage, max_turns: int) -> StopReason:
        self.journal.record(opening)
        try:
            for turns_left in range(max_turns, 0, -1):
                if self.signal.is_set():  # guard: cancel-checkpoints
                    return "aborted"
                for message in self.before_turn(turns_left):
                    self.journal.record(message)
                reply = await unless_signalled(self.ask_model(), self.signal)
                if reply is None:
                    return "aborted"
                self.journal.record(reply)
                if not reply.tool_calls:
                    return "complete"
                for call in reply.tool_calls:
                    result = await self.answer(call)
                    self.journal.record(result.answering(call))
        except BaseException:  # guard: unexpected-exception
            open_ids = [call.id for call in open_calls(self.journal.messages)]
            close_calls(self.journal, first_may_have_run=self.last_started_id in open_ids)
            raise
        return "aborted" if self.signal.is_set() else "max_turns"  # guard: endless-run

    async def ask_model(self) -> AssistantMessage | None:
        messages = self.window.view(self.journal.messages)
        pieces: list[str] = []
        calls: list[ToolCall] = []
        done = DoneEvent("unknown", detail="the stream ended before the reply did")
        async for event in self.client.stream(
            ModelRequest(self.system, messages, self.specs, self.signal)
        ):
            if isinstance(event, TextEvent):
                pieces.append(event.text)
                self.journal.tell(event)
            elif isinstance(event, ToolCallEvent):
                calls.append(replace(event.call, id=self.unused_id(event.call.id)))
            elif isinstance(event, Retrying):  # guard: transient-failure
                pieces, calls = [], []
                self.journal.note(event)
            else:
                done = event
        if self.signal.is_set():  # guard: cancel-checkpoints
            return None
        text = "".join(pieces)
        if failure := _failure(done, text, calls):
            failure.request_id = done.request_id
            self.journal.note(ReplyDiscarded(str(failure), done.usage))
            raise failure
        return AssistantMessage(
            text, tuple(calls), done.stop_reason, done.usage, done.provider_data
        )

    async def answer(self, call: ToolCall) -> ToolResult:
        """Approve, then execute. Whatever happens, short of an exception, is a result."""
        if self.signal.is_set():  # guard: cancel-checkpoints
            return NOT_RUN
        tool = next((tool for tool in self.tools if tool.spec.name == call.name), None)
        if tool is None:  # guard: unknown-tool
            names = ", ".join(tool.spec.name for tool in self.tools)
            return ToolResult(
                f"Unknown tool {call.name!r}. The tools are: {names}.", True, "refused"
            )
        if not isinstance(call.input, dict):  # guard: malformed-arguments
            return ToolResult("Invalid arguments: they must be one valid JSON object.", True)
        if copies_a_gap(call):  # guard: copied-gap
            return ToolResult(GAP_COPIED, True)

        approval = await unless_signalled(ask_policy(self.policy, call), self.signal)
        if approval is None:
            return NOT_RUN
        effect = Effect.of(tool).kind
        self.journal.note(CallJudged(call.id, approval.allowed, approval.reason, effect))
        self.journal.tell(ApprovalDecided(call, approval))
        if not approval.allowed:  # guard: denied-call
            return ToolResult(f"Denied: {approval.reason or 'no reason was given'}", True, "denied")
        if self.signal.is_set():  # guard: cancel-checkpoints
            return NOT_RUN

        self.journal.tell(CallStarted(call, effect))
        self.last_started_id = call.id
        return await unless_signalled(tool.execute(call), self.signal) or OUTCOME_UNKNOWN

    @cached_property
    def specs(self) -> list[ToolSpec]:
        return [map_fields(tool.spec, self.journal.clean) for tool in self.tools]

    @cached_property
    def used_ids(self) -> set[str]:
        return {m.tool_call_id for m in self.journal.messages if isinstance(m, ToolMessage)}

    def unused_id(self, proposed: str) -> str:
        """Results find their calls by id, and some servers repeat ids or leave them out."""
        call_id = stem = (
            re.sub(r"[^A-Za-z0-9_-]", "_", self.journal.clean(proposed))[:128] or "call"
        )
        while call_id in self.used_ids:  # guard: repeated-call-id
            call_id = f"{stem}_{os.urandom(4).hex()}"
        self.used_ids.add(call_id)
        return call_id


def _failure(done: DoneEvent, text: str, calls: Sequence[ToolCall]) -> MiniAgentError | None:
    if done.stop_reason != "finished":  # guard: unfinished-reply
        kind = _ERRORS_BY_ENDING.get(done.stop_reason, ModelError)
        return kind(f"the model's reply is unusable: {done.detail or done.stop_reason}")
    if not text.strip() and not calls:  # guard: empty-reply
        return EmptyReplyError("model completed without text or tool calls")
    return None
