"""The contracts. Everything else in the package implements or composes these.

A message is what the session has written down; a model event is what the model is saying now.
Neither has a vendor's field: what a provider needs back travels as opaque `provider_data`.
The system prompt belongs to a request, not to the history, so it is never trimmed or resumed.
"""

from asyncio import Event
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import ClassVar, Literal, Protocol

StopReason = Literal["complete", "max_turns", "aborted"]
ReplyEnd = Literal["finished", "cut", "refused", "overflowed", "no_call", "unknown"]
ErrorKind = Literal[
    "usage",
    "authentication",
    "billing",
    "rate_limit",
    "server",
    "connection",
    "context",
    "refusal",
    "sandbox",
    "storage",
    "other",
]
CallStatus = Literal["ran", "refused", "denied", "not_run", "interrupted"]
"""What became of a call: a guard `refused` it, a policy `denied` it, or a signal came before it
(`not_run`) or during it (`interrupted`). A call that `ran` may still have failed."""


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
    """A task, unless it is something that the host says, or a user's remark during a task."""

    role: Literal["user"] = field(default="user", kw_only=True, repr=False)
    content: str
    from_host: bool = False
    is_remark: bool = False


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    role: Literal["assistant"] = field(default="assistant", kw_only=True, repr=False)
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    stop_reason: ReplyEnd = "finished"
    usage: Usage = Usage()
    provider_data: object = None


@dataclass(frozen=True, slots=True)
class Image:
    """A picture for the model. `data` is the file in base64, and the sides are in pixels."""

    media_type: str
    data: str = field(repr=False)
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class ToolMessage:
    role: Literal["tool"] = field(default="tool", kw_only=True, repr=False)
    tool_call_id: str
    content: str
    is_error: bool = False
    status: CallStatus = "ran"
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Note:
    """A fact for the audit, which the model never sees. `notes.py` has the kinds."""

    kind: ClassVar[str]
    """The record's `type` in a session file."""
    is_bookkeeping: ClassVar[bool] = False
    """Whether the note is only for the record, so that observers are not told of it."""

    time: str = field(default_factory=now, kw_only=True, compare=False, repr=False)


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
    request_id: str | None = None


@dataclass(frozen=True)
class Retrying(Note):
    """The reply starts again, so what has streamed of it is void. `attempt` counts from 1.

    `retries` is the most that there will be, if the limit is a number.
    """

    kind = "retry"

    error: str
    attempt: int
    retries: int | None
    delay: float


ModelEvent = TextEvent | ToolCallEvent | Retrying | DoneEvent


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    input_schema: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class ToolResult:
    content: str
    is_error: bool = False
    status: CallStatus = "ran"
    images: tuple[Image, ...] = ()

    def answering(self, call: ToolCall) -> ToolMessage:
        return ToolMessage(call.id, self.content, self.is_error, self.status, self.images)


EffectKind = Literal["reads", "writes", "anything"]


@dataclass(frozen=True, slots=True)
class Effect:
    """What a tool's calls can do to the workspace. Tracking and display go by this.

    A tool that `is_confined` is held to the boundary, so a commit made meanwhile is not its doing.
    """

    kind: EffectKind
    path_arguments: tuple[str, ...] = ()
    is_confined: bool = False

    @staticmethod
    def reads() -> "Effect":
        """The tool changes no file."""
        return Effect("reads")

    @staticmethod
    def writes(argument: str, *more_arguments: str) -> "Effect":
        """The tool changes only the files whose paths it gets in these arguments."""
        return Effect("writes", (argument, *more_arguments))

    @staticmethod
    def of(tool: "Tool") -> "Effect":
        """A tool that declares no `effect` may do anything."""
        declared = getattr(tool, "effect", None)
        return declared if isinstance(declared, Effect) else Effect("anything")


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """The loop cancels a stream itself. `signal` is for a client with work outside its task.

    A client may give `on_usage` its running totals, so that a reply which never ends is counted.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    signal: Event | None = None
    on_usage: Callable[[Usage], object] = field(default=lambda usage: None, compare=False)


class ModelClient(Protocol):
    def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        """Yield one reply, ending in a `DoneEvent`. An exception ends the run."""


class Tool(Protocol):
    """A tool may also have an `effect`, to say that it does less than anything."""

    @property
    def spec(self) -> ToolSpec:
        """What the model is told."""

    async def execute(self, call: ToolCall) -> ToolResult:
        """Act. A failure the model can mend is an error result; an exception ends the run.

        The signal arrives as task cancellation: clean up, and let it through.
        """


@dataclass(frozen=True)
class WrappedTool:
    """The base for a tool that adds something to another's `execute`."""

    inner: Tool

    @property
    def spec(self) -> ToolSpec:
        return self.inner.spec

    @property
    def effect(self) -> Effect:
        return Effect.of(self.inner)


class Session(Protocol):
    """The record. Both methods raise rather than lose anything, which ends the run."""

    @property
    def messages(self) -> Sequence[Message]:
        """The whole history, oldest first."""

    def append(self, message: Message) -> None:
        """Add to the history."""

    def note(self, note: Note, /) -> None:
        """Record a fact for the audit."""


@dataclass(frozen=True, slots=True)
class Approval:
    allowed: bool
    reason: str = ""


BeforeToolCall = Callable[[ToolCall], Awaitable[Approval]]
"""Decides on a call. Raising, or returning anything but an `Approval`, denies it."""

BeforeTurn = Callable[[int], Sequence[UserMessage]]
"""Gets the number of turns left, and returns what to tell the model. An exception ends the run."""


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
    effect: EffectKind = "anything"


@dataclass(frozen=True, slots=True)
class CheckStarted:
    command: str


@dataclass(frozen=True, slots=True)
class Waiting:
    """Another run is changing the workspace, and this one waits for its turn."""


PassingEvent = TextEvent | ApprovalDecided | CallStarted | CheckStarted | Waiting
AgentEvent = PassingEvent | MessageRecorded | Note
OnEvent = Callable[[AgentEvent], object]
"""Watches a run. An exception ends the run."""


@dataclass(frozen=True, slots=True)
class RunResult:
    """`messages` is the whole history; `new_messages` is what this call added to it."""

    messages: list[Message]
    stop_reason: StopReason
    new_messages: list[Message] = field(default_factory=list)
