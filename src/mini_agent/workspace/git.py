"""What we need to know of a git repository, read from its files. They are all untrusted."""

import hashlib
import io
import os
import re
import stat
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from mini_agent.errors import ToolError
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.git_index import GitIndex, read_index
from mini_agent.workspace.patterns import compile_ignore_rules
from mini_agent.workspace.textfile import read_start
from mini_agent.workspace.walk import walk

BULK_FOLDERS = frozenset(("objects", "logs", "lfs"))
"""These folders of git's are too large to look through, and mean little without the refs."""
# Git writes these in passing, or for another checkout. None of them is the user's work.
_INCIDENTAL = re.compile(
    r"worktrees|rr-cache|(FETCH|ORIG)_HEAD|AUTO_MERGE|COMMIT_EDITMSG|sharedindex\..*|.*\.lock|gc\..*"
)


class Setting(NamedTuple):
    section: bytes
    subsection: bytes
    name: bytes
    value: bytes

    @property
    def key(self) -> str:
        """As in `remote.*.url`, where the star stands for any subsection."""
        middle = ".*." if self.subsection else "."
        return os.fsdecode(self.section) + middle + os.fsdecode(self.name)


class Repository:
    """The checkout whose top folder is `top`."""

    def __init__(self, top: str) -> None:
        self.top = top
        self.folder = os.path.join(top, ".git")
        # A worktree's or submodule's `.git` is a file that names the real folder.
        if named := first_line(self.folder).removeprefix("gitdir:").strip():
            self.folder = os.path.join(top, named)
        self.common = os.path.join(self.folder, first_line(f"{self.folder}/commondir"))
        """The folder that all the worktrees of a repository share."""

    @cached_property
    def index(self) -> GitIndex:
        return read_index(f"{self.folder}/index", self._id_bytes)

    @cached_property
    def excludes(self) -> list[str]:
        """The text of `info/exclude`, and then of the user's global file, which it overrides."""
        paths = (f"{self.common}/info/exclude", self._global_excludes())
        return [read_start(os.path.realpath(path)) for path in paths]

    def state(self) -> str:
        """A digest that a commit, a new branch, staging, a hook or a setting changes."""
        head = first_line(f"{self.folder}/HEAD")
        # In a worktree, the branch lives in the main checkout's folder.
        branch = first_line(f"{self.common}/{head[5:]}") if head.startswith("ref: refs/") else ""
        digest = hashlib.sha256(branch.encode())
        for path, entry in walk(self.folder, enter=_is_state):
            if not entry.is_dir(follow_symlinks=False) and _is_state(path):
                with suppress(OSError):
                    digest.update(ascii((path, self._describe(entry))).encode())
        # Every stash but the newest is only in this log.
        digest.update(read_start(f"{self.folder}/logs/refs/stash").encode())
        return digest.hexdigest()[:16]

    def parts(self) -> set[str]:
        """Its packs, folders of objects and worktrees. Ordinary work only ever adds to these."""
        places = ("objects", "objects/pack", "worktrees")
        listings = (walk(self.common, place, enter=lambda folder: False) for place in places)
        return {path for listing in listings for path, _ in listing}

    def _describe(self, entry: os.DirEntry[str]) -> str:
        if entry.is_symlink():
            return os.readlink(entry.path)
        if entry.name == "index":
            return read_index(entry.path, self._id_bytes).digest
        return f"{entry.stat().st_mode & stat.S_IXUSR} {read_start(entry.path)}"

    @cached_property
    def _id_bytes(self) -> int:
        config = read_start(f"{self.common}/config")
        return 32 if re.search(r"(?i)objectformat\s*=\s*sha256", config) else 20

    def settings_in(self, config: str) -> list[Setting]:
        """What one of git's settings files says, with the files that it includes."""
        text = read_start(os.path.realpath(config))
        if not text:
            return []
        from dulwich.config import ConfigFile

        with suppress(ValueError, ToolError):
            parsed = ConfigFile.from_file(
                io.BytesIO(text.encode()),
                config_dir=os.path.dirname(config),
                file_opener=lambda path: open_regular(os.path.realpath(path)),
                condition_matchers={"gitdir:": self._lies_in},
            )
            return [
                Setting(section[0].lower(), b"".join(section[1:]), name.lower(), value)
                for section in parsed.sections()
                for name, value in parsed.items(section)
            ]
        return []

    def _global_excludes(self) -> str:
        # Most settings files have neither word, and then they are not worth parsing.
        configs = [
            config
            for config in (*user_configs(), f"{self.common}/config")
            if re.search(r"(?i)excludesfile|include", read_start(os.path.realpath(config)))
        ]
        settings = [setting for config in configs for setting in self.settings_in(config)]
        return os.path.join(self.top, user_excludes(settings))

    def _lies_in(self, pattern: str) -> bool:
        """The condition of an `includeIf "gitdir:..."`."""
        pattern = os.path.expanduser(pattern) + "**" * pattern.endswith("/")
        anchored = pattern if pattern.startswith("/") else f"**/{pattern}"
        return bool(compile_ignore_rules(anchored)(f"{self.folder.lstrip('/')}/"))


def user_configs() -> list[str]:
    """The system's and the user's settings files. A later one overrides an earlier one."""
    if chosen := os.environ.get("GIT_CONFIG_GLOBAL"):
        return ["/etc/gitconfig", chosen]
    return ["/etc/gitconfig", f"{_user_folder()}/git/config", os.path.expanduser("~/.gitconfig")]


def user_excludes(settings: list[Setting]) -> str:
    """The path of the global ignore file."""
    named = [os.fsdecode(each.value) for each in settings if each.key == "core.excludesfile"]
    return os.path.expanduser(named[-1]) if named else f"{_user_folder()}/git/ignore"


def _user_folder() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def _is_state(path: str) -> bool:
    above, _, name = f"/{path}".rpartition("/")
    if "/refs" in above:
        # A branch can have any name. What a fetch brings is not the user's work.
        return not (above.endswith("/refs") and name == "remotes")
    return name not in BULK_FOLDERS and not _INCIDENTAL.fullmatch(name)


def first_line(path: str) -> str:
    return read_start(path).partition("\n")[0].replace("\0", "")
