"""The call that is in progress in a workspace, on disk, so that its changes outlive a kill.

The file does three jobs. It says what the second look needs to know. It is touched for as long
as the call runs, so after a kill its time says when the agent died. And it is padded, so that
there is room to record the call even if the call fills the disk.
"""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mini_agent.entries import Digest, State, WorkspacePath
from mini_agent.history.blobs import keeping_in
from mini_agent.history.store import PENDING
from mini_agent.session_format import adapter_for
from mini_agent.workspace.disk import open_private

RESERVE_BYTES = 256 * 1024
_HEARTBEAT_SECONDS = 0.05


@dataclass(frozen=True)
class PendingCall:
    """The first look is either `named`, for a tool that names its paths, or a mirror's `edition`.

    `started` is in the nanoseconds of file times. `surroundings` is the state of what has no path
    in the workspace.
    """

    call_id: str
    is_confined: bool
    named: dict[WorkspacePath, State] | None = None
    edition: str | None = None
    surroundings: dict[str, str] = field(default_factory=dict)
    started: int = 0
    id: Digest = field(default_factory=lambda: os.urandom(32).hex())


class PendingFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / PENDING
        self._length = 0

    def write(self, call: PendingCall) -> PendingCall:
        """Returns `call` with the time at which it started."""
        with keeping_in(self._path.parent):
            try:
                with open_private(self._path, "wb") as file:
                    call = replace(call, started=os.fstat(file.fileno()).st_mtime_ns)
                    self._length = file.write(adapter_for(PendingCall).dump_json(call))
                    file.write(b" " * RESERVE_BYTES if call.named is None else b"")
            except OSError:
                self.remove()
                raise
        return call

    def read(self) -> tuple[PendingCall, int] | None:
        """The call that was left behind, if any, and when its agent was last alive."""
        with suppress(FileNotFoundError):
            data = self._path.read_bytes().rstrip()
            self._length = len(data)
            # If this does not parse, the agent died while writing it, before the call began.
            with suppress(ValueError):
                return adapter_for(PendingCall).validate_json(data), self._path.stat().st_mtime_ns
        return None

    async def keep_touching(self) -> None:
        with suppress(OSError):
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                os.utime(self._path)

    def free_reserve(self) -> None:
        with suppress(OSError):
            status = self._path.stat()
            if status.st_size > self._length:
                os.truncate(self._path, self._length)
                os.utime(self._path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
