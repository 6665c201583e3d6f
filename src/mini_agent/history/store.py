"""Where sessions and kept contents live: a private folder, with no index to fall out of date.

docs/session-format.md has its layout.
"""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mini_agent.errors import HistoryError, SessionError, ToolError
from mini_agent.folders import state_folder
from mini_agent.history.blobs import Blobs
from mini_agent.notes import RunEnded, RunStarted, UndoEnded
from mini_agent.session import try_lock
from mini_agent.session_format import Record, decode_record, parse_object
from mini_agent.types import UserMessage
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.walk import walk

_HEADER_BYTES = 100
_PEEK_BYTES = 256 * 1024
_DIGEST = re.compile(rb'"([0-9a-f]{64})"')
_BASELINE = re.compile(rb'"baseline": ?"([0-9a-f]{64})"')


@dataclass(frozen=True)
class SessionSummary:
    path: Path
    modified: float
    task: str
    outcome: str


@dataclass(frozen=True)
class Pruned:
    """`swept` is false if a run in progress kept the contents from being cleared."""

    sessions: int
    freed_bytes: int
    swept: bool


class Store:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(folder or state_folder()).absolute()
        self.blobs = Blobs(self.folder / "blobs")

    def private_folder(self, *names: str) -> Path:
        """Create a folder in the store, and those above it, for this user alone."""
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            for depth in range(len(names) + 1):
                folder = self.folder.joinpath(*names[:depth])
                folder.mkdir(exist_ok=True)
                folder.chmod(0o700)  # guard: readable-store
        except OSError as error:  # guard: unusable-store
            raise HistoryError(
                f"cannot use the store {self.folder}: {error.strerror}. XDG_STATE_HOME moves it, "
                "and --no-session does without it"
            ) from error
        return folder

    def new_session(self, workspace: str) -> Path:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.jsonl"
        return self.private_folder("sessions", _key(workspace)) / name

    def adopt(self, workspace: str, session: Path) -> None:
        """Link to a session kept elsewhere, so that it is listed and its contents are kept."""
        real = session.resolve()
        folder = self.private_folder("sessions", _key(workspace))
        if real.parent != folder.resolve():
            with suppress(FileExistsError):
                (folder / f"{_key(str(real))}.jsonl").symlink_to(real)

    def sessions(self, workspace: str) -> list[Path]:
        """This workspace's sessions, the one last written to first, and empty ones last."""
        ranks: dict[Path, tuple[bool, int]] = {}
        for path in (self.folder / "sessions" / _key(workspace)).glob("*.jsonl"):
            with suppress(OSError):
                status = path.stat()
                ranks[path.resolve()] = status.st_size > _HEADER_BYTES, status.st_mtime_ns
        return sorted(ranks, key=lambda path: (ranks[path], path), reverse=True)

    def latest(self, workspace: str) -> Path:
        if sessions := self.sessions(workspace):
            return sessions[0]
        raise HistoryError(f"no session has been recorded for the workspace {workspace}")

    def find(self, workspace: str, named: Path | None) -> Path:
        """The session that was named, which must exist; or else the workspace's latest."""
        path = named or self.latest(workspace)
        if not path.exists():
            raise SessionError(f"there is no session at {path}")
        return path

    def size(self) -> int:
        size = 0
        for _, entry in walk(str(self.folder)):
            if entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    size += entry.stat().st_size
        return size

    @contextmanager
    def locked(self, operation: int = fcntl.LOCK_SH) -> Iterator[None]:
        """Runs share this lock. They keep contents before any session names them."""
        descriptor = os.open(self.private_folder("blobs"), os.O_RDONLY)
        try:
            fcntl.flock(descriptor, operation)
            yield
        finally:
            os.close(descriptor)

    def prune(self, days: float) -> Pruned:
        """Remove every workspace's sessions that are older, and the contents that only they name.

        A session kept elsewhere is the user's: it stays, and so do its contents.
        """
        size, removed, cutoff = self.size(), 0, time.time() - days * 86_400
        for path in self.folder.glob("sessions/*/*.jsonl"):
            if not path.is_file():
                path.unlink(missing_ok=True)
            elif not path.is_symlink() and path.stat().st_mtime < cutoff:
                with path.open("rb") as file:
                    if not try_lock(file.fileno()):  # guard: prune-in-use
                        continue
                    path.unlink()
                removed += 1
        for shelf in self.folder.glob("removed/*"):
            if shelf.stat().st_mtime < cutoff:
                shutil.rmtree(shelf, ignore_errors=True)
        swept = True
        try:
            with self.locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                self._sweep()
        except BlockingIOError:  # guard: prune-in-use
            swept = False
        return Pruned(removed, max(size - self.size(), 0), swept)

    def _sweep(self) -> None:
        """Digests are found by their shape, so a damaged or newer session keeps its contents."""
        named: set[bytes] = set()
        baselines: set[bytes] = set()
        for path in self.folder.glob("sessions/*/*.jsonl"):
            with path.open("rb") as file:
                for line in file:
                    named.update(_DIGEST.findall(line))
                    baselines.update(_BASELINE.findall(line))
        for digest in baselines:
            with suppress(HistoryError):
                named.update(_DIGEST.findall(self.blobs.read(digest.decode())))
        for path in [*self.blobs, *self.folder.glob("alive/*")]:
            if os.fsencode(path.name) in named:  # guard: prune-in-use
                continue
            path.unlink()


def summarize(path: Path) -> SessionSummary:
    """Read only the two ends of a session, however long it is."""
    try:
        with open_regular(str(path)) as file:
            status = os.fstat(file.fileno())
            head = file.read(_PEEK_BYTES)
            file.seek(max(status.st_size - _PEEK_BYTES, 0))
            tail = file.read(_PEEK_BYTES)
    except (OSError, ToolError):
        return SessionSummary(path, 0, "", "unreadable")
    task = ""
    match _first_record(head.splitlines(), rb'"run_start"|"role": ?"user"'):
        case RunStarted(task=task) | UserMessage(content=task):
            pass
    match _first_record(reversed(tail.splitlines()), rb'"(run_start|run_end|undo_end)"'):
        case RunEnded(stop_reason=outcome):
            pass
        case UndoEnded():
            outcome = "undone"
        case _:
            outcome = "unfinished"
    return SessionSummary(path, status.st_mtime, task, outcome)


def _first_record(lines: Iterable[bytes], mark: bytes) -> Record | None:
    """Only lines that open with `mark` are parsed. One that was cut at either end is passed by."""
    for line in lines:
        if re.search(mark, line[:100]):
            with suppress(ValueError):
                return decode_record(parse_object(line))
    return None


def _key(path: str) -> str:
    name = re.sub(r"[^\w-]", "_", os.path.basename(path), flags=re.ASCII)[:40]
    return f"{name}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
