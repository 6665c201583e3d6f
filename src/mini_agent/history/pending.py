"""The call that is in progress in a workspace, on disk, so that its changes outlive a kill.

The file does three jobs. It says what the second look needs to know. It is touched for as long
as the call runs, so after a kill its time says when the agent died. And it is padded, so that
there is room to record the call even if the call fills the disk.
"""

import asyncio
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mini_agent.entries import Digest, Name, State, WorkspacePath
from mini_agent.history.blobs import keeping_in
from mini_agent.history.store import PENDING, has_pending_call
from mini_agent.session_format import adapter_for

RESERVE_BYTES = 256 * 1024
_HEARTBEAT_SECONDS = 0.05


@dataclass(frozen=True)
class PendingCall:
    """The first look is either `named`, for a tool that names its paths, or a mirror's `edition`.

    `records` are the run's own files. `open_repositories` has the inode of each `.git` that even
    a confined call can change. `started` is in the nanoseconds of file times.
    """

    call_id: str
    workspace: Name
    records: list[Name]
    is_confined: bool
    named: dict[WorkspacePath, State] | None = None
    edition: str | None = None
    root_state: State = None
    git_parts: list[Name] = field(default_factory=list)
    open_repositories: list[int] = field(default_factory=list)
    started: int = 0
    id: Digest = field(default_factory=lambda: os.urandom(32).hex())


class PendingFile:
    """Its first line is the call, and is empty between calls. Making a file each time is slower."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = str(folder / PENDING)
        self._length = 0

    def write(self, call: PendingCall) -> PendingCall:
        """Returns `call` with the time at which it started."""
        with keeping_in(self._folder), self._opened() as descriptor:
            os.utime(descriptor)
            status = os.fstat(descriptor)
            call = replace(call, started=status.st_mtime_ns)
            line = adapter_for(PendingCall).serializer.to_json(call) + b"\n"
            self._length = len(line)
            needs_reserve = call.named is None and status.st_size < RESERVE_BYTES
            data = line.ljust(RESERVE_BYTES) if needs_reserve else line
            if os.pwrite(descriptor, data, 0) < len(data):  # guard: full-disk
                os.ftruncate(descriptor, 0)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return call

    def read(self) -> tuple[PendingCall, int] | None:
        """The call that was left behind, if any, and when its agent was last alive."""
        if not has_pending_call(self._folder):
            return None
        # If the line does not parse, the agent died while writing it, before the call began.
        with suppress(ValueError), open(self._path, "rb") as file:
            line = file.readline()
            self._length = len(line)
            return adapter_for(PendingCall).validate_json(line), os.fstat(file.fileno()).st_mtime_ns
        return None

    async def keep_touching(self) -> None:
        with suppress(OSError):
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                os.utime(self._path)

    def free_reserve(self) -> None:
        with suppress(OSError):
            status = os.stat(self._path)
            os.truncate(self._path, self._length)
            os.utime(self._path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def clear(self) -> None:
        with keeping_in(self._folder), self._opened() as descriptor:
            os.pwrite(descriptor, b"\n", 0)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
