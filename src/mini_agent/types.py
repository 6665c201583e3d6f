"""The contracts. Everything else in the package implements or composes these.

A message is what the session has written down; a model event is what the model is saying now.
Neither has a vendor's field: what a provider needs back travels as opaque `provider_data`.
The system prompt belongs to a request, not to the history, so it is never trimmed or resumed.
"""

from asyncio import Event
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

StopReason = Literal["complete", "max_turns", "aborted"]
ReplyEnd = Literal["finished", "cut", "refused", "unknown"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A proposal, not yet checked: `input` is whatever the model sent."""

    id: str
    name: str
    input: object


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens. The three kinds of input do not overlap."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A task; or, with `from_host`, something the host tells the model, which is never a task."""

    role: Literal["user"] = field(default="user", kw_only=True, repr=False)
    content: str
    from_host: bool = False


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    role: Literal["assistant"] = field(default="assistant", kw_only=True, repr=False)
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    stop_reason: ReplyEnd = "finished"
    usage: Usage = Usage()
    provider_data: object = None


@dataclass(frozen=True, slots=True)
class ToolMessage:
    role: Literal["tool"] = field(default="tool", kw_only=True, repr=False)
    tool_call_id: str
    content: str
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True, slots=True)
class TextEvent:
    text: str


@dataclass(frozen=True, slots=True)
class ToolCallEvent:
    call: ToolCall


@dataclass(frozen=True, slots=True)
class DoneEvent:
    """The stream ended. Only a `finished` reply is acted on; `detail` explains any other."""

    stop_reason: ReplyEnd = "finished"
    usage: Usage = Usage()
    provider_data: object = None
    detail: str = ""


ModelEvent = TextEvent | ToolCallEvent | DoneEvent


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    input_schema: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class ToolResult:
    content: str
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """The loop cancels a stream itself. `signal` is for a client with work outside its task."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    signal: Event | None = None


class ModelClient(Protocol):
    def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        """Yield one reply, ending in a `DoneEvent`. An exception ends the run."""


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec:
        """What the model is told."""

    async def execute(self, call: ToolCall) -> ToolResult:
        """Act. A failure the model can mend is an error result; an exception ends the run.

        The signal arrives as task cancellation: clean up, and let it through.
        """


class Session(Protocol):
    """The record. Both methods raise rather than lose anything, which ends the run."""

    @property
    def messages(self) -> Sequence[Message]:
        """The whole history, oldest first."""

    def append(self, message: Message) -> None:
        """Add to the history."""

    def note(self, kind: str, /, **data: object) -> None:
        """Record a fact for the audit. The model never sees it."""


@dataclass(frozen=True, slots=True)
class Approval:
    allowed: bool
    reason: str = ""


BeforeToolCall = Callable[[ToolCall], Awaitable[Approval]]
"""Decides on a call. Raising, or returning anything but an `Approval`, denies it."""


@dataclass(frozen=True, slots=True)
class MessageRecorded:
    message: Message


@dataclass(frozen=True, slots=True)
class ApprovalDecided:
    call: ToolCall
    approval: Approval


@dataclass(frozen=True, slots=True)
class CallStarted:
    call: ToolCall


AgentEvent = TextEvent | MessageRecorded | ApprovalDecided | CallStarted
OnEvent = Callable[[AgentEvent], None]
"""Watches a run. An exception ends the run."""


@dataclass(frozen=True, slots=True)
class RunResult:
    """`messages` is the whole history; `new_messages` is what this call added to it."""

    messages: list[Message]
    stop_reason: StopReason
    new_messages: list[Message] = field(default_factory=list)
