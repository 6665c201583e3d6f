"""The boundary, the tools and a runner, put together."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from mini_agent.errors import UsageError
from mini_agent.redaction import Redactor, keep_secret
from mini_agent.sandbox import SandboxRunner
from mini_agent.tools.bash import Bash
from mini_agent.tools.edit_file import EditFile
from mini_agent.tools.files import Files
from mini_agent.tools.read_file import ReadFile
from mini_agent.tools.search import Search
from mini_agent.tools.write_file import WriteFile
from mini_agent.types import Tool
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.paths import StrPath
from mini_agent.workspace.runner import PROXY_VARIABLES, CommandResult, CommandRunner, PlainRunner

if TYPE_CHECKING:
    from mini_agent.workspace.survey import Survey


def workspace_tools(
    root: StrPath,
    *,
    protect: Iterable[StrPath] = (),
    expose: Iterable[StrPath] = (),
    read_only: bool = False,
    sandbox: bool = True,
    writable: Iterable[StrPath] = (),
    allow_network: bool = False,
    allow_host: Iterable[str] = (),
    env: Iterable[str] = (),
    secret: str | None = None,
) -> list[Tool]:
    """The five tools, for one run. Each argument does what the option of its name does.

    `secret` is kept out of results, as the API key is. If the shell is used and no
    sandbox can be had, its call raises `SandboxError`.
    """
    keep_secret(secret or "")
    boundary = Boundary(
        root, protect=protect, expose=expose, writable=writable, read_only=read_only
    )
    toolset = Toolset(
        boundary, confined=sandbox, network=allow_network, hosts=list(allow_host), env=list(env)
    )
    return toolset.new_tools()


class Toolset:
    """`shell` runs the model's commands, and `checker` the user's check.

    Even if commands are not `confined`, the sandbox says which libraries the file tools may read.
    """

    def __init__(
        self,
        boundary: Boundary,
        *,
        confined: bool,
        network: bool,
        hosts: Sequence[str],
        env: Sequence[str],
        check: str = "",
    ) -> None:
        if hosts and not confined:  # guard: idle-option
            raise UsageError("--allow-host cannot be enforced under --no-sandbox")
        self._boundary = boundary
        # One redactor for all, so that the tools know of a key that the check or journal hid.
        self.redact = Redactor()
        self.sandbox = SandboxRunner(
            boundary,
            network=network,
            hosts=hosts,
            env=env,
            programs=_programs_in(check, boundary.root),
            redact=self.redact,
            may_be_absent=partial(_decides, check, boundary),
        )
        self.shell: CommandRunner = self.sandbox.shell
        self.checker: CommandRunner = self.sandbox
        if not confined:
            names = [*env, *(PROXY_VARIABLES if network else ())]
            self.shell = self.checker = _Surveyed(boundary, names, self.redact)

    def new_tools(self) -> list[Tool]:
        files = Files(self._boundary, self.redact, self.sandbox.locate)
        bash = Bash(self.shell, self.redact)
        return [ReadFile(files), WriteFile(files), EditFile(files), Search(files), bash]


class _Surveyed(PlainRunner):
    """Unconfined, but the boundary still learns which keys a command has made."""

    def __init__(self, boundary: Boundary, env: Iterable[str], redact: Redactor) -> None:
        super().__init__(boundary.root, env, redact)
        self._boundary = boundary

    async def run(self, command: str, timeout: float) -> CommandResult:
        async with self._survey.around_command():
            return await super().run(command, timeout)

    @cached_property
    def _survey(self) -> "Survey":
        from mini_agent.workspace.survey import Survey

        return Survey(self._boundary)


def _programs_in(check: str, root: str) -> list[str]:
    """A check such as `~/venvs/app/bin/pytest` names a toolchain that is not on PATH."""
    words = (os.path.expanduser(word.strip("'\"")) for word in check.split() if "/" in word)
    return [os.path.normpath(os.path.join(root, word)) for word in words if "\0" not in word]


def _decides(check: str, boundary: Boundary, path: str) -> bool:
    """`--writable conftest.py` lets the run create that file, so it need not exist."""
    from mini_agent.unattended.check_files import CheckFiles

    return boundary.holds(path) and CheckFiles(check, boundary).covers(boundary.relative(path))
