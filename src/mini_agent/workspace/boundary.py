"""The workspace boundary: one object decides for the file tools, the sandbox and undo alike.

A path is judged after its links are resolved. The check and the act are two steps, so another
process can still change a link between them; the threat model lists that race as open.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mini_agent.errors import RefusalError, ToolError, UsageError
from mini_agent.folders import config_folder, state_folder
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.home import CREDENTIALS, places_of
from mini_agent.workspace.names import is_env_name, is_git_name, is_public
from mini_agent.workspace.own_code import OwnCode
from mini_agent.workspace.paths import (
    StrPath,
    ancestors,
    fold,
    links_on_the_way,
    within,
    within_any,
)
from mini_agent.workspace.secrets import Secrets

if TYPE_CHECKING:
    from mini_agent.workspace.index import Index

_MAX_DEPTH = 200
# The rest of a git folder can hold tokens: its settings, its logs, its hooks and other tools' keys.
_HARMLESS_IN_GIT = re.compile(r"(?!FETCH)[A-Z_]+|packed-refs|(refs|info)(/.*)?")


class Boundary:
    """Relative paths in `protect`, `expose`, `writable` and `records` start at the workspace.

    `records` are the host's own files, such as the running session's: read-only like `protect`,
    but expected to change. `store` is hidden, like the default one.
    """

    def __init__(
        self,
        root: StrPath,
        *,
        protect: Iterable[StrPath] = (),
        expose: Iterable[StrPath] = (),
        writable: Iterable[StrPath] = (),
        records: Iterable[StrPath] = (),
        store: StrPath | None = None,
        read_only: bool = False,
    ) -> None:
        self.root = os.path.realpath(root)
        if not os.path.isdir(self.root):
            raise UsageError(f"the workspace {os.fspath(root)} is not a folder")
        self.read_only = read_only
        self.protected_as_named = [os.path.join(self.root, path) for path in protect]
        self.exposed_as_named = [os.path.join(self.root, path) for path in expose]
        self.writable_as_named: list[str] = []
        self.records = self.real_paths(records)
        self.git_folders = list(_git_folders(self.root))
        self.protected = self.real_paths(self.protected_as_named) + self.records
        self.exposed = self.real_paths(self.exposed_as_named)
        self.own_folders = self.real_paths(
            [config_folder(), state_folder(), store or state_folder()]
        )
        credentials = [p for p in places_of(CREDENTIALS) if os.path.lexists(p) or self.holds(p)]
        self.hidden = self.own_folders + [
            path for path in self.real_paths(credentials) if not is_public(path)
        ]
        """What is hidden by its place. `secrets` knows what is hidden by its name."""
        self.secrets = Secrets(self.root)
        self.made_repositories: set[int] = set()
        """The inode of each `.git` that this run has made, and may therefore change."""
        self.decides_check: Callable[[str], bool] = lambda path: False
        """During a checked run, whether a file is protected because it says how the check runs."""
        self.before_command: Callable[[], Awaitable[None]] | None = None
        """A sandbox's own work on the workspace. A tracker has it done before it looks."""
        # A tracker fills in these two, for as long as it is open.
        self.index: Index | None = None
        self.unkept: list[str] = []
        """Paths that undo could not restore, and that are therefore read-only."""
        self.make_writable(writable)

    def make_writable(self, paths: Iterable[StrPath]) -> None:
        self.writable_as_named += [os.path.join(self.root, path) for path in paths]
        self.writable = self.real_paths(self.writable_as_named)
        self.own_code = OwnCode([self.root, *self.writable])

    @cached_property
    def repository(self) -> str:
        """The top of the git checkout that the workspace is in; or else the workspace."""
        folders = (self.root, *ancestors(self.root))
        return next((f for f in folders if os.path.lexists(os.path.join(f, ".git"))), self.root)

    @property
    def prefix_in_repository(self) -> str:
        """What git would put before a workspace's path: "" or, say, "packages/app/"."""
        return f"{self.root[len(self.repository) :]}/".lstrip("/")

    def real_paths(self, paths: Iterable[StrPath]) -> list[str]:
        return [os.path.realpath(os.path.join(self.root, path)) for path in paths]

    def holds(self, path: str) -> bool:
        return within(path, self.root)

    def relative(self, path: str) -> str:
        """A path inside the workspace, from its root; the root itself is the empty string."""
        return path[len(self.root) :].lstrip("/")

    def is_exposed(self, path: str) -> bool:
        """A folder outside the workspace is exposed less its credentials and `.env` files."""
        for exposed in self.exposed:
            if not within(path, exposed):
                continue
            guarded = [place for place in self.hidden if within(place, exposed)]
            is_guarded = within_any(path, set(guarded) - {exposed})
            is_env = path != exposed and is_env_name(os.path.basename(path))
            if self.holds(exposed) or not (is_guarded or is_env):
                return True
        return False

    def is_hidden(self, path: str) -> bool:
        if self.exposed and self.is_exposed(path):
            return False
        if fold(path + "/").startswith(self._hidden_prefixes):
            return True
        return self._is_hidden_in_git(path) or self.secrets.hides(path)

    @cached_property
    def _hidden_prefixes(self) -> tuple[str, ...]:
        return tuple(fold(path + "/") for path in self.hidden)

    def _is_hidden_in_git(self, path: str) -> bool:
        if "/.git/" in fold(path):
            inner = path[fold(path).rindex("/.git/") + len("/.git/") :]
        else:
            below = (path[len(f) + 1 :] for f in self.git_folders if path.startswith(f + "/"))
            inner = next(below, "")
        return bool(inner) and not _HARMLESS_IN_GIT.fullmatch(inner)  # guard: workspace-secret

    def resolve(self, path: str, *, write: bool = False) -> str:
        """The real path that `path` leads to, if it may be read (or written)."""
        check_path(path)
        named = os.path.join(self.root, path)
        real = os.path.realpath(named)
        # At a loop of links realpath gives up, and what it returns may still hold other links.
        if real != named and os.path.realpath(real) != real:  # guard: path-escape
            raise RefusalError(f"{path} leads through a loop of links.")
        self.check(real, path, write=write)
        named = os.path.normpath(named)
        if named != real and self.holds(named) and not self.is_exposed(real):
            self.check(named, path, write=write)  # guard: protected-file
        return real

    def check(self, path: str, label: str, *, write: bool) -> None:
        """Judge an absolute path as it stands. `label` names it in the refusal."""
        if not self.holds(path):  # guard: path-escape
            raise RefusalError(f"{label} escapes the workspace: it is outside {self.root}.")
        if write and (reason := self.why_read_only(path)):  # guard: protected-file
            raise RefusalError(f"{label} {reason}.")
        if self.is_hidden(path):  # guard: hidden-file
            raise RefusalError(f"{label} {WHY_HIDDEN}.")

    def why_read_only(self, path: str) -> str:
        """The rest of a sentence about `path`; or nothing, if no rule forbids writing it."""
        if within_any(path, self.git_folders) or any(map(is_git_name, path.split("/"))):
            return "is protected: git's own files are read-only"
        if self.own_code.holds(path):  # guard: own-code
            return WHY_OWN_CODE
        if self.read_only:
            return "cannot be written in this run (--read-only)"
        if within_any(path, self.protected):
            why = "the record of this run" if path in self.records else "--protect"
            return f"is protected ({why}), so it is read-only"
        if self.decides_check(path):  # guard: rigged-check
            return (
                "is protected, because it decides how the check runs. The user can lift that with "
                "--writable"
            )
        if within_any(path, self.unkept):  # guard: unkept-file
            return WHY_UNKEPT
        return ""

    def is_made_writable(self, path: str) -> bool:
        """Whether `--writable` names `path`, a folder above it, or something in it."""
        return any(within(path, named) or within(named, path) for named in self.writable)

    def can_redirect(self, path: str) -> bool:
        """Whether a run could choose what `path` leads to. With `/` writable, nothing is safer."""
        if not os.path.isabs(path):
            return True
        writable = [folder for folder in (self.root, *self.writable) if folder != "/"]
        steps = [*links_on_the_way(path), os.path.realpath(path)]
        return any(within_any(step, writable) for step in steps)

    def is_open_repository(self, path: str, inode: int) -> bool:
        """Whether commands may change the `.git` at `path` itself, and not a private copy."""
        if inode in self.made_repositories:
            return True
        is_workspaces = path == os.path.join(self.repository, ".git")
        return not is_workspaces and within_any(path, self.writable)


WHY_HIDDEN = "is hidden (--expose lifts that): it may be secret"
WHY_OWN_CODE = (
    "is read-only, because mini-agent itself would run it at its next start, outside the sandbox. "
    "The user can install mini-agent apart from the project, as pipx does"
)
WHY_UNKEPT = (
    "is read-only, because it is too large to keep a copy for undo, or cannot be read. "
    "The user can lift that with --writable"
)


def check_path(path: str) -> None:
    if "\0" in path or path.count("/") > _MAX_DEPTH:  # guard: malformed-arguments
        raise ToolError(f"A path cannot hold a NUL, or go over {_MAX_DEPTH} folders deep.")


def _git_folders(root: str) -> Iterator[str]:
    """`.git` can be a link, or a file that names git's real folder, as a worktree's does."""
    target = os.path.realpath(f"{root}/.git")
    yield target
    with suppress(OSError, ToolError, ValueError), open_regular(target) as file:
        named = os.fsdecode(file.read(4096)).removeprefix("gitdir:").strip()
        folder = Path(os.path.realpath(os.path.join(root, named)))
        common = folder.parent.parent if folder.parent.name == "worktrees" else folder
        if (common / "HEAD").is_file() and (common / "objects").is_dir():
            yield str(common)
