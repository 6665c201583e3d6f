"""Which files a search looks at, and an account of those that it leaves out."""

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum

from mini_agent.text import printable, valid_text
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.globs import Glob
from mini_agent.workspace.ignore import IgnoreRules
from mini_agent.workspace.names import is_git_name
from mini_agent.workspace.walk import Found, walk

_MAX_EXAMPLES = 4
_MAX_EXAMPLE_CHARS = 200


class Reason(Enum):
    """Each value is a line of the result."""

    IGNORED = "Skipped, ignored by git: {}. Name one as path, or set ignored."
    LINK = "Skipped, links: {}. Name one as path."
    BINARY = "Skipped, binary: {}."
    UNREADABLE = "Skipped, unreadable: {}."
    HIDDEN = "Skipped, hidden as possible secrets: {}. The user can --expose them."
    FOREIGN = "Non-ASCII text may be missed or wrong in: {}. Give their encoding."


class Skipped:
    def __init__(self) -> None:
        self._counts: Counter[Reason] = Counter()
        # One example for each name, so that a hundred `__pycache__` do not crowd out one `build`.
        self._examples: dict[Reason, dict[str, str]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, reason: Reason, path: str) -> None:
        self._counts[reason] += 1
        self._examples[reason].setdefault(os.path.basename(path.rstrip("/")), path)

    def lines(self) -> list[str]:
        reasons = filter(self._counts.get, Reason)
        return [f"[{reason.value.format(self._summary(reason))}]" for reason in reasons]

    def _summary(self, reason: Reason) -> str:
        count = self._counts[reason]
        # A path is shown whole or not at all, since a cut could go through the key.
        paths = [p for p in self._examples[reason].values() if len(p) <= _MAX_EXAMPLE_CHARS]
        if reason is Reason.HIDDEN or not paths:  # guard: hidden-file
            return f"{count:,} path(s)"
        # Folders hold the most, and those near the top most of all.
        shown = heapq.nsmallest(_MAX_EXAMPLES, paths, key=lambda p: (p[-1] != "/", p.count("/")))
        names = ", ".join(printable(valid_text(path)).replace("\n", "\\n") for path in shown)
        return names if count == len(shown) else f"{names} and {count - len(shown):,} more"


class Scope:
    """The files below the real folder `start`, which results call `label`.

    What git ignores is left out, unless it was asked for by name: as `start`, or in the glob. A
    folder that was so named is searched whole.
    """

    def __init__(
        self,
        boundary: Boundary,
        start: str,
        label: str,
        glob: str,
        skipped: Skipped,
        *,
        with_ignored: bool,
    ) -> None:
        self._boundary = boundary
        self._skipped = skipped
        is_inside = boundary.holds(start)
        # Paths start at `_top`, and become labels by way of `_lead`.
        self._top = boundary.root if is_inside else start
        self._below = label if is_inside else ""
        self._lead = "" if is_inside else f"{label}/"
        self._prefix = os.path.join(self._top, "")
        self._glob = Glob(glob, boundary.root if is_inside else label, self._below)
        self._rules = IgnoreRules(boundary) if is_inside and not with_ignored else None
        # The walk is depth first, so it is in at most one such folder at a time.
        self._whole_folder = ""
        if self._below:
            self._take_whole_if_ignored(self._below)

    def files(self) -> Iterator[Found | None]:
        """Each selected file's label and entry, and None for every other path that is passed."""
        for path, entry in walk(self._top, self._below, enter=self._enter, on_error=self._fail):
            if entry.is_dir(follow_symlinks=False):
                yield None
                continue
            is_selected = self._glob.selects(path) and self._is_in_view(path, is_folder=False)
            if entry.is_symlink() and self._may_lead_to_files(path):
                self._skipped.add(Reason.LINK, f"{self._lead}{path}/")
            yield (self._lead + path, entry) if is_selected else None

    def _may_lead_to_files(self, link: str) -> bool:
        is_wanted = os.path.isdir(self._prefix + link) and self._glob.may_select_in(link)
        return is_wanted and not self._is_hidden(link)

    def _enter(self, folder: str) -> bool:
        if not self._glob.may_select_in(folder):
            return False
        if self._glob.names(folder):
            self._take_whole_if_ignored(folder)
        return self._is_in_view(folder, is_folder=True)

    def _take_whole_if_ignored(self, folder: str) -> None:
        # Asking about a name inside it also finds a folder that ignores itself, as `.venv` does.
        if self._rules_ignore(f"{folder}/any", is_folder=True):
            self._whole_folder = f"{folder}/"

    def _is_in_view(self, path: str, *, is_folder: bool) -> bool:
        if is_git_name(path.rpartition("/")[2]):
            return False
        if self._is_hidden(path):  # guard: hidden-file
            self._skipped.add(Reason.HIDDEN, path)
            return False
        if self._rules_ignore(path, is_folder=is_folder) and not self._glob.names(path):
            self._skipped.add(Reason.IGNORED, f"{path}/" if is_folder else path)
            return False
        return True

    def _is_hidden(self, path: str) -> bool:
        return self._boundary.is_hidden(self._prefix + path)

    def _rules_ignore(self, path: str, *, is_folder: bool) -> bool:
        if self._whole_folder and f"{path}/".startswith(self._whole_folder):
            return False
        return bool(self._rules and self._rules.ignores(path, is_folder=is_folder))

    def _fail(self, folder: str, error: OSError) -> None:
        self._skipped.add(Reason.UNREADABLE, os.path.normpath(self._lead + folder) + "/")
