"""The workspace's entries in order, each judged as git and the boundary would judge it.

`.gitignore` files count from the top of the repository down. Links are listed and never followed.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from mini_agent.errors import ToolError
from mini_agent.tools.boundary import Boundary, is_git_name
from mini_agent.tools.disk import open_regular
from mini_agent.tools.patterns import compile_ignore_rules
from mini_agent.tools.textfile import text_blocks

Rules = dict[str, str]
"""The text of each folder's `.gitignore`, by the folder's prefix: "", "src/" and so on."""
Verdict = Literal["kept", "ignored", "hidden"]
Found = tuple[str, os.DirEntry[str], Verdict]
# Nearest first. A folder here is named from the top of the repository.
_Chain = tuple[tuple[str, str], ...]


class Walker:
    """Remembers its verdict on each name, so that walking again costs little more than listing."""

    def __init__(self, boundary: Boundary) -> None:
        self._boundary = boundary
        self._root = boundary.root.rstrip("/") + "/"
        self._lead = boundary.prefix_in_repository
        self._verdicts: dict[str, tuple[_Chain, dict[str, Verdict]]] = {}
        self.unreadable: list[str] = []

    def walk(self, start: str = "", rules: Rules | None = None) -> Iterator[Found]:
        """Yield each relative path below `start`, depth first. Only kept folders are entered.

        Folders missing from `rules` are read from disk and added. Passing the rules of an earlier
        walk therefore looks at the same files, even if a `.gitignore` has changed since.
        """
        rules = {} if rules is None else rules
        self.unreadable = []
        folder = ""
        chain: _Chain = ()
        for name in filter(None, f"{self._lead}{start}".split("/")):
            chain = ((folder, _read_rules(f"{self._boundary.repository}/{folder}")), *chain)
            folder += f"{name}/"
            # A folder that was asked for by name is not ignored, and nor is all that is in it.
            if _is_ignored(chain, folder) or (
                folder == self._lead and _is_ignored(chain, f"{folder}any")
            ):
                chain = ()
        stack = [
            self._list(folder.removeprefix(self._lead), tuple(c for c in chain if c[1]), rules)
        ]
        while stack:
            chain, entries = stack[-1]
            for found in entries:
                yield found
                path, entry, verdict = found
                if verdict == "kept" and entry.is_dir(follow_symlinks=False):
                    stack.append(self._list(f"{path}/", chain, rules))
                    break
            else:
                stack.pop()

    def _list(self, prefix: str, chain: _Chain, rules: Rules) -> tuple[_Chain, Iterator[Found]]:
        try:
            with os.scandir(self._root + prefix) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            self.unreadable.append(prefix.removesuffix("/"))
            entries = {}
        if prefix not in rules:
            rules[prefix] = _read_rules(self._root + prefix) if ".gitignore" in entries else ""
        if rules[prefix]:
            chain = ((self._lead + prefix, rules[prefix]), *chain)
        return chain, self._judge_all(prefix, chain, entries)

    def _judge_all(
        self, prefix: str, chain: _Chain, entries: dict[str, os.DirEntry[str]]
    ) -> Iterator[Found]:
        judged_under, verdicts = self._verdicts.get(prefix, (None, {}))
        if judged_under != chain:
            self._verdicts[prefix] = chain, (verdicts := {})
        for name in sorted(entries):
            entry = entries[name]
            key = f"{name}/" if entry.is_dir(follow_symlinks=False) else name
            if key not in verdicts:
                verdicts[key] = self._judge(chain, prefix + key, entry)
            yield prefix + name, entry, verdicts[key]

    def _judge(self, chain: _Chain, path: str, entry: os.DirEntry[str]) -> Verdict:
        if is_git_name(entry.name) or _is_ignored(chain, self._lead + path):
            return "ignored"
        if self._boundary.is_hidden(entry.path):  # guard: hidden-file
            return "hidden"
        return "kept"


def _read_rules(folder: str) -> str:
    with suppress(OSError, ToolError), open_regular(f"{folder}.gitignore") as file:
        return next(text_blocks(file), "")
    return ""


def _is_ignored(chain: _Chain, path: str) -> bool:
    """The nearest `.gitignore` that speaks of the path decides."""
    for prefix, text in chain:
        verdict = compile_ignore_rules(text)(path[len(prefix) :])
        if verdict is not None:
            return verdict
    return False
