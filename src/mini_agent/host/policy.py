"""Who decides on a call: the settings say what may run at all, and a hook can only allow less."""

from mini_agent.approval import allow_all, deny_bash_by_default, is_shell
from mini_agent.host.settings import Settings
from mini_agent.types import Approval, BeforeToolCall, ToolCall

_NO_SANDBOX = Approval(False, "there is no sandbox here, and the user did not pass --no-sandbox")


def policy_for(
    settings: Settings, hook: BeforeToolCall | None, *, has_sandbox: bool
) -> BeforeToolCall:
    if hook is None:
        return allow_all if settings.allow_bash else deny_bash_by_default

    async def policy(call: ToolCall) -> Approval:
        if is_shell(call.name) and not settings.offers_shell:  # guard: shell-unasked
            return await deny_bash_by_default(call)
        if is_shell(call.name) and not has_sandbox:
            return _NO_SANDBOX
        return await hook(call)

    return policy
