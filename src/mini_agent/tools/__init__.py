"""The workspace boundary, one file a tool, and the plain command runner."""

from mini_agent.tools.base import ToolArguments, ValidatedTool
from mini_agent.tools.boundary import Boundary
from mini_agent.tools.runner import CommandResult, CommandRunner, PlainRunner

__all__ = [
    "Boundary",
    "CommandResult",
    "CommandRunner",
    "PlainRunner",
    "ToolArguments",
    "ValidatedTool",
]
