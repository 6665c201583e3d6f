"""The boundary, the tools and a runner, put together."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

from mini_agent.redaction import Redactor
from mini_agent.sandbox import SandboxRunner
from mini_agent.tools.bash import Bash
from mini_agent.tools.boundary import Boundary, StrPath
from mini_agent.tools.edit_file import EditFile
from mini_agent.tools.files import Files
from mini_agent.tools.read_file import ReadFile
from mini_agent.tools.runner import CommandRunner, PlainRunner
from mini_agent.tools.search import Search
from mini_agent.tools.write_file import WriteFile
from mini_agent.types import Tool, ToolCall, ToolResult, ToolSpec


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

    `secret` is kept out of results, and defaults to `ANTHROPIC_API_KEY`. If the shell is used
    and no sandbox can be had, its call raises `SandboxError`.
    """
    boundary = Boundary(root, protect=protect, expose=expose, read_only=read_only)
    runner = make_runner(
        boundary, sandbox=sandbox, writable=writable, network=allow_network, env=env
    )
    return make_tools(boundary, runner, Redactor(secret or os.environ.get("ANTHROPIC_API_KEY")))


def make_runner(
    boundary: Boundary,
    *,
    sandbox: bool,
    writable: Iterable[StrPath],
    network: bool,
    env: Iterable[str],
) -> CommandRunner:
    if sandbox:
        return SandboxRunner(boundary, writable=writable, network=network, env=env)
    return PlainRunner(boundary.root, env)


def make_tools(boundary: Boundary, runner: CommandRunner, redact: Redactor) -> list[Tool]:
    files = Files(boundary, redact)
    tools: list[Tool] = [ReadFile(files), WriteFile(files), EditFile(files), Search(files)]
    return [_Redacted(tool, redact) for tool in (*tools, Bash(runner, redact))]


@dataclass(frozen=True)
class _Redacted:
    inner: Tool
    redact: Redactor

    @property
    def spec(self) -> ToolSpec:
        return self.inner.spec

    async def execute(self, call: ToolCall) -> ToolResult:
        result = await self.inner.execute(call)
        return replace(result, content=self.redact(result.content))
