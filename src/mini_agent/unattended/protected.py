"""Whether protected paths are as they were. Mounts do not stop a new file or a swapped link."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from mini_agent.cancellation import Pacer, unless_signalled
from mini_agent.errors import ToolError
from mini_agent.notes import ProtectedChanged
from mini_agent.types import Note, Session
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.fingerprint import Fingerprints, stamp_of
from mini_agent.workspace.paths import within, within_any
from mini_agent.workspace.walk import walk

if TYPE_CHECKING:
    from mini_agent.unattended.check_files import CheckFiles

_ABSENT = "absent"
_FOR_CHECK = "check: "
_MAX_HASHED_BYTES = 32 * 1024 * 1024


class ProtectedPaths:
    """A path's state is one string: where it really leads, its mode, and a file's digest.

    The `check_files` are watched too. They are protected if anything is, and otherwise their
    changes are only `noticed`.
    """

    def __init__(
        self,
        boundary: Boundary,
        earlier: Iterable[Note] = (),
        check_files: "CheckFiles | None" = None,
    ) -> None:
        self._boundary = boundary
        self._check_files = check_files
        self.noticed: list[str] = []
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
        usual = self._boundary.decides_check
        self._boundary.decides_check = self._is_refused
        try:
            yield
        finally:
            self._boundary.decides_check = usual
            self.left_changed = await self.changes() if has_baseline else {}
            if has_baseline and self._boundary.protected_as_named:
                # Without this, resuming the session would make its tampering the new original.
                session.note(ProtectedChanged(self.left_changed))  # guard: tampered-check

    async def _take_baseline(self) -> bool:
        now = await self._states()
        self._original = now | self._still_changed(now)
        return True

    async def changes(self) -> dict[str, list[str]]:
        """For each protected path that differs, its original state and its present one."""
        now = await self._states()
        changes = {}
        for path in self._original | now:
            original = self._original.get(path, _ABSENT)
            present = now.get(path, _ABSENT)
            if original != present:
                changes[path] = [original, present]
        if self._boundary.protected_as_named:
            return changes
        self.noticed = sorted(changes)
        return {}

    def _is_refused(self, real: str) -> bool:
        """The file tools can turn down a whole file at once. A section is judged by the check."""
        boundary, check_files = self._boundary, self._check_files
        if not check_files or not boundary.protected_as_named or self._is_lifted(real):
            return False
        return check_files.holds_whole(boundary.relative(real))

    def _is_lifted(self, path: str) -> bool:
        """A folder that holds the whole workspace is made writable for other reasons."""
        inside = [p for p in self._boundary.writable if not within(self._boundary.root, p)]
        return within_any(os.path.realpath(path), inside)

    def _still_changed(self, now: dict[str, str]) -> dict[str, str]:
        """The originals of what earlier runs changed. What the user has touched since is theirs."""
        protected = tuple(f"{self._name(path)}/" for path in self._boundary.protected_as_named)

        def still_counts(path: str, states: list[str]) -> bool:
            if any(state.startswith(_FOR_CHECK) for state in states):
                full = os.path.join(self._boundary.root, path)
                return self._check_files is not None and not self._is_lifted(full)
            return f"{path}/".startswith(protected)

        return {
            path: states[0]
            for path, states in self.left_changed.items()
            if states[1:] == [now.get(path, _ABSENT)] and still_counts(path, states)
        }

    async def _states(self) -> dict[str, str]:
        states = await self._check_states(self._check_files) if self._check_files else {}
        for path in self._paths():
            await self._pacer.breathe()
            real = os.path.realpath(path)
            if real not in self._boundary.records:
                states[self._name(path)] = f"{self._name(real)} {await self._contents(real)}"
        return states

    async def _check_states(self, check_files: "CheckFiles") -> dict[str, str]:
        states = {}
        for path, entry in check_files.existing():
            await self._pacer.breathe()
            real = os.path.realpath(entry.path)
            if self._is_lifted(entry.path):
                continue
            if check_files.holds_whole(path):
                states[path] = f"{_FOR_CHECK}{await self._contents(real)}"
            elif digest := check_files.digest_of_sections(path):
                states[path] = f"{_FOR_CHECK}{digest}"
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
