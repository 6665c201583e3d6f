"""Whether protected paths are as they were. Mounts do not stop a new file or a swapped link."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

from mini_agent.cancellation import Pacer, unless_signalled
from mini_agent.errors import ToolError
from mini_agent.notes import ProtectedChanged
from mini_agent.types import Note, Session
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.fingerprint import Fingerprints, stamp_of
from mini_agent.workspace.walk import walk

_ABSENT = "absent"
_MAX_HASHED_BYTES = 32 * 1024 * 1024


class ProtectedPaths:
    """A path's state is one string: where it really leads, its mode, and a file's digest."""

    def __init__(self, boundary: Boundary, earlier: Iterable[Note] = ()) -> None:
        self._boundary = boundary
        self.left_changed: dict[str, list[str]] = {}
        for note in earlier:
            if isinstance(note, ProtectedChanged):
                self.left_changed |= note.changed
        self._original: dict[str, str] = {}
        self._fingerprints = Fingerprints()
        self._pacer = Pacer()

    @asynccontextmanager
    async def watching(self, session: Session, signal: asyncio.Event) -> AsyncIterator[None]:
        """Around a run. Afterwards, `left_changed` has what it has left different."""
        has_baseline = await unless_signalled(self._take_baseline(), signal)
        try:
            yield
        finally:
            if has_baseline and self._boundary.protected_as_named:
                self.left_changed = await self.changes()
                # Without this, resuming the session would make its tampering the new original.
                session.note(ProtectedChanged(self.left_changed))  # guard: tampered-check

    async def _take_baseline(self) -> bool:
        now = await self._states()
        self._original = now | self._still_changed(now)
        return True

    async def changes(self) -> dict[str, list[str]]:
        """For each path that differs, its original state and its present one."""
        now = await self._states()
        changes = {}
        for path in self._original | now:
            original = self._original.get(path, _ABSENT)
            present = now.get(path, _ABSENT)
            if original != present:
                changes[path] = [original, present]
        return changes

    def _still_changed(self, now: dict[str, str]) -> dict[str, str]:
        """The originals of what earlier runs changed. What the user has touched since is theirs."""
        protected = tuple(f"{self._name(path)}/" for path in self._boundary.protected_as_named)
        return {
            path: states[0]
            for path, states in self.left_changed.items()
            if states[1:] == [now.get(path, _ABSENT)] and f"{path}/".startswith(protected)
        }

    async def _states(self) -> dict[str, str]:
        states = {}
        for path in self._paths():
            await self._pacer.breathe()
            real = os.path.realpath(path)
            if real not in self._boundary.records:
                states[self._name(path)] = f"{self._name(real)} {await self._contents(real)}"
        return states

    def _paths(self) -> Iterator[str]:
        """Paths are taken as the user named them, so that a swapped parent or link shows."""
        tops = list(filter(os.path.lexists, self._boundary.protected_as_named))
        entered = set()
        for top in tops:
            yield top
            real = os.path.realpath(top)
            leads_outside = os.path.islink(top) and not self._boundary.holds(real)
            if leads_outside or real in entered:
                continue
            entered.add(real)
            for _, entry in walk(top):
                if entry.is_symlink():
                    tops.append(entry.path)
                else:
                    yield entry.path

    async def _contents(self, real: str) -> str:
        with suppress(OSError, ToolError):
            status = os.stat(real)
            mode = status.st_mode
            # Reading a data set at the start of every run would take too long.
            if stat.S_ISREG(mode) and status.st_size > _MAX_HASHED_BYTES:
                return stamp_of(status).hex()
            if stat.S_ISREG(mode):
                return f"{mode:o} {await self._fingerprints.of(real)}"
            return f"{mode:o}"
        return "unreadable"

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._boundary.root)
