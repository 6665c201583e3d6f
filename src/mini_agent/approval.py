"""Policies for `before_tool_call`, and the one way in which a policy is asked."""

from mini_agent.types import Approval, BeforeToolCall, ToolCall


def is_shell(tool_name: str) -> bool:
    """Permission goes by name: `--allow-bash` is about the tool that the model calls `bash`."""
    return tool_name == "bash"


async def deny_bash_by_default(call: ToolCall) -> Approval:
    """Allow every tool but the shell."""
    if is_shell(call.name):  # guard: shell-unasked
        return Approval(False, "bash is denied by default, and the user has not allowed it")
    return Approval(True)


async def allow_all(call: ToolCall) -> Approval:
    """Allow every tool. The boundary and the sandbox still apply."""
    return Approval(True, "all tools are allowed in this run")


async def ask_policy(policy: BeforeToolCall, call: ToolCall) -> Approval:
    """Only an explicit yes allows a call."""
    try:
        answer: object = await policy(call)
    except Exception as error:  # guard: broken-hook
        return Approval(False, f"the approval hook failed: {type(error).__name__}: {error}")
    if isinstance(answer, Approval) and isinstance(answer.allowed, bool):
        return Approval(answer.allowed, str(answer.reason))
    return Approval(False, "the approval hook gave no clear answer")  # guard: broken-hook
