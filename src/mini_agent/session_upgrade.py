"""Filling in what format 1 did not record, as its sessions are read. Files stay as they are.

That format gave a result no `status`, and an approval no `effect`. Both can be worked out, because
its release's tools and wording are fixed for good. The strings here are therefore copies: they
describe what is on users' disks, and must not follow today's messages.
"""

import re
from typing import Any

from mini_agent.types import CallStatus, EffectKind

_EFFECTS: dict[str, EffectKind] = {
    "read_file": "reads",
    "search": "reads",
    "write_file": "writes",
    "edit_file": "writes",
}
_OPENINGS: dict[str, CallStatus] = {
    "Denied: ": "denied",
    "Refused: ": "refused",
    "Unknown tool ": "refused",
    "Cancelled: the run was aborted first": "not_run",
    "Interrupted, outcome unknown: the run was aborted": "interrupted",
}
# A command can print anything, but its result always had a line of ours with its status.
_COMMAND_STATUS = re.compile(r"^\[(exit status|killed by signal|timed out after) .*\]$", re.M)


def effect_of_old_call(tool_name: str) -> EffectKind:
    return _EFFECTS.get(tool_name, "anything")


def status_of_old_result(record: dict[str, Any]) -> CallStatus:
    content = record.get("content")
    if not record.get("is_error") or not isinstance(content, str):
        return "ran"
    if _COMMAND_STATUS.search(content):
        return "ran"
    statuses = (status for opening, status in _OPENINGS.items() if content.startswith(opening))
    return next(statuses, "ran")
