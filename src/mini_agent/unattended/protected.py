"""Whether protected paths are as they were. Mounts do not stop a new file or a swapped link."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from mini_agent.cancellation import Pacer, unless_signalled
from mini_agent.errors import ToolError
from mini_agent.notes import ProtectedChanged, ProtectedNoted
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

    The `check_files` are watched too. They are protected if anything is, unless `--writable`
    names them. Otherwise their changes are only `noticed`.
    """

    def __init__(
        self,
        boundary: Boundary,
        earlier: Iterable[Note] = (),
        check_files: "CheckFiles | None" = None,
    ) -> None:
        self._boundary = boundary
        self._check_files = check_files
        self._command = check_files.command if check_files else ""
        self.noticed: list[str] = []
        self.left_changed: dict[str, list[str]] = {}
        self._of_killed_run: ProtectedNoted | None = None
        for note in earlier:
            if isinstance(note, ProtectedNoted):
                self._of_killed_run = note
            elif isinstance(note, ProtectedChanged):
                self._of_killed_run = None
                self.left_changed |= note.changed
        self._original: dict[str, str] = {}
        self._fingerprints = Fingerprints()
        self._pacer = Pacer()

    @property
    def has_history(self) -> bool:
        """Whether an earlier run of the session may have left something changed."""
        return bool(self.left_changed or self._of_killed_run)

    @asynccontextmanager
    async def watching(self, session: Session, signal: asyncio.Event) -> AsyncIterator[None]:
        """Around a run. Afterwards, `left_changed` has what it has left different."""
        has_baseline = await unless_signalled(self._take_baseline(), signal)
        if has_baseline and self._boundary.protected_as_named:
            session.note(ProtectedNoted(self._command, self._open_to_commands()))
        usual = self._boundary.decides_check
        self._boundary.decides_check = self._is_refused
        try:
            yield
        finally:
            self._boundary.decides_check = usual
            differences = await self._differences() if has_baseline else {}
            self.left_changed = {p: s for p, s in differences.items() if self._counts(p, s)}
            self.noticed = sorted(differences.keys() - self.left_changed.keys())
            for path, states in self.left_changed.items():
                if _is_for_check(states):
                    states.append(await self._whole(path))
            if has_baseline and self._boundary.protected_as_named:
                # Without this, resuming the session would make its tampering the new original.
                session.note(ProtectedChanged(self.left_changed))  # guard: tampered-check

    async def _take_baseline(self) -> bool:
        now = await self._states()
        self._original = now | await self._still_changed(now)
        if killed := self._of_killed_run:  # guard: tampered-check
            self._original |= self._before_kill(killed, now)
        return True

    def _open_to_commands(self) -> dict[str, str]:
        """Mounts guard the rest, which can be a whole tree."""
        tops = map(self._name, self._boundary.protected_as_named)
        absent = {path: _ABSENT for path in tops if self._original.get(path, _ABSENT) == _ABSENT}
        return absent | {p: state for p, state in self._original.items() if _is_for_check([state])}

    def _before_kill(self, killed: ProtectedNoted, now: dict[str, str]) -> dict[str, str]:
        """Nobody saw how that run left things, so whatever differs now counts as its doing."""
        originals = dict(killed.states)
        if killed.check != self._command:
            return {path: state for path, state in originals.items() if state == _ABSENT}
        new = (path for path in now.keys() - originals.keys() if _is_for_check([now[path]]))
        return originals | dict.fromkeys(new, _ABSENT)

    async def changes(self) -> dict[str, list[str]]:
        """For each protected path that differs, its original state and its present one."""
        differences = await self._differences()
        return {path: states for path, states in differences.items() if self._counts(path, states)}

    async def _differences(self) -> dict[str, list[str]]:
        now = await self._states()
        differences = {}
        for path in self._original | now:
            original = self._original.get(path, _ABSENT)
            present = now.get(path, _ABSENT)
            if original != present:
                differences[path] = [original, present]
        return differences

    def _counts(self, path: str, states: list[str]) -> bool:
        """Whether this run's options protect `path`."""
        full = os.path.normpath(os.path.join(self._boundary.root, path))
        if _is_for_check(states):
            return self._guards_check_file(full)
        return within_any(full, map(os.path.normpath, self._boundary.protected_as_named))

    def _is_refused(self, real: str) -> bool:
        """The file tools can turn down a whole file at once. A section is judged by the check."""
        if self._check_files is None or not self._guards_check_file(real):
            return False
        return self._check_files.holds_whole(self._boundary.relative(real))

    def _guards_check_file(self, path: str) -> bool:
        boundary = self._boundary
        # A folder that holds the whole workspace is made writable for other reasons.
        lifted = [place for place in boundary.writable if not within(boundary.root, place)]
        is_lifted = within_any(os.path.realpath(path), lifted)
        return bool(self._check_files and boundary.protected_as_named) and not is_lifted

    async def _still_changed(self, now: dict[str, str]) -> dict[str, str]:
        """The originals of what earlier runs changed. What the user has touched since is theirs."""
        originals = {}
        for path, states in self.left_changed.items():
            is_as_left = states[1:] == [now.get(path, _ABSENT)]
            # Tampering can change which sections count, so these go by the whole file instead.
            is_as_left = is_as_left or states[2:] == [await self._whole(path)]
            if is_as_left and self._counts(path, states):
                originals[path] = states[0]
        return originals

    async def _whole(self, path: str) -> str:
        return await self._contents(os.path.realpath(os.path.join(self._boundary.root, path)))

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


def _is_for_check(states: list[str]) -> bool:
    return any(state.startswith(_FOR_CHECK) for state in states)
