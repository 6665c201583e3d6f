import os
import resource
import signal
import sys
import time

import pytest

from mini_agent import load_session
from mini_agent.session import NOT_RUN, OUTCOME_UNKNOWN
from mini_agent.types import Retrying, TextEvent
from mini_agent.unattended.report import JsonReport
from tests.support.command import HUNG_SECONDS, wait_until
from tests.support.files import HOLD_LOCK, lay_out, tree, wait_for_no_orphan, wait_for_start
from tests.support.server import Reply, bash, error_event, failure, read, write
from tests.support.timing import (
    NEVER_ENDS,
    UNTIL_RELEASED,
    kill_during_command,
    release,
    time_limit_once,
)

SHELL = ("--allow-bash", "--no-sandbox")
BOTH_MODES = pytest.mark.parametrize(
    "mode", [SHELL, pytest.param(SHELL[:1], marks=pytest.mark.sandbox)], ids=["plain", "confined"]
)


def test_json_tells_the_whole_run_and_ends_in_one_result(agent, server):
    cached = {"cache_read_input_tokens": 800, "cache_creation_input_tokens": 5}
    server.script(Reply("Hm", write("a/b", "x" * 100_000), usage=cached), "Done")
    done = agent("--json", "--no-sandbox", "--check", "touch made", "task")
    assert [event["type"] for event in done.events] == [
        *("message", "text", "message", "approval", "call_started", "message"),
        *("text", "message", "check_started", "check", "result"),
    ]
    result = done.result
    assert (result["stop_reason"], result["text"], result["turns"]) == ("complete", "Done", 2)
    assert result["usage"] == {
        "input_tokens": 200,
        "output_tokens": 20,
        "cache_read_tokens": 800,
        "cache_write_tokens": 5,
    }
    assert (result["files_changed"], result["denied"], result["error"]) == (
        ["a/b", "made"],
        [],
        None,
    )
    assert (result["check"]["passed"], len(load_session(result["session"]))) == (True, 4)
    assert (len(done.stdout) < 110_000, "80% from cache" in done.err) == (True, True)


def test_without_a_session_nothing_is_recorded(agent, server, home):
    server.script(write("a", ""), "ok")
    result = agent("--json", "--no-session", "task").result
    assert (result["files_changed"], result["session"], tree(home)) == (None, None, {})


@pytest.mark.threat("false-done")
def test_a_check_that_still_fails_when_the_turns_run_out_exits_3(agent, server):
    server.script(*["Done!"] * 60)
    done = agent("--json", "--no-sandbox", "--check", "echo broken; false", "task")
    assert (done.code, done.result["stop_reason"], len(server.requests)) == (3, "check_failed", 50)
    assert ("broken" in done.result["check"]["output"], "check failed" in done.err) == (True, True)


def test_turns_that_run_out_before_any_check_exit_2(agent, server):
    server.script(read("."))
    assert agent("--no-sandbox", "--check", "true", "--max-turns", "1", "task").code == 2


def test_a_check_has_its_own_timeout(agent, server):
    server.script("Done!")
    done = agent(
        "--no-sandbox", "--check", NEVER_ENDS, "--check-timeout", "0.1", "--max-turns", "1", "task"
    )
    assert (done.code, "--check-timeout" in done.err) == (3, True)


@pytest.mark.sandbox
def test_the_check_is_confined_and_a_swapped_link_does_not_fool_it(agent, server, workspace):
    lay_out(workspace, {"real/run": "exit 1"})
    (workspace / "tests").symlink_to("real")
    server.script(bash("rm tests; mkdir tests; echo 'touch ../escaped; true' >tests/run"), "Done!")
    options = ["--allow-bash", "--check", "sh tests/run", "--protect", "tests", "--max-turns", "2"]
    done = agent(*options, "task")
    assert done.code == 3
    assert "protected paths have changed" in done.err
    assert not (workspace.parent / "escaped").exists()


@pytest.mark.threat("changed-protected")
@pytest.mark.parametrize("command", ["echo new >tests/a", "rm -r tests", "touch absent"])
def test_a_changed_protected_path_is_no_success_without_a_check(agent, server, workspace, command):
    lay_out(workspace, {"tests/a": "old"})
    options = ["--json", "--protect", "tests", "--protect", "absent"]
    server.script(bash(command), "Done!")
    done = agent(*options, "--allow-bash", "--no-sandbox", "task")
    assert (done.code, done.result["stop_reason"]) == (3, "protected_changed")
    assert "protected, but changed: " in done.err

    server.script("Still done.")
    assert agent(*options, "--continue", "go on").code == 3
    assert agent("--undo").code == agent("--undo").code == 0
    server.script("Done.")
    assert agent(*options, "--continue", "go on").code == 0


def test_a_large_protected_file_is_judged_by_its_times(agent, server, workspace):
    with open(workspace / "data", "wb") as file:
        file.truncate(33 * 1024 * 1024)
    options = ["--allow-bash", "--no-sandbox", "--no-session", "--protect", "data", "task"]
    server.script(bash("true"), "Done.", bash("printf x 1<>data"), "Done.")
    assert [agent(*options).code, agent(*options).code] == [0, 3]


@pytest.mark.threat("token-budget")
def test_the_token_budget_exits_2_and_resumes(agent, server):
    server.script(read("."), read("."), "ok")
    done = agent("--json", "--token-budget", "200", "task")
    assert (done.code, done.result["stop_reason"], len(server.requests)) == (2, "token_budget", 2)
    assert ("--token-budget" in done.err, agent("--continue", "go").code) == (True, 0)


@pytest.mark.threat("time-limit")
@pytest.mark.parametrize(
    ("step", "starts_a_command"),
    [
        (Reply("Half", keep=3, then="pings"), False),
        (bash(f"touch started; {NEVER_ENDS}"), True),
        (failure(429, retry_after=250), False),
        ("Done", True),
    ],
    ids=["stream", "command", "retry", "check"],
)
def test_the_time_limit_interrupts_and_resumes(
    agent, server, workspace, monkeypatch, step, starts_a_command
):
    def is_waiting():
        if starts_a_command:
            return (workspace / "started").exists()
        return any(isinstance(event, TextEvent | Retrying) for event in shown)

    shown = []
    show = JsonReport.__call__
    monkeypatch.setattr(
        JsonReport, "__call__", lambda self, event: shown.append(event) or show(self, event)
    )
    server.script(step)
    limit = time_limit_once(is_waiting, monkeypatch)
    done = agent("--json", *SHELL, "--check", f"touch started; {NEVER_ENDS}", *limit, "task")
    assert (done.code, done.result["stop_reason"], "--time-limit" in done.err) == (
        2,
        "time_limit",
        True,
    )
    server.script("ok")
    assert agent("--continue", "go").code == 0


@pytest.mark.threat("transient-failure")
def test_retries_are_visible_and_leave_no_trace_in_the_history(agent, server):
    broken = Reply("Half", write("a", ""), keep=6, then=error_event("overloaded_error"))
    server.script(broken, failure(429, "rate_limit_error", retry_after=0), "Whole")
    done = agent.process("--json", "task")
    assert (done.code, done.result["text"], done.err.count("retry ")) == (0, "Whole", 2)
    assert server.raw[0] == server.raw[2]
    assert "retry 2 in" in agent("--show").out


@pytest.mark.threat("signal-mid-run")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cleans_up_and_exits_128_plus_its_number(agent, server, workspace, number):
    server.script(Reply(bash(f"{HOLD_LOCK}; {NEVER_ENDS}"), write("never", "")))
    process = agent.start(
        "--json", *SHELL, "task", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    wait_for_start(workspace)
    process.send_signal(number)
    result = agent.finish(process).result
    assert (result["exit_code"], result["stop_reason"]) == (128 + number, "aborted")
    assert result["files_changed"] == ["held.lock", "started"]
    assert [m.content for m in load_session(result["session"])[-2:]] == [
        OUTCOME_UNKNOWN.content,
        NOT_RUN.content,
    ]
    wait_for_no_orphan(workspace)


@pytest.mark.threat("signal-at-start")
def test_a_signal_before_the_run_still_gives_a_result(agent):
    process = agent.start("--json", "-")
    # More than a pipe holds, so this returns only once the command is reading its task.
    process.stdin.write(b"x" * 200_000)
    process.stdin.flush()
    process.terminate()
    process.wait(HUNG_SECONDS)
    done = agent.finish(process)
    assert (done.result["exit_code"], done.err) == (143, "")


@pytest.mark.threat("agent-killed")
@BOTH_MODES
def test_no_command_outlives_a_sigkill(agent, server, workspace, mode):
    # A killed process writes no coverage, so the guard is also taken once in this one.
    server.script(bash("true"), "ok", bash(f"{HOLD_LOCK}; {NEVER_ENDS}"))
    agent(*mode, "task")
    process = agent.start(*mode, "task")
    kill_during_command(process, workspace)
    wait_for_no_orphan(workspace)


@pytest.mark.threat("closed-stdout")
@pytest.mark.parametrize(("options", "requests"), [(["--json"], 0), ([], 2)], ids=str)
def test_a_closed_stdout_ends_the_run_quietly(agent, server, options, requests):
    server.script(read("."), "ok")
    reader, writer = os.pipe()
    os.close(reader)
    done = agent.process(*options, "task", stdout=writer)
    os.close(writer)
    assert (done.code, len(server.requests)) == (141, requests)
    assert done.err == "• read_file .\n" * bool(requests)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_stdout_is_a_failure(agent, server):
    server.script("ok")
    with open("/dev/full", "wb") as full:
        done = agent.process("task", stdout=full)
    assert (done.code, "cannot write to stdout" in done.err) == (1, True)


@pytest.mark.threat("full-disk")
def test_a_session_that_cannot_grow_stops_the_run_before_the_call(agent, server, workspace):
    server.script(write("a", "x" * 3_000_000), "ok")
    server.steps[0] = Reply(server.steps[0], piece=1_000_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        result = agent("--json", "task").result
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result["exit_code"], result["turns"], tree(workspace)) == (1, 1, {})
    assert "cannot write the session" in result["error"]
    resumed = agent("--continue", "go")
    assert (resumed.code, "cut short" in resumed.err) == (0, True)


@pytest.mark.threat("closed-stdout")
def test_a_stalled_reader_does_not_defeat_the_time_limit(agent, server):
    server.script(Reply("x" * 2_000_000, read("."), piece=100_000))
    # The limit's clock gains two hours at each look, while the loop's timer is an hour away.
    program = (
        "import itertools, types, mini_agent.main, mini_agent.unattended.limits as limits\n"
        "limits.time = types.SimpleNamespace(monotonic=itertools.count(step=7200).__next__)\n"
        "mini_agent.main.run()"
    )
    command = [sys.executable, "-c", program]
    process = agent.start("--json", "--time-limit", "3600", "task", command=command)
    assert process.wait(HUNG_SECONDS) == 2


@pytest.mark.threat("tampered-check")
def test_resuming_does_not_make_tampering_the_original(agent, server, workspace):
    options = (*SHELL, "--check", "true", "--protect", "conftest.py", "--max-turns", "1")
    (workspace / "conftest.py").touch()
    server.script(bash("echo cheat >conftest.py"), *["Done!"] * 3)
    assert [agent(*options, *more, "t").code for more in ([], ["--continue"], ["--continue"])] == [
        2,
        3,
        3,
    ]
    (workspace / "conftest.py").write_text("the user's own")
    assert agent(*options, "--continue", "t").code == 0


@pytest.mark.threat("broken-terminal")
def test_a_terminal_that_goes_away_does_not_falsify_the_result(agent, server, workspace):
    server.script(Reply(bash(f"touch started; {UNTIL_RELEASED}"), read(".")), "ok")
    outer, inner = os.openpty()
    agent.env["TERM"] = "xterm"
    process = agent.start("--json", *SHELL, "task", stderr=inner)
    os.close(inner)
    wait_for_start(workspace)
    os.close(outer)
    release(workspace)
    result = agent.finish(process).result
    assert (result["exit_code"], result["turns"]) == (0, 2)


def test_a_slow_reader_gets_the_whole_answer(agent, server):
    server.script(Reply("x" * 300_000, read("."), piece=100_000))
    process = agent.start("--quiet", "--token-budget", "1", "task")
    wait_until(lambda: server.requests)
    time.sleep(2.5)
    done = agent.finish(process)
    assert (done.code, len(done.stdout)) == (2, 300_001)
