"""Typing while the model works, and watching a command's output, on a real pseudo-terminal."""

import signal

import pytest

from mini_agent.history import Store
from mini_agent.history.summary import summarize
from tests.support.command import KEY, wait_until
from tests.support.files import HOLD_LOCK, tree, wait_for_no_orphan
from tests.support.server import Reply, bash, failure
from tests.support.timing import NEVER_ENDS, UNTIL_RELEASED

# The session and the screen both quote a command, so its output is spelled differently.
HELD = bash(f"echo HELD | tr A-Z a-z; {UNTIL_RELEASED}")


@pytest.fixture
def release(workspace):
    return (workspace.parent / "released").touch


@pytest.fixture
def busy(chat, server):
    """A chat in the middle of a command, with `steps` to follow it."""

    def start(*steps, options=("--allow-bash",)):
        server.script(HELD, *steps)
        screen = chat(*options, "task")
        if "--allow-bash" not in options:
            screen.answer("y")
        screen.wait_for("    held")
        return screen

    return start


def said(request):
    """The texts in a request's last message."""
    return [b["text"] for b in request["messages"][-1]["content"] if b["type"] == "text"]


def test_a_line_is_shown_edited_and_given_to_the_next_turn(busy, server, release):
    screen = busy("Finished")
    screen.child.send("not touch 数据库库\x7f\x01do ")
    screen.wait_for("» do not touch 数据库")
    assert screen.screen.cursor.x == len("» do ")
    screen.child.send("\r\x1b[200~two\rlines\x1b[201~\r")
    screen.wait_for("queued: do not touch 数据库\nqueued: two ↵ lines")
    release()
    screen.wait_for("» do not touch 数据库\n» two\n  lines\n")
    assert screen.leave() == 0
    assert said(server.requests[1]) == ["do not touch 数据库", "two\nlines"]
    assert "queued" not in screen.text


@pytest.mark.threat("typed-ahead")
def test_a_question_waits_for_an_unfinished_line(busy, server, workspace, release):
    screen = busy(bash("touch ran"), "Finished", options=())
    screen.child.send("keep the schem")
    screen.wait_for("» keep the schem")
    release()
    screen.wait_for("to get the question.\n» keep the schem")
    screen.child.send("a\r")
    screen.answer("n", 2)
    screen.wait_for("Finished")
    assert screen.leave() == 0
    assert tree(workspace) == {}
    assert said(server.requests[2]) == ["keep the schema"]


def test_what_comes_after_the_last_turn_is_the_next_prompt(chat, server, release):
    server.script("First", "Second")
    screen = chat("--check", HELD.input["command"], "task")
    screen.wait_for("    held")
    screen.child.send("one more\rand half")
    screen.wait_for("» and half")
    release()
    screen.wait_for("> one more\nSecond")
    screen.wait_for("\n> and half")
    assert said(server.requests[1]) == ["one more"]


def test_a_command_and_what_follows_it_wait_for_the_end_of_the_run(busy, server, release):
    screen = busy("First", "Second")
    screen.child.send("/new\rafresh\r\x04")
    screen.wait_for("queued: /exit")
    release()
    assert screen.exit_code() == 0
    assert said(server.requests[1]) == []
    assert len(server.requests[2]["messages"]) == 1
    assert said(server.requests[2]) == ["afresh"]


@pytest.mark.threat("lost-typing")
def test_ctrl_c_returns_what_was_typed_to_the_prompt(busy, server):
    screen = busy("Finished")
    screen.child.send("whole\rhalf\x03")
    screen.wait_for("Stopped.")
    screen.wait_for("\n> whole\nhalf")
    assert len(server.requests) == 1
    screen.child.send(" more\r")
    screen.wait_for("Finished")
    assert said(server.requests[1]) == ["whole\nhalf more"]


def test_a_prompt_right_behind_ctrl_c_is_no_answer(chat, server):
    server.script(bash("true"), "Finished")
    screen = chat("task")
    screen.answer("\x03something else")
    screen.wait_for("> something else\nFinished")


@pytest.mark.threat("lost-typing")
def test_a_run_that_reaches_its_limit_does_not_start_another(busy, server, release):
    screen = busy(failure(400), options=("--allow-bash", "--max-turns", "1"))
    screen.child.send("careful\r")
    screen.wait_for("queued: careful")
    release()
    screen.wait_for("\n> careful")
    screen.child.sendintr()
    assert screen.leave() == 0
    assert len(server.requests) == 1


@pytest.mark.threat("lost-typing")
def test_what_was_never_sent_is_printed_on_leaving(busy):
    screen = busy()
    screen.child.send("whole\rhalf")
    screen.wait_for("» half")
    screen.child.kill(signal.SIGTERM)
    assert screen.exit_code() == 143
    assert "Not sent: whole\n  half" in screen.text


def test_a_dumb_terminal_gets_a_prompt_and_no_codes(chat, agent, server):
    agent.env["TERM"] = "dumb"
    server.script(bash("true"), "Finished")
    screen = chat()
    screen.enter("task")
    screen.answer("y")
    screen.wait_for("Finished")
    assert screen.leave() == 0
    assert b"\x1b" not in screen.raw


@pytest.mark.parametrize("mode", [["--chat"], [], ["--json"]])
def test_only_the_end_of_the_output_is_shown_and_then_erased(terminal, server, release, mode):
    output = r"seq 100000; printf '\033[2J\033]0;title\a\342\200\256%0150d\n' 7"
    server.script(bash(f"{output}; {UNTIL_RELEASED}; seq 20"), "Finished")
    screen = terminal(*mode, "--allow-bash", "--no-sandbox", "task")
    rows = ["99997", "99998", "99999", "100000", "\\u202e" + "0" * 90, "0" * 59 + "7"]
    screen.wait_for("".join(f"\n    {row}" for row in rows))
    assert "99996" not in screen.text
    assert screen.screen.title == ""
    release()
    screen.wait_for("Finished")
    assert (screen.leave() if "--chat" in mode else screen.exit_code()) == 0
    assert "\n    99999" not in screen.text
    assert "running (" not in screen.text


@pytest.mark.sandbox
def test_a_confined_command_shows_its_output_too(terminal, server):
    server.script(bash(f"echo HELD | tr A-Z a-z; {NEVER_ENDS}"))
    terminal("--allow-bash", "task").wait_for("    held")


def test_a_key_that_comes_in_two_reads_is_never_shown(chat, server, workspace, release):
    (workspace / "key").write_text(KEY)
    first, rest = "printf 'is '; head -c 20 key", "tail -c +21 key"
    server.script(Reply(bash(f"{first}; {UNTIL_RELEASED}; {rest}; {NEVER_ENDS}")))
    screen = chat("--allow-bash", "task")
    wait_until(lambda: "\n    is" in screen.text)
    release()
    screen.wait_for("    is [REDACTED]")
    assert KEY[:8].encode() not in screen.raw


@pytest.mark.threat("broken-terminal")
def test_a_terminal_that_goes_away_ends_the_run_in_good_order(chat, server, workspace):
    server.script(bash(f"{HOLD_LOCK}; yes"))
    screen = chat("--allow-bash", "task")
    screen.wait_for("    y\n")
    screen.child.ptyproc.fileobj.close()
    wait_until(lambda: not screen.child.isalive())
    assert screen.child.exitstatus == 129
    assert summarize(Store().latest(str(workspace))).outcome == "aborted"
    wait_for_no_orphan(workspace)
