"""What to tell the user besides the result: warnings, and the option that lifts a limit."""

import os

from mini_agent.approval import is_shell
from mini_agent.errors import ContextError, OutputLimitError, ToolError
from mini_agent.host.settings import Settings
from mini_agent.prompt import read_instructions
from mini_agent.redaction import Redactor
from mini_agent.session import FileSession, MemorySession, open_calls
from mini_agent.unattended.report import Outcome
from mini_agent.workspace.boundary import Boundary

_COMMAND_NOT_FOUND = 127


def warnings_at_start(boundary: Boundary, session: MemorySession) -> list[str]:
    absent = [path for path in boundary.protected_as_named if not os.path.lexists(path)]
    warnings = [f"--protect: {path} does not exist" for path in absent]
    if boundary.is_hidden(boundary.root):
        warnings.append("the workspace lies in a hidden folder; --expose . lifts that")
    try:
        read_instructions(boundary, Redactor())
    except FileNotFoundError:
        pass
    except (OSError, ToolError) as error:
        warnings.append(f"AGENTS.md is not used. {error}")
    if isinstance(session, FileSession) and session.was_torn:
        warnings.append("the session's last record was cut short; it has been set aside")
    if unanswered := open_calls(session.messages):
        name = unanswered[0].name
        warnings.append(f"the last run was killed during a {name} call; its outcome is unknown")
    return warnings


def mend_for(error: Exception) -> str:
    if isinstance(error, ContextError):
        return "; --context-chars sets the budget for each request"
    if isinstance(error, OutputLimitError):
        return "; --max-output-tokens sets the limit"
    return ""


def advice_on(outcome: Outcome, settings: Settings, *, is_replay: bool) -> list[str]:
    turns = f"the limit of {settings.turn_limit} turn(s) was reached; --max-turns raises it"
    limits = {
        "max_turns": turns,
        "check_failed": "the last check failed" + ("" if is_replay else f", and {turns}"),
        "token_budget": "the token budget is spent; --token-budget raises it",
        "time_limit": "the time limit was reached; --time-limit raises it",
    }
    advice = []
    if outcome.stop_reason in limits:
        advice.append(limits[outcome.stop_reason])
    if outcome.check and outcome.check.timed_out:
        advice.append("the check timed out; --check-timeout gives it longer")
    if outcome.check and outcome.check.exit_code == _COMMAND_NOT_FOUND:
        advice.append("the program that --check names was not found")
    if outcome.check and outcome.check.tampered:
        advice.append("protected paths have changed; if that was you, start a new session")
    if not settings.offers_shell and any(is_shell(denial.name) for denial in outcome.denied):
        advice.append("a shell command was denied; --allow-bash allows them, in a sandbox")
    return advice
