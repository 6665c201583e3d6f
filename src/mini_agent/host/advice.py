"""What to tell the user besides the result: warnings, and the option that lifts a limit."""

import os
from collections.abc import Iterator
from itertools import filterfalse

from mini_agent.approval import is_shell
from mini_agent.errors import ContextError, OutputLimitError
from mini_agent.host.options import OPTIONS
from mini_agent.host.settings import Settings
from mini_agent.instructions import read_instructions
from mini_agent.redaction import Redactor
from mini_agent.session import FileSession, MemorySession, open_calls
from mini_agent.unattended.report import Outcome
from mini_agent.workspace.boundary import Boundary

_COMMAND_NOT_FOUND = 127


def warnings_at_start(boundary: Boundary, session: MemorySession, settings: Settings) -> list[str]:
    absent = [path for path in boundary.protected_as_named if not os.path.lexists(path)]
    warnings = [f"--protect: {path} does not exist" for path in absent]
    warnings += _idle_options(boundary, settings)  # guard: idle-option
    if boundary.is_hidden(boundary.root):
        warnings.append("the workspace lies in a hidden folder; --expose . lifts that")
    warnings += read_instructions(boundary, Redactor()).warnings
    if isinstance(session, FileSession) and session.was_torn:
        warnings.append("the session's last record was cut short; it has been set aside")
    if unanswered := open_calls(session.messages):
        name = unanswered[0].name
        warnings.append(f"the last run was killed during a {name} call; its outcome is unknown")
    return warnings


def _idle_options(boundary: Boundary, settings: Settings) -> Iterator[str]:
    for name, reason in settings.idle_options().items():
        yield f"{OPTIONS[name].switch} has no effect, because {reason}"
    for switch, paths in (("--expose", boundary.exposed), ("--writable", boundary.writable)):
        for path in filterfalse(boundary.holds, paths):
            if not os.path.exists(path):
                yield f"{switch}: {path} does not exist"
            elif not settings.runs_commands:
                yield f"{switch}: only commands could see {path}, and they are off"
    for name in settings.env if settings.runs_commands else ():
        if name not in os.environ:
            yield f"--env: {name} is not set"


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
        "cost_limit": "the cost limit was reached; --cost-limit raises it",
        "schema_failed": f"the last answer did not fit the schema, and {turns}",
        "time_limit": "the time limit was reached; --time-limit raises it",
    }
    advice = []
    if outcome.stop_reason in limits:
        advice.append(limits[outcome.stop_reason])
    if outcome.check and outcome.check.timed_out:
        advice.append("the check timed out; --check-timeout gives it longer")
    if outcome.check and outcome.check.exit_code == _COMMAND_NOT_FOUND:
        advice.append("the program that --check names was not found")
    if not settings.offers_shell and any(is_shell(denial.name) for denial in outcome.denied):
        advice.append("a shell command was denied; --allow-bash allows them, in a sandbox")
    return advice
