"""A run with no session still takes turns, so that a tracked run is not blamed for its changes."""

from dataclasses import dataclass

from mini_agent.history.turns import Turns
from mini_agent.types import ToolCall, ToolResult, WrappedTool
from mini_agent.workspace.runner import CommandResult, CommandRunner


@dataclass(frozen=True)
class ToolInTurn(WrappedTool):
    turns: Turns

    async def execute(self, call: ToolCall) -> ToolResult:
        if self.effect.kind == "reads":
            return await self.inner.execute(call)
        async with self.turns.take():  # guard: two-runs
            return await self.inner.execute(call)


@dataclass(frozen=True)
class RunnerInTurn:
    inner: CommandRunner
    turns: Turns

    @property
    def is_confined(self) -> bool:
        return self.inner.is_confined

    async def verify(self) -> None:
        await self.inner.verify()

    async def run(self, command: str, timeout: float) -> CommandResult:
        async with self.turns.take():
            return await self.inner.run(command, timeout)
