"""The boundary, the tools and a runner, put together."""

from collections.abc import Iterable

from mini_agent.redaction import Redactor, keep_secret
from mini_agent.sandbox import SandboxRunner
from mini_agent.tools.bash import Bash
from mini_agent.tools.edit_file import EditFile
from mini_agent.tools.files import Files
from mini_agent.tools.read_file import ReadFile
from mini_agent.tools.search import Search
from mini_agent.tools.write_file import WriteFile
from mini_agent.types import Tool
from mini_agent.workspace.boundary import Boundary, StrPath
from mini_agent.workspace.runner import CommandRunner, PlainRunner


def workspace_tools(
    root: StrPath,
    *,
    protect: Iterable[StrPath] = (),
    expose: Iterable[StrPath] = (),
    read_only: bool = False,
    sandbox: bool = True,
    writable: Iterable[StrPath] = (),
    allow_network: bool = False,
    env: Iterable[str] = (),
    secret: str | None = None,
) -> list[Tool]:
    """The five tools, for one run. Each argument does what the option of its name does.

    `secret` is kept out of results, as the API key is. If the shell is used and no
    sandbox can be had, its call raises `SandboxError`.
    """
    keep_secret(secret or "")
    redact = Redactor()
    boundary = Boundary(root, protect=protect, expose=expose, read_only=read_only)
    runner = make_runner(
        boundary, redact, sandbox=sandbox, writable=writable, network=allow_network, env=env
    )
    return make_tools(boundary, runner, redact)


def make_runner(
    boundary: Boundary,
    redact: Redactor,
    *,
    sandbox: bool,
    writable: Iterable[StrPath],
    network: bool,
    env: Iterable[str],
) -> CommandRunner:
    if sandbox:
        return SandboxRunner(boundary, writable=writable, network=network, env=env, redact=redact)
    return PlainRunner(boundary.root, env, redact)


def make_tools(boundary: Boundary, runner: CommandRunner, redact: Redactor) -> list[Tool]:
    files = Files(boundary, redact)
    return [ReadFile(files), WriteFile(files), EditFile(files), Search(files), Bash(runner, redact)]
