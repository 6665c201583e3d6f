"""Whether protected paths are as they were. Mounts do not stop a renamed parent or a new file."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from mini_agent.cancellation import Pacer
from mini_agent.errors import ToolError
from mini_agent.session_format import Note
from mini_agent.tools.boundary import Boundary
from mini_agent.tools.disk import is_settled, open_regular, stamp_of
from mini_agent.types import Session

_ABSENT = "absent"


class ProtectedPaths:
    def __init__(self, boundary: Boundary, earlier: Iterable[Note] = ()) -> None:
        self._boundary = boundary
        self._left_changed = [note.data for note in earlier if note.kind == "protected"]
        self._original: dict[str, str] = {}
        self._digests: dict[object, str] = {}
        self._pacer = Pacer()

    async def take_baseline(self) -> Self:
        now = await self._fingerprints()
        self._original = now | self._still_changed(now)
        return self

    async def changes(self) -> dict[str, list[str]]:
        """For each path that differs, its original fingerprint and its present one."""
        now = await self._fingerprints()
        pairs = {
            p: [self._original.get(p, _ABSENT), now.get(p, _ABSENT)] for p in self._original | now
        }
        return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}

    async def note_changes(self, session: Session) -> None:
        """Without this, resuming the session would make its tampering the new original."""
        if self._boundary.protected_as_named:
            session.note("protected", changed=await self.changes())

    def _still_changed(self, now: dict[str, str]) -> dict[str, str]:
        """A path that the user has touched since is theirs again."""
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            left = {
                p: pair for data in self._left_changed for p, pair in data["changed"].items()
            }.items()
            named = tuple(f"{self._name(path)}/" for path in self._boundary.protected_as_named)
            return {
                path: original
                for path, (original, found) in left
                if now.get(path, _ABSENT) == found and f"{path}/".startswith(named)
            }
        return {}

    async def _fingerprints(self) -> dict[str, str]:
        """Paths are taken as the user named them, so a swapped parent or link shows."""
        fingerprints: dict[str, str] = {}
        paths, entered = list(self._boundary.protected_as_named), set()
        for path in paths:
            await self._pacer.breathe()
            real = os.path.realpath(path)
            if real in self._boundary.records or not os.path.lexists(path):
                continue
            fingerprints[self._name(path)] = f"{self._name(real)} {await self._contents(real)}"
            is_ours = self._boundary.holds(real) or not os.path.islink(path)
            if is_ours and real not in entered and os.path.isdir(real):
                entered.add(real)
                with suppress(OSError):
                    paths += (os.path.join(path, name) for name in sorted(os.listdir(real)))
        return fingerprints

    async def _contents(self, real: str) -> str:
        with suppress(OSError, ToolError):
            status, now = os.stat(real), time.time_ns()
            if not stat.S_ISREG(status.st_mode):
                return f"{status.st_mode:o}"
            if known := self._digests.get(stamp_of(status)):
                return known
            digest = hashlib.sha256()
            with open_regular(real) as file:
                while block := file.read(1 << 20):
                    digest.update(block)
                    await self._pacer.breathe()
            contents = f"{status.st_mode:o} {digest.hexdigest()}"
            if is_settled(status, now):
                self._digests[stamp_of(status)] = contents
            return contents
        return "unreadable"

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._boundary.root)
