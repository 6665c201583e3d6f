"""Naming the option that lifts whatever got in the way."""

import shlex
from argparse import Namespace

from mini_agent.errors import ContextError
from mini_agent.unattended import Outcome

_COMMAND_NOT_FOUND = 127


def mend_for(error: Exception) -> str:
    if isinstance(error, ContextError) or "context_window_exceeded" in str(error):
        return "; --context-chars sets the budget for each request"
    return "; --max-output-tokens sets the limit" if "max_tokens" in str(error) else ""


def advice_on(outcome: Outcome, options: Namespace) -> list[str]:
    turns = f"the limit of {options.max_turns} turn(s) was reached; --max-turns raises it"
    limits = {
        "max_turns": turns,
        "check_failed": "the last check failed" + ("" if options.replay else f", and {turns}"),
        "token_budget": "the token budget is spent; --token-budget raises it",
        "time_limit": "the time limit was reached; --time-limit raises it",
    }
    advice = [f"not covered by --diff and --undo: {gap}" for gap in outcome.not_covered]
    if outcome.stop_reason in limits:
        advice.append(limits[outcome.stop_reason])
    if outcome.check and outcome.check.status.startswith("timed out"):
        advice.append("the check timed out; --check-timeout gives it longer")
    if outcome.check and outcome.check.exit_code == _COMMAND_NOT_FOUND:
        advice.append("the program that --check names was not found")
    if outcome.check and outcome.check.tampered:
        advice.append("protected paths have changed; if that was you, start a new session")
    if outcome.denied and not options.allow_bash and not options.chat:
        advice.append("a shell command was denied; --allow-bash allows them, in a sandbox")
    return advice


def how_to_resume(session: str, options: Namespace) -> str:
    """With the same options: without its check, a resumed run would pass on the model's word."""
    return f"resume: {shlex.join(['mini-agent', *options.restated, '--session', session])}"
