"""The glob of a search: git's syntax, widened so that a real path always selects itself.

Each glob is spelled out as several of git's patterns, and a file is selected if any matches:

- `{a,b}` gives one pattern for each choice, which git's syntax would silently fail to match.
- A name with brackets gives two, since `[id]` may be a set of letters or a folder of that name.
- A glob that names a folder selects what is in it.
"""

import itertools
import math
import re
from collections.abc import Iterator

from mini_agent.errors import ToolError
from mini_agent.workspace.patterns import compile_ignore_rules

_MAX_ALTERNATIVES = 256


class Glob:
    """It may start at the absolute folder `top`, or at `folder` below it. Paths start at `top`."""

    def __init__(self, glob: str, top: str, folder: str) -> None:
        self._folder = f"{folder}/"
        self._excludes = glob.startswith("!")
        glob = glob.removeprefix("!")
        glob = re.sub(rf"^(\./|{re.escape(top)}(/|$))", "/", glob)
        self._is_empty = glob in ("", "/")
        choices = [] if self._is_empty else [glob, *_with_braces_expanded(glob)]
        patterns = [pattern for choice in set(choices) for pattern in _git_patterns(choice)]
        self._matches = compile_ignore_rules("\n".join(patterns)) if patterns else None
        self._leads = {_fixed_lead(choice) for choice in choices}
        self._names = {name.replace("\\", "") for each in choices for name in each.split("/")}

    def selects(self, path: str) -> bool:
        if self._matches is None:
            return True
        is_match = self._matches(path) or self._matches(path.removeprefix(self._folder))
        return bool(is_match) != self._excludes

    def may_select_in(self, folder: str) -> bool:
        """False only if no file below `folder` can be selected."""
        if self._is_empty or self._excludes:
            return True
        spellings = (f"{folder}/", f"{folder}/".removeprefix(self._folder))
        return any(
            path.startswith(lead) or lead.startswith(path)
            for lead in self._leads
            for path in spellings
        )

    def names(self, path: str) -> bool:
        """Whether the glob asks for this file or folder by its name, and not by a wildcard."""
        return not self._excludes and path.rpartition("/")[2] in self._names


def _with_braces_expanded(glob: str) -> list[str]:
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", glob)
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    bracketed_names = sum("[" in name for name in glob.split("/"))
    count = math.prod(map(len, choices)) * 2**bracketed_names
    if count >= _MAX_ALTERNATIVES:  # guard: endless-search
        raise ToolError(f"The glob has {_MAX_ALTERNATIVES} or more alternatives.")
    return ["".join(choice) for choice in itertools.product(*choices)]


def _git_patterns(glob: str) -> Iterator[str]:
    readings = [{name, re.sub(r"(?<!\\)([][])", r"\\\1", name)} for name in glob.split("/")]
    for names in itertools.product(*readings):
        pattern = "/".join(names)
        # At the start of a line, git would take `#` for a comment and `!` for a negation.
        if not _is_anchored(pattern):
            pattern = f"**/{pattern}"
        elif not pattern.startswith("/"):
            pattern = f"/{pattern}"
        yield pattern
        yield f"{pattern.rstrip('/')}/**"


def _is_anchored(glob: str) -> bool:
    return "/" in glob[:-1]


def _fixed_lead(glob: str) -> str:
    """What every selected path starts with."""
    if not _is_anchored(glob):
        return ""
    return re.split(r"[*?[\\]", glob.lstrip("/"))[0].rstrip()
