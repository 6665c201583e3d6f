"""The layers from Python. tests/command has them through the command."""

import asyncio

import pytest

from mini_agent import DoneEvent, TextEvent, Usage, allow_all, run_agent, workspace_tools
from mini_agent.errors import ModelError
from mini_agent.testing import FakeClient
from mini_agent.tools import Boundary, PlainRunner
from mini_agent.unattended import Check, MeteredClient, Retrying, RetryingClient, Stop, run_checked
from tests.support.fakes import FunctionTool, turn
from tests.support.files import lay_out
from tests.support.server import bash, call, write


def broken(error, *events):
    yield from events
    raise error


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    return waits


@pytest.mark.threat("transient-failure")
class TestRetries:
    async def test_a_failed_attempt_reaches_observers_but_not_the_history(self, waits):
        seen, tool = [], FunctionTool()
        failed = broken(
            ModelError("busy", retryable=True, retry_after=3), *turn("Half", call("act"))[:-1]
        )
        client = RetryingClient(FakeClient([failed, turn("Whole")]))
        result = await run_agent(client=client, tools=[tool], user="t", on_event=seen.append)
        assert ([m.content for m in result.messages], tool.calls, waits) == (
            ["t", "Whole"],
            [],
            [3],
        )
        assert seen[1:-1] == [TextEvent("Half"), Retrying("busy", 1, None, 3), TextEvent("Whole")]

    async def test_they_back_off_with_jitter_and_end(self, waits):
        inner = FakeClient(broken(ModelError("busy", retryable=True)) for _ in range(20))
        with pytest.raises(ModelError, match="busy"):
            await run_agent(client=RetryingClient(inner, 9), tools=[], user="t")
        ceilings = [1, 2, 4, 8, 16, 32, 60, 60, 60]
        assert all(top / 2 <= wait <= top for wait, top in zip(waits, ceilings, strict=True))
        assert len(set(waits[-3:])) == 3


@pytest.mark.threat("transient-failure")
@pytest.mark.parametrize("asked", [None, 0, 1])
async def test_by_default_they_last_for_minutes(waits, asked):
    busy = ModelError("busy", retryable=True, retry_after=asked)
    inner = FakeClient(broken(busy) for _ in range(100))
    with pytest.raises(ModelError, match="busy"):
        await run_agent(client=RetryingClient(inner), tools=[], user="t")
    assert 240 <= sum(waits) <= 300


@pytest.mark.threat("long-retry-after")
@pytest.mark.parametrize("retries", [0, 2])
async def test_a_long_wait_fails_at_once_and_says_when_to_come_back(waits, retries):
    inner = FakeClient([broken(ModelError("busy", retryable=True, retry_after=3600)), turn("late")])
    with pytest.raises(ModelError, match="try again in 60 min"):
        await run_agent(client=RetryingClient(inner, retries), tools=[], user="t")
    assert waits == []


@pytest.mark.threat("token-budget")
async def test_the_budget_counts_every_kind_of_token_and_broken_replies(waits):
    class BreaksOnce(FakeClient):
        def stream(self, request):
            request.on_usage(Usage(10))
            return super().stream(request)

    stop = Stop()
    rounds = [
        broken(ModelError("dropped", retryable=True)),
        *([*turn(call("act"))[:-1], DoneEvent(usage=Usage(1, 2, 3, 4))] for _ in range(8)),
    ]
    meter = MeteredClient(BreaksOnce(rounds), stop, budget=30)
    result = await run_agent(
        client=RetryingClient(meter), tools=[FunctionTool()], user="t", signal=stop.signal
    )
    assert (result.stop_reason, stop.reason, stop.exit_code) == ("aborted", "token_budget", 2)
    assert (meter.turns, meter.usage) == (2, Usage(12, 4, 6, 8))


@pytest.mark.threat("false-done")
async def test_a_failed_check_goes_back_to_the_model_within_one_turn_limit(workspace):
    check = Check("cat ok", PlainRunner(workspace), Boundary(workspace))
    options = {"check": check, "tools": workspace_tools(workspace), "user": "t"}
    client = FakeClient(turn("Done!") for _ in range(9))
    failed = await run_checked(client=client, max_turns=3, **options)
    assert (failed.stop_reason, failed.check.passed, client.calls) == ("max_turns", False, 3)
    feedback = client.requests[1].messages[-1]
    assert (feedback.from_host, "No such file" in feedback.content) == (True, True)
    mended = await run_checked(
        client=FakeClient([turn("Done!"), turn(write("ok", "")), turn("Done.")]), **options
    )
    assert (mended.stop_reason, mended.check.passed) == ("complete", True)


@pytest.mark.threat("tampered-check")
@pytest.mark.parametrize(
    ("before", "during", "named"),
    [
        ("echo 'exit 0' >p/tests/t", "", "p/tests/t"),
        ("touch p/tests/conftest.py", "", "p/tests/conftest.py"),
        ("mv p q; mkdir -p p/tests", "", "p/tests/t"),
        ("mv p q; ln -s q p", "", "p/tests"),
        ("touch absent.cfg", "", "absent.cfg"),
        ("echo new >shared/want", "", "p/tests/data/want"),
        ("", "chmod +x p/tests/t", "p/tests/t"),
        ("mv p/tests/t t", "mv t p/tests/t", "p/tests/t"),
    ],
)
async def test_a_pass_does_not_count_if_a_protected_path_changed(workspace, before, during, named):
    lay_out(workspace, {"p/tests/t": "exit 1", "shared/want": "old"})
    (workspace / "p/tests/data").symlink_to(workspace / "shared")
    boundary = Boundary(workspace, protect=["p/tests", "absent.cfg"])
    check = Check(during or "true", PlainRunner(workspace), boundary)
    run = await run_checked(
        check=check,
        client=FakeClient([turn(bash(before or "true")), turn("Done")]),
        tools=workspace_tools(workspace, sandbox=False),
        before_tool_call=allow_all,
        user="t",
        max_turns=2,
    )
    assert (run.stop_reason, run.check.exit_code, run.check.passed) == ("max_turns", 0, False)
    assert named in run.check.tampered
    assert named in run.messages[-1].content
