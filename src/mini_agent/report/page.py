"""The page: the verdict, then the net diff, then each step. It has no script and loads nothing."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mini_agent.entries import Change
from mini_agent.errors import HistoryError
from mini_agent.history.changes import read_runs
from mini_agent.history.diff import session_diff, with_killed_call
from mini_agent.history.key_marks import KeyMarks
from mini_agent.history.patch import make_patch
from mini_agent.history.store import Store
from mini_agent.notes import FilesChanged
from mini_agent.report.diffs import FileDiff, split_patch
from mini_agent.report.markup import as_text, shortened
from mini_agent.report.review import (
    Run,
    Step,
    concerns_about_changes,
    listed_in,
    permissions_of,
    read_review,
)
from mini_agent.session import read_records
from mini_agent.terminal.lines import count, describe_cost, describe_usage, one_line
from mini_agent.types import Note
from mini_agent.workspace.boundary import Boundary

# The steps share this many characters, and so do the files of the net diff. That keeps a long
# session quick to open.
_ROOM = 4_000_000
_LEAST_ROOM = 1000
_MAX_OPEN_LINES = 1500
_MAX_CONCERNS = 50
_MAX_FILES_IN_STEP = 20
_ENDINGS = {
    "complete": "Complete",
    "check_failed": "The check failed",
    "schema_failed": "The answer did not fit the schema",
    "protected_changed": "A protected path changed",
    "diverged": "The replay diverged",
    "max_turns": "Out of turns",
    "token_budget": "Out of tokens",
    "cost_limit": "Stopped at the cost limit",
    "time_limit": "Out of time",
    "aborted": "Interrupted",
    "error": "Failed",
}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""


async def report_of(session: Path, boundary: Boundary, store: Store) -> str:
    records = list(read_records(session))
    notes = [record for record in records if isinstance(record, Note)]
    with store.locked():
        found = await with_killed_call(notes, boundary, store)
        keys = store.keys
        changes = (c for note in found if isinstance(note, FilesChanged) for c in note.changes)
        keys.recognise("\n".join(change.path for change in changes))  # guard: key-in-report
        runs, tally = read_review([*records, *found[len(notes) :]])
        if not runs:
            raise HistoryError(f"the session {session} is empty")
        page = _Page(runs, found, store, keys)
        return "\n".join(page.parts(f"{session.name} · In all: {tally}"))


@dataclass
class _Page:
    runs: list[Run]
    notes: list[Note]
    store: Store
    keys: KeyMarks

    def __post_init__(self) -> None:
        tracked = [run for run in self.runs if run.start]
        for run, recorded in zip(tracked, read_runs(self.notes), strict=True):
            run.concerns |= dict.fromkeys(concerns_about_changes(recorded))
            run.is_undone = recorded.is_undone

    def parts(self, footer: str) -> Iterator[str]:
        # The diffs come first, because they may teach us a key that the rest has to hide.
        changes = list(self._net_diff())
        steps = list(self._steps())
        last = self.runs[-1]
        yield f"{_HEAD}<title>{as_text(_ending(last))}: {as_text(one_line(last.task, 80))}</title>"
        yield f"<style>{Path(__file__).with_name('style.css').read_text()}</style><main>"
        yield from self._verdict(last)
        yield from self._concerns()
        yield from self._earlier_runs()
        yield from (*changes, *steps)
        yield f"<footer>{as_text(footer)}</footer></main></html>"

    def _verdict(self, run: Run) -> Iterator[str]:
        is_good = run.end is not None and run.end.exit_code == 0
        yield f'<header class="{"good" if is_good else "bad"}">'
        yield f"<h1>{as_text(self._outcome(run))}</h1><dl>"
        task = run.task or next((r.task for r in reversed(self.runs) if r.task), "")
        facts = {"Task": shortened(task, 2000)}
        facts["Said during the run"] = shortened("\n".join(run.remarks), 2000)
        facts |= {"Check": _check(run), "Cost": _cost(run)}
        facts["Allowed to"] = "; ".join(permissions_of(run))
        facts["Protected"] = listed_in(run, "protect")
        facts["Hosts reached"] = ", ".join(run.hosts)
        facts["Error"] = (run.end and run.end.error) or ""
        facts["Commits"] = "\n".join(run.end.how_to_take if run.end else ())
        if run.start:
            where = (run.start.model, run.start.time[:16].replace("T", " ") + " UTC")
            facts["Run"] = " · ".join(filter(None, (*where, run.start.workspace)))
        facts["The model says"] = shortened(run.last_words, 2000)
        for name, value in facts.items():
            if value:
                yield f"<dt>{name}</dt><dd>{as_text(value)}</dd>"
        yield "</dl></header>"

    def _outcome(self, run: Run) -> str:
        code = f" (exit {run.end.exit_code})" if run.end and run.end.exit_code is not None else ""
        return _ending(run) + code + (", and then undone" if run.is_undone else "")

    def _concerns(self) -> Iterator[str]:
        concerns: list[str] = []
        for number, run in reversed(list(enumerate(self.runs, 1))):
            label = f"Run {number}: " if len(self.runs) > 1 else ""
            options = run.start.options if run.start else {}
            unconfined = ["Commands ran without the sandbox"] if options.get("no_sandbox") else []
            concerns += (label + text for text in (*unconfined, *run.concerns))
        # What was turned down comes last, so that a flood of it cannot bury the rest.
        concerns += (text for run in reversed(self.runs) for text in run.turned_down)
        yield f'<section class="{"concerns" if concerns else ""}"><h2>Worth a look</h2>'
        if not concerns:
            yield "<p>Nothing: no denial, no change outside the patch and no change to tests.</p>"
        items = [f"<li>{as_text(text)}</li>" for text in concerns]
        yield f"<ul>{''.join(items[:_MAX_CONCERNS])}</ul>"
        if rest := items[_MAX_CONCERNS:]:
            yield f"<details><summary>{len(rest):,} more</summary>"
            yield f"<ul>{''.join(rest)}</ul></details>"
        yield "</section>"

    def _earlier_runs(self) -> Iterator[str]:
        if len(self.runs) == 1:
            return
        yield "<section><h2>Earlier runs</h2><ol>"
        for run in self.runs[:-1]:
            allowed = f"allowed to {'; '.join(permissions_of(run))}"
            facts = " · ".join([self._outcome(run), _check(run), _cost(run), allowed])
            yield f"<li>{as_text(one_line(run.task))}<br><small>{as_text(facts)}</small></li>"
        yield "</ol></section>"

    def _net_diff(self) -> Iterator[str]:
        yield "<section><h2>Net change</h2>"
        try:
            files = list(split_patch(session_diff(self.notes, self.store.blobs).patch, self.keys))
        except HistoryError as error:
            yield f"<p>It cannot be shown: {as_text(error)}</p></section>"
            return
        if not files:
            is_known = any(run.start for run in self.runs)
            yield f"<p>{'The patch is empty.' if is_known else 'Changes were not tracked.'}</p>"
        lines_so_far = 0
        for file in files:
            lines_so_far += len(file.lines)
            state = " open" if lines_so_far <= _MAX_OPEN_LINES else ""
            body = file.html(max(_ROOM // len(files), _LEAST_ROOM))
            yield f"<details{state}><summary>{_label(file)}</summary>{body}</details>"
        yield "</section>"

    def _steps(self) -> Iterator[str]:
        total = sum(len(run.steps) for run in self.runs)
        room = max(_ROOM // (total or 1), _LEAST_ROOM)
        yield '<section class="steps"><h2>Steps</h2>'
        for number, run in enumerate(self.runs, 1):
            if len(self.runs) > 1:
                yield f"<h3>Run {number}</h3>"
            yield from (self._step(step, room) for step in run.steps)
        yield "</section>"

    def _step(self, step: Step, room: int) -> str:
        body = list(self._diffs_of(step, room))
        changed = f"<small>{count(len(_files_of(step)), 'file')}</small>" if body else ""
        texts = [_arguments(step, has_diff=bool(body)), step.output]
        shown = "".join(f"<pre>{as_text(shortened(text, room))}</pre>" for text in texts if text)
        mark = f'<span class="bad">{step.mark}</span>' if step.mark else ""
        title = as_text(one_line(shortened(step.title, 1000), 200))
        summary = f"<b>{as_text(step.actor[:64])}</b><code>{title}</code>{changed}{mark}"
        return f"<details><summary>{summary}</summary>{shown}{''.join(body)}</details>"

    def _diffs_of(self, step: Step, room: int) -> Iterator[str]:
        changes = sorted(_files_of(step), key=lambda change: not change.in_patch)
        for change in changes[:_MAX_FILES_IN_STEP]:
            files = []
            with suppress(HistoryError):
                files = list(split_patch(make_patch([change], self.store.blobs).data, self.keys))
            for file in files:
                yield f"<h4>{_label(file)}</h4>{file.html(room // min(len(changes), 4))}"
            if not files:
                why = (
                    "its contents are not in the store" if change.in_patch else "outside the patch"
                )
                yield f"<h4><code>{as_text(change.path)}</code><small>{why}</small></h4>"
        if len(changes) > _MAX_FILES_IN_STEP:
            yield f"<h4>and {count(len(changes) - _MAX_FILES_IN_STEP, 'more file')}</h4>"


def _files_of(step: Step) -> list[Change]:
    return [c for c in step.changes if not c.is_folder_only and c.before != c.after]


def _label(file: FileDiff) -> str:
    return f"<code>{as_text(file.path)}</code><small>{file.note}</small><span>{file.counts}</span>"


def _arguments(step: Step, *, has_diff: bool) -> str:
    """In full, since the step's title is cut. A diff says more than the text that made it."""
    if step.call is None or not isinstance(step.call.input, dict):
        return ""
    left_out = ("content", "old_text", "new_text") if has_diff else ()
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
        for name, value in step.call.input.items()
        if name not in left_out
    )


def _ending(run: Run) -> str:
    if run.end is None:
        return "Unfinished: killed, or still going" if run.start else "No outcome was recorded"
    return _ENDINGS.get(run.end.stop_reason, run.end.stop_reason)


def _check(run: Run) -> str:
    if run.check:
        verdict = "passed" if run.check.passed else f"failed ({run.check.status})"
        return f"{run.check.command}: {verdict}"
    command = run.start.options.get("check") if run.start else None
    return f"{command}: never ran" if command else "none: the outcome is the model's own word"


def _cost(run: Run) -> str:
    cost = run.tally.cost
    facts = ["price unknown" if cost is None else f"about {describe_cost(cost)}"]
    facts.append(describe_usage(run.tally.turns, run.tally.usage))
    if run.end and run.end.duration_s is not None:
        facts.append(f"{run.end.duration_s:,.1f} s")
    return " · ".join(facts)
