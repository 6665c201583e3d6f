"""Sessions: the history in memory, and the append-only file that outlives the process.

A message is on disk before `append` returns. One process holds a file at a time. A crash can leave
two things to mend: a torn last line, which opening sets aside, and calls for `close_calls`.
"""

import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, Self

from mini_agent.errors import SessionError
from mini_agent.notes import TornRecord
from mini_agent.session_format import (
    Record,
    RecordReader,
    encode_header,
    encode_message,
    encode_note,
    messages_in,
)
from mini_agent.types import (
    AssistantMessage,
    Message,
    Note,
    Session,
    ToolCall,
    ToolMessage,
    ToolResult,
)

NOT_RUN = ToolResult(
    "Cancelled: the run was aborted first, so this call was not run.", True, "not_run"
)
OUTCOME_UNKNOWN = ToolResult(
    "Interrupted, outcome unknown: the run was aborted during this call, which may have been "
    "cancelled part way. Check the state before you repeat it.",
    True,
    "interrupted",
)


def open_calls(messages: Sequence[Message]) -> Sequence[ToolCall]:
    """The newest reply's calls that have no result."""
    for answered, message in enumerate(reversed(messages)):
        if not isinstance(message, ToolMessage):
            return message.tool_calls[answered:] if isinstance(message, AssistantMessage) else ()
    return ()


def close_calls(session: Session, *, first_may_have_run: bool) -> None:
    """Answer the open calls. Calls run in order, so only the first can have started."""
    for position, call in enumerate(open_calls(session.messages)):
        result = OUTCOME_UNKNOWN if first_may_have_run and position == 0 else NOT_RUN
        session.append(result.answering(call))


class MemorySession:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.notes: list[Note] = []

    def append(self, message: Message) -> None:
        self.messages.append(message)

    def note(self, note: Note, /) -> None:
        self.notes.append(note)


class FileSession(MemorySession):
    """Creates or resumes `path`, and holds its lock until it is closed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self.path = Path(path).absolute()
        self._failure: SessionError | None = None
        with ExitStack() as on_failure, _translated(self.path, "open"):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = on_failure.enter_context(_open(self.path, os.O_RDWR | os.O_CREAT))
            if not try_lock(self._file.fileno()):  # guard: shared-session
                raise SessionError(f"{self.path} is in use by another process")
            self._load()
            on_failure.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def append(self, message: Message) -> None:
        self._write(encode_message(message), sync=True)
        super().append(message)

    def note(self, note: Note, /) -> None:
        """Written at once, so it survives a kill; synced to disk with the next message."""
        self._write(encode_note(note))
        super().note(note)

    def _load(self) -> None:
        reader = RecordReader(self._file, self.path)
        for record in reader:
            if isinstance(record, Note):
                self.notes.append(record)
            else:
                self.messages.append(record)
        descriptor = self._file.fileno()
        end = self._file.tell() - len(reader.fragment)
        self.was_torn = bool(reader.fragment)
        if self.was_torn:  # guard: torn-record
            os.ftruncate(descriptor, end)
        if not reader.has_header:
            os.chmod(descriptor, 0o600)
            self._write(encode_header())
        elif os.pread(descriptor, 1, end - 1) != b"\n":
            self._write(b"\n")
        if self.was_torn:
            # Moved into a record of its own: every line stays JSON, and an audit loses nothing.
            self.note(TornRecord(reader.fragment.decode(errors="replace")))

    def _write(self, data: bytes, *, sync: bool = False) -> None:
        # A record after a half-written one would turn a torn tail into damage in the middle.
        if self._failure:  # guard: full-disk
            raise self._failure
        try:
            with _translated(self.path, "write"):
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(self._file.fileno(), rest) :]
                if sync:
                    os.fsync(self._file.fileno())
        except SessionError as error:  # guard: full-disk
            self._failure = error
            raise


def read_records(path: str | os.PathLike[str], *, with_notes: bool = True) -> Iterator[Record]:
    """Stream a session's messages and notes, without locking or changing the file."""
    with _translated(path, "read"), _open(path, os.O_RDONLY) as file:
        yield from RecordReader(file, path, with_notes=with_notes)


def load_session(path: str | os.PathLike[str]) -> list[Message]:
    """The messages as recorded. A session that does not exist yet has none."""
    return messages_in(read_records(path, with_notes=False)) if os.path.lexists(path) else []


def try_lock(descriptor: int) -> bool:
    """The kernel drops this lock when its holder dies, and commands do not inherit it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open(path: str | os.PathLike[str], flags: int) -> BinaryIO:
    descriptor = os.open(path, flags | os.O_APPEND | os.O_NONBLOCK, 0o600)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):  # guard: foreign-session
        os.close(descriptor)
        raise SessionError(f"{path} is not a regular file, so it cannot be a session")
    return os.fdopen(descriptor, "rb")


@contextmanager
def _translated(path: str | os.PathLike[str], verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SessionError(f"cannot {verb} the session {path}: {error.strerror}") from error
