"""Asking git about the private copies: what was committed there, and what was left half done.

The host's git never runs in a copy, because a command may have changed its settings. Every script
here runs in a sandbox, with the workspace read-only, and what it prints is not trusted.
"""

import os
import re
import shlex
import shutil
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mini_agent.errors import SandboxError, ToolError
from mini_agent.sandbox.mounts import OWN_FOLDER
from mini_agent.sandbox.private_git import Checkout
from mini_agent.sandbox.scratch import Scratch
from mini_agent.workspace.disk import open_private, open_regular
from mini_agent.workspace.git import Repository
from mini_agent.workspace.paths import within
from mini_agent.workspace.runner import CommandResult

RunScript = Callable[[str, Scratch], Awaitable[CommandResult]]

_ID = r"[0-9a-f]{40}|[0-9a-f]{64}"
_OUTPUT = "/tmp/commits.bundle"
# `start` notes where the checkout began, so that what is new can be told from what was there.
_FUNCTIONS = f"""
export GIT_CONFIG_PARAMETERS="'core.hooksPath=/dev/null' 'diff.noprefix=false'"
enter() {{
    cd -- "$1" && export GIT_DIR=.git GIT_WORK_TREE=. &&
        start=$(git rev-parse --absolute-git-dir 2>/dev/null)/mini-agent
}}
note_start() {{
    mkdir "$start" 2>/dev/null || return 0
    git rev-parse -q --verify HEAD >"$start/head"
    git symbolic-ref -q HEAD >"$start/branch"
    {{ git rev-parse --all; cat "$start/head"; git stash list --format=%H; }} |
        sed 's/^/^/' >"$start/known"
}}
pass_over() {{
    xargs -0 git --literal-pathspecs ls-files -z -- <"$1" |
        git update-index -z --skip-worktree --stdin
}}
count_new() {{ git rev-list --count --ignore-missing "$@" --stdin <"$start/known"; }}
lost_stashes() {{
    for id in $(git stash list --format=%H); do
        grep -q "$id" "$start/known" && continue
        git stash show -p --binary --no-ext-diff --no-textconv --include-untracked "$id" |
            git apply --reverse --check 2>/dev/null || echo "stash $id"
    done
}}
is_same_branch() {{
    test -s "$start/branch" && test "$(git symbolic-ref -q HEAD)" = "$(cat "$start/branch")"
}}
describe() {{
    old=$(cat "$start/head")
    echo "old $old"
    echo "head $(git rev-parse -q --verify HEAD)"
    echo "on-head $(count_new HEAD)"
    echo "in-all $(count_new HEAD --branches --tags)"
    git symbolic-ref -q HEAD >/dev/null || echo detached
    if is_same_branch || test -z "$old" || git merge-base --is-ancestor "$old" HEAD; then
        echo follows
    fi
    lost_stashes
}}
bundle() {{
    for id; do git update-ref "refs/stashes/$id" "$id" || return; done
    git bundle create --quiet {_OUTPUT} --ignore-missing HEAD --branches --tags \\
        --glob=refs/stashes --stdin <"$start/known"
}}
"""


@dataclass
class Kept:
    """`bundle` holds the commits of the first repository that has any. `notices` tell the user."""

    bundle: str | None = None
    notices: list[str] = field(default_factory=list)


@dataclass
class _State:
    """`follows` says that HEAD is what the user's branch has become, and not some other branch."""

    old: str
    head: str
    new_on_head: int
    new_in_all: int
    follows: bool
    is_detached: bool
    stashes: list[str]


class Commits:
    """For one run. `scratch` is for our own scripts, and no command of the model's has seen it."""

    def __init__(self, run: RunScript, scratch: Callable[[], Scratch]) -> None:
        self._run_script = run
        self._scratch = scratch
        self._passed_over: dict[str, list[str]] = {}
        self._has_git = shutil.which("git") is not None

    async def prepare(self, checkouts: Sequence[Checkout], hidden: Sequence[str]) -> None:
        """A committed file that is hidden would count as modified, and break `git stash`."""
        lines = []
        for number, checkout in enumerate(checkouts):
            inside = [
                path[len(checkout.top) + 1 :] for path in hidden if within(path, checkout.top)
            ]
            if self._passed_over.get(checkout.private) == inside:
                continue
            self._passed_over[checkout.private] = inside
            line = f"enter {shlex.quote(checkout.top)} && note_start"
            index = Repository(checkout.top).index if inside else None
            if tracked := [path for path in inside if index and index.has(path)]:
                listing = f"{OWN_FOLDER}/hidden-{number}"
                self._scratch().put(listing, os.fsencode("\0".join(tracked)))
                line += f" && pass_over {listing}"  # guard: hidden-in-git
            lines.append(line)
        if lines and self._has_git:
            await self._run("\n".join(lines))
        for checkout in checkouts if lines else ():
            if not checkout.copy.version:
                checkout.copy.version = await checkout.copy.current_version()

    async def loose_ends(self, checkouts: Sequence[Checkout]) -> list[str]:
        """What the model should tidy up before it finishes."""
        problems = []
        for checkout in await self._touched(checkouts):
            if _is_bisecting(checkout):  # guard: loose-git
                problems.append(
                    f"A bisect is unfinished in {checkout.top}: run `git bisect reset`."
                )
            state = await self._state_of(checkout)
            if state and state.stashes:  # guard: loose-git
                problems.append(
                    f"You left a stash in {checkout.top}. It may hold the user's uncommitted work, "
                    "which is then missing from their files. Run `git stash pop`; or drop the "
                    "stash, if all of it is yours or is back in the files."
                )
        return problems

    async def keep(self, checkouts: Sequence[Checkout], folder: Callable[[], str]) -> Kept:
        """Write a bundle to `folder` for each checkout that has commits or a stash to lose."""
        kept = Kept()
        for checkout in await self._touched(checkouts):
            if _is_bisecting(checkout):
                kept.notices.append(
                    f"the run ended in the middle of a git bisect, so the files in {checkout.top} "
                    "are those of an old commit; --undo puts them back"
                )
            state = await self._state_of(checkout)
            if state is None:  # guard: lost-commits
                kept.notices.append(
                    f"a command damaged git's private copy of {checkout.top}, so any commits or "
                    "stashes in it are lost. Your own repository is as it was"
                )
                checkout.copy.is_damaged = True
                continue
            if not state.new_in_all and not state.stashes:
                continue
            bundle = await self._bundle(checkout, state, folder())
            kept.notices += _how_to_take(checkout, state, bundle)
            if state.new_in_all:
                kept.bundle = kept.bundle or bundle
        return kept

    async def _touched(self, checkouts: Sequence[Checkout]) -> list[Checkout]:
        copies = {checkout.copy.folder: checkout.copy for checkout in checkouts if self._has_git}
        touched = [folder for folder, copy in copies.items() if not await copy.is_untouched()]
        return [checkout for checkout in checkouts if checkout.copy.folder in touched]

    async def _state_of(self, checkout: Checkout) -> _State | None:
        """None if git cannot read the copy."""
        result = await self._run(f"enter {shlex.quote(checkout.top)} && describe")

        def values(label: str, pattern: str) -> list[str]:
            return re.findall(rf"(?m)^{label} ?({pattern})$", result.output)

        counts = values("(?:on-head|in-all)", "[0-9]{1,9}")
        if len(counts) != 2:
            return None
        return _State(
            old="".join(values("old", _ID)[:1]),
            head="".join(values("head", _ID)[:1]),
            new_on_head=int(counts[0]),
            new_in_all=int(counts[1]),
            follows=bool(values("follows", "")),
            is_detached=bool(values("detached", "")),
            stashes=values("stash", _ID),
        )

    async def _bundle(self, checkout: Checkout, state: _State, folder: str) -> str:
        stashes = " ".join(state.stashes)
        result = await self._run(f"enter {shlex.quote(checkout.top)} && bundle {stashes}")
        path = f"{folder}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.bundle"
        with suppress(OSError, ToolError), open_regular(self._scratch().files + _OUTPUT) as made:
            os.unlink(self._scratch().files + _OUTPUT)
            with open_private(path, "wb") as bundle:
                shutil.copyfileobj(made, bundle)
            return path
        said = result.output[:300].strip() or result.status
        raise SandboxError(f"git could not bundle those of {checkout.top}: {said}")

    async def _run(self, script: str) -> CommandResult:
        scratch = self._scratch()
        scratch.put(f"{OWN_FOLDER}/script", os.fsencode(_FUNCTIONS + script))
        return await self._run_script(f". {OWN_FOLDER}/script", scratch)


def _is_bisecting(checkout: Checkout) -> bool:
    """The user's own bisect is not ours to end."""
    was_bisecting = os.path.lexists(f"{checkout.folder}/BISECT_START")
    return os.path.lexists(f"{checkout.private}/BISECT_START") and not was_bisecting


def _how_to_take(checkout: Checkout, state: _State, bundle: str) -> list[str]:
    """The files are already as the commits have them, so the branch moves and the files stay."""
    git = f"git -C {shlex.quote(checkout.top)}"
    has_submodules = os.path.exists(f"{checkout.top}/.gitmodules")
    fetch = f"{git} fetch -q{' --no-recurse-submodules' * has_submodules} {shlex.quote(bundle)}"
    is_rebasing = any(
        os.path.isdir(f"{checkout.folder}/rebase-{way}") for way in ("merge", "apply")
    )
    for_branch = state.new_on_head if state.follows and not is_rebasing else 0
    notices = []
    if for_branch:
        # Naming the old commit makes the command fail, if the user has committed since.
        move = f"{git} update-ref -m mini-agent HEAD {state.head} {shlex.quote(state.old)}"
        notices.append(
            f"to put the run's {for_branch} commit(s) on your branch: "
            f"{fetch} HEAD && {move} && {git} reset -q"
        )
    if state.new_in_all > for_branch:
        names = "'+refs/heads/*:refs/remotes/mini-agent/*'"
        if state.is_detached and state.new_on_head:
            names += " +HEAD:refs/remotes/mini-agent/detached"
        notices.append(f"to fetch the run's other branches as mini-agent/*: {fetch} {names}")
    for stash in state.stashes:
        notices.append(
            "the run left changes in a stash, and your uncommitted work may be among them. To put "
            f"them back: {fetch} refs/stashes/{stash} && {git} stash apply FETCH_HEAD"
        )
    return notices
