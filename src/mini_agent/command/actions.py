"""The actions that need no key. The chat's commands call the same functions."""

import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from mini_agent.command.streams import Streams
from mini_agent.command.workbench import Workbench, make_boundary
from mini_agent.errors import HistoryError, SessionError
from mini_agent.history import Store, session_diff, undo_last_run
from mini_agent.history.recovery import recover
from mini_agent.history.scanner import Scanner
from mini_agent.history.store import summarize
from mini_agent.session import MemorySession, read_records
from mini_agent.session_format import Note
from mini_agent.terminal import transcript
from mini_agent.terminal.lines import Line, count, diff_block, is_terminal, one_line
from mini_agent.tools.boundary import Boundary
from mini_agent.unattended import Outcome


def existing_session(options: Namespace, store: Store) -> Path:
    path = Path(options.session).absolute() if options.session else store.latest(options.workspace)
    if not path.exists():
        raise SessionError(f"there is no session at {path}")
    return path


def list_sessions(options: Namespace, store: Store, streams: Streams) -> Outcome:
    lines = []
    for summary in map(summarize, store.sessions(options.workspace)):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.modified))
        lines.append(Line(f"{when}  {one_line(summary.outcome):12}  {one_line(summary.task, 60)}"))
        lines.append(Line(f"    {summary.path}", "dim"))
        if streams.json:
            streams.json.line(
                "session",
                path=str(summary.path),
                time=when,
                task=summary.task,
                outcome=summary.outcome,
            )
    notice = (
        f"the store holds {store.size() / 1e6:,.1f} MB in all; --prune DAYS clears old sessions"
    )
    return _done(
        streams.print(lines),
        notices=[notice] if lines else ["this workspace has no sessions", notice],
    )


def show(options: Namespace, store: Store, streams: Streams) -> Outcome:
    path = existing_session(options, store)
    return _done(streams.print(transcript(read_records(path), store.blobs)), session=path)


def prune(options: Namespace, store: Store) -> Outcome:
    pruned = store.prune(options.prune)
    sessions, freed = count(pruned.sessions, "session"), pruned.freed_bytes / 1e6
    text = f"Removed {sessions} from all workspaces, and freed {freed:,.1f} MB."
    busy = "a run is in progress, so kept file contents stay until the next --prune"
    return _done(text, notices=[] if pruned.swept else [busy])


async def print_diff(options: Namespace, store: Store, streams: Streams) -> Outcome:
    path = existing_session(options, store)
    notes = (record for record in read_records(path) if isinstance(record, Note))
    outcome = await diff(notes, make_boundary(options, path), store, utf8_only=bool(streams.json))
    outcome.session = str(path)
    if not streams.json:
        patch, outcome.text = outcome.text, ""
        # A terminal gets what is safe to look at; anything else gets the bytes that git needs.
        if is_terminal(sys.stdout):  # guard: terminal-codes
            streams.print(diff_block(patch, None, "") if patch else ())
        else:
            streams.write(patch.encode(errors="surrogateescape"))
    return outcome


async def diff(
    notes: Iterable[Note], boundary: Boundary, store: Store, *, utf8_only: bool = False
) -> Outcome:
    # Recovery works on a copy: looking at a session must not change it.
    copy = MemorySession()
    copy.notes += notes
    if not any(note.kind == "run_start" for note in copy.notes):
        raise HistoryError("this session has no tracked run, so its changes are not known")
    with store.locked():
        await recover(copy, Scanner(boundary, store.blobs), store)
        found = session_diff(copy.notes, store.blobs, utf8_only=utf8_only)
    notices = [f"not covered: {gap}" for gap in found.not_covered]
    notices += [f"the patch for {path} includes edits made between calls" for path in found.mixed]
    outcome = _done(found.patch.decode(errors="surrogateescape"), notices=notices)
    outcome.files_changed, outcome.not_covered = found.paths, found.not_covered
    if not found.patch:
        outcome.notices.append("no changes")
    return outcome


async def undo(bench: Workbench) -> Outcome:
    if bench.tracker is None:
        raise HistoryError("changes are not tracked under --no-session")
    undone = await undo_last_run(bench.tracker)
    lines = [f"Undid run {undone.run}: {count(len(undone.paths), 'file')} had changed."]
    lines += (f"  {one_line(path, 400)}" for path in undone.paths)
    lines += (f"  {one_line(path, 400)}/ is now in {to}" for path, to in undone.caches.items())
    if not undone.paths and undone.run > 1:
        lines.append("Undo again to take back the run before it.")
    if undone.patch:
        redo = shlex.join(["git", "-C", bench.boundary.root, "apply", undone.patch])
        lines.append(f"To bring the changes back: {redo}")
    outcome = _done("\n".join(lines), session=bench.path)
    outcome.files_changed, outcome.not_covered = undone.paths, undone.not_covered
    outcome.notices += (f"left alone: {path}" for path in undone.left_alone)
    outcome.notices += (f"not covered, so not put back: {gap}" for gap in undone.not_covered)
    if undone.not_covered:  # guard: uncovered-change
        outcome.end("incomplete", 1)
    return outcome


def _done(text: str, *, session: Path | None = None, notices: Iterable[str] = ()) -> Outcome:
    return Outcome(
        "complete", 0, text, session=str(session) if session else None, notices=list(notices)
    )
