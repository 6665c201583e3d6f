"""Keeping a hidden file's contents out of the git objects that commands can read.

A private copy borrows the user's objects, and those hold whatever was committed, staged or stashed.
`git show HEAD:.env` would print it, and so would reading the object's file. No mount can cover one
object in a pack, so before a run's first command:

1. Git lists every version of the hidden files, and of the secrets in the user's stashes.
2. A version that also goes by a harmless name is spared: `.env` may be a copy of `.env.example`.
3. If any is left, all other objects are packed into a new store, which is mounted in place of the
   user's. Each withheld version gets a placeholder there, under its own id, because git would
   refuse to commit or check out a tree with an object missing.

If git cannot answer, the new store is empty. Step 1 reads the history, so we remember which commits
were found clean. Git is asked in a fresh copy of the repository's state, since a command may have
removed refs from the session's copy.
"""

import hashlib
import json
import os
import shlex
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from mini_agent.errors import SandboxError, ToolError
from mini_agent.folders import state_folder
from mini_agent.sandbox.git_copy import copy_state
from mini_agent.sandbox.private_git import Checkout
from mini_agent.sandbox.scripts import Scripts
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.disk import open_private, open_regular
from mini_agent.workspace.git import Repository
from mini_agent.workspace.names import is_env_name, looks_secret
from mini_agent.workspace.survey import inode_of

WHY_WITHHELD = (
    "git has only a placeholder for each version of a hidden file, so it cannot show, verify or "
    "send those. The user can lift that with --expose"
)
_MAX_HASHED_BYTES = 1024**2


@dataclass(frozen=True)
class _Inquiry:
    """About one checkout. `folder` is where the scripts work, and `here` the same on the host."""

    checkout: Checkout
    folder: str
    here: Path

    def give(self, name: str, items: Iterable[str], end: str = "\n") -> None:
        (self.here / name).write_bytes(os.fsencode("".join(item + end for item in items)))

    def take(self, name: str, end: str = "\n") -> list[str]:
        return os.fsdecode((self.here / name).read_bytes()).split(end)[:-1]


class Withholder:
    """For one run."""

    def __init__(self, scripts: Scripts, boundary: Boundary) -> None:
        self._scripts = scripts
        self._boundary = boundary
        self._seen: set[str] = set()
        self._numbers = count()
        self._withheld: dict[str, set[str]] = {}
        """The ids for each of the user's stores."""
        self.notices: list[str] = []

    def is_named_in(self, output: str) -> bool:
        return any(each in output for ids in self._withheld.values() for each in ids)

    async def look_into(self, checkouts: Sequence[Checkout], hidden: Sequence[str]) -> bool:
        """Returns whether a store has been replaced."""
        has_replaced = False
        for checkout in checkouts:
            if checkout.private not in self._seen and self._scripts.has_git:
                has_replaced |= await self._withhold(checkout, hidden)  # guard: secret-in-history
                self._seen.add(checkout.private)
        return has_replaced

    async def _withhold(self, checkout: Checkout, hidden: Sequence[str]) -> bool:
        repository = Repository(checkout.top)
        # A committed `.env` may be absent, or may have been moved by an earlier run.
        tracked = [os.fsdecode(name) for name in repository.index.names if b".env" in name]
        names = {name for name in tracked if self._is_secret(checkout, name, is_tracked=True)}
        names.update(checkout.names_of(hidden))
        has_stash = os.path.exists(f"{repository.common}/logs/refs/stash")
        if not names and not has_stash and not os.path.isdir(f"{repository.common}/reftable"):
            return False

        inquiry = self._open(checkout, repository)
        store = os.path.realpath(f"{repository.common}/objects")
        try:
            ids = await self._versions(inquiry, names)
            ids -= await self._harmless(inquiry, ids, names)
            if not ids:
                return False
            # Another worktree may have secrets of its own in the same store.
            self._withheld.setdefault(store, set()).update(ids)
            stand_in = await self._store_without(inquiry, self._withheld[store])
        except SandboxError as error:  # guard: secret-in-history
            self.notices.append(str(error))
            stand_in = inquiry.here / "empty"
            stand_in.mkdir()
        checkout.copy.stand_ins[os.path.relpath(store, checkout.copy.real)] = str(stand_in)
        return True

    def _open(self, checkout: Checkout, repository: Repository) -> _Inquiry:
        folder = f"/tmp/inquiry-{next(self._numbers)}"
        here = Path(self._scripts.on_host(folder))
        copy_state(repository, checkout.copy.real, f"{here}/git", checkout.copy.objects_at)
        return _Inquiry(checkout, folder, here)

    async def _versions(self, inquiry: _Inquiry, names: set[str]) -> set[str]:
        """Step 1."""
        checkout = inquiry.checkout
        memory = _CleanCommits(checkout.folder, names)
        inquiry.give("names", sorted(names), end="\0")
        inquiry.give("clean", (f"^{commit}" for commit in memory.read()))
        # A file that was staged and then unstaged has left an object that nothing refers to.
        inquiry.give("present", (i for name in names for i in _ids_of(f"{checkout.top}/{name}")))
        await self._ask(inquiry, "list_versions")
        ids = {object_id for object_id, _ in _changes(inquiry.take("committed", "\0"))}
        if not ids:
            memory.write(inquiry.take("tips"))
        ids.update(inquiry.take("staged"))
        for object_id, name in _changes(inquiry.take("stashed", "\0")):
            if self._is_secret(checkout, name, is_tracked=False):
                names.add(name)
                ids.add(object_id)
        return ids

    async def _harmless(self, inquiry: _Inquiry, ids: set[str], names: set[str]) -> set[str]:
        """Step 2."""
        if not ids:
            return set()
        inquiry.give("ids", sorted(ids))
        await self._ask(inquiry, "list_names_of_ids")
        return {
            object_id
            for object_id, name in _changes(inquiry.take("named", "\0"))
            if name not in names and not self._is_secret(inquiry.checkout, name, is_tracked=True)
        }

    async def _store_without(self, inquiry: _Inquiry, ids: set[str]) -> Path:
        """Step 3."""
        inquiry.give("ids", sorted(ids))
        await self._ask(inquiry, "pack_the_rest")
        for object_id in ids:
            _write_placeholder(inquiry.here / "objects", object_id)
        return inquiry.here / "objects"

    def _is_secret(self, checkout: Checkout, name: str, *, is_tracked: bool) -> bool:
        path = f"{checkout.top}/{name}"
        by_name = is_env_name(os.path.basename(name)) or (looks_secret(path) and not is_tracked)
        return by_name and not self._boundary.is_exposed(path)

    async def _ask(self, inquiry: _Inquiry, function: str) -> None:
        checkout = inquiry.checkout
        inner = checkout.private.removeprefix(checkout.copy.git)
        words = ["inquire", inquiry.folder, f"{inquiry.folder}/git{inner}", function]
        result = await self._scripts.run(shlex.join(words))
        if not result.succeeded:
            raise SandboxError(
                f"git does not work for commands in {checkout.top}, because its history could not "
                f"be searched for hidden files: {result.output[:300].strip() or result.status}"
            )


class _CleanCommits:
    """The commits whose history was found to hold none of `names`, kept in the state folder."""

    def __init__(self, git_folder: str, names: set[str]) -> None:
        self._path = state_folder() / "clean-history" / str(inode_of(git_folder))
        self._names = sorted(names)

    def read(self) -> list[str]:
        with suppress(OSError, ValueError, TypeError):
            names, commits = json.loads(self._path.read_bytes())
            if set(names).issuperset(self._names):
                return list(commits)
        return []

    def write(self, commits: list[str]) -> None:
        with suppress(OSError):
            os.makedirs(state_folder(), mode=0o700, exist_ok=True)
            self._path.parent.mkdir(exist_ok=True)
            with open_private(self._path, "wb") as file:
                file.write(json.dumps([self._names, commits]).encode())


def _changes(fields: list[str]) -> Iterator[tuple[str, str]]:
    """The new id and the name of each regular file in the output of `git diff-tree -z`."""
    for change, name in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, object_id, _ = change.split()
        if mode.startswith("100"):
            yield object_id, name


def _as_object(data: bytes) -> bytes:
    return b"blob %d\0%s" % (len(data), data)


def _ids_of(path: str) -> list[str]:
    """What git would call the file, in either kind of repository."""
    with suppress(OSError, ToolError), open_regular(path) as file:
        data = _as_object(file.read(_MAX_HASHED_BYTES))
        return [hashlib.new(kind, data).hexdigest() for kind in ("sha1", "sha256")]
    return []


def _write_placeholder(objects: Path, object_id: str) -> None:
    """It names its id, so that git cannot take two versions for the same in a merge."""
    text = f"# {object_id} is hidden by mini-agent's sandbox.\n"
    path = objects / object_id[:2] / object_id[2:]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(zlib.compress(_as_object(text.encode())))
