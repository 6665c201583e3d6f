"""A session's turns, tokens and cost, from its records."""

from dataclasses import astuple, dataclass, field

from mini_agent.notes import ReplyDiscarded, RunEnded, RunStarted
from mini_agent.session_format import Record
from mini_agent.terminal.lines import describe_usage
from mini_agent.types import AssistantMessage, Usage
from mini_agent.unattended.prices import cost_of


@dataclass
class RunTally:
    model: str | None
    started: str = ""
    turns: int = 0
    requests: list[Usage] = field(default_factory=list)

    @property
    def usage(self) -> Usage:
        return sum(self.requests, Usage())

    @property
    def cost(self) -> float | None:
        """A run that used no tokens, such as a replay, cost nothing whatever its model."""
        is_free = self.model is None and self.usage == Usage()
        return 0.0 if is_free else cost_of(self.requests, self.model, self.started)

    def __str__(self) -> str:
        return describe_usage(self.turns, self.usage, self.cost or None)


class Tally:
    """`model` is for replies that no `RunStarted` comes before."""

    def __init__(self, model: str | None = None) -> None:
        self.runs = [RunTally(None)]
        self._model = model

    def add(self, record: Record) -> None:
        run = self.runs[-1]
        match record:
            case AssistantMessage():
                run.model = run.model or self._model
                run.turns += 1
                run.requests.append(record.usage)
            case ReplyDiscarded():
                run.requests.append(record.usage)
            case RunStarted():
                self.runs.append(RunTally(record.model, record.time))
            case RunEnded():
                # The closing record also counts the replies that broke off or were interrupted.
                pairs = zip(astuple(record.usage), astuple(run.usage), strict=True)
                run.requests.append(Usage(*(max(total - seen, 0) for total, seen in pairs)))
                run.turns = record.turns

    def __str__(self) -> str:
        costs = [run.cost for run in self.runs]
        cost = None if None in costs else sum(filter(None, costs))
        usage = sum((run.usage for run in self.runs), Usage())
        return describe_usage(sum(run.turns for run in self.runs), usage, cost or None)
