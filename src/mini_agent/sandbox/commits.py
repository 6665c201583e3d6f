"""Asking git about the private copies: what was committed there, and what was left half done."""

import os
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mini_agent.errors import SandboxError, ToolError
from mini_agent.sandbox.handover import UNFINISHED, GitState, Kept, hand_over, has_any
from mini_agent.sandbox.private_git import Checkout, pattern_for
from mini_agent.sandbox.scripts import Scripts
from mini_agent.workspace.disk import open_private, open_regular
from mini_agent.workspace.git import Repository
from mini_agent.workspace.secrets import Secrets

_OUTPUT = "/tmp/commits.bundle"
_MENDS = {"bisect": "run `git bisect reset`", "rebase": "finish it, or run `git rebase --abort`"}


class Commits:
    """For one run."""

    def __init__(self, scripts: Scripts, secrets: Secrets) -> None:
        self._scripts = scripts
        self._secrets = secrets
        self._hidden: dict[str, list[str]] = {}
        """Each checkout's hidden files, by its folder in the copy."""

    async def prepare(
        self, checkouts: Sequence[Checkout], hidden: Sequence[str], unusable: dict[str, list[str]]
    ) -> None:
        """A committed file that is hidden would count as modified, and break `git stash`.

        Of the names in `unusable`, git has only placeholders, so it must not check those out.
        """
        lines = []
        for number, checkout in enumerate(checkouts):
            inside = checkout.names_of(hidden)
            if self._hidden.get(checkout.private) == inside:
                continue
            self._hidden[checkout.private] = inside
            line = f"{_enter(checkout)} && note_start"
            repository = Repository(checkout.top)
            if tracked := [path for path in inside if repository.index.has(path)]:
                listing = self._scripts.give_names(f"tracked-{number}", tracked)
                line += f" && pass_over_listed {listing}"  # guard: hidden-in-git
            if names := unusable.get(checkout.private):
                patterns = [*(f"!{pattern_for(name)}" for name in names), ""]
                listing = self._scripts.give_names(f"unusable-{number}", patterns)
                line += f" && never_check_out {listing}"  # guard: placeholder-checked-out
            lines.append(line)
        if not lines:
            return
        if self._scripts.has_git:
            await self._scripts.run("\n".join(lines))
        for checkout in checkouts:
            checkout.copy.version = checkout.copy.version or await checkout.copy.current_version()

    async def loose_ends(self, checkouts: Sequence[Checkout]) -> list[str]:
        """What the model should tidy up before it finishes."""
        problems = []
        for checkout in await self._touched(checkouts):
            if work := _unfinished_work(checkout):  # guard: loose-git
                problems.append(f"A {work} is unfinished in {checkout.top}: {_MENDS[work]}.")
            state = await self._state_of(checkout)
            if state and state.stashes:  # guard: loose-git
                problems.append(
                    f"You left a stash in {checkout.top}. It may hold the user's uncommitted work, "
                    "which is then missing from their files. Run `git stash pop`, or finish the "
                    "merge or rebase that made it. Drop it only if all of it is yours."
                )
        return problems

    async def keep(self, checkouts: Sequence[Checkout], folder: Callable[[], str]) -> Kept:
        """Write a bundle to `folder` for each checkout that has commits or a stash to lose."""
        kept = Kept()
        for checkout in await self._touched(checkouts):
            if work := _unfinished_work(checkout):
                kept.warnings.append(
                    f"the run ended in the middle of a git {work} in {checkout.top}"
                )
            state = await self._state_of(checkout)
            if state is None:  # guard: lost-commits
                kept.warnings.append(
                    f"a command damaged git's private copy of {checkout.top}, so any commits or "
                    "stashes in it are lost. Your own repository is as it was"
                )
                checkout.copy.is_damaged = True
                continue
            for name in sorted(set(state.hidden).intersection(self._hidden[checkout.private])):
                # Once the user has taken the commit, git would track the file, which would show it.
                self._secrets.keep_hidden(f"{checkout.top}/{name}")  # guard: hidden-in-git
                kept.warnings.append(
                    f"the run's commits have a placeholder for the hidden file {name}. If you take "
                    "them, do not commit the real one over it"
                )
            bundle = ""
            if state.new_in_all or state.stashes:
                bundle = await self._bundle(checkout, state, folder())
            if state.new_in_all:
                kept.bundle = kept.bundle or bundle
            hand_over(checkout.top, checkout.folder, state, bundle, kept)
        return kept

    async def _touched(self, checkouts: Sequence[Checkout]) -> list[Checkout]:
        if not self._scripts.has_git:
            return []
        copies = {checkout.copy.folder: checkout.copy for checkout in checkouts}
        touched = [folder for folder, copy in copies.items() if not await copy.is_untouched()]
        return [checkout for checkout in checkouts if checkout.copy.folder in touched]

    async def _state_of(self, checkout: Checkout) -> GitState | None:
        hidden = self._scripts.give_names("hidden", self._hidden[checkout.private])
        result = await self._scripts.run(f"{_enter(checkout)} && describe {hidden}")
        return GitState.parse(result.output)

    async def _bundle(self, checkout: Checkout, state: GitState, folder: str) -> str:
        stashes = " ".join(state.stashes)
        result = await self._scripts.run(f"{_enter(checkout)} && bundle {_OUTPUT} {stashes}")
        output = self._scripts.on_host(_OUTPUT)
        path = f"{folder}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.bundle"
        with suppress(OSError, ToolError), open_regular(output) as made:
            os.unlink(output)
            with open_private(path, "wb") as bundle:
                shutil.copyfileobj(made, bundle)
            return path
        said = result.output[:300].strip() or result.status
        raise SandboxError(f"git could not bundle those of {checkout.top}: {said}")


def _enter(checkout: Checkout) -> str:
    return f"enter {shlex.quote(checkout.top)}"


def _unfinished_work(checkout: Checkout) -> str:
    """The user's own bisect or rebase is not ours to end."""
    for work, marks in UNFINISHED.items():
        if has_any(checkout.private, marks) and not has_any(checkout.folder, marks):
            return work
    return ""
