"""Keeping a hidden file's contents out of the git objects that commands can read.

A private copy borrows the user's objects, and those hold whatever was committed, staged or stashed.
`git show HEAD:.env` would print it, and so would reading the object's file. No mount can cover one
object in a pack, so before a run's first command:

1. Git lists every version of the hidden files and of any `.env`, and the secrets in the stashes.
2. A version that also goes by a harmless name is spared: `.env` may be a copy of `.env.example`.
3. If any is left, all other objects are packed into a new store, which is mounted in place of the
   user's. Each withheld version gets a placeholder there, under its own id, because git would
   refuse to commit a tree with an object missing.

A placeholder must never stand in for the user's file. So those names are left out of checkouts,
and one that is written all the same, as by `git stash pop`, is removed after the command.

If git cannot answer, the new store is empty. Git is asked in a fresh copy of the repository's
state, since a command may have removed refs from the session's copy.
"""

import hashlib
import os
import re
import shlex
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from mini_agent.errors import SandboxError, ToolError
from mini_agent.sandbox.git_copy import copy_state
from mini_agent.sandbox.private_git import Checkout
from mini_agent.sandbox.scripts import Scripts
from mini_agent.sandbox.searched import Searched, Version
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.git import Repository
from mini_agent.workspace.names import is_env_name, looks_secret
from mini_agent.workspace.textfile import read_start

WHY_WITHHELD = (
    "git has only a placeholder for each version of a hidden file, so it cannot show, verify or "
    "send those. The user can lift that with --expose"
)
_MAX_HASHED_BYTES = 1024**2
_ENV_FILES = (":(glob,icase)**/.env", ":(glob,icase)**/.env.*")
_PLACEHOLDER = re.compile(r"# [0-9a-f]+ is hidden by mini-agent's sandbox\.\n")


@dataclass(frozen=True)
class _Inquiry:
    """About one checkout. `folder` is where the scripts work, and `here` the same on the host."""

    checkout: Checkout
    hidden: set[str]
    folder: str
    here: Path

    def give(self, name: str, items: Iterable[str], end: str = "\n") -> None:
        (self.here / name).write_bytes(os.fsencode("".join(item + end for item in items)))

    def take(self, name: str, end: str = "\n") -> list[str]:
        return os.fsdecode((self.here / name).read_bytes()).split(end)[:-1]

    def take_versions(self, name: str) -> Iterator[Version]:
        """The regular files in the output of `git diff-tree -z`, as the change left them."""
        fields = self.take(name, "\0")
        for change, file in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, object_id, _ = change.split()
            if mode.startswith("100"):
                yield object_id, file


class Withholder:
    """For one run."""

    def __init__(self, scripts: Scripts, boundary: Boundary) -> None:
        self._scripts = scripts
        self._boundary = boundary
        self._seen: set[str] = set()
        self._numbers = count()
        self._withheld: dict[str, set[str]] = {}
        """The ids for each of the user's stores."""
        self._absent: list[str] = []
        """Withheld files that no mount covers."""
        self.unusable: dict[str, list[str]] = {}
        """The names to leave out of each checkout, by its folder in the copy."""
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

    def remove_placeholders(self) -> list[str]:
        """Returns the files that a command has written them to."""
        written = [path for path in self._absent if _PLACEHOLDER.fullmatch(read_start(path))]
        for path in written:
            Path(path).unlink(missing_ok=True)
        return written

    async def _withhold(self, checkout: Checkout, hidden: Sequence[str]) -> bool:
        repository = Repository(checkout.top)
        inquiry = self._open(checkout, repository, hidden)
        store = os.path.realpath(f"{repository.common}/objects")
        try:
            secrets = await self._find_secrets(inquiry, repository)
            if not secrets:
                return False
            # Another worktree may have secrets of its own in the same store.
            ids = self._withheld.setdefault(store, set())
            ids.update(object_id for object_id, _ in secrets)
            stand_in = await self._store_without(inquiry, ids)
            self._keep_out_of_files(inquiry, {name for _, name in secrets})
        except SandboxError as error:  # guard: secret-in-history
            self.notices.append(str(error))
            stand_in = inquiry.here / "empty"
            stand_in.mkdir()
        checkout.copy.stand_ins[os.path.relpath(store, checkout.copy.real)] = str(stand_in)
        return True

    def _open(self, checkout: Checkout, repository: Repository, hidden: Sequence[str]) -> _Inquiry:
        folder = f"/tmp/inquiry-{next(self._numbers)}"
        here = Path(self._scripts.on_host(folder))
        copy_state(repository, checkout.copy.real, f"{here}/git", checkout.copy.objects_at)
        return _Inquiry(checkout, set(checkout.names_of(hidden)), folder, here)

    async def _find_secrets(self, inquiry: _Inquiry, repository: Repository) -> set[Version]:
        others = (name for name in inquiry.hidden if not is_env_name(os.path.basename(name)))
        pathspecs = [*_ENV_FILES, *sorted(f":(literal){name}" for name in others)]
        searched = Searched.recall(repository, pathspecs)
        secrets = await self._versions(inquiry, searched)
        harmless = await self._harmless(inquiry, searched, secrets)
        searched.tips = inquiry.take("tips")
        searched.save(repository)
        return {(object_id, name) for object_id, name in secrets if object_id not in harmless}

    async def _versions(self, inquiry: _Inquiry, searched: Searched) -> set[Version]:
        """Step 1."""
        top = inquiry.checkout.top
        inquiry.give("pathspecs", searched.pathspecs, end="\0")
        inquiry.give("searched", (f"^{commit}" for commit in searched.tips))
        # A file that was staged and then unstaged has left an object that nothing refers to.
        present = {each: name for name in inquiry.hidden for each in _ids_of(f"{top}/{name}")}
        inquiry.give("present", present)
        await self._ask(inquiry, "list_versions")
        searched.versions = _merged(searched.versions, inquiry.take_versions("committed"))
        secrets = {each for each in searched.versions if self._is_secret(inquiry, each[1])}
        secrets.update((each, present[each]) for each in inquiry.take("unstaged"))
        for object_id, name in inquiry.take_versions("stashed"):
            path = f"{top}/{name}"
            is_untracked_key = looks_secret(path) and not self._boundary.is_exposed(path)
            if is_untracked_key or self._is_secret(inquiry, name):
                secrets.add((object_id, name))
        return secrets

    async def _harmless(
        self, inquiry: _Inquiry, searched: Searched, secrets: set[Version]
    ) -> set[str]:
        """Step 2."""
        ids = {object_id for object_id, _ in secrets}
        if not ids.issubset(searched.traced):
            inquiry.give("searched", [])
        searched.traced = sorted(ids)
        if ids:
            inquiry.give("ids", searched.traced)
            await self._ask(inquiry, "list_names_of_ids")
            searched.aliases = _merged(searched.aliases, inquiry.take_versions("named"))
        secret_names = {name for _, name in secrets}
        return {object_id for object_id, name in searched.aliases if name not in secret_names}

    def _keep_out_of_files(self, inquiry: _Inquiry, names: set[str]) -> None:
        checkout = inquiry.checkout
        self.unusable[checkout.private] = sorted(n for n in names if self._is_secret(inquiry, n))
        paths = (f"{checkout.top}/{name}" for name in names - inquiry.hidden)
        self._absent += (path for path in paths if not self._boundary.why_read_only(path))

    async def _store_without(self, inquiry: _Inquiry, ids: set[str]) -> Path:
        """Step 3."""
        inquiry.give("ids", sorted(ids))
        await self._ask(inquiry, "pack_the_rest")
        for object_id in ids:
            _write_placeholder(inquiry.here / "objects", object_id)
        return inquiry.here / "objects"

    def _is_secret(self, inquiry: _Inquiry, name: str) -> bool:
        """Of a file that git has tracked."""
        is_env = is_env_name(os.path.basename(name))
        is_exposed = self._boundary.is_exposed(f"{inquiry.checkout.top}/{name}")
        return name in inquiry.hidden or (is_env and not is_exposed)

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


def _merged(old: Iterable[Version], new: Iterable[Version]) -> list[Version]:
    return sorted({(object_id, name) for object_id, name in (*old, *new)})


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
