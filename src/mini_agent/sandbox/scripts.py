"""Calling the functions of `helpers/git.sh`.

The host's git never runs in a repository, because a command may have changed its settings. The
functions run in a sandbox instead, with the workspace read-only.
"""

import os
import shutil
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from mini_agent.sandbox.mounts import OWN_FOLDER
from mini_agent.sandbox.scratch import Scratch
from mini_agent.workspace.runner import CommandResult


class Scripts:
    """`scratch` gives their scratch space, which no command of the model's has seen."""

    def __init__(
        self, run: Callable[[str], Awaitable[CommandResult]], scratch: Callable[[], Scratch]
    ) -> None:
        self._run = run
        self._scratch = scratch
        self.has_git = shutil.which("git") is not None

    async def run(self, script: str) -> CommandResult:
        functions = Path(__file__).with_name("helpers").joinpath("git.sh").read_bytes()
        self._scratch().put(f"{OWN_FOLDER}/script", functions + os.fsencode(script))
        return await self._run(f". {OWN_FOLDER}/script")

    def give_names(self, label: str, names: Iterable[str]) -> str:
        """Hand a script some file names, and return where it finds them."""
        listing = f"{OWN_FOLDER}/names-{label}"
        self._scratch().put(listing, os.fsencode("\0".join(names)))
        return listing

    def on_host(self, path: str) -> str:
        """Where we find what a script has at `path`, below its /tmp."""
        return self._scratch().files + path
