"""The chat, through a real pseudo-terminal, read as a terminal would show it."""

import signal

import pytest

from mini_agent import load_session
from mini_agent.history import Store
from tests.support.command import KEY, wait_until
from tests.support.files import HOLD_LOCK, lay_out, tree, wait_for_no_orphan, wait_for_start
from tests.support.server import Reply, bash, edit, failure, read, write
from tests.support.terminal import QUESTION
from tests.support.timing import NEVER_ENDS, UNTIL_RELEASED, release


@pytest.mark.threat("chat-without-terminal")
def test_without_a_terminal_it_fails_at_once(agent):
    done = agent.process("--chat", "--no-sandbox")
    assert (done.code, "needs a terminal" in done.err) == (1, True)


def test_a_conversation_is_an_ordinary_session(chat, agent, server, workspace):
    lay_out(workspace, {"a.py": "x = 1\n"})
    server.script(
        "first", Reply("I will **edit** it.", edit("a.py", "1", "2")), "Done:\n\n- `x` is 2", "last"
    )
    agent("one")
    screen = chat("--continue")
    screen.enter("\x1b[200~two\nlines\x1b[201~")
    screen.wait_for(
        "I will edit it.\n• edit_file a.py\n    changed a.py\n"
        "    @@ -1,1 +1,1 @@\n    -x = 1\n    +x = 2\n\nDone:\n\n• x is 2\n"
    )
    assert screen.leave() == 0
    assert (b"\x1b[32m    +x = 2" in screen.raw, b"\x1b[?1049h" in screen.raw) == (True, False)
    agent("--continue", "three")
    tasks = [m.content for m in load_session(Store().latest(str(workspace))) if m.role == "user"]
    assert tasks == ["one", "two\nlines", "three"]


def test_commands_completion_and_history(chat, server, workspace):
    lay_out(workspace, {"src/module.py": "old\n"})
    server.script(write("src/module.py", "new\n"), "ok", "fresh")
    screen = chat()
    screen.wait_for_prompt()
    for keys, completed in [(f"{KEY} sr\t", "src/"), ("m\t", "src/module.py")]:
        screen.child.send(keys)
        screen.wait_for(completed)
    screen.child.send("\r")
    screen.wait_for("2 turns")
    screen.wait_for_prompt()
    screen.child.send("/di\t")
    screen.wait_for("> /diff")
    screen.child.send("\r")
    screen.wait_for("diff --git a/src/module.py")
    for command, shown in [
        *(
            ("/usage", "20 out"),
            ("/undo", "Undid run 1"),
            ("/undo", "nothing to undo"),
            ("/redo", "Redid run 1"),
            ("/undo", "Undid run 1"),
            ("/help", "/exit"),
        ),
        *(("/undo 2", "Unknown command"), ("/new", "new session"), ("/not/a command", "fresh")),
    ]:
        screen.enter(command)
        screen.wait_for(shown)
    screen.enter("/exit")
    assert (screen.exit_code(), (workspace / "src/module.py").read_text()) == (0, "old\n")
    assert len(server.requests[-1]["messages"]) == 1
    assert KEY not in (Store().folder / "prompts").read_text()

    again = chat()
    again.wait_for_prompt()
    wait_until(
        lambda: (
            (again.child.send("\x1b[A") and "> /" in again.text) or again.text.endswith("module.py")
        )
    )
    again.child.sendintr()
    assert (again.leave(), len(Store().sessions(str(workspace)))) == (0, 2)


@pytest.mark.threat("unclear-answer")
def test_only_y_or_a_approves_a_command(chat, server, workspace):
    server.script(
        Reply(*(bash(f"touch {name} #\x1b[2K\r\n: {'x' * 300} end") for name in "123456")),
        "Finished",
    )
    screen = chat("task")
    for number, answer in enumerate(["", "No tests may go", "n use make", "y", "a"], 1):
        screen.answer(answer, number)
    screen.wait_for("Finished")
    assert "│ touch 1 #\\x1b[2K\\r\n  │ : xxx" in screen.text
    assert (screen.leave(), screen.text.count(QUESTION), set(tree(workspace))) == (0, 5, set("456"))
    assert screen.text.count("x end") == 5
    assert [
        result["content"].removeprefix("Denied: the user said no")
        for result in server.results()[:3]
    ] == ["", ": No tests may go", ": use make"]


@pytest.mark.threat("typed-ahead")
@pytest.mark.parametrize("when", ["with the task", "during the reply"])
def test_keys_typed_ahead_approve_nothing(chat, server, workspace, when):
    def reply(body):
        if when == "during the reply":
            screen.child.send("y\r")
        return bash("touch ran")

    server.script(reply, "Finished")
    screen = chat()
    screen.wait_for_prompt()
    screen.child.send("task\r" + "y\r" * (when == "with the task"))
    screen.answer("n")
    screen.wait_for("Finished")
    assert (screen.leave(), tree(workspace)) == (0, {})
    blocks = [block for message in server.requests[-1]["messages"] for block in message["content"]]
    assert "y" in [block.get("text") for block in blocks]


def test_ctrl_c_and_errors_return_to_the_prompt(chat, server, workspace):
    server.script(
        Reply("Half a li", keep=3, then="hang"),
        bash("touch never"),
        bash(f"{HOLD_LOCK}; {NEVER_ENDS}"),
        failure(400, message="bad request"),
        read("."),
        "Still here",
    )
    screen = chat("--max-turns", "1")
    for number, waiting in enumerate(["Half a li", QUESTION, "running"], 1):
        screen.enter("go")
        if waiting == "running":
            screen.answer("y", 2)
            wait_for_start(workspace)
        screen.wait_for(waiting)
        screen.child.sendintr()
        screen.wait_for("Stopped.", number)
    wait_for_no_orphan(workspace)
    for shown in ("bad request", "--max-turns", "Still here"):
        screen.enter("go")
        screen.wait_for(shown)
    assert (screen.leave(), (workspace / "never").exists()) == (0, False)


@pytest.mark.threat("broken-terminal")
def test_sigterm_during_a_run_restores_the_terminal(chat, server):
    server.script(Reply("Half", keep=3, then="hang"))
    screen = chat("task")
    screen.wait_for("Half")
    screen.child.kill(signal.SIGTERM)
    assert screen.exit_code() == 143


def test_sigterm_at_the_prompt_restores_the_terminal(chat):
    screen = chat()
    screen.wait_for_prompt()
    screen.child.kill(signal.SIGTERM)
    assert screen.exit_code() == 143


@pytest.mark.sandbox
def test_an_approved_command_is_still_confined(terminal, server, workspace):
    server.script(bash("touch inside ../outside"), "Finished")
    screen = terminal("--chat", "task")
    screen.answer("y")
    screen.wait_for("Finished")
    assert (screen.leave(), set(tree(workspace)), (workspace.parent / "outside").exists()) == (
        0,
        {"inside"},
        False,
    )


@pytest.mark.threat("no-sandbox")
def test_without_a_sandbox_the_chat_works_and_the_shell_is_off(terminal, agent, server, home):
    agent.env["PATH"] = str(home)
    server.script(bash("true"), "Finished")
    screen = terminal("--chat", "task")
    screen.wait_for("Finished")
    assert (screen.leave(), "Shell commands are off" in screen.text) == (0, True)
    assert "no sandbox" in server.results()[0]["content"]


@pytest.mark.parametrize("colour", [True, False])
def test_a_one_shot_run_on_a_terminal_is_live(terminal, agent, server, workspace, colour):
    agent.env |= {} if colour else {"NO_COLOR": "1"}
    server.script(bash(UNTIL_RELEASED), "The answer")
    screen = terminal("--allow-bash", "--no-sandbox", "task")
    screen.wait_for("running (")
    release(workspace)
    assert screen.exit_code() == 0
    assert screen.text.startswith(f"• bash {UNTIL_RELEASED}\nThe answer\ncomplete: 2 turns")
    assert (b"\x1b[36m" in screen.raw) == colour


@pytest.mark.threat("terminal-codes")
def test_a_diff_on_a_terminal_is_safe_to_look_at(terminal, agent, server):
    server.script(write("a", "\x1b[2Jtext\n"), "ok")
    agent("task")
    screen = terminal("--diff")
    assert (screen.exit_code(), screen.text.endswith("+\\x1b[2Jtext")) == (0, True)


def test_a_long_command_cannot_hide_its_start(chat, server):
    server.script(bash("touch\u200b victim" + "\n" * 60 + "ls", timeout=5), "Finished")
    screen = chat("task")
    screen.wait_for(
        "ls\ntimeout: 5\nIt is long (61 lines, 80 characters) and starts: touch\\u200b victim"
    )
    screen.answer("n")
    assert screen.leave() == 0


def test_an_edit_made_between_prompts_is_not_overwritten(chat, agent, server, workspace):
    lay_out(workspace, {"a": "old"})
    server.script(read("a"), "Read it", write("a", "stale"), "Finished")
    screen = chat("one")
    screen.wait_for("Read it")
    lay_out(workspace, {"a": "mine"})
    screen.enter("two")
    screen.wait_for("Finished")
    assert (screen.leave(), (workspace / "a").read_text()) == (0, "mine")
