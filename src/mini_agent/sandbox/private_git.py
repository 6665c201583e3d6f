"""Git in the sandbox works on a private copy of each of the user's repositories.

The copy has the repository's state: HEAD, the index, refs, logs and any merge in progress. It
borrows the real objects, read-only, and is mounted in place of the real git folder. A worktree's
or a submodule's `.git` file therefore still leads to the right place.

A copy is made at a run's first command. If the run leaves it as it was, it is dropped. Otherwise
it is kept for the session's next run, unless by then the user's repository has moved, or a run has
been undone: in both cases it would no longer match the files.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mini_agent.errors import SandboxError
from mini_agent.sandbox.git_copy import copy_state, harmless, settings_file
from mini_agent.sandbox.mounts import OWN_FOLDER, Plan, repository_in_sight
from mini_agent.sandbox.scratch import Scratch
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.git import Repository, Setting, first_line, user_configs, user_excludes
from mini_agent.workspace.index import Index
from mini_agent.workspace.paths import links_on_the_way, within
from mini_agent.workspace.survey import inode_of
from mini_agent.workspace.textfile import read_start
from mini_agent.workspace.walk import remove_tree

ENVIRONMENT = {"GIT_CONFIG_SYSTEM": f"{OWN_FOLDER}/gitconfig"}
_HANDED_OVER = "handed-over"
_SPECIAL_IN_PATTERNS = re.compile(r"[][*?\\ ]")
_DEFAULTS = (
    Setting(b"user", b"", b"name", b"mini-agent"),
    Setting(b"user", b"", b"email", b"mini-agent@localhost"),
    Setting(b"core", b"", b"excludesfile", f"{OWN_FOLDER}/gitignore".encode()),
    # Work in the background would be killed with the call, and could leave a lock behind.
    Setting(b"gc", b"", b"auto", b"0"),
    Setting(b"maintenance", b"", b"auto", b"false"),
)


@dataclass
class Copy:
    """A copy of the git folder `real`. `version` is the copy's, if this run made it.

    `stores` are the real folders of objects. `stand_ins` replace those that hold secrets.
    """

    real: str
    folder: str
    stores: list[str]
    is_new: bool
    version: str = ""
    is_damaged: bool = False
    stand_ins: dict[str, str] = field(default_factory=dict)

    @property
    def git(self) -> str:
        return f"{self.folder}/git"

    @property
    def objects_at(self) -> str:
        return f"{OWN_FOLDER}/git/{os.path.basename(self.folder)}"

    async def current_version(self) -> str:
        index = Index(self.git, watch=False)
        await index.refresh()
        return index.version("")

    async def is_untouched(self) -> bool:
        return self.is_new and self.version == await self.current_version()


@dataclass(frozen=True)
class Checkout:
    """`folder` is its real git folder, and `private` the same in the copy."""

    top: str
    folder: str
    private: str
    copy: Copy

    def names_of(self, paths: Iterable[str]) -> list[str]:
        """Those of `paths` that lie in the checkout, from its top."""
        return _names_below(self.top, paths)


class PrivateGit:
    """For one run. `folder` keeps the session's copies. `undos` counts its undos and redos."""

    def __init__(self, boundary: Boundary, folder: str, undos: int) -> None:
        self._boundary = boundary
        self._folder = folder
        self._undos = undos
        self._copies: dict[int, Copy] = {}
        self.checkouts: list[Checkout] = []
        self.has_started_afresh = False
        self.notices: list[str] = []

    def mount(self, plan: Plan, found: Iterable[str]) -> None:
        """Step 7 of the plan. `found` has each `.git` that is in sight."""
        boundary = self._boundary
        users = [path for path in found if not boundary.is_open_repository(path, inode_of(path))]
        plan.protect(map(os.path.realpath, users))  # guard: sandbox-writes
        repositories = [Repository(os.path.dirname(p)) for p in users if p.endswith("/.git")]
        self.checkouts = []
        mounted: dict[str, Copy] = {}
        # A submodule's or a worktree's folder lies inside another, which has to come first.
        for common, _, repository in sorted(
            self._accepted(repositories), key=lambda each: each[:2]
        ):
            outer = next((place for place in mounted if within(common, place)), common)
            if outer not in mounted:
                mounted[outer] = self._mount_copy(plan, repository, outer)
            folder = os.path.realpath(repository.folder)
            plan.links |= links_on_the_way(repository.folder)
            private = mounted[outer].git + folder[len(outer) :]
            self.checkouts.append(Checkout(repository.top, folder, private, mounted[outer]))

    def dangling(self, found: Iterable[str]) -> list[str]:
        """The checkouts that the run has made whose git folder is only in the private copy."""
        made = [path for path in found if inode_of(path) in self._boundary.made_repositories]
        repositories = [Repository(os.path.dirname(path)) for path in made]
        return [each.top for each in repositories if not os.path.isdir(each.folder)]

    def give_settings(self, scratch: Scratch, hidden: list[str]) -> None:
        """`git add -A` must not commit the placeholder of a hidden file, so those are ignored."""
        # The workspace counts even if it is no checkout, since a command may make it one.
        tops = {self._boundary.root, *(checkout.top for checkout in self.checkouts)}
        names = {name for top in tops for name in _names_below(top, hidden)}
        patterns = sorted(map(pattern_for, names))
        ignored = "\n".join([self._users_excludes, *patterns, ""])
        scratch.put(f"{OWN_FOLDER}/gitignore", ignored.encode(errors="surrogateescape"))
        scratch.put(f"{OWN_FOLDER}/gitconfig", self._settings)

    async def close_copies(self) -> None:
        """Call this once their commits have been kept."""
        for copy in self._copies.values():
            if copy.is_damaged or await copy.is_untouched():
                remove_tree(copy.folder)
            else:
                Path(copy.folder, _HANDED_OVER).touch()
        with suppress(OSError):
            os.rmdir(self._folder)

    def _accepted(self, repositories: list[Repository]) -> Iterator[tuple[str, str, Repository]]:
        """A run may have written a `.git`, so that must not bring just any folder into sight."""
        boundary = self._boundary
        for repository in repositories:
            folder, common = map(os.path.realpath, (repository.folder, repository.common))
            is_git_folder = common.endswith("/.git") or os.path.isdir(f"{common}/objects")
            if not os.path.isdir(folder) or not is_git_folder:
                continue
            is_in_sight = within(common, repository_in_sight(boundary) or boundary.root)
            is_allowed = is_in_sight or boundary.is_exposed(common) or _points_back(repository)
            is_well_formed = within(folder, common) and not within(repository.top, common)
            if not is_allowed or not is_well_formed:  # guard: foreign-repository
                continue
            yield common, repository.top, repository

    def _mount_copy(self, plan: Plan, repository: Repository, real: str) -> Copy:
        inode = inode_of(real)
        if inode not in self._copies:
            try:
                self._copies[inode] = self._open_copy(repository, real, f"{self._folder}/{inode}")
            except OSError as error:
                raise SandboxError(f"cannot make a private copy of {real}: {error}") from error
        copy = self._copies[inode]
        for mounted in [path for path in plan.kinds if within(path, real)]:
            del plan.kinds[mounted]
        plan.add(real, "private", copy.git)  # guard: private-git
        for store in copy.stores:
            source = f"{real}/{store}"
            if os.path.isdir(source) and os.path.realpath(source) == source:
                plan.add(f"{copy.objects_at}/{store}", "read", copy.stand_ins.get(store, source))
        return copy

    def _open_copy(self, repository: Repository, real: str, folder: str) -> Copy:
        record = Path(folder, "origin.json")
        origin = [repository.state(), self._undos]
        with suppress(OSError, ValueError):
            old_origin, stores = json.loads(record.read_text())
            if old_origin != origin:  # guard: stale-git
                self.has_started_afresh = True
                if not os.path.exists(f"{folder}/{_HANDED_OVER}"):
                    self.notices.append(
                        "an earlier run was killed, and any commits or stashes that it left are "
                        "gone. If it had stashed your work, undo the runs back to it"
                    )
            else:
                Path(folder, _HANDED_OVER).unlink(missing_ok=True)
                return Copy(real, folder, stores, is_new=False)
        remove_tree(folder)
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        copy = Copy(real, folder, [], is_new=True)
        copy.stores = copy_state(repository, real, copy.git, copy.objects_at)
        record.write_text(json.dumps([origin, copy.stores]))
        return copy

    @cached_property
    def _users_settings(self) -> list[Setting]:
        repository = Repository(self._boundary.repository)
        return [setting for config in user_configs() for setting in repository.settings_in(config)]

    @cached_property
    def _settings(self) -> bytes:
        return settings_file([*_DEFAULTS, *harmless(self._users_settings)])

    @cached_property
    def _users_excludes(self) -> str:
        """Never a file that the repository names, since that could be any file at all."""
        return read_start(os.path.realpath(user_excludes(self._users_settings)))


def pattern_for(name: str) -> str:
    """The line of a `.gitignore` that matches just this file."""
    return "/" + _SPECIAL_IN_PATTERNS.sub(r"\\\g<0>", name)


def _names_below(top: str, paths: Iterable[str]) -> list[str]:
    prefix = os.path.join(top, "")
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def _points_back(repository: Repository) -> bool:
    """Whether the git folder names this checkout as its own, as git has it do."""
    folder = repository.folder
    named = [os.path.dirname(first_line(f"{folder}/gitdir"))]
    settings = repository.settings_in(f"{folder}/config")
    named += (os.fsdecode(each.value) for each in settings if each.key == "core.worktree")
    tops = (os.path.realpath(os.path.join(folder, top)) for top in named if top)
    return repository.top in tops
