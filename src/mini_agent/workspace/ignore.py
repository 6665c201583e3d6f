"""Which paths git ignores. `.gitignore` files count from the top of the repository down."""

from contextlib import suppress
from typing import NamedTuple

from mini_agent.errors import ToolError
from mini_agent.workspace.boundary import Boundary, is_git_name
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.patterns import compile_ignore_rules
from mini_agent.workspace.textfile import text_blocks


class _RuleFile(NamedTuple):
    """`folder` is the absolute path, with a closing slash, that the patterns start from."""

    folder: str
    text: str


class IgnoreRules:
    """`texts` has each `.gitignore` by its folder's prefix: "", "src/" and so on.

    Those that are missing from it are read from disk, and added.
    """

    def __init__(
        self, boundary: Boundary, start: str = "", texts: dict[str, str] | None = None
    ) -> None:
        self._root = boundary.root.rstrip("/") + "/"
        self._top = boundary.repository.rstrip("/") + "/"
        self._start = f"{self._root}{start}".rstrip("/") + "/"
        self._texts = {} if texts is None else texts
        self._chains: dict[str, tuple[_RuleFile, ...]] = {}

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        folder, slash, name = f"{self._root}{path}".rpartition("/")
        chain = self._chain(folder + slash)
        return is_git_name(name) or _matches(chain, f"{self._root}{path}" + "/" * is_folder)

    def _chain(self, folder: str) -> tuple[_RuleFile, ...]:
        """The rule files that apply in `folder`, nearest first."""
        if folder not in self._chains:
            chain: tuple[_RuleFile, ...] = ()
            if folder != self._top:
                chain = self._chain(folder[: folder.rindex("/", 0, -1) + 1])
            # A folder that was asked for by name is not ignored, and nor is all that is in it.
            if self._start.startswith(folder) and _matches(chain, folder):
                chain = ()
            if folder == self._root and _matches(chain, f"{folder}any"):
                chain = ()
            if text := self._text(folder):
                chain = (_RuleFile(folder, text), *chain)
            self._chains[folder] = chain
        return self._chains[folder]

    def _text(self, folder: str) -> str:
        if not folder.startswith(self._root):
            return _read(f"{folder}.gitignore")
        prefix = folder.removeprefix(self._root)
        if prefix not in self._texts:
            self._texts[prefix] = _read(f"{folder}.gitignore")
        return self._texts[prefix]


def _read(path: str) -> str:
    with suppress(OSError, ToolError), open_regular(path) as file:
        return next(text_blocks(file), "")
    return ""


def _matches(chain: tuple[_RuleFile, ...], path: str) -> bool:
    """The nearest file that speaks of the path decides."""
    for folder, text in chain:
        verdict = compile_ignore_rules(text)(path[len(folder) :])
        if verdict is not None:
            return verdict
    return False
