"""What a run has left in git's private copy, and the commands with which the user can take it."""

import os
import re
import shlex
from dataclasses import dataclass, field

_ID = r"[0-9a-f]{40}|[0-9a-f]{64}"
_MERGE_MARKS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
UNFINISHED = {
    "bisect": ("BISECT_START",),
    "rebase": ("rebase-merge", "rebase-apply"),
}
"""While these last, the files are those of some other commit. Each leaves these marks."""


@dataclass
class Kept:
    """`bundle` holds the commits of the first repository that has any. `commands` take them."""

    bundle: str | None = None
    commands: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class GitState:
    """`follows` says that HEAD is what the user's branch has become, and not some other branch.

    `stashes` are new, and their changes are not in the files. `hidden` files have been committed.
    """

    old: str
    head: str
    new_on_head: int
    new_in_all: int
    follows: bool
    is_detached: bool
    had_staged: bool
    stashes: list[str]
    hidden: list[str]

    @staticmethod
    def parse(description: str) -> "GitState | None":
        """From what `describe` has printed, which is untrusted. None if git could not tell."""

        def values(label: str, pattern: str = "") -> list[str]:
            return re.findall(rf"(?m)^{label} ?({pattern})$", description)

        counts = values("(?:on-head|in-all)", "[0-9]{1,9}")
        if len(counts) != 2:
            return None
        return GitState(
            old="".join(values("old", _ID)[:1]),
            head="".join(values("head", _ID)[:1]),
            new_on_head=int(counts[0]),
            new_in_all=int(counts[1]),
            follows=bool(values("follows")),
            is_detached=bool(values("detached")),
            had_staged=bool(values("staged")),
            stashes=values("stash", _ID),
            hidden=values("hidden", ".+"),
        )


def has_any(git_folder: str, marks: tuple[str, ...]) -> bool:
    return any(os.path.lexists(f"{git_folder}/{mark}") for mark in marks)


def hand_over(top: str, git_folder: str, state: GitState, bundle: str, kept: Kept) -> None:
    """Add the notices for the checkout at `top`, whose real git folder is `git_folder`."""
    git = f"git -C {shlex.quote(top)}"
    fetch = f"{git} fetch -q"
    if os.path.exists(f"{top}/.gitmodules"):
        fetch += " --no-recurse-submodules"
    fetch += f" {shlex.quote(bundle)}"
    can_move_branch = state.follows and not has_any(git_folder, UNFINISHED["rebase"])
    for_branch = state.new_on_head if can_move_branch else 0
    if for_branch:
        kept.commands.append(
            f"to put the run's {for_branch} commit(s) on your branch: "
            f"{fetch} --tags HEAD && {_move_branch(git, git_folder, state)}"
        )
    elif state.head and state.head != state.old:  # guard: loose-git
        moved = f"the run left the files in {top} as of commit {state.head[:12]}, not your HEAD"
        if can_move_branch:
            moved += f". To move your branch there: {_move_branch(git, git_folder, state)}"
        kept.warnings.append(moved)
    if state.new_in_all > for_branch:
        names = "'+refs/heads/*:refs/remotes/mini-agent/*'"
        if state.is_detached and state.new_on_head:
            names += " +HEAD:refs/remotes/mini-agent/detached"
        kept.commands.append(f"to fetch the run's other branches as mini-agent/*: {fetch} {names}")
    for stash in state.stashes:
        kept.warnings.append(
            "the run left changes in a stash, and your uncommitted work may be among them. To put "
            f"them back: {fetch} refs/stashes/{stash} && {git} stash apply FETCH_HEAD"
        )


def _move_branch(git: str, git_folder: str, state: GitState) -> str:
    """The files are already as the commits have them, so only the branch and the index move."""
    # Naming the old commit makes the command fail, if the user has committed since.
    move = f"{git} update-ref -m mini-agent HEAD {state.head} {shlex.quote(state.old)}"
    if not state.had_staged or not state.old or has_any(git_folder, _MERGE_MARKS):
        return f"{move} && {git} reset -q"
    # What the user has staged in other files stays staged.
    changed = f"{git} diff -z --name-only --no-renames {state.old} {state.head}"
    return f"{move} && {changed} | xargs -0r {git} --literal-pathspecs reset -q --"
