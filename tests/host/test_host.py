"""A program gets from `Host` what the command gets."""

import asyncio
import dataclasses
import json
from pathlib import Path

import pytest

from mini_agent import (
    Approval,
    DoneEvent,
    Effect,
    Host,
    MiniAgentError,
    Settings,
    TextEvent,
    ToolResult,
    ToolSpec,
    Usage,
    load_session,
)
from mini_agent.command.options import build_parser
from mini_agent.history import Store
from mini_agent.history.summary import summarize
from mini_agent.notes import FilesChanged
from mini_agent.testing import FakeClient
from mini_agent.types import CheckStarted, MessageRecorded
from mini_agent.unattended import CheckResult
from tests.support.fakes import FunctionTool, results, turn
from tests.support.files import lay_out, tree
from tests.support.server import bash, call, read, write


@pytest.fixture
def make_host(workspace):
    """Each step is one reply of the model's."""

    def make_host(*steps, tools=(), client=None, **settings):
        settings = Settings(workspace=workspace, no_sandbox=True, **settings)
        return Host(settings, tools=tools, client=client or FakeClient(map(turn, steps)))

    return make_host


async def test_a_checked_run_is_recorded_shown_undone_and_replayed(make_host, workspace):
    events = []
    async with make_host(write("a", "new\n"), "Done.", check="echo made >by-check") as host:
        outcome = await host.run("task", on_event=events.append)
        assert (outcome.exit_code, outcome.text) == (0, "Done.")
        assert outcome.files_changed == ["a", "by-check"]
        assert summarize(Path(outcome.session)).outcome == "complete"
        assert "+made" in (await host.diff()).text
        after = tree(workspace)

        assert (await host.undo()).exit_code == 0
        assert tree(workspace) == {}
        replayed = await host.replay()
        assert replayed.exit_code == 0
        assert replayed.session != outcome.session
        assert tree(workspace) == after
    kinds = [type(event) for event in events]
    assert kinds[-4:] == [MessageRecorded, CheckStarted, FilesChanged, CheckResult]
    assert [event for event in events if isinstance(event, TextEvent)] == [TextEvent("Done.")]


def test_the_outcome_is_the_commands_result(agent, server, workspace, monkeypatch):
    async def from_python():
        async with Host(Settings(workspace=workspace, max_turns=2)) as host:
            return dataclasses.asdict(await host.run("task"))

    server.script(*(step() for step in [lambda: write("a", ""), lambda: read("a")] * 2))
    result = agent("--json", "--max-turns", "2", "task").result
    (workspace / "a").unlink()
    for name, value in agent.env.items():
        monkeypatch.setenv(name, value)
    outcome = asyncio.run(from_python())
    particular = {name: result[name] for name in ("type", "session", "duration_s")}
    assert json.loads(json.dumps(outcome)) | particular == result
    assert server.raw[0] == server.raw[2]


async def test_a_second_run_goes_on_in_the_session_and_is_undone_alone(make_host, workspace):
    async with make_host(write("a", ""), "One.", write("b", ""), "Two.") as host:
        first = await host.run("one")
        second = await host.run("two")
        await host.undo()
    assert first.session == second.session
    assert (second.files_changed, second.turns) == (["b"], 2)
    assert set(tree(workspace)) == {"a"}


async def test_a_new_host_undoes_the_latest_run_without_resuming_its_session(make_host, workspace):
    async with make_host(write("a", ""), "Done.") as host:
        first = await host.run("one")
    async with make_host("Done.") as host:
        await host.undo()
        second = await host.run("two")
    assert tree(workspace) == {}
    assert second.session != first.session


@pytest.mark.threat("undo-wrong-run")
async def test_an_undo_after_a_run_that_could_not_start_takes_nothing(make_host, workspace):
    async with make_host(write("good", ""), "Done.") as host:
        await host.run("one")
    async with Host(Settings(workspace=workspace)) as host:
        with pytest.raises(MiniAgentError, match="ANTHROPIC_API_KEY"):
            await host.run("two")
        with pytest.raises(MiniAgentError, match="did not start"):
            await host.undo()
    assert (workspace / "good").exists()


@pytest.mark.threat("token-budget")
async def test_a_spent_budget_gives_2_and_leaves_the_callers_signal_alone(make_host):
    costly = [turn(read("."))[0], DoneEvent(usage=Usage(50))]
    signal = asyncio.Event()
    async with make_host(client=FakeClient([costly]), token_budget=10) as host:
        outcome = await host.run("task", signal=signal)
    assert (outcome.stop_reason, outcome.exit_code) == ("token_budget", 2)
    assert not signal.is_set()


async def test_text_arrives_while_the_reply_is_streaming(make_host):
    seen = []

    class Slow:
        async def stream(self, request):
            yield TextEvent("First")
            assert seen[-1] == TextEvent("First")
            yield DoneEvent()

    async with make_host(client=Slow()) as host:
        assert (await host.run("task", on_event=seen.append)).error is None


@pytest.mark.parametrize("when", ["before", "during"])
async def test_the_signal_stops_a_run(make_host, when):
    signal = asyncio.Event()

    async def stop_and_wait(call):
        signal.set()
        await asyncio.Future()

    if when == "before":
        signal.set()
    async with make_host(call("act"), tools=[FunctionTool(action=stop_and_wait)]) as host:
        outcome = await host.run("task", signal=signal)
    assert (outcome.stop_reason, outcome.exit_code) == ("aborted", 130)
    assert outcome.turns == (when == "during")


@pytest.mark.threat("cancelled-run")
async def test_a_cancelled_run_is_closed_and_can_be_undone(make_host, workspace):
    async def write_and_cancel(call):
        (workspace / "half").touch()
        running.cancel()
        await asyncio.Future()

    async with make_host(call("act"), tools=[FunctionTool(action=write_and_cancel)]) as host:
        running = asyncio.create_task(host.run("task"))
        with pytest.raises(asyncio.CancelledError):
            await running
        assert summarize(host.session_path).outcome == "aborted"
        await host.undo()
    assert tree(workspace) == {}


@pytest.mark.threat("busy-host")
async def test_a_host_does_one_thing_at_a_time(make_host):
    async def undo_meanwhile(call):
        await host.undo()

    async with make_host(call("act"), tools=[FunctionTool(action=undo_meanwhile)]) as host:
        outcome = await host.run("task")
    assert "this host is busy" in outcome.error


@pytest.mark.threat("busy-host")
async def test_leaving_the_block_stops_the_run_and_closes_the_host_for_good(make_host):
    has_started = asyncio.Event()

    async def wait_for_ever(call):
        has_started.set()
        await asyncio.Future()

    async with make_host(call("act"), tools=[FunctionTool(action=wait_for_ever)]) as host:
        running = asyncio.create_task(host.run("task"))
        await has_started.wait()
    assert (await running).exit_code == 130
    with pytest.raises(MiniAgentError, match="closed"):
        await host.run("again")


@pytest.mark.threat("undo-wrong-run")
async def test_nor_does_a_refused_second_run_let_undo_take_the_first(make_host, workspace):
    async with make_host(write("good", ""), "Done.") as host:
        await host.run("one")
        with pytest.raises(MiniAgentError, match="cannot read"):
            await host.replay("absent.jsonl")
        with pytest.raises(MiniAgentError, match="did not start"):
            await host.undo()


async def test_a_host_replays_its_own_session_by_name_and_redoes(make_host, workspace):
    async with make_host(
        bash("touch conftest.py"), "Done.", allow_bash=True, protect="conftest.py"
    ) as host:
        outcome = await host.run("task")
        await host.undo()
        assert (await host.redo()).files_changed == ["conftest.py"]
        await host.undo()
        replayed = await host.replay(outcome.session)
        assert "matched" in replayed.text
        assert replayed.stop_reason == outcome.stop_reason == "protected_changed"


@pytest.mark.threat("hidden-file")
async def test_a_store_of_ones_own_is_hidden_too(workspace):
    client = FakeClient(map(turn, [bash("touch a"), write("store/blobs/x", ""), "Done."]))
    settings = Settings(workspace=workspace, allow_bash=True, no_sandbox=True)
    async with Host(settings, client=client, store=Store(workspace / "store")) as host:
        outcome = await host.run("task")
        assert results(host.messages)[1].status == "refused"
    assert outcome.files_changed + outcome.ignored_changed == ["a"]


@pytest.mark.threat("bad-usage")
async def test_likely_slips_are_refused(make_host):
    async def observer(event):
        pass

    tool = FunctionTool()
    tool.spec = ToolSpec("act", "", {"properties": {"path": {}}})
    tool.effect = Effect.writes("pth")
    with pytest.raises(MiniAgentError, match="names pth"):
        make_host(tools=[tool])
    async with make_host("Done.") as host:
        with pytest.raises(MiniAgentError, match="plain function"):
            await host.run("task", on_event=observer)
        with pytest.raises(MiniAgentError, match=r"asyncio\.Event"):
            await host.run("task", signal=object())


@pytest.mark.threat("replay-differs")
async def test_a_replay_without_the_custom_tool_diverges(make_host):
    class Failing(FunctionTool):
        async def execute(self, call):
            return ToolResult("no", is_error=True)

    async with make_host(call("act"), "Done.", tools=[Failing()]) as host:
        await host.run("task")
    async with make_host() as host:
        assert (await host.replay()).exit_code == 3


@pytest.mark.threat("blank-task")
async def test_a_blank_task_records_nothing(make_host, workspace):
    async with make_host() as host:
        with pytest.raises(MiniAgentError, match="blank"):
            await host.run(" ")
    assert Store().sessions(str(workspace)) == []


async def test_an_observer_that_raises_fails_the_run(make_host):
    async with make_host("Done.") as host:
        outcome = await host.run("task", on_event=lambda event: 1 / 0)
    assert (outcome.exit_code, outcome.error) == (1, "ZeroDivisionError: division by zero")


async def test_warnings_reach_a_program_once(make_host):
    async with make_host("One.", "Two.", protect="tets") as host:
        assert "tets does not exist" in (await host.run("one")).notices[0]
        assert (await host.run("two")).notices == []


@pytest.mark.threat("shell-unasked")
async def test_a_hook_can_deny_but_cannot_turn_the_shell_on(make_host, workspace):
    async def no_writing(call):
        return Approval(call.name != "write_file", "as the hook says")

    async with make_host(bash("touch ran"), write("a", ""), "Done.") as host:
        outcome = await host.run("task", before_tool_call=no_writing)
    assert [denial.name for denial in outcome.denied] == ["bash", "write_file"]
    assert tree(workspace) == {}


@pytest.mark.threat("untracked-change")
class TestEffects:
    @pytest.fixture
    def toucher(self, workspace):
        async def touch(call):
            (workspace / call.input.get("to", "default")).touch()
            return "touched"

        return FunctionTool("search", touch)

    @pytest.mark.parametrize("effect", [None, Effect.writes("to")])
    async def test_a_tool_is_tracked_whatever_its_name(self, make_host, workspace, toucher, effect):
        toucher.effect = effect
        async with make_host(
            call("search", to="a"), call("search"), "Done.", tools=[toucher], check="true"
        ) as host:
            assert (await host.run("task")).files_changed == ["a", "default"]
            await host.undo()
        assert tree(workspace) == {}

    async def test_a_tool_gets_the_real_path_that_was_judged(self, make_host, workspace):
        tool = FunctionTool()
        tool.effect = Effect.writes("to")
        async with make_host(call("act", to="a"), "Done.", tools=[tool]) as host:
            await host.run("task")
        assert tool.calls[0].input == {"to": str(workspace / "a")}

    async def test_a_declared_path_must_pass_the_boundary(self, make_host, workspace, toucher):
        toucher.effect = Effect.writes("to")
        async with make_host(call("search", to=".env"), "Done.", tools=[toucher]) as host:
            outcome = await host.run("task")
        assert results(load_session(outcome.session))[0].status == "refused"
        assert tree(workspace) == {}


def test_two_custom_tools_cannot_share_a_name():
    with pytest.raises(MiniAgentError, match="same name"):
        Host(tools=[FunctionTool(), FunctionTool()])


async def test_without_a_session_there_is_nothing_to_show_or_undo(make_host, workspace):
    lay_out(workspace, {"a": ""})
    async with make_host("Done.", no_session=True) as host:
        await host.run("task")
        for action in (host.diff, host.undo, host.replay):
            with pytest.raises(MiniAgentError, match="not tracked"):
                await action()


class TestSettings:
    def test_there_is_a_field_for_each_option_of_a_run(self):
        shown = [action for action in build_parser()._actions if action.help != "==SUPPRESS=="]
        options = {action.option_strings[-1] for action in shown}
        fields = {field.name.rstrip("_") for field in dataclasses.fields(Settings)}
        assert options - {f"--{name.replace('_', '-')}" for name in fields} == {
            *("--json", "--help", "--version", "--replay", "--report", "--prune"),
            *("--sessions", "--show", "--diff", "--undo", "--redo"),
        }

    def test_they_are_frozen_down_to_their_lists(self):
        settings = Settings(protect=["a", Path("b")], expose="one")
        assert (settings.protect, settings.expose) == (("a", "b"), ("one",))
        with pytest.raises(dataclasses.FrozenInstanceError):
            settings.check = "true"

    @pytest.mark.threat("bad-usage")
    @pytest.mark.parametrize(
        ("given", "problem"),
        [
            ({"check": " "}, "check: must not be empty"),
            ({"allow_bash": "no"}, "must be true or false"),
            ({"max_turns": True}, "not a whole number"),
            ({"max_turns": 2.5}, "not a whole number"),
            ({"time_limit": float("nan")}, "not a number"),
            ({"retries": -1}, "not a whole number from 0"),
            ({"session": "s", "no_session": True}, "cannot be used with"),
        ],
        ids=str,
    )
    def test_a_bad_value_is_refused_at_once(self, given, problem):
        with pytest.raises(MiniAgentError, match=problem):
            Settings(**given)


@pytest.mark.threat("untracked-change")
async def test_a_declared_path_is_judged_without_a_session_too(make_host):
    tool = FunctionTool()
    tool.effect = Effect.writes("to")
    async with make_host(call("act", to="../a"), "Done.", tools=[tool], no_session=True) as host:
        assert (await host.run("task")).exit_code == 0
    assert tool.calls == []
