import re
import shutil

import pytest

from tests.support.command import KEY
from tests.support.files import lay_out, tree
from tests.support.server import Reply, bash, edit, read, write
from tests.support.timing import NEVER_ENDS, time_limit_once

SHELL = ("--allow-bash", "--no-sandbox")


@pytest.fixture
def record(agent, server, workspace, tmp_path):
    """Records a run in one checkout, and leaves the agent in a second, untouched one."""
    lay_out(workspace, {"a": "one\n", "input": "same\n"})
    second = shutil.copytree(workspace, tmp_path / "second")

    def record(*steps, options=SHELL):
        server.script(*steps, "ok")
        agent("--session", tmp_path / "record", *options, "task", cwd=workspace)
        agent.workspace = second
        server.raw.clear()
        return tmp_path / "record"

    return record


def test_a_replay_applies_the_runs_with_no_model_and_can_be_undone(
    agent, server, workspace, record
):
    record(Reply(read("a"), edit("a", "one", "two"), read("absent")), bash("cp input d; echo $$"))
    agent("--undo", cwd=workspace)
    path = record(write("new/b", "text"))
    before = tree(agent.workspace)
    agent.without_key()
    done = agent("--replay", path, *SHELL)
    assert (done.code, done.out, server.raw) == (
        0,
        "The replay matched its record in all 5 call(s).\n",
        [],
    )
    assert "the output of call 4 (bash) reads differently" in done.err
    assert (agent.workspace / "a").read_text() == "two\n"
    assert (agent("--undo").code, tree(agent.workspace)) == (0, before)


@pytest.mark.threat("replay-differs")
@pytest.mark.parametrize(
    ("step", "difference"),
    [
        (edit("input", "same", "x"), "succeeded when it was recorded, and failed now"),
        (bash("cp input out"), "left out different: recorded file"),
        (bash("grep -q same input || touch extra"), "changed extra"),
        (bash("grep -q same input && touch made; true"), "left made different"),
    ],
    ids=["status", "contents", "extra file", "missing file"],
)
def test_the_first_difference_stops_it_with_exit_3(agent, record, step, difference):
    path = record(Reply(step, write("later", "")))
    lay_out(agent.workspace, {"input": "other\n"})
    done = agent("--json", "--no-session", "--replay", path, *SHELL)
    assert (done.code, done.result["stop_reason"], done.result["session"]) == (3, "diverged", None)
    assert (difference in done.result["text"], (agent.workspace / "later").exists()) == (
        True,
        False,
    )


@pytest.mark.threat("replay-differs")
def test_a_record_grants_no_permission(agent, record):
    done = agent("--replay", record(bash("touch ran; false")))
    assert "is denied now" in done.out
    assert (done.code, "--allow-bash" in done.err, (agent.workspace / "ran").exists()) == (
        3,
        True,
        False,
    )


@pytest.mark.threat("replay-permission")
def test_what_was_denied_stays_denied(agent, record):
    path = record(bash("touch ran"), write("ran", ""), options=("--protect", "ran"))
    done = agent("--replay", path, *SHELL)
    assert (done.code, (agent.workspace / "ran").exists()) == (0, False)


def test_an_interrupted_call_that_changed_files_cannot_be_repeated(
    agent, record, workspace, monkeypatch
):
    limit = time_limit_once((workspace / "half").exists, monkeypatch)
    path = record(bash(f"touch half; {NEVER_ENDS}"), options=(*SHELL, *limit))
    done = agent("--replay", path, *SHELL)
    assert (done.code, "cannot be repeated" in done.out) == (3, True)


def test_a_recorded_check_runs_only_if_one_is_named_again(agent, record):
    path = record(
        "Done!", write("b", ""), options=("--no-sandbox", "--check", "touch checked; test -e b")
    )
    assert "a recorded check was not run" in agent("--replay", path).err
    assert not (agent.workspace / "checked").exists()
    assert agent("--replay", path, "--no-sandbox", "--check", "false").code == 3


def test_what_cannot_be_replayed(agent, record, tmp_path):
    path = record()
    assert "into the session that it replays" in agent("--replay", path, "--session", path).err
    (tmp_path / "empty").touch()
    assert "no model turn" in agent("--replay", tmp_path / "empty").err


def test_overwriting_other_contents_is_pointed_out(agent, record):
    path = record(write("a", "new"))
    lay_out(agent.workspace, {"a": "other work"})
    assert "overwrote another a" in agent("--replay", path).err


def test_a_replay_without_the_key_does_not_write_its_placeholder(
    agent, record, workspace, tmp_path
):
    for root in (workspace, tmp_path / "second"):
        lay_out(root, {"config": KEY})
    path = record(read("config"), write("config", "[REDACTED]"))
    agent.without_key()
    assert (agent("--replay", path).code, (agent.workspace / "config").read_text()) == (0, KEY)


@pytest.mark.threat("replay-differs")
@pytest.mark.parametrize("has_statuses", [True, False], ids=["today's record", "0.1.0's"])
def test_a_command_that_prints_our_words_is_still_replayed(agent, record, workspace, has_statuses):
    lay_out(workspace, {"gate.sh": "echo 'Refused: bad'; exit 1"})
    path = record(write(".env", ""), bash("sh gate.sh"))
    if not has_statuses:
        path.write_text(re.sub(r',"(status|effect)":"\w+"', "", path.read_text()))
    lay_out(agent.workspace, {"gate.sh": "exit 0"})
    done = agent("--replay", path, "--expose", ".env", *SHELL)
    assert done.code == 3
    assert "call 2 (bash) failed when it was recorded" in done.out
