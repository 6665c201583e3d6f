"""A run with no session still takes turns, so that a tracked run is not blamed for its changes."""

from dataclasses import dataclass

from mini_agent.journal import Journal
from mini_agent.types import ToolCall, ToolResult, Waiting, WrappedTool
from mini_agent.workspace.runner import CommandResult, CommandRunner
from mini_agent.workspace.turns import taking_turn


@dataclass(frozen=True)
class ToolInTurn(WrappedTool):
    root: str
    journal: Journal

    async def execute(self, call: ToolCall) -> ToolResult:
        if self.effect.kind == "reads":
            return await self.inner.execute(call)
        async with taking_turn(self.root, lambda: self.journal.tell(Waiting())):  # guard: two-runs
            return await self.inner.execute(call)


@dataclass(frozen=True)
class RunnerInTurn:
    inner: CommandRunner
    root: str
    journal: Journal

    @property
    def is_confined(self) -> bool:
        return self.inner.is_confined

    async def verify(self) -> None:
        await self.inner.verify()

    async def run(self, command: str, timeout: float) -> CommandResult:
        async with taking_turn(self.root, lambda: self.journal.tell(Waiting())):
            return await self.inner.run(command, timeout)
