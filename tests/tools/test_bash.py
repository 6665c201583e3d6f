"""What holds for commands with and without the sandbox."""

import asyncio
import tracemalloc

import pytest

from mini_agent import workspace_tools
from mini_agent.workspace.jobs import Job
from tests.support.fakes import Toolbox
from tests.support.files import HOLD_LOCK, wait_for_no_orphan, wait_for_start
from tests.support.server import bash
from tests.support.timing import NEVER_ENDS, UNTIL_RELEASED, release


@pytest.fixture(params=["plain", pytest.param("confined", marks=pytest.mark.sandbox)])
def tools(request, workspace, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2")
    monkeypatch.setenv("WANTED", "passed on")
    return Toolbox(
        workspace_tools(workspace, sandbox=request.param == "confined", env=["WANTED", "UNSET"])
    )


async def test_output_and_status(tools, workspace):
    assert await tools.ok(bash("pwd; echo err >&2")) == f"{workspace}\nerr\n[exit status 0]"


@pytest.mark.threat("failing-command")
@pytest.mark.parametrize(
    ("command", "ending"),
    [("echo no; exit 3", "no\n[exit status 3]"), ("kill -KILL $$", "signal SIGKILL]")],
)
async def test_a_failure_is_an_error_result(tools, command, ending):
    assert (await tools.error(bash(command))).endswith(ending)


@pytest.mark.threat("key-leak")
async def test_the_environment_is_an_allow_list(tools):
    output = await tools.ok(bash("env"))
    assert ("hunter2" in output, "WANTED=passed on" in output) == (False, True)


async def test_there_is_no_terminal_editor_or_pager_to_wait_on(tools):
    assert (
        await tools.ok(bash("! (: </dev/tty) 2>/dev/null && ! $EDITOR && echo paged | $PAGER"))
        == "paged\n[exit status 0]"
    )


@pytest.mark.threat("runaway-command")
class TestNothingOutlivesTheCall:
    async def test_a_timeout_keeps_the_output_and_ends_a_stubborn_child(
        self, tools, workspace, monkeypatch
    ):
        # The command's clock starts only once it has printed, and holds the lock.
        real_clock = Job.seconds_run.fget
        is_ready = (workspace / "started").exists
        monkeypatch.setattr(
            Job, "seconds_run", property(lambda job: real_clock(job) if is_ready() else 0)
        )
        command = f"trap '' TERM; echo partial; {HOLD_LOCK}; {NEVER_ENDS} & {NEVER_ENDS}"
        assert await tools.error(bash(command, timeout=1)) == "partial\n[timed out after 1 s]"
        wait_for_no_orphan(workspace)

    @pytest.mark.parametrize("child", [NEVER_ENDS, "yes"])
    async def test_a_background_child_does_not_hold_the_call(self, tools, workspace, child):
        assert "word" in await tools.ok(bash(f"{HOLD_LOCK}; echo word; {child} &"))
        wait_for_no_orphan(workspace)

    async def test_cancelling_ends_the_command(self, tools, workspace):
        task = asyncio.create_task(tools(bash(f"{HOLD_LOCK}; {NEVER_ENDS}")))
        await asyncio.to_thread(wait_for_start, workspace)
        task.cancel()
        await asyncio.wait([task])
        wait_for_no_orphan(workspace)


async def test_a_child_in_its_own_session_does_not_hold_the_call(tools, workspace):
    child = f"perl -MPOSIX -e 'setsid; exec @ARGV' sh -c 'touch started; {UNTIL_RELEASED}'"
    command = f"{child} & until [ -e started ]; do sleep 0.02; done; echo word"
    try:
        assert await tools.ok(bash(command)) == "word\n[exit status 0]"
    finally:
        release(workspace)


@pytest.mark.threat("output-flood")
async def test_a_flood_keeps_its_two_ends_in_flat_memory(tools):
    tracemalloc.start()
    output = await tools.ok(bash("echo first; yes | head -c 50000000; echo last"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (output[:8], output[-22:]) == ("first\ny\n", "y\nlast\n[exit status 0]")
    assert "[49,970,011 bytes are cut here." in output
    assert peak < 2_000_000


@pytest.mark.threat("terminal-codes")
async def test_output_is_made_plain_text(tools):
    command = r"printf '\e[31mred\e[0m\e]0;title\a \0\xff\xc2\x9b 50%%\r100%%\r\n'"
    assert await tools.ok(bash(command)) == "red \ufffd 50%\n100%\n[exit status 0]"
