"""Deciding which of a run's changes its patch carries. Undo restores the others all the same.

A path that existed is judged by the ignore rules as they were before the run changed them, so
that a run cannot hide an edit by ignoring it. A path that the run made is judged by the rules as
they are now, so that `build/` stays out of the patch even if it was ignored after it was built.
"""

import os
from contextlib import suppress
from dataclasses import replace

from mini_agent.entries import Change, Entry, is_folder, is_uncopied
from mini_agent.errors import HistoryError
from mini_agent.history import limits
from mini_agent.history.blobs import Blobs
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.ignore import IgnoreRules


class PatchRules:
    """For one run. Give `judge` each call's changes in order, once their contents are kept."""

    def __init__(self, boundary: Boundary, blobs: Blobs) -> None:
        self._boundary = boundary
        self._blobs = blobs
        self._at_start = IgnoreRules(boundary)
        self._now = IgnoreRules(boundary)
        self._existed: set[str] = set()
        self._made: dict[str, Change] = {}
        self._installed: dict[str, bool] = {}

    def remember_repository(self, git_folder: str) -> None:
        """Read a nested repository's rules now, since the run may move it."""
        self._at_start.tracks(git_folder)

    def judge(self, changes: list[Change], *, by_name: bool) -> list[Change]:
        """Set `in_patch`. An earlier verdict that is overturned comes back as a change to nothing.

        `by_name` says that a tool named these paths, which may then lie in an installed folder.
        """
        self._installed = {"": False}
        of_rules = [c for c in changes if c.path.rpartition("/")[2] in (".gitignore", ".git")]
        for change in of_rules:
            self._at_start.assume(change.path, self._text_of(change.before))
        if of_rules:
            self._now = IgnoreRules(self._boundary)
        judged = []
        for change in changes:
            if change.before is not None and change.path not in self._made:
                self._existed.add(change.path)
            in_installed = by_name and self._is_installed(change.path.rpartition("/")[0])
            in_patch = not in_installed and self._is_in_patch(change)
            judged.append(replace(change, in_patch=in_patch, in_installed=in_installed))
            if change.path not in self._existed:
                self._made[change.path] = judged[-1]
        for path, last in self._made.items() if of_rules else ():
            if last.after and self._is_in_patch(last) != last.in_patch:
                self._made[path] = replace(last, before=last.after, in_patch=not last.in_patch)
                judged.append(self._made[path])
        return judged

    def _is_in_patch(self, change: Change) -> bool:
        existed = change.path in self._existed
        if not self._fits(change.after) or not self._fits(change.before):
            return False
        if not existed and self._is_installed(change.path.rpartition("/")[0]):
            return False
        rules = self._at_start if existed else self._now  # guard: untracked-change
        sides = {is_folder(entry) for entry in (change.before, change.after) if entry}
        return not all(rules.ignores(change.path, is_folder=side) for side in sides)

    def _fits(self, entry: Entry | None) -> bool:
        if entry and entry.kind == "file":
            return (self._blobs.size(entry.content) or 0) <= limits.MAX_PATCHED_BYTES
        return not is_uncopied(entry)

    def _is_installed(self, folder: str) -> bool:
        unknown = []
        while folder not in self._installed:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        is_installed = self._installed[folder]
        for below in reversed(unknown):
            if not is_installed and limits.looks_installed(below, self._exists):
                is_installed = not self._now.tracks(below)
            self._installed[below] = is_installed
        return is_installed

    def _exists(self, path: str) -> bool:
        return os.access(os.path.join(self._boundary.root, path), os.F_OK)

    def _text_of(self, entry: Entry | None) -> str:
        with suppress(HistoryError):
            if entry and entry.kind == "file":
                start = next(self._blobs.blocks(entry.content), b"")
                return start.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        return ""
