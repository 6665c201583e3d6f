"""Every exception of ours. A vendor's errors are translated at the adapter."""


class MiniAgentError(Exception):
    """The root. Its message is written for the person who ran the agent."""


class UsageError(MiniAgentError):
    """An argument, option or setting cannot be used."""


class ModelError(MiniAgentError):
    """No usable reply came. `retry_after` is the wait that the server asked for, in seconds."""

    usage: object = None
    """The `Usage` of a reply that broke off, which is paid for all the same."""

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class OutputLimitError(ModelError):
    """The reply was cut at the limit on its tokens, or the server does not accept that limit."""


class ContextError(MiniAgentError):
    """The request does not fit: in our budget, or in the model's window."""


class SessionError(MiniAgentError):
    """A session cannot be read, locked or written."""


class ToolError(MiniAgentError):
    """A call failed in a way the model can mend. The built-in tools turn it into a result."""


class RefusalError(ToolError):
    """A guard stopped the call. Its result has the status `refused`."""

    def __str__(self) -> str:
        return f"Refused: {super().__str__()}"


class SandboxError(MiniAgentError):
    """Commands were to be confined, and cannot be."""


class TreeTooLargeError(MiniAgentError):
    """A folder holds more than can be tracked, or searched for files to hide."""


class HistoryError(MiniAgentError):
    """Changes cannot be kept, shown or undone."""
