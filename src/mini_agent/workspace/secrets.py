"""Which files in a project are secret. A file is hidden for any of these reasons:

1. It is `.env` or `.env.*`, or lies in a folder of such a name.
2. Its name looks secret, like `id_rsa`. Three kinds are spared: what git tracks, what belongs to
   an installed package, and what the run has made.
3. A link that is hidden by rule 1 or 2 leads to it.
4. It was hidden, and a command then took the reason away.

Rule 4 is needed because a command can fake each exception. For example, `mv keys node_modules`
would make `keys/id_rsa` look installed. The `Survey` notices that, and the file is then listed in
the state folder, so that it stays hidden in later runs too.
"""

import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice

from mini_agent.errors import ToolError
from mini_agent.folders import state_folder
from mini_agent.workspace.disk import open_private
from mini_agent.workspace.fingerprint import Fingerprints
from mini_agent.workspace.names import (
    PACKAGE_FOLDERS,
    is_env_name,
    is_public,
    looks_secret,
)
from mini_agent.workspace.paths import KERNEL_FOLDERS, ancestors, fold, within
from mini_agent.workspace.walk import MAX_PATHS, walk

Identity = tuple[int, int, int]
"""A file's inode, size and mtime. It survives a move, but not an edit."""


class Secrets:
    """All paths are absolute, and their folders are real."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._made: set[Identity] = set()
        self._targets: tuple[str, ...] | None = None
        self._list = state_folder() / "still-hidden"

    def hides(self, path: str) -> bool:
        if within(self._root, path):
            return False
        if self.is_secret_by_name(path):  # guard: workspace-secret
            return True
        return fold(path + "/").startswith(self._target_prefixes())

    def is_secret_by_name(self, path: str) -> bool:
        """Rules 1 and 2."""
        above = path
        while "/.env" in above.lower() and not within(self._root, above):
            if _is_env_file(above):
                return True
            above = os.path.dirname(above)
        if is_env_name(os.path.basename(path)) or not looks_secret(path):
            return False
        identity = identity_of(path)
        return identity is not None and identity not in self._made and not _is_tracked(path)

    def targets(self) -> list[str]:
        """What rules 3 and 4 hide. These are known by their paths alone, so they must not move."""
        return [prefix[:-1] for prefix in self._target_prefixes()]

    def take_links(self, links: Iterable[str]) -> None:
        """`links` are all the links that are secret by name."""
        targets = set(self._still_hidden)
        for link in links:
            target = os.path.realpath(link)
            is_env = is_env_name(os.path.basename(link))
            # A name like `cert.pem` often leads to the system's public certificates.
            if is_env or (within(target, self._root) and os.path.isfile(target)):
                targets.add(target)
        secret = (path for path in targets if not is_public(path) and not within(self._root, path))
        self._targets = tuple(fold(path + "/") for path in secret)

    def look_again(self) -> None:
        """The user may have made new links since the last run."""
        self._targets = None

    def adopt(self, path: str) -> None:
        """The run has made this file. It is in view until somebody else edits it."""
        if looks_secret(path) and (identity := identity_of(path)):
            self._made.add(identity)

    async def adopt_unchanged(self, digests: Iterable[tuple[str, str]]) -> None:
        """The same for what a resumed session made, as far as it still has these contents."""
        fingerprints = Fingerprints()
        for path, digest in digests:
            with suppress(OSError, ToolError):
                if looks_secret(path) and await fingerprints.of(path) == digest:
                    self.adopt(path)

    def keep_hidden(self, path: str) -> None:
        """Rule 4."""
        self._targets = (*self._target_prefixes(), fold(path + "/"))
        self._still_hidden.add(path)
        self._list.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open_private(self._list, "ab") as file:
            file.write(f"\n{json.dumps(path)}".encode())

    @cached_property
    def _still_hidden(self) -> set[str]:
        paths = set()
        with suppress(OSError):
            for line in self._list.read_bytes().splitlines():
                with suppress(ValueError):
                    paths.add(str(json.loads(line)))
        return set(filter(os.path.exists, paths))

    def _target_prefixes(self) -> tuple[str, ...]:
        if self._targets is None:
            found = islice(walk(self._root, enter=self._may_hold_links), MAX_PATHS)
            links = (entry.path for _, entry in found if entry.is_symlink())
            self.take_links(filter(self.is_secret_by_name, links))
        return self._targets or ()

    def _may_hold_links(self, folder: str) -> bool:
        is_bulk = folder.rpartition("/")[2] in (".git", *PACKAGE_FOLDERS)
        return not is_bulk and self._root + folder not in KERNEL_FOLDERS


def identity_of(path: str) -> Identity | None:
    """A folder has none: one that is called `credentials` is usually source code."""
    with suppress(OSError):
        status = os.lstat(path)
        if not stat.S_ISDIR(status.st_mode):
            return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _is_env_file(path: str) -> bool:
    """A virtual environment that happens to be called `.env` holds no secrets."""
    return is_env_name(os.path.basename(path)) and not os.path.isfile(f"{path}/pyvenv.cfg")


def _is_tracked(path: str) -> bool:
    from mini_agent.workspace.git import Repository

    for top in ancestors(path):
        if os.path.lexists(f"{top}/.git"):
            return Repository(top).index.has(os.path.relpath(path, top))
    return False
