import asyncio
import io
import os

import pytest

from mini_agent import (
    MiniAgentError,
    exit_code_for_stop_reason,
    format_main_error,
    run_cli,
    run_interactive,
)
from mini_agent.testing import FakeClient
from tests.support.fakes import FunctionTool, turn
from tests.support.server import bash, call


async def cli(client, answer="task", **options):
    async def ask(prompt):
        assert prompt == "> "
        return answer

    written = []
    options = {"tools": [FunctionTool()]} | options
    return await run_cli(client=client, ask=ask, write=written.append, **options), written


def test_exit_codes():
    assert [exit_code_for_stop_reason(r) for r in ("complete", "max_turns", "aborted")] == [
        0,
        2,
        130,
    ]


@pytest.mark.threat("blank-task")
async def test_blank_input_returns_before_any_model_call():
    client = FakeClient([])
    assert (await cli(client, "  "), client.calls) == ((0, []), 0)


async def test_every_assistant_text_is_written():
    client = FakeClient([turn("one", call("act")), turn(call("act")), turn("two")])
    assert await cli(client) == (0, ["one", "two"])
    assert "Never include credentials in messages" in client.requests[0].system


async def test_the_turn_limit_and_the_signal_become_exit_codes():
    assert await cli(FakeClient(turn(call("act")) for _ in range(9))) == (2, [])
    signal = asyncio.Event()
    signal.set()
    assert await cli(FakeClient([]), signal=signal) == (130, [])


async def test_exceptions_pass_through():
    with pytest.raises(MiniAgentError, match="without text"):
        await cli(FakeClient([]))


@pytest.mark.threat("shell-unasked")
async def test_the_shell_is_denied_here_too():
    shell = FunctionTool("bash")
    await cli(FakeClient([turn(bash("true")), turn("ok")]), tools=[shell])
    assert shell.calls == []


@pytest.mark.threat("terminal-codes")
async def test_run_interactive_asks_once(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("first\nsecond\n"))
    client = FakeClient([turn("a\x1b[2Jb"), turn("never")])
    assert (await run_interactive(client=client, tools=[]), client.calls) == (0, 1)
    assert capsys.readouterr().out == "> a\\x1b[2Jb\n"


async def test_run_interactive_at_the_end_of_input_and_with_none(monkeypatch):
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO())
    assert await run_interactive(client=FakeClient([]), tools=[]) == 0
    stdin.close()
    with pytest.raises(ValueError, match="closed file"):
        await run_interactive(client=FakeClient([]), tools=[])


@pytest.mark.threat("key-in-error")
@pytest.mark.parametrize(
    ("key", "message", "expected"),
    [
        (
            "sk-ant-secret",
            "rejected sk-ant-secret twice:xsk-ant-secret",
            "rejected [REDACTED] twice:x[REDACTED]",
        ),
        ("x", "max_tokens: bad x-api-key x.", "max_tokens: bad x-api-key [REDACTED]."),
    ],
)
def test_the_key_is_redacted_in_errors(key, message, expected):
    text = format_main_error(MiniAgentError(message), key)
    assert text == f"mini-agent: failed to start or run: {expected}"


def test_a_foreign_error_is_named_by_its_type():
    assert format_main_error(KeyError("k"), None).endswith("run: KeyError: 'k'")


async def test_run_interactive_on_a_terminal_can_be_answered_or_stopped(monkeypatch):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        signal, client = asyncio.Event(), FakeClient([turn("hi")])
        asyncio.get_running_loop().call_later(0.01, signal.set)
        assert await run_interactive(client=client, tools=[], signal=signal) == 130
        keys.write(b"task\n")
        assert await run_interactive(client=client, tools=[]) == 0
    assert client.requests[0].messages[0].content == "task"
