"""Running a command under bubblewrap, or not at all: there is no fallback."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mini_agent.notes import HostContacted
from mini_agent.redaction import Redactor
from mini_agent.sandbox.bubblewrap import trial, why_it_cannot_start
from mini_agent.sandbox.permissions import check_writable, permissions_for
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.paths import StrPath
from mini_agent.workspace.runner import CommandResult

# These are imported when a command first runs, since many runs have none.
if TYPE_CHECKING:
    from mini_agent.sandbox.confinement import Confinement
    from mini_agent.sandbox.handover import Kept
    from mini_agent.sandbox.scratch import Scratch

_NO_OVERLAYS = (
    "commands could not share your package caches, which were read-only or empty. That needs "
    "bubblewrap 0.11, and a TMPDIR on a local disk"
)


@dataclass(frozen=True)
class GitPlace:
    """Where a session keeps git's private copies, and how many undos and redos it has had."""

    folder: str
    undos: int


class SandboxRunner:
    """A `CommandRunner` confined to `boundary`. `env` names more variables to pass.

    Each command gets a fresh /tmp and fresh caches, as a check needs. Commands that go through
    `shell` share theirs. `record` hears of each host that is reached or refused.

    Git is read-only, except between `start_run` and `end_run`, which keeps what was committed.
    """

    is_confined = True

    def __init__(
        self,
        boundary: Boundary,
        *,
        writable: Iterable[StrPath] = (),
        network: bool = False,
        hosts: Sequence[str] = (),
        env: Iterable[str] = (),
        programs: Sequence[str] = (),
        redact: Redactor | None = None,
        may_be_absent: Callable[[str], bool] = lambda path: False,
    ) -> None:
        boundary.make_writable(writable)
        check_writable(boundary, may_be_absent)
        self._boundary = boundary
        self._permissions = permissions_for(
            network=network, hosts=hosts, env=env, programs=programs
        )
        self._redact = redact or Redactor()
        self._is_verified = False
        self._git_place: GitPlace | None = None
        self._confinement: Confinement | None = None
        self._lasting: Scratch | None = None
        self._for_git: Scratch | None = None
        self._is_in_run = False
        self._has_run = False
        self.record: Callable[[HostContacted], object] = lambda note: None
        self.shell = _Shell(self)
        boundary.before_command = lambda: self._confine().shared.settle()

    async def verify(self) -> None:
        """Raise `SandboxError`, with the cause and its mend, unless a sandbox starts here."""
        if self._is_verified:
            return
        result = await trial(self._boundary)
        if not result.succeeded:  # guard: no-sandbox
            raise why_it_cannot_start(result.output.strip() or result.status)
        self._is_verified = True

    async def run(self, command: str, timeout: float) -> CommandResult:
        confinement = await self._ready()
        with closing(self._new_scratch()) as scratch:
            return await confinement.run(command, timeout, scratch)

    async def run_in_shell(self, command: str, timeout: float) -> CommandResult:
        confinement = await self._ready()
        self._lasting = self._lasting or self._new_scratch()
        return await confinement.run(command, timeout, self._lasting)

    def locate(self, path: str) -> str | None:
        """The host's file for an absolute path outside the workspace, if a tool may read it."""
        from mini_agent.sandbox.outside import locate

        return locate(path, self._confine().view(), self._lasting)

    def start_run(self, git_place: GitPlace | None) -> None:
        """Without a place, git's copies last until `close`."""
        self._forget_run()
        self._git_place = git_place
        self._is_in_run = True

    async def loose_ends(self) -> list[str]:
        """What the model has left half done in git, in words for the model."""
        return await self._confine().loose_ends() if self._has_run else []

    async def end_run(self) -> "Kept | None":
        """Keep the run's commits, and drop its scratch space. None if it has run no command."""
        try:
            if not self._has_run:
                return None
            kept = await self._confine().keep_commits(self._bundle_folder)
            if self._confine().has_overlays is False:
                kept.warnings.append(_NO_OVERLAYS)
            return kept
        finally:
            self._forget_run()

    def close(self) -> None:
        self._forget_run()
        if self._for_git:
            self._for_git.close()

    def _forget_run(self) -> None:
        if self._confinement:
            self._confinement.close()
        if self._lasting:
            self._lasting.close()
        self._confinement = self._lasting = None
        self._is_in_run = self._has_run = False

    async def _ready(self) -> "Confinement":
        await self.verify()
        self._has_run = True
        return self._confine()

    def _confine(self) -> "Confinement":
        if self._confinement is None:
            from mini_agent.sandbox.confinement import Confinement
            from mini_agent.sandbox.launch import Launcher
            from mini_agent.sandbox.private_git import PrivateGit

            place = self._git_place or self._passing_git_place()
            git = PrivateGit(self._boundary, place.folder, place.undos)
            launcher = Launcher(self._boundary, self._permissions, self._redact, self.record)
            self._confinement = Confinement(launcher, git, keeps_commits=self._is_in_run)
        return self._confinement

    def _passing_git_place(self) -> GitPlace:
        self._for_git = self._for_git or self._new_scratch()
        return GitPlace(f"{self._for_git.folder}/git", undos=0)

    def _new_scratch(self) -> "Scratch":
        from mini_agent.sandbox.scratch import Scratch

        return Scratch(self._boundary)

    def _bundle_folder(self) -> str:
        if self._git_place is None:
            return tempfile.mkdtemp(prefix="mini-agent-commits-")
        os.makedirs(self._git_place.folder, mode=0o700, exist_ok=True)
        return self._git_place.folder


@dataclass(frozen=True)
class _Shell:
    """The runner for the model's commands, whose /tmp lasts for the run."""

    sandbox: SandboxRunner
    is_confined = True

    async def verify(self) -> None:
        await self.sandbox.verify()

    async def run(self, command: str, timeout: float) -> CommandResult:
        return await self.sandbox.run_in_shell(command, timeout)
