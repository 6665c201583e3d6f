"""The workspace's entries as git would see them: sorted, less `.git` and what is ignored.

Only `.gitignore` files inside the workspace count. Links are listed and never followed.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from mini_agent.errors import ToolError
from mini_agent.tools.boundary import Boundary, is_git_name
from mini_agent.tools.disk import open_regular
from mini_agent.tools.patterns import compile_ignore_rules
from mini_agent.tools.textfile import text_blocks

Rules = dict[str, str]
"""The text of each folder's `.gitignore`, by the folder's prefix: "", "src/" and so on."""
_Chain = tuple[tuple[str, str], ...]


class Walker:
    """Remembers its verdict on each name, so that walking again costs little more than listing."""

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self._root = boundary.root.rstrip("/") + "/"
        self._verdicts: dict[str, tuple[_Chain, dict[str, str]]] = {}
        self.unreadable: list[str] = []
        self.hidden: list[tuple[str, os.DirEntry[str]]] = []

    def walk(
        self, start: str = "", rules: Rules | None = None
    ) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yield each relative path below `start`, depth first, with its entry.

        Folders missing from `rules` are read from disk and added. Passing the rules of an earlier
        walk therefore looks at the same files, even if a `.gitignore` has changed since.
        """
        rules = {} if rules is None else rules
        self.unreadable, self.hidden = [], []
        prefix = ""
        chain: _Chain = ()
        for name in filter(None, start.split("/")):
            chain = self._extend(chain, prefix, rules, has_file=True)
            prefix += f"{name}/"
            if _is_ignored(chain, prefix):
                chain = ()  # An ignored folder was asked for by name.
        stack = [self._list(prefix, chain, rules)]
        while stack:
            chain, entries = stack[-1]
            for path, entry in entries:
                yield path, entry
                if entry.is_dir(follow_symlinks=False):
                    stack.append(self._list(f"{path}/", chain, rules))
                    break
            else:
                stack.pop()

    def _list(
        self, prefix: str, chain: _Chain, rules: Rules
    ) -> tuple[_Chain, Iterator[tuple[str, os.DirEntry[str]]]]:
        try:
            with os.scandir(self._root + prefix) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            self.unreadable.append(prefix.removesuffix("/"))
            entries = {}
        chain = self._extend(chain, prefix, rules, has_file=".gitignore" in entries)
        judged_under, verdicts = self._verdicts.get(prefix, (None, {}))
        if judged_under != chain:
            self._verdicts[prefix] = chain, (verdicts := {})
        kept = []
        for name in sorted(entries):
            entry = entries[name]
            key = f"{name}/" if entry.is_dir(follow_symlinks=False) else name
            verdict = verdicts.get(key) or verdicts.setdefault(
                key, self._judge(chain, prefix + key, entry)
            )
            if verdict == "keep":
                kept.append((prefix + name, entry))
            elif verdict == "hide":
                self.hidden.append((prefix + name, entry))
        return chain, iter(kept)

    def _judge(self, chain: _Chain, path: str, entry: os.DirEntry[str]) -> str:
        if is_git_name(entry.name) or _is_ignored(chain, path):
            return "skip"
        if self._boundary.is_hidden(entry.path):  # guard: hidden-file
            return "hide"
        return "keep"

    def _extend(self, chain: _Chain, prefix: str, rules: Rules, *, has_file: bool) -> _Chain:
        if prefix not in rules:
            rules[prefix] = _read_rules(f"{self._root}{prefix}.gitignore") if has_file else ""
        return ((prefix, rules[prefix]), *chain) if rules[prefix] else chain


def _read_rules(path: str) -> str:
    with suppress(OSError, ToolError), open_regular(path) as file:
        return next(text_blocks(file), "")
    return ""


def _is_ignored(chain: _Chain, path: str) -> bool:
    """The nearest `.gitignore` that speaks of the path decides."""
    for prefix, text in chain:
        verdict = compile_ignore_rules(text)(path[len(prefix) :])
        if verdict is not None:
            return verdict
    return False
