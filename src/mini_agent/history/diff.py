"""A session's net change: a patch, and the names of what the patch does not carry."""

from collections.abc import Iterable
from dataclasses import dataclass

from mini_agent.entries import Change
from mini_agent.errors import HistoryError
from mini_agent.history.blobs import Blobs
from mini_agent.history.changes import is_in_patch, read_runs, unfinished_call
from mini_agent.history.patch import make_patch
from mini_agent.history.store import Store
from mini_agent.notes import RunStarted
from mini_agent.types import Note
from mini_agent.workspace.boundary import Boundary


@dataclass(frozen=True)
class Diff:
    """`ignored` changed too, but is not in the patch. `not_covered` is beyond undo.

    `mixed` lists the files whose part of the patch holds others' edits too.
    """

    patch: bytes
    paths: list[str]
    ignored: list[str]
    not_covered: list[str]
    mixed: list[str]


def session_diff(notes: Iterable[Note], blobs: Blobs, *, utf8_only: bool = False) -> Diff:
    """Runs that were undone are left out. With `utf8_only`, other text is treated as binary."""
    runs = [run for run in read_runs(notes) if not run.is_undone]
    changes: list[Change] = []
    for run in runs:
        for steps in run.net().values():
            changes += steps if is_in_patch(steps) else ()
    # git takes a patch's paths from the top of the repository, wherever it is applied.
    prefix = runs[-1].prefix if runs else ""
    patch = make_patch(changes, blobs, prefix=prefix, utf8_only=utf8_only)
    summaries = [run.summary() for run in runs]
    ignored = sorted({path for summary in summaries for path in summary.ignored})
    not_covered = list(dict.fromkeys(gap for summary in summaries for gap in summary.not_covered))
    return Diff(patch.data, patch.paths, ignored, not_covered, patch.mixed)


async def diff_of_session(
    notes: list[Note], boundary: Boundary, store: Store, *, utf8_only: bool
) -> Diff:
    """`session_diff`, with the changes of a call that was killed. The session is not changed."""
    if not any(isinstance(note, RunStarted) for note in notes):
        raise HistoryError("this session has no tracked run, so its changes are not known")
    with store.locked():
        notes = await with_killed_call(notes, boundary, store)
        return session_diff(notes, store.blobs, utf8_only=utf8_only)


async def with_killed_call(notes: list[Note], boundary: Boundary, store: Store) -> list[Note]:
    """The caller must hold the store's lock."""
    if call := unfinished_call(notes):  # guard: killed-mid-change
        from mini_agent.history.recovery import look_up_without_waiting

        return [*notes, await look_up_without_waiting(call, notes, boundary, store)]
    return notes
