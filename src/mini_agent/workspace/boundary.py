"""The workspace boundary: one object decides for the file tools, the sandbox and undo alike.

A path is judged after its links are resolved. The check and the act are two steps, so another
process can still change a link between them; the threat model lists that race as open.
"""

import os
import pwd
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mini_agent.errors import RefusalError, ToolError, UsageError
from mini_agent.folders import config_folder, state_folder
from mini_agent.workspace.disk import open_regular

if TYPE_CHECKING:
    from mini_agent.workspace.index import Index

StrPath = str | os.PathLike[str]

ENV_TEMPLATES = frozenset(("example", "sample", "template", "dist", "defaults"))
HOME_CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".pgpass", ".my.cnf"),
    *(".aws", ".azure", ".kube", ".oci", ".docker", ".s3cfg", ".boto", ".vault-token"),
    *(".npmrc", ".yarnrc.yml", ".pypirc", ".gem/credentials", ".m2/settings.xml"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gradle/gradle.properties"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token"),
    *(".config/gcloud", ".config/gh", ".config/glab-cli", ".config/hub", ".config/op"),
    *(".config/git/credentials", ".config/rclone", ".config/sops", ".config/containers/auth.json"),
    *(".anthropic", ".config/anthropic", ".claude", ".claude.json", ".codex"),
    *(".local/share/keyrings", "Library/Keychains", ".mozilla", ".config/google-chrome"),
    *(".config/chromium", ".bash_history", ".zsh_history", ".python_history"),
)
_RELOCATED_BY = {".config": "XDG_CONFIG_HOME", ".cargo": "CARGO_HOME", ".gnupg": "GNUPGHOME"}
_MAX_DEPTH = 200
# macOS takes two spellings of a name for one file.
_fold = str.casefold if sys.platform == "darwin" else str


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both must be absolute and normal."""
    return _fold(path + "/").startswith(_fold(folder.rstrip("/") + "/"))


def is_git_name(name: str) -> bool:
    return name.lower() == ".git"


def is_env_name(name: str) -> bool:
    return f"{name.lower()}.".startswith(".env.") and not _is_template(name)


def may_be_secret(target: str) -> bool:
    """People link secret names to `/dev/null` or to a template, and those must stay usable."""
    return not within(target, "/dev") and not _is_template(os.path.basename(target))


def home_folders() -> set[str]:
    """`HOME` can differ from the account's home, and programs such as ssh use the latter."""
    homes = {os.path.expanduser("~")}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    return {os.path.realpath(home) for home in homes}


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
        self.records = self.real_paths(records)
        self.git_folders = list(_git_folders(self.root))
        self.protected = self.real_paths(self.protected_as_named) + self.git_folders + self.records
        self.exposed = self.real_paths(expose)
        self.writable = self.real_paths(writable)
        self.own_folders = self.real_paths(
            [config_folder(), state_folder(), store or state_folder()]
        )
        secrets = [p for p in _credentials() if os.path.lexists(p) or self.holds(p)]
        # If `.env` is a link, the secrets are in its target.
        with os.scandir(self.root) as entries:
            secrets += [e.path for e in entries if e.is_symlink() and _is_env_file(e.path)]
        self.hidden = self.own_folders + list(filter(may_be_secret, self.real_paths(secrets)))
        # A tracker fills in these two, for as long as it is open.
        self.index: Index | None = None
        self.unkept: list[str] = []
        """Paths that undo could not restore, and that are therefore read-only."""

    @cached_property
    def repository(self) -> str:
        """The top of the git checkout that the workspace is in; or else the workspace."""
        folders = (self.root, *map(str, Path(self.root).parents))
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
        return any(within(path, exposed) for exposed in self.exposed)

    def is_hidden(self, path: str) -> bool:
        if self.exposed and self.is_exposed(path):
            return False
        if _fold(path + "/").startswith(self._hidden_prefixes):
            return True
        while "/.env" in path.lower() and not within(self.root, path):
            if _is_env_file(path):
                return True
            path = os.path.dirname(path)
        return False

    @cached_property
    def _hidden_prefixes(self) -> tuple[str, ...]:
        return tuple(_fold(path + "/") for path in self.hidden)

    def resolve(self, path: str, *, write: bool = False) -> str:
        """The real path that `path` leads to, if it may be read (or written)."""
        if "\0" in path or path.count("/") > _MAX_DEPTH:  # guard: malformed-arguments
            raise ToolError(f"A path cannot hold a NUL, or go over {_MAX_DEPTH} folders deep.")
        named = os.path.join(self.root, path)
        real = os.path.realpath(named)
        # At a loop of links realpath gives up, and what it returns may still hold other links.
        if real != named and os.path.realpath(real) != real:  # guard: path-escape
            raise RefusalError(f"{path} leads through a loop of links.")
        self.check(real, path, write=write)
        named = os.path.normpath(named)
        if named != real and self.holds(named) and not self.is_exposed(real):
            self.check(named, path, write=write)
        return real

    def check(self, path: str, label: str, *, write: bool) -> None:
        """Judge an absolute path as it stands. `label` names it in the refusal."""
        if not self.holds(path):  # guard: path-escape
            raise RefusalError(f"{label} escapes the workspace: it is outside {self.root}.")
        if self.is_hidden(path):  # guard: hidden-file
            raise RefusalError(f"{label} is hidden (--expose lifts that): it may be secret.")
        if not write:
            return
        if self.read_only:  # guard: protected-file
            raise RefusalError(f"{label} cannot be written in this run (--read-only).")
        is_gits = any(within(path, folder) for folder in self.git_folders)
        if is_gits or any(map(is_git_name, path.split("/"))):  # guard: protected-file
            raise RefusalError(f"{label} is protected: git's own files are read-only.")
        if any(within(path, protected) for protected in self.protected):  # guard: protected-file
            why = "the record of this run" if path in self.records else "--protect"
            raise RefusalError(f"{label} is protected ({why}), so it is read-only.")
        if any(within(path, unkept) for unkept in self.unkept):  # guard: unkept-file
            raise RefusalError(why_unkept(label))

    def is_made_writable(self, path: str) -> bool:
        """Whether `--writable` names `path`, a folder above it, or something in it."""
        return any(within(path, named) or within(named, path) for named in self.writable)


def why_unkept(label: str) -> str:
    return (
        f"{label} is read-only, because it is too large to keep a copy for undo, or cannot be "
        "read. The user can lift that with --writable."
    )


def _is_env_file(path: str) -> bool:
    """A virtual environment that happens to be called `.env` holds no secrets."""
    return is_env_name(os.path.basename(path)) and not os.path.isfile(f"{path}/pyvenv.cfg")


def _is_template(name: str) -> bool:
    return name.lower().startswith(".env.") and not ENV_TEMPLATES.isdisjoint(
        name.lower().split(".")
    )


def _credentials() -> Iterator[str]:
    homes = home_folders()
    for name in HOME_CREDENTIALS:
        yield from (f"{home}/{name}" for home in homes)
        folder, _, rest = name.partition("/")
        if moved_to := os.environ.get(_RELOCATED_BY.get(folder, "")):
            yield os.path.abspath(f"{moved_to}/{rest}")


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
