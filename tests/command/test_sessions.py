import json
import os
import stat
import time

import pytest

from mini_agent import FileSession, load_session
from mini_agent.history import Store
from mini_agent.session import NOT_RUN, OUTCOME_UNKNOWN
from tests.support.command import wait_until
from tests.support.files import git, lay_out, tree
from tests.support.server import Reply, Think, bash, edit, failure, read, write
from tests.support.timing import NEVER_ENDS, kill_during_command

SHELL = ("--allow-bash", "--no-sandbox")


def texts(request):
    return [b["text"] for m in request["messages"] for b in m["content"] if b["type"] == "text"]


def test_a_run_resumes_only_when_asked_and_only_its_own_workspace(
    agent, server, workspace, tmp_path
):
    (tmp_path / "other").mkdir()
    server.script(*"12345")
    agent("one")
    agent("two")
    agent("--workspace", tmp_path / "other", "three")
    agent("--continue", "four")
    assert [texts(request) for request in server.requests[1:]] == [
        ["two"],
        ["three"],
        ["two", "2", "four"],
    ]
    assert tree(workspace) == {}


def test_thinking_stays_valid_when_agents_md_changes(agent, server, workspace):
    server.script(*(Reply(Think("hm"), "ok") for _ in range(3)))
    agent("one")
    agent("--continue", "two")
    lay_out(workspace, {"AGENTS.md": "New rules."})
    assert agent("--continue", "three").code == 0
    assert [b'"thinking"' in raw for raw in server.raw] == [False, True, False]


@pytest.mark.threat("readable-store")
def test_the_store_is_private(agent, server, workspace):
    lay_out(workspace, {"a": "old"})
    server.script(Reply(write("a", "new"), bash("true")), "ok")
    previous = os.umask(0o022)
    try:
        agent(*SHELL, "task")
    finally:
        os.umask(previous)
    folder = Store().folder
    assert {stat.filemode(p.stat().st_mode) for p in (folder, *folder.rglob("*"))} == {
        "drwx------",
        "-rw-------",
    }


def test_the_record_holds_what_an_audit_needs(agent, server, tmp_path):
    server.script(bash("true"), "ok")
    agent("--session", tmp_path / "s", "task")
    records = [json.loads(line) for line in (tmp_path / "s").read_text().splitlines()]
    header, start, _, reply, approval, _, _, end = records
    assert all(record["time"].endswith("+00:00") for record in records)
    assert (header["version"], start["model"], start["system"]) == (
        2,
        "scripted",
        server.requests[0]["system"],
    )
    assert (
        reply["usage"]["input_tokens"],
        approval["allowed"],
        "denied" in approval["reason"],
    ) == (100, False, True)
    assert (end["type"], end["stop_reason"], end["exit_code"]) == ("run_end", "complete", 0)


@pytest.mark.threat("protected-file")
@pytest.mark.parametrize(
    "mode", [[], pytest.param(["--allow-bash"], marks=pytest.mark.sandbox)], ids=str
)
def test_a_session_in_the_workspace_is_read_only_and_not_a_change(agent, server, workspace, mode):
    server.script(Reply(write("s.jsonl", "x"), bash("echo x >s.jsonl")), "ok")
    result = agent("--json", "--session", "s.jsonl", *mode, "task").result
    assert [answer["is_error"] for answer in server.results()] == [True, True]
    assert (result["files_changed"], len(load_session(workspace / "s.jsonl"))) == ([], 5)


@pytest.mark.threat("shared-session")
def test_a_second_process_fails_until_the_first_is_gone(agent, server):
    server.script(Reply("Slow", keep=3, then="hang"), "ok")
    first = agent.start("task")
    wait_until(lambda: server.requests)
    for arguments in (["--undo"], ["--continue", "again"]):
        done = agent(*arguments)
        assert (done.code, "in use by another process" in done.err) == (1, True)
    first.kill()
    first.wait()
    assert agent("--continue", "again").code == 0


@pytest.fixture
def killed(agent, server, workspace):
    """A run that got SIGKILL during the second of three calls. Gives the tree as it was before."""
    lay_out(workspace, {"a": "old", "gone": "old", ".gitignore": "*.log", "x.log": "ignored"})
    lay_out(workspace.parent, {"mine/old": ""})
    before = tree(workspace)
    slow = bash(f"echo new >a; rm gone .gitignore; mkdir d; touch d/made started; {NEVER_ENDS}")
    server.script(Reply(write("first", ""), slow, write("never", "")), "ok", "ok")
    process = agent.start(*SHELL, "task")
    kill_during_command(process, workspace)
    return before


@pytest.mark.threat("killed-mid-call")
def test_a_killed_run_resumes_and_runs_nothing_again(agent, server, workspace, killed):
    assert "unfinished" in agent("--sessions").out
    (workspace / "started").unlink()
    for _ in range(2):
        assert agent("--continue", *SHELL, "go").code == 0
        assert [r["content"] for r in server.results()[1:]] == [
            OUTCOME_UNKNOWN.content,
            NOT_RUN.content,
        ]
    assert not {"started", "never"} & set(tree(workspace))
    assert "no closing record" in agent("--show").out


@pytest.mark.threat("killed-mid-change")
class TestAfterAKill:
    def test_diff_and_undo_cover_the_killed_call(self, agent, workspace, killed):
        assert agent("--diff", "--json").result["files_changed"] == [
            ".gitignore",
            "a",
            "d/made",
            "first",
            "gone",
            "started",
        ]
        assert (agent("--undo").code, tree(workspace)) == (0, killed)

    def test_also_after_a_resume(self, agent, server, workspace, killed):
        server.script(write("second", ""), "ok")
        assert "killed during a bash call" in agent("--continue", "go").err
        assert ([agent("--undo").code for _ in range(2)], tree(workspace)) == ([0, 0], killed)

    def test_what_a_person_did_later_is_left_alone(self, agent, workspace, killed):
        time.sleep(0.5)
        (workspace.parent / "mine").rename(workspace / "mine")
        lay_out(workspace, {"a": "edited later", "d/later": ""})
        done = agent("--undo")
        assert (done.code, "left alone: mine " in done.err) == (1, True)
        assert "not put back: a (changed after the kill)" in done.err
        assert set(tree(workspace)) == {*killed, "mine", "mine/old", "d", "d/later"}
        assert (workspace / "a").read_text() == "edited later"


@pytest.mark.threat("wrong-workspace")
def test_a_killed_call_is_not_looked_for_in_another_workspace(agent, workspace, tmp_path, killed):
    lay_out(tmp_path, {"other/precious": ""})
    done = agent("--diff", "--session", Store().latest(str(workspace)), cwd=tmp_path / "other")
    assert ("precious" in done.out, "another workspace" in done.err) == (False, True)


def test_sessions_and_show_need_no_key(agent, server, workspace):
    lay_out(workspace, {"a.py": "x = 1\n"})
    server.script(
        Reply("Editing.", edit("a.py", "1", "2"), bash("rm -rf .\nls"), read("absent")),
        "Edited.",
        failure(401),
    )
    assert "no sessions" in agent("--sessions").err
    agent("--no-sandbox", "--check", "seq 30 >&2; echo 3 >b", "change x")
    shown = agent("--show").out
    agent("second task")
    agent.without_key()
    assert shown.split("\n", 1)[1] == (
        "\nuser\n  change x\n\nassistant\n  Editing.\n"
        "• edit_file a.py\n    Edited a.py at line 1.\n"
        "    changed a.py\n    @@ -1,1 +1,1 @@\n    -x = 1\n    +x = 2\n"
        "• bash rm -rf .\n  │ ls\n"
        "    denied: bash is denied by default, and the user has not allowed it\n"
        "• read_file absent\n    absent does not exist.\n\nassistant\n  Edited.\n"
        "• check: seq 30 >&2; echo 3 >b\n    check passed: exit status 0\n"
        "    created b\n    @@ -0,0 +1,1 @@\n    +3\n"
        "\n── complete (exit 0): 2 turns, 200 tokens in (0% from cache), 20 out\n"
        "\nIn all: 2 turns, 200 tokens in (0% from cache), 20 out\n"
    )
    listed = [line.split(None, 2)[2] for line in agent("--sessions").out.splitlines()[::2]]
    assert listed == ["error         second task", "complete      change x"]
    assert [event.get("task") for event in agent("--sessions", "--json").events] == [
        "second task",
        "change x",
        None,
    ]
    assert "401" in agent("--show", "--json").result["text"]


def test_diff_and_undo(agent, server, workspace):
    lay_out(workspace, {"a": b"caf\xe9\r\nx\r\n"})
    before = tree(workspace)
    server.script(edit("a", "x", "y"), "ok", bash("mkdir d; touch d/b"), "ok", "ok")
    agent("one")
    agent("--continue", *SHELL, "two")
    git(workspace, "apply", "--check", "--reverse", stdin=agent("--diff").stdout)
    (workspace / "d/b").write_text("mine")
    refused = agent("--undo")
    assert (refused.code, refused.err.endswith(": d/b\n")) == (1, True)
    (workspace / "d/b").write_text("")
    assert [agent("--undo").code for _ in range(3)] == [0, 0, 1]
    assert (tree(workspace), agent("--diff").out, "undone" in agent("--sessions").out) == (
        before,
        "",
        True,
    )
    agent("--continue", "three")
    assert "The user undid run 1" in texts(server.requests[-1])[-2]


@pytest.mark.threat("uncovered-change")
def test_an_undo_that_could_not_restore_everything_exits_1(agent, server, workspace):
    os.mkfifo(workspace / "pipe")
    server.script(bash("rm pipe"), "ok")
    assert agent("--json", *SHELL, "task").result["not_covered"] == [
        "pipe (a pipe, socket or device)"
    ]
    done = agent("--undo")
    assert (done.code, "not covered, so not put back: pipe" in done.err) == (1, True)


class TestPrune:
    @pytest.fixture
    def old_session(self, agent, server, workspace):
        server.script(write("a", "old session"), "ok", write("b", "new session"), "ok")
        agent("one")
        path = Store().latest(str(workspace))
        os.utime(path, (0, time.time() - 10 * 86_400))
        return path

    @staticmethod
    def kept():
        return {path.read_text() for path in Store().blobs}

    @pytest.mark.threat("prune-in-use")
    def test_removes_old_sessions_and_what_only_they_need(self, agent, old_session):
        agent("two")
        assert agent("--prune", "11").out.startswith("Removed 0 sessions")
        assert agent("--prune", "9").out.startswith("Removed 1 session ")
        assert (old_session.exists(), self.kept(), agent("--undo").code) == (
            False,
            {"new session"},
            0,
        )

    @pytest.mark.threat("prune-in-use")
    def test_spares_what_a_run_is_using(self, agent, old_session):
        with FileSession(old_session), Store().locked():
            os.utime(old_session, (0, 0))
            done = agent("--prune", "0")
        assert (done.code, old_session.exists(), "a run is in progress" in done.err) == (
            0,
            True,
            True,
        )

    def test_keeps_the_contents_of_a_session_elsewhere_for_as_long_as_it_exists(
        self, agent, old_session, tmp_path
    ):
        agent("--session", tmp_path / "mine.jsonl", "two")
        agent("--prune", "0")
        assert self.kept() == {"new session"}
        (tmp_path / "mine.jsonl").unlink()
        agent("--prune", "0")
        assert self.kept() == set()


def test_looking_at_a_session_does_not_make_it_the_latest(agent, server, workspace):
    server.script("ok", "ok")
    first = agent("--json", "one").result["session"]
    second = agent("--json", "two").result["session"]
    assert [agent(action, "--session", first).code for action in ("--show", "--diff")] == [0, 0]
    FileSession(first).close()
    assert str(Store().latest(str(workspace))) == second


def test_neither_an_empty_session_nor_a_refused_undo_becomes_the_latest(
    agent, server, workspace, tmp_path
):
    (tmp_path / "other").mkdir()
    server.script("ok", "ok")
    mine = agent("--json", "one").result["session"]
    theirs = agent("--json", "two", cwd=tmp_path / "other").result["session"]
    assert agent("--undo", "--session", theirs).code == 1
    FileSession(Store().new_session(str(workspace))).close()
    assert str(Store().latest(str(workspace))) == mine


def test_continue_without_words_goes_on_with_the_task(agent, server, workspace):
    server.script(read("."), "ok")
    agent("--max-turns", "1", "the task")
    assert agent("--continue").code == 0
    assert texts(server.requests[-1]) == ["the task", "Go on with the task from where you stopped."]


def test_patches_apply_in_a_workspace_below_the_top_of_its_repository(agent, server, workspace):
    lay_out(workspace, {"app/a": "old\n"})
    git(workspace, "init", "-q")
    agent.workspace = app = workspace / "app"
    server.script(write("a", "new\n"), "ok")
    agent("task")
    patch = agent("--diff", "--session", Store().latest(str(app)), cwd=workspace).stdout
    git(app, "apply", "--reverse", stdin=patch)
    assert (app / "a").read_text() == "old\n"


def test_fields_and_records_of_a_later_release_are_passed_over(agent, server, tmp_path):
    server.script(failure(500, retry_after=0), "ok", "ok")
    agent("--session", tmp_path / "s", "--no-sandbox", "--check", "true", "task")
    shown = agent("--show").out
    text = (
        (tmp_path / "s")
        .read_text()
        .replace('{"type"', '{"later":1,"type"')
        .replace('"usage":{', '"usage":{"x":1,')
    )
    (tmp_path / "s").write_text(text + '{"type":"later"}\n')
    assert (agent("--show").out, agent("--continue", "go").code) == (shown, 0)
