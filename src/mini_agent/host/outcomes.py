"""Building an `Outcome`: from a run's events, or from what diff, undo or replay found."""

import shlex
from typing import TYPE_CHECKING

from mini_agent.notes import CheckResult
from mini_agent.terminal.lines import count, one_line
from mini_agent.types import (
    AgentEvent,
    ApprovalDecided,
    AssistantMessage,
    MessageRecorded,
)
from mini_agent.unattended.report import Denial, Outcome

if TYPE_CHECKING:
    from mini_agent.history.diff import Diff
    from mini_agent.history.replay import Replayed
    from mini_agent.history.undo import Undone

NOT_VERIFIED_EXIT_CODE = 3


def take_event(outcome: Outcome, event: AgentEvent) -> None:
    match event:
        case MessageRecorded(AssistantMessage(content)):
            outcome.text = content
        case ApprovalDecided(call, approval) if not approval.allowed:
            outcome.denied.append(Denial(call.id, call.name, call.input, approval.reason))
        case CheckResult():
            outcome.check = event


def take_replay(outcome: Outcome, played: "Replayed", *, was_stopped: bool) -> None:
    outcome.turns = played.turns
    outcome.notices += played.remarks
    outcome.text = f"The replay matched its record in all {played.calls} call(s)."
    if played.difference:  # guard: replay-differs
        outcome.text = f"The replay diverged: {played.difference}"
        outcome.end("diverged", NOT_VERIFIED_EXIT_CODE)
    elif was_stopped:
        outcome.text = ""
        outcome.end("aborted", 130)
    elif outcome.check and not outcome.check.passed:
        outcome.end("check_failed", NOT_VERIFIED_EXIT_CODE)
    else:
        outcome.end("complete", 0)


def of_diff(diff: "Diff") -> Outcome:
    outcome = Outcome("complete", 0, diff.patch.decode(errors="surrogateescape"))
    outcome.files_changed = diff.paths
    outcome.not_covered = diff.not_covered
    outcome.notices += (f"not covered: {gap}" for gap in diff.not_covered)
    outcome.notices += (
        f"the patch for {path} includes edits made between calls" for path in diff.mixed
    )
    if not diff.patch:
        outcome.notices.append("no changes")
    return outcome


def of_undo(undone: "Undone", root: str) -> Outcome:
    lines = [f"Undid run {undone.run}: {count(len(undone.paths), 'file')} had changed."]
    lines += (f"  {one_line(path, 400)}" for path in undone.paths)
    lines += (f"  {one_line(path, 400)}/ is now in {to}" for path, to in undone.caches.items())
    if not undone.paths and undone.run > 1:
        lines.append("Undo again to take back the run before it.")
    if undone.patch:
        redo = shlex.join(["git", "-C", root, "apply", undone.patch])
        lines.append(f"To bring the changes back: {redo}")
    outcome = Outcome("complete", 0, "\n".join(lines))
    outcome.files_changed = undone.paths
    outcome.not_covered = undone.not_covered
    outcome.notices += (f"left alone: {path}" for path in undone.left_alone)
    outcome.notices += (f"not covered, so not put back: {gap}" for gap in undone.not_covered)
    if undone.not_covered:  # guard: uncovered-change
        outcome.end("incomplete", 1)
    return outcome
