"""Which run `--undo` takes back, what it says, and runs that share a workspace."""

import asyncio
import os
from pathlib import Path

import pytest

from mini_agent import Host, Settings
from mini_agent.history import Store
from mini_agent.testing import FakeClient
from mini_agent.types import Waiting
from tests.support.fakes import FunctionTool, turn
from tests.support.files import lay_out, tree, wait_for_start
from tests.support.server import bash, call, failure, write
from tests.support.timing import NEVER_ENDS, kill_during_command

SHELL = ("--allow-bash", "--no-sandbox")


def test_runs_are_taken_back_newest_first_across_sessions_and_redone(agent, server, workspace):
    server.script(*(step for name in "abc" for step in (write(name, ""), "ok")))
    first = agent("--json", "make a").result["session"]
    agent("make b")
    agent("--session", first, "make c")
    for task, left in [("make c", "ab"), ("make b", "a"), ("make a", "")]:
        assert f"({task})" in agent("--undo").out
        assert set(tree(workspace)) == set(left)
    assert "nothing to undo" in agent("--undo").err
    assert "Redid run 1 (make a)" in agent("--redo").out
    assert "(make b)" in agent("--redo").out
    assert "(make b)" in agent("--undo").out
    assert set(tree(workspace)) == {"a"}
    assert "run 1 was redone" in agent("--show", "--session", first).out


@pytest.mark.threat("undo-wrong-run")
@pytest.mark.parametrize(
    "arguments",
    [
        ["task"],
        ["--no-such-option", "task"],
        ["--writable", "absent", "task"],
        ["--no-session", "task"],
        ["--replay", "absent"],
    ],
    ids=str,
)
def test_an_undo_after_any_failed_run_spares_the_good_one(agent, server, workspace, arguments):
    server.script(write("good", ""), "ok", failure(401))
    agent("good task")
    elsewhere = {"cwd": workspace.parent}
    assert agent(*arguments, f"--workspace={workspace}", **elsewhere).code == 1
    assert "good task" not in agent("--undo").out
    assert (workspace / "good").exists()
    assert "good task" in agent("--undo").out


def test_a_failed_start_counts_for_its_named_session_but_is_not_the_latest(agent, server, tmp_path):
    session = ("--session", tmp_path / "s")
    server.script(write("good", ""), "ok")
    agent(*session, "good task")
    agent.without_key()
    agent(*session, "bad task")
    assert "good task" in agent("--show").out
    assert "did not start: bad task" in agent("--undo", *session).out


@pytest.mark.threat("undo-wrong-run")
def test_a_damaged_session_is_not_passed_over(agent, server, workspace):
    server.script(write("good", ""), "ok", "ok")
    agent("one")
    agent("two")
    path = Store().latest(str(workspace))
    path.write_text(path.read_text().replace('"task":"two"', '"task":two'))
    assert "line 2 is corrupt" in agent("--undo").err
    assert (workspace / "good").exists()


def test_what_the_patch_does_not_carry_is_named_everywhere(agent, server, workspace):
    lay_out(workspace, {".gitignore": "*.db", "a.db": "", "node_modules/a": ""})
    server.script(bash("date +%N | tee a.db >node_modules/a; touch b"), "ok")
    done = agent("--json", *SHELL, "task")
    assert done.result["ignored_changed"] == ["a.db", "node_modules/"]
    assert "outside the patch: a.db, node_modules/" in done.err
    diff = agent("--diff")
    assert "a.db" not in diff.out
    assert "not in the patch: a.db" in diff.err
    undo = agent("--undo")
    assert undo.code == 0
    assert "installed or cached, so not put back: node_modules/" in undo.err
    assert agent("--replay", done.result["session"], *SHELL).code == 0


@pytest.mark.threat("two-runs")
class TestTwoRuns:
    @pytest.mark.parametrize(
        ("place", "more"), [(".", {}), ("sub", {}), (".", {"no_session": True})], ids=str
    )
    async def test_neither_takes_the_others_changes(self, workspace, place, more):
        (workspace / "sub").mkdir()
        has_started, may_end = asyncio.Event(), asyncio.Event()

        async def slow(call):
            has_started.set()
            await may_end.wait()
            (workspace / "first").touch()
            return "done"

        async def first():
            client = FakeClient(map(turn, [call("act"), bash("touch third"), "ok"]))
            settings = Settings(workspace=workspace, allow_bash=True, no_sandbox=True)
            async with Host(settings, client=client, tools=[FunctionTool(action=slow)]) as host:
                return await host.run("one")

        async def second():
            await has_started.wait()
            client = FakeClient(map(turn, [bash("touch second"), "ok"]))
            settings = Settings(
                workspace=workspace / place, allow_bash=True, no_sandbox=True, check="true", **more
            )
            async with Host(settings, client=client) as host:
                outcome = await host.run("two", on_event=lambda e: e == Waiting() and may_end.set())
            may_end.set()
            return outcome

        one, two = await asyncio.gather(first(), second())
        assert one.files_changed == ["first", "third"]
        assert two.files_changed == (None if more else ["second"])

    @pytest.mark.parametrize("more", [[], ["--no-session"], ["--workspace", "sub"]], ids=str)
    def test_a_later_run_is_not_taken_for_a_killed_calls_work(self, agent, server, workspace, more):
        lay_out(workspace, {"a": "old", "sub/b": "old"})
        server.script(bash(f"rm a; touch started; {NEVER_ENDS}"), bash("rm -f b sub/b"), "ok")
        process = agent.start("--json", *SHELL, "one")
        wait_for_start(workspace)
        assert "still running" in agent("--diff").err
        kill_during_command(process, workspace)
        killed = Store().latest(str(workspace))
        assert agent(*SHELL, *more, "two").code == 0
        assert agent("--undo", "--session", killed).code == 0
        assert set(tree(workspace)) == {"a", "sub"}

    async def test_a_run_inside_a_call_fails_rather_than_waits_for_ever(self, workspace):
        async def run_another(call):
            client = FakeClient([turn(write("a", ""))])
            async with Host(Settings(workspace=workspace), client=client) as inner:
                return (await inner.run("inner")).error

        client = FakeClient(map(turn, [call("act"), "ok"]))
        tools = [FunctionTool(action=run_another)]
        async with Host(Settings(workspace=workspace), client=client, tools=tools) as host:
            await host.run("outer")
            assert "through a second run" in host.messages[2].content


def test_an_old_session_is_not_opened_to_undo_a_newer_one(agent, server, workspace):
    server.script("ok", "ok")
    old = Path(agent("--json", "one").result["session"])
    agent("two")
    old.write_text(old.read_text().replace('"task":"one"', '"task":one'))
    os.utime(old, (0, 0))
    assert "(two)" in agent("--undo").out


async def test_undo_takes_the_run_that_ended_last(workspace):
    def host(*steps, client=None):
        return Host(Settings(workspace=workspace), client=client or FakeClient(map(turn, steps)))

    class Overtaken(FakeClient):
        async def stream(self, request):
            if self.calls:
                async with host(write("good", ""), "ok") as other:
                    await other.run("quick")
                await asyncio.sleep(0.005)
            async for event in super().stream(request):
                yield event

    async with host(client=Overtaken([turn(write("bad", ""))])) as slow:
        assert (await slow.run("slow")).exit_code == 1
    async with host() as later:
        await later.undo()
    assert set(tree(workspace)) == {"good"}
