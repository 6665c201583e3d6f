"""One question and its answer, apart from any terminal, environment or credential."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable, Sequence

from mini_agent.agent import run_agent
from mini_agent.approval import deny_bash_by_default
from mini_agent.cancellation import unless_signalled
from mini_agent.errors import MiniAgentError
from mini_agent.redaction import Redactor, is_secret
from mini_agent.text import REDACTED, printable
from mini_agent.types import (
    AssistantMessage,
    BeforeToolCall,
    ErrorKind,
    ModelClient,
    StopReason,
    Tool,
)

FAILURE_PREFIX = "mini-agent: failed to start or run:"
SYSTEM_PROMPT = "You are a careful coding assistant. Never include credentials in messages."


def exit_code_for_stop_reason(stop_reason: StopReason) -> int:
    return {"complete": 0, "max_turns": 2, "aborted": 130}[stop_reason]


def describe_error(error: BaseException, api_key: str | None = None) -> str:
    """An exception as text that is safe to print: no key, no control codes."""
    detail = str(error) if isinstance(error, MiniAgentError) else f"{type(error).__name__}: {error}"
    if api_key:  # guard: key-in-error
        pattern = re.escape(api_key)
        if not is_secret(api_key):
            pattern = rf"(?<![\w-]){pattern}(?![\w-])"
        detail = re.sub(pattern, REDACTED, detail)
    return printable(Redactor()(detail))


def kind_of_error(error: BaseException) -> ErrorKind:
    return error.kind if isinstance(error, MiniAgentError) else "other"


def format_main_error(error: BaseException, api_key: str | None = None) -> str:
    return f"{FAILURE_PREFIX} {describe_error(error, api_key)}"


async def run_cli(
    *,
    client: ModelClient,
    tools: Sequence[Tool],
    ask: Callable[[str], Awaitable[str]],
    write: Callable[[str], object],
    signal: asyncio.Event | None = None,
    before_tool_call: BeforeToolCall = deny_bash_by_default,
) -> int:
    """Ask once, write every assistant text, and return the exit code. Exceptions pass through."""
    task = await unless_signalled(ask("> "), signal or asyncio.Event())
    if task is None:
        return exit_code_for_stop_reason("aborted")
    if not task.strip():  # guard: blank-task
        return 0
    result = await run_agent(
        client=client,
        tools=tools,
        user=task,
        system=SYSTEM_PROMPT,
        signal=signal,
        before_tool_call=before_tool_call,
    )
    for message in result.messages:
        if isinstance(message, AssistantMessage) and message.content:
            write(message.content)
    return exit_code_for_stop_reason(result.stop_reason)


async def run_interactive(
    *,
    client: ModelClient,
    tools: Sequence[Tool],
    signal: asyncio.Event | None = None,
    before_tool_call: BeforeToolCall = deny_bash_by_default,
) -> int:
    """`run_cli`, once, on standard input and output."""
    return await run_cli(
        client=client,
        tools=tools,
        ask=_ask_terminal,
        write=lambda text: print(printable(text)),
        signal=signal,
        before_tool_call=before_tool_call,
    )


async def _ask_terminal(prompt: str) -> str:
    print(prompt, end="", flush=True)
    if sys.stdin.isatty():
        # A terminal is readable once it has a whole line. Until then, signals can get through.
        loop, has_line = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, has_line.set)
        try:
            await has_line.wait()
        finally:
            loop.remove_reader(sys.stdin)
    try:
        return input()
    except EOFError:
        return ""
