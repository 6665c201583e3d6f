"""Which paths git ignores. This decides what is searched and what is in a patch, not what is safe.

The rules are git's own:

1. The nearest `.gitignore` that speaks of a path decides. After those come the repository's
   `info/exclude`, and then the user's global file.
2. All that lies in an ignored folder is ignored.
3. A file that git tracks is never ignored, and nor is a folder that holds one.
4. A nested repository starts again with rules of its own.
"""

import os
from typing import NamedTuple

from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.git import Repository
from mini_agent.workspace.names import is_git_name
from mini_agent.workspace.patterns import compile_ignore_rules
from mini_agent.workspace.textfile import read_start


class _RuleFile(NamedTuple):
    folder: str
    text: str


class _Scope(NamedTuple):
    """What applies inside one folder. `rule_files` has the nearest first."""

    rule_files: tuple[_RuleFile, ...] = ()
    repository: Repository | None = None
    is_excluded: bool = False

    def excludes(self, path: str) -> bool:
        if self.is_excluded:
            return True
        for folder, text in self.rule_files:
            verdict = compile_ignore_rules(text)(path[len(folder) :])
            if verdict is not None:
                return verdict
        return False

    def tracks(self, path: str) -> bool:
        repository = self.repository
        return bool(repository and repository.index.has(path[len(repository.top) :].rstrip("/")))


class IgnoreRules:
    """Each folder's rules are read when they are first needed, and then stay as they were.

    The workspace was asked for by name, so it is never ignored.
    Inside this module, paths are absolute, and a folder's ends in a slash.
    """

    def __init__(self, boundary: Boundary, *, only_gitignore: bool = False) -> None:
        """`only_gitignore` reads nothing of any repository, as sessions of format 1 did not."""
        self._only_gitignore = only_gitignore
        self._root = os.path.join(boundary.root, "")
        self._top = os.path.join(boundary.repository, "")
        self._assumed: dict[str, str] = {}
        self._scopes: dict[str, _Scope] = {}

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        folder, slash, name = f"{self._root}{path}".rpartition("/")
        scope = self._scope(folder + slash)
        full = f"{self._root}{path}/" if is_folder else f"{self._root}{path}"
        return is_git_name(name) or (scope.excludes(full) and not scope.tracks(full))

    def tracks(self, path: str) -> bool:
        """Whether git tracks `path`, or anything below it."""
        full = f"{self._root}{path}"
        return self._scope(_folder_above(full)).tracks(full)

    def assume(self, gitignore: str, text: str) -> None:
        """Take `text` for this `.gitignore`, unless it has been read or assumed already."""
        self._assumed.setdefault(f"{self._root}{gitignore}", text)

    def _scope(self, folder: str) -> _Scope:
        if known := self._scopes.get(folder):
            return known
        unknown = [folder]
        while unknown[-1] != self._top and _folder_above(unknown[-1]) not in self._scopes:
            unknown.append(_folder_above(unknown[-1]))
        for below in reversed(unknown):
            outer = _Scope() if below == self._top else self._scopes[_folder_above(below)]
            self._scopes[below] = self._enter(below, outer)
        return self._scopes[folder]

    def _enter(self, folder: str, outer: _Scope) -> _Scope:
        rule_files, repository, _ = outer
        is_excluded = outer.excludes(folder)
        is_all_excluded = is_excluded or (folder == self._root and outer.excludes(f"{folder}any"))
        if is_all_excluded and self._root.startswith(folder):
            rule_files, is_excluded = (), False
        is_checkout = not self._only_gitignore and os.path.lexists(f"{folder}.git")
        if is_checkout and (not is_excluded or outer.tracks(folder)):
            repository = Repository(folder)
            rule_files = tuple(_RuleFile(folder, text) for text in repository.excludes if text)
            is_excluded = False
        gitignore = f"{folder}.gitignore"
        if (
            text := self._assumed[gitignore]
            if gitignore in self._assumed
            else read_start(gitignore)
        ):
            rule_files = (_RuleFile(folder, text), *rule_files)
        return _Scope(rule_files, repository, is_excluded)


def _folder_above(path: str) -> str:
    return path[: path.rindex("/", 0, -1) + 1]
