"""A coding agent that you can leave alone in a script, and audit afterwards.

Names are imported on first use, so that `mini-agent --help` does not wait for the SDK.
"""

__version__ = "0.2.0"

# Not `typing`'s: under `python -m`, the workspace is still on the import path at this point.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from mini_agent.agent import run_agent
    from mini_agent.approval import allow_all, deny_bash_by_default
    from mini_agent.cli import (
        exit_code_for_stop_reason,
        format_main_error,
        run_cli,
        run_interactive,
    )
    from mini_agent.context import trim_context
    from mini_agent.errors import MiniAgentError
    from mini_agent.host.host import Host
    from mini_agent.host.settings import Settings
    from mini_agent.model_client import AnthropicModelClient
    from mini_agent.session import FileSession, MemorySession, load_session
    from mini_agent.toolset import workspace_tools
    from mini_agent.types import (
        Approval,
        AssistantMessage,
        DoneEvent,
        Effect,
        Image,
        ModelClient,
        ModelRequest,
        RunResult,
        Session,
        TextEvent,
        Tool,
        ToolCall,
        ToolCallEvent,
        ToolMessage,
        ToolResult,
        ToolSpec,
        Usage,
        UserMessage,
    )
    from mini_agent.unattended.report import Outcome

__all__ = [
    "AnthropicModelClient",
    "Approval",
    "AssistantMessage",
    "DoneEvent",
    "Effect",
    "FileSession",
    "Host",
    "Image",
    "MemorySession",
    "MiniAgentError",
    "ModelClient",
    "ModelRequest",
    "Outcome",
    "RunResult",
    "Session",
    "Settings",
    "TextEvent",
    "Tool",
    "ToolCall",
    "ToolCallEvent",
    "ToolMessage",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "UserMessage",
    "allow_all",
    "deny_bash_by_default",
    "exit_code_for_stop_reason",
    "format_main_error",
    "load_session",
    "run_agent",
    "run_cli",
    "run_interactive",
    "trim_context",
    "workspace_tools",
]
_MODULES = (
    "types",
    "errors",
    "approval",
    "context",
    "session",
    "agent",
    "cli",
    "toolset",
    "host.host",
    "model_client",
)


def __getattr__(name: str) -> object:
    from mini_agent.lazy import find_export

    return find_export(__name__, name, _MODULES)
