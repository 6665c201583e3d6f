"""The five tools, one a file, and all that a program needs to build or add to them."""

from mini_agent.tools.base import ToolArguments, ValidatedTool
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.runner import CommandResult, CommandRunner, PlainRunner

__all__ = [
    "Boundary",
    "CommandResult",
    "CommandRunner",
    "PlainRunner",
    "ToolArguments",
    "ValidatedTool",
]
