"""Finding a tree's secrets and repositories before each command, and telling whose they are.

The boundary knows these by their names, but a mount needs a path, and any command can make or
move one. An index answers the question, and only the paths that have changed are judged again.

The survey also looks after each command. A key or a `.git` that was not there before is the
run's own, so it is neither hidden nor protected.
"""

import asyncio
import os
import stat
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.fingerprint import mode_in
from mini_agent.workspace.index import Index
from mini_agent.workspace.names import (
    has_secret_name,
    is_env_name,
    is_git_name,
    looks_secret,
)
from mini_agent.workspace.paths import within
from mini_agent.workspace.secrets import Identity, identity_of


@dataclass
class Findings:
    """`hidden` has secrets, sockets and unreadable folders. `repositories` has each `.git`."""

    hidden: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)


class Survey:
    """Looks through the workspace, and through the `others` that commands can see as well."""

    def __init__(self, boundary: Boundary, others: Sequence[str] = ()) -> None:
        self._boundary = boundary
        own = boundary.own_folders
        indexes = [boundary.index or Index(boundary.root, own, only=_has_special_name)]
        indexes += [Index(path, [*own, boundary.root], only=_has_special_name) for path in others]
        self._changed_in = {index: index.follow() for index in indexes}
        self._special: dict[str, int] = {}
        """The mode of each path that may be secret, a socket or a repository."""
        self._secret: dict[str, Identity | None] = {}

    def close(self) -> None:
        for index, changed in self._changed_in.items():
            index.unfollow(changed)
            if index is not self._boundary.index:
                index.close()

    async def look(self) -> Findings:
        self._judge(await self._refresh())
        return self._findings()

    @asynccontextmanager
    async def around_command(self) -> AsyncIterator[Findings]:
        findings = await self.look()
        was_secret = {path: identity_of(path) for path in self._boundary.secrets.targets()}
        was_secret |= self._secret
        known = set(map(inode_of, findings.repositories))
        try:
            yield findings
        finally:
            # A signal must not let a command's tricks go unnoticed.
            closing = asyncio.create_task(self._after_command(was_secret, known))
            try:
                await asyncio.shield(closing)
            finally:
                await closing

    async def _after_command(self, was_secret: dict[str, Identity | None], known: set[int]) -> None:
        """Adopt what is new, and keep hidden what was hidden.

        For example, after `mv keys node_modules` the path `keys/id_rsa` is no longer secret, being
        gone. `node_modules/id_rsa` has changed, has the same identity, and would now be shown.
        """
        secrets = self._boundary.secrets
        identities = set(was_secret.values()) - {None}

        def is_old_secret(path: str) -> bool:
            return path in was_secret or identity_of(path) in identities

        changed = await self._refresh()
        for path in changed & self._special.keys():
            if is_git_name(os.path.basename(path)) and inode_of(path) not in known:
                self._boundary.made_repositories.add(inode_of(path))
            elif not is_old_secret(path):  # guard: workspace-secret
                secrets.adopt(path)
        self._judge(changed)
        moved = changed if any(path not in self._secret for path in was_secret) else set()
        for path in filter(is_old_secret, moved.union(was_secret) - self._secret.keys()):
            is_there = os.path.exists(path) and not os.path.islink(path)
            if is_there and not secrets.hides(path):  # guard: uncovered-secret
                secrets.keep_hidden(path)

    async def _refresh(self) -> set[str]:
        """Bring `_special` up to date, and return the paths that have changed."""
        all_changed = set()
        for index, changed in self._changed_in.items():
            await index.refresh()
            prefix = os.path.join(index.root, "")
            for name in changed:
                path = prefix + name
                stamp = index.stamps.get(name)
                mode = mode_in(stamp) if stamp else 0
                if stamp and (stat.S_ISSOCK(mode) or self._matters(path)):
                    self._special[path] = mode
                else:
                    self._special.pop(path, None)
                all_changed.add(path)
            changed.clear()
        return all_changed

    def _matters(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        if name[0] == "." and (is_git_name(name) or is_env_name(name)):
            return True
        # A folder given to --writable is often a cache, where a certificate is no secret.
        return looks_secret(path) and within(path, self._boundary.repository)

    def _judge(self, changed: set[str]) -> None:
        secrets = self._boundary.secrets
        # A repository says what is tracked, and a `pyvenv.cfg` that `.env` is an environment.
        affects_others = any(path.endswith((".git", "/index", "/pyvenv.cfg")) for path in changed)
        if affects_others:
            changed = changed.union(self._special)
        for path in changed & (self._special.keys() | self._secret.keys()):
            if path in self._special and secrets.is_secret_by_name(path):
                self._secret[path] = identity_of(path)
            else:
                self._secret.pop(path, None)
        secrets.take_links(path for path in self._secret if stat.S_ISLNK(self._special[path]))

    def _findings(self) -> Findings:
        findings = Findings(hidden=self._boundary.secrets.targets())
        for path, mode in self._special.items():
            if stat.S_ISSOCK(mode) or (path in self._secret and not stat.S_ISLNK(mode)):
                findings.hidden.append(path)
            elif is_git_name(os.path.basename(path)):
                findings.repositories.append(path)
        # The owner of an unreadable folder could open it up, and read it, in a single command.
        for index in self._changed_in:
            findings.hidden += (os.path.normpath(f"{index.root}/{p}") for p in index.unreadable)
        return findings


def inode_of(path: str) -> int:
    return os.lstat(path).st_ino if os.path.lexists(path) else 0


def _has_special_name(path: str) -> bool:
    """The regular files that a survey needs to hear of."""
    name = path.rpartition("/")[2]
    return name[0] == "." or name in ("index", "pyvenv.cfg") or has_secret_name(f"/{path}")
