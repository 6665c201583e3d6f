"""Where sessions and kept contents live: a private folder, with no index to fall out of date.

docs/session-format.md has its layout.
"""

import fcntl
import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mini_agent.errors import HistoryError, SessionError
from mini_agent.folders import state_folder
from mini_agent.history.blobs import Blobs
from mini_agent.history.key_marks import KeyMarks
from mini_agent.workspace.walk import remove_tree, walk

if TYPE_CHECKING:
    from mini_agent.history.pruning import Pruned

MAX_COPIES_BYTES = 4 * 1024 * 1024 * 1024
PENDING = "call"
"""In a workspace's copy, the file that describes a call in progress, or a killed one."""
_HEADER_BYTES = 100


class Store:
    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(folder or state_folder()).absolute()
        self.blobs = Blobs(self.folder / "blobs")

    @property
    def keys(self) -> KeyMarks:
        return KeyMarks(self.folder / "keys")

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

    def new_attempt(self, workspace: str, session: Path | None) -> Path:
        name = f"{_attempt_prefix(session)}-{os.urandom(8).hex()}.jsonl"
        return self.private_folder("attempts", _key(workspace)) / name

    def attempts(self, workspace: str, session: Path | None) -> list[Path]:
        """The runs that never reached a session: those meant for `session`, or else all."""
        pattern = f"{_attempt_prefix(session)}-*.jsonl" if session else "*.jsonl"
        return list((self.folder / "attempts" / _key(workspace)).glob(pattern))

    def has_sessions(self, workspace: str) -> bool:
        return (self.folder / "sessions" / _key(workspace)).is_dir()

    def copy_folder(self, workspace: str) -> Path:
        return self.folder / "copies" / _key(workspace)

    def git_folder(self, session: Path) -> Path:
        """Where a session's private copies of git, and its bundles, are kept."""
        return self.folder / "git" / _key(os.path.realpath(session))

    def copies_with_pending_calls(self) -> list[Path]:
        return list(filter(has_pending_call, self.folder.glob("copies/*")))

    @contextmanager
    def using_copy(self, folder: Path, *, wait: bool = True) -> Iterator[None]:
        """Have a workspace's copy to ourselves, and create its folder if need be."""
        if not folder.is_dir():
            self.private_folder("copies", folder.name)
        with _locked(folder, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB):
            yield

    def trim_copies(self, sparing: Path) -> None:
        """Other workspaces' copies are a cache. Past its limit, the least recently used go."""
        room = MAX_COPIES_BYTES
        others = [folder for folder in sparing.parent.iterdir() if folder != sparing]
        for folder in sorted(others, key=_last_used, reverse=True):
            room -= _size_of(str(folder))
            if room >= 0:
                continue
            with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if not has_pending_call(folder):  # guard: endless-cache
                    for path in folder.iterdir():
                        remove_tree(str(path))

    def size(self) -> int:
        return _size_of(str(self.folder))

    @contextmanager
    def locked(self, operation: int = fcntl.LOCK_SH) -> Iterator[None]:
        """Runs share this lock. They keep contents before any session names them."""
        with _locked(self.private_folder("blobs"), operation):
            yield

    def prune(self, days: float) -> "Pruned":
        """Remove every workspace's older sessions, and the contents that only they name."""
        from mini_agent.history.pruning import prune

        return prune(self, days)


@contextmanager
def _locked(folder: str | Path, operation: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def has_pending_call(copy_folder: Path) -> bool:
    with suppress(OSError), open(f"{copy_folder}/{PENDING}", "rb", buffering=0) as file:
        return file.read(1) == b"{"
    return False


def _last_used(copy_folder: Path) -> float:
    with suppress(OSError):
        return os.path.getmtime(copy_folder / PENDING)
    return 0


def _size_of(folder: str) -> int:
    size = 0
    for _, entry in walk(folder):
        if entry.is_file(follow_symlinks=False):
            with suppress(OSError):
                size += entry.stat().st_size
    return size


def _attempt_prefix(session: Path | None) -> str:
    return _key(os.path.realpath(session)) if session else "run"


def _key(path: str) -> str:
    name = re.sub(r"[^\w-]", "_", os.path.basename(path), flags=re.ASCII)[:40]
    return f"{name}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
