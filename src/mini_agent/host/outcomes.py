"""Building an `Outcome`: from a run's events, or from what diff, undo or replay found."""

from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from mini_agent.notes import CheckResult, HostContacted
from mini_agent.terminal.lines import count, one_line
from mini_agent.types import (
    AgentEvent,
    ApprovalDecided,
    AssistantMessage,
    MessageRecorded,
)
from mini_agent.unattended.limits import Stop
from mini_agent.unattended.report import Denial, Outcome

if TYPE_CHECKING:
    from mini_agent.history.changes import Summary
    from mini_agent.history.diff import Diff
    from mini_agent.history.player import Replayed
    from mini_agent.history.undo import Restored

NOT_VERIFIED_EXIT_CODE = 3
_MAX_LINES = 50


def take_event(outcome: Outcome, event: AgentEvent) -> None:
    match event:
        case MessageRecorded(AssistantMessage(content)):
            outcome.text = content
        case ApprovalDecided(call, approval) if not approval.allowed:
            outcome.denied.append(Denial(call.id, call.name, call.input, approval.reason))
        case CheckResult():
            outcome.check = event
        case HostContacted(host, port, allowed=False):
            notice = f"a command was refused {host}, port {port}; --allow-host allows a host"
            if notice not in outcome.notices and len(outcome.notices) < _MAX_LINES:
                outcome.notices.append(notice)


def take_tampering(outcome: Outcome, changed: list[str]) -> None:
    if not changed:
        return
    outcome.notices += _lines("protected, but changed", changed)
    outcome.notices.append(
        "protected paths have changed; if that was you, start a new session. --writable FILE "
        "frees a file that is protected only because it decides how the check runs"
    )
    if outcome.exit_code == 0:
        outcome.end("protected_changed", NOT_VERIFIED_EXIT_CODE)


def take_replay(outcome: Outcome, played: "Replayed", *, stop: Stop) -> None:
    outcome.turns = played.turns
    outcome.notices += played.remarks
    outcome.text = f"The replay matched its record in all {played.calls} call(s)."
    if played.difference:  # guard: replay-differs
        outcome.text = f"The replay diverged: {played.difference}"
        outcome.end("diverged", NOT_VERIFIED_EXIT_CODE)
    elif stop.signal.is_set():
        outcome.text = ""
        outcome.end(stop.reason, stop.exit_code)
    elif outcome.check and not outcome.check.passed:
        outcome.end("check_failed", NOT_VERIFIED_EXIT_CODE)
    else:
        outcome.end("complete", 0)


def take_changes(outcome: Outcome, summary: "Summary") -> None:
    outcome.files_changed = summary.patched
    outcome.ignored_changed = summary.ignored
    outcome.not_covered = summary.not_covered
    outcome.notices += _lines("not covered by --undo", summary.not_covered)


def of_diff(diff: "Diff") -> Outcome:
    outcome = Outcome("complete", 0, diff.patch.decode(errors="surrogateescape"))
    outcome.files_changed = diff.paths
    outcome.ignored_changed = diff.ignored
    outcome.not_covered = diff.not_covered
    outcome.notices += _lines("changed, but not in the patch", diff.ignored)
    outcome.notices += _lines("not covered", diff.not_covered)
    outcome.notices += _lines("the patch includes edits made between calls to", diff.mixed)
    if not diff.patch and not outcome.notices:
        outcome.notices.append("no changes")
    return outcome


def of_restored(restored: "Restored", *, is_redo: bool) -> Outcome:
    names = restored.paths + restored.ignored
    run = f"run {restored.run.number} ({one_line(restored.run.task, 60)})"
    with suppress(ValueError):
        run += f" of {datetime.fromisoformat(restored.run.started).astimezone():%Y-%m-%d %H:%M}"
    lines = [f"{'Redid' if is_redo else 'Undid'} {run}: {count(len(names), 'path')} had changed."]
    lines += (f"  {one_line(name, 400)}" for name in names)
    if restored.not_covered and not names:
        lines = [f"Nothing of {run} could be put back."]
    if not is_redo:
        lines.append("--redo takes this back." if names else "Undo again for the run before it.")
    outcome = Outcome("complete", 0, "\n".join(lines))
    outcome.files_changed = restored.paths
    outcome.ignored_changed = restored.ignored
    outcome.not_covered = restored.not_covered
    outcome.notices += _lines("left alone", restored.left_alone)
    outcome.notices += _lines("installed or cached, so not put back", restored.installed)
    outcome.notices += _lines("removed for good, for want of room", restored.gone_for_good)
    if restored.run.is_format_1:
        outcome.notices.append(
            "this run was recorded in format 1, which did not track its commands' changes to "
            "ignored files. If it moved one into view and then edited it, --redo brings that back"
        )
    outcome.notices += _lines("not covered, so not put back", restored.not_covered)
    if restored.not_covered:  # guard: uncovered-change
        outcome.end("incomplete", 1)
    return outcome


def _lines(label: str, names: list[str]) -> list[str]:
    lines = [f"{label}: {one_line(name, 400)}" for name in names[:_MAX_LINES]]
    if len(names) > _MAX_LINES:
        lines.append(f"{label}: {len(names) - _MAX_LINES:,} more")
    return lines
