"""For runs that nobody watches: a check, limits, retries and a report in JSON."""

from typing import TYPE_CHECKING

from mini_agent.lazy import find_export

if TYPE_CHECKING:
    from mini_agent.notes import CheckResult
    from mini_agent.types import CheckStarted, Retrying
    from mini_agent.unattended.check import Check, CheckedRun, run_checked
    from mini_agent.unattended.limits import MeteredClient, Stop
    from mini_agent.unattended.report import JsonReport, Outcome
    from mini_agent.unattended.retry import RetryingClient

__all__ = [
    "Check",
    "CheckResult",
    "CheckStarted",
    "CheckedRun",
    "JsonReport",
    "MeteredClient",
    "Outcome",
    "Retrying",
    "RetryingClient",
    "Stop",
    "run_checked",
]


def __getattr__(name: str) -> object:
    return find_export(__name__, name, ("report", "limits", "retry", "check"))
