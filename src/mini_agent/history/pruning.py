"""Removing old sessions, and whatever only they needed."""

import fcntl
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mini_agent.errors import HistoryError
from mini_agent.history.blobs import BLOCK_LIST
from mini_agent.history.mirror import TABLE
from mini_agent.history.pending import PendingFile
from mini_agent.history.store import Store
from mini_agent.session import try_lock
from mini_agent.workspace.walk import remove_tree

_DIGEST = re.compile(rb'"([0-9a-f]{64})"')
_BASELINE = re.compile(rb'"baseline": ?"([0-9a-f]{64})"')


@dataclass(frozen=True)
class Pruned:
    """`swept` is false if a run in progress kept the contents from being cleared."""

    sessions: int
    freed_bytes: int
    swept: bool


def prune(store: Store, days: float) -> Pruned:
    """A session kept elsewhere is the user's: it stays, and so do its contents."""
    size = store.size()
    cutoff = time.time() - days * 86_400
    removed = sum(
        _remove_if_older(path, cutoff) for path in store.folder.glob("sessions/*/*.jsonl")
    )
    for attempt in store.folder.glob("attempts/*/*.jsonl"):
        _remove_if_older(attempt, cutoff)
    swept = True
    try:
        with store.locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            _sweep(store, cutoff)
    except BlockingIOError:  # guard: prune-in-use
        swept = False
    return Pruned(removed, max(size - store.size(), 0), swept)


def _remove_if_older(path: Path, cutoff: float) -> bool:
    if not path.is_file():
        path.unlink(missing_ok=True)
        return False
    if path.is_symlink() or path.stat().st_mtime >= cutoff:
        return False
    with path.open("rb") as file:
        if not try_lock(file.fileno()):  # guard: prune-in-use
            return False
        path.unlink()
    return True


def _sweep(store: Store, cutoff: float) -> None:
    """Digests are found by their shape, so a damaged or newer session keeps its contents."""
    named: set[str] = set()
    baselines: set[bytes] = set()

    def take_names_from(path: Path) -> None:
        with suppress(FileNotFoundError), path.open("rb") as file:
            for line in file:
                named.update(map(bytes.decode, _DIGEST.findall(line)))
                baselines.update(_BASELINE.findall(line))

    sessions = list(store.folder.glob("sessions/*/*.jsonl"))
    for path in sessions:
        take_names_from(path)
    for folder in set(store.folder.glob("git/*")).difference(map(store.git_folder, sessions)):
        remove_tree(str(folder))
    for path in store.folder.glob("killed/*"):
        if path.name in named:
            take_names_from(path)
    for folder in store.folder.glob("copies/*"):
        if _awaits_settling(folder, named):  # guard: prune-in-use
            take_names_from(folder / TABLE)
        else:
            remove_tree(str(folder))
    for digest in baselines:
        with suppress(HistoryError):
            named.update(map(bytes.decode, _DIGEST.findall(store.blobs.read(digest.decode()))))

    blobs = list(store.blobs)
    for path in blobs:
        if path.suffix == BLOCK_LIST and path.stem in named:  # guard: prune-in-use
            named.update([path.name, *store.blobs.parts(path.stem)])
    for path in [*blobs, *store.folder.glob("alive/*"), *store.folder.glob("killed/*")]:
        if path.name in named:  # guard: prune-in-use
            continue
        path.unlink()
    # Format 1 did not name its shelves in the session, so their age counts as well.
    for shelf in store.folder.glob("removed/*"):
        if shelf.name not in named and shelf.stat().st_mtime < cutoff:
            remove_tree(str(shelf))


def _awaits_settling(folder: Path, named: set[str]) -> bool:
    left_behind = PendingFile(folder).read()
    return left_behind is not None and left_behind[0].id in named
