"""Every exception of ours. A vendor's errors are translated at the adapter."""

# `--help` loads this module, and `typing` would add a tenth to its time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from mini_agent.types import ErrorKind


class MiniAgentError(Exception):
    """The root. Its message is written for the person who ran the agent.

    `request_id` is the service's name for the request that failed, if it gave one.
    """

    kind: "ErrorKind" = "other"
    request_id: str | None = None

    def __str__(self) -> str:
        return super().__str__() + (f" (request {self.request_id})" if self.request_id else "")


class UsageError(MiniAgentError):
    """An argument, option or setting cannot be used."""

    kind = "usage"


class ModelError(MiniAgentError):
    """No usable reply came. `retry_after` is the wait that the server asked for, in seconds.

    `looks_permanent` marks a retryable failure that suggests a wrong address more than bad luck.
    """

    kind: "ErrorKind" = "server"
    looks_permanent = False

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        kind: "ErrorKind | None" = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.kind = kind or self.kind


class OutputLimitError(ModelError):
    """The reply was cut at the limit on its tokens, or the server does not accept that limit."""

    kind = "context"


class CutReplyError(OutputLimitError):
    """The reply was cut at the limit on its tokens, so none of its calls has run."""


class EmptyReplyError(ModelError):
    """The reply held neither text nor a call."""


class MissingCallError(ModelError):
    """The reply ended as if it had made a call, and held none."""


class ModelRefusalError(ModelError):
    """The model declined the task."""

    kind = "refusal"


class ContextError(MiniAgentError):
    """The request does not fit: in our budget, or in the model's window."""

    kind = "context"


class SessionError(MiniAgentError):
    """A session cannot be read, locked or written."""

    kind = "storage"


class ToolError(MiniAgentError):
    """A call failed in a way the model can mend. The built-in tools turn it into a result."""


class RefusalError(ToolError):
    """A guard stopped the call. Its result has the status `refused`."""

    def __str__(self) -> str:
        return f"Refused: {super().__str__()}"


class SandboxError(MiniAgentError):
    """Commands were to be confined, and cannot be."""

    kind = "sandbox"


class TreeTooLargeError(MiniAgentError):
    """A folder holds more than can be tracked, or searched for files to hide."""

    kind = "usage"


class HistoryError(MiniAgentError):
    """Changes cannot be kept, shown or undone."""

    kind = "storage"
