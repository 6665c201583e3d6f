"""For runs that nobody watches: a check, limits, retries and a report in JSON."""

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
