"""How a run ended, and the run as JSON Lines."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from mini_agent.cli import kind_of_error
from mini_agent.errors import MiniAgentError
from mini_agent.notes import CheckResult, HostContacted, ReplyDiscarded
from mini_agent.redaction import Redactor
from mini_agent.text import map_json, valid_text
from mini_agent.types import (
    ApprovalDecided,
    CallStarted,
    CheckStarted,
    ErrorKind,
    MessageRecorded,
    Retrying,
    TextEvent,
    Usage,
    Waiting,
)

Ending = Literal[
    "complete",
    "max_turns",
    "token_budget",
    "cost_limit",
    "time_limit",
    "check_failed",
    "schema_failed",
    "protected_changed",
    "diverged",
    "aborted",
    "error",
    "incomplete",
]


@dataclass(frozen=True)
class Denial:
    call_id: str
    name: str
    input: object
    reason: str


Cost = float | None


class _CostOnDemand:
    """A field that can be given a function, since loading the prices takes a tenth of a second."""

    def __get__(self, outcome: "Outcome | None", kind: object = None) -> Cost:
        given = vars(outcome)["cost_usd"] if outcome else None
        return given() if callable(given) else given

    def __set__(self, outcome: "Outcome", cost: Cost | Callable[[], Cost]) -> None:
        vars(outcome)["cost_usd"] = cost


@dataclass
class Outcome:
    """The fields of the closing `result`. It starts as a failure: success has to be shown."""

    stop_reason: Ending = "error"
    exit_code: int = 1
    text: str = ""
    usage: Usage = field(default_factory=Usage)
    turns: int = 0
    files_changed: list[str] | None = None
    ignored_changed: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)
    denied: list[Denial] = field(default_factory=list)
    check: CheckResult | None = None
    commits: str | None = None
    session: str | None = None
    error: str | None = None
    notices: list[str] = field(default_factory=list)
    answer: Any = None
    model: str | None = None
    cost_usd: _CostOnDemand = _CostOnDemand()
    duration_s: float | None = None
    error_kind: ErrorKind | None = None
    request_id: str | None = None

    def fail(self, error: Exception, description: str) -> None:
        """Only the first error is kept, since a later one may follow from it."""
        self.end("error", 1)
        if self.error is None:
            self.error = description
            self.error_kind = kind_of_error(error)
            self.request_id = error.request_id if isinstance(error, MiniAgentError) else None

    def end(self, stop_reason: Ending, exit_code: int) -> None:
        self.stop_reason, self.exit_code = stop_reason, exit_code


@dataclass(frozen=True)
class JsonReport:
    """Give `write` a line for each event. Lines are ASCII, so they hold no control codes."""

    write: Callable[[str], object]
    redact: Callable[[str], str] = field(default_factory=Redactor)

    def __call__(self, event: object) -> None:
        match event:
            case TextEvent(text):
                self.line("text", text=text)
            case MessageRecorded(message):
                data = asdict(message)
                data.pop("provider_data", None)
                for image in data.get("images", ()):
                    del image["data"]
                self.line("message", **data)
            case ApprovalDecided(call, approval):
                self.line("approval", call_id=call.id, name=call.name, **asdict(approval))
            case CallStarted(call):
                self.line("call_started", call_id=call.id, name=call.name)
            case Retrying() | ReplyDiscarded() | CheckResult() | HostContacted():
                self.line(event.kind, **asdict(event))
            case CheckStarted():
                self.line("check_started", **asdict(event))
            case Waiting():
                self.line("waiting")
            case Outcome():
                self.line("result", **asdict(event))

    def line(self, kind: str, /, **data: object) -> None:
        clean = {name: map_json(item, self._clean) for name, item in data.items()}
        self.write(json.dumps({"type": kind, **clean}).replace("\x7f", "\\u007f") + "\n")

    def _clean(self, text: str) -> str:
        return self.redact(valid_text(text))
