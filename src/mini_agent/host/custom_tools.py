"""What the host does for a tool that is not one of ours."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mini_agent.errors import ToolError, UsageError
from mini_agent.tools.base import declared_paths, error_result
from mini_agent.types import Effect, Tool, ToolCall, ToolResult, WrappedTool
from mini_agent.workspace.boundary import Boundary


def check_effect(tool: Tool) -> None:
    """A misspelt argument would let the tool write past the boundary."""
    properties = tool.spec.input_schema.get("properties")
    for name in Effect.of(tool).path_arguments:
        if isinstance(properties, Mapping) and name not in properties:  # guard: bad-usage
            raise UsageError(f"the effect of {tool.spec.name} names {name}, which is no argument")


@dataclass(frozen=True)
class WithRealPaths(WrappedTool):
    """The tool gets the very paths that the boundary has judged, whatever the process's folder."""

    boundary: Boundary

    async def execute(self, call: ToolCall) -> ToolResult:
        try:
            paths = declared_paths(self.effect, call, self.boundary)
        except ToolError as error:  # guard: untracked-change
            return error_result(error)
        if isinstance(call.input, dict):  # guard: untracked-change
            call = replace(call, input=call.input | paths)
        return await self.inner.execute(call)
