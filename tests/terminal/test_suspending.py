"""Ctrl-Z and `fg`, under a real shell with job control."""

import shlex
import subprocess

import pytest

from tests.support.command import COMMAND, wait_until
from tests.support.server import bash
from tests.support.terminal import QUESTION


@pytest.fixture
def shell(terminal, agent):
    """Unlike bash, a plain `sh` often leaves the terminal as a stopped job has left it."""

    def start(*arguments, line="{}"):
        agent.env["PS1"] = "shell$ "
        screen = terminal("-i", program="sh")
        screen.wait_for("shell$")
        screen.child.sendline(line.format(shlex.join([*COMMAND, *arguments])))
        return screen

    return start


def suspend(screen):
    screen.child.send("\x1a")
    wait_until(lambda: screen.text.endswith("shell$"))
    screen.assert_restored()
    assert screen.raw.rfind(b"\x1b[?2004h") <= screen.raw.rfind(b"\x1b[?2004l")


def let_it_exit(screen):
    """The agent writes its coverage as it exits, so the test must not end before it has."""
    wait_until(lambda: screen.text.endswith(("\n>", "shell$")))
    if screen.text.endswith(">"):
        screen.child.sendeof()
    wait_until(lambda: screen.text.endswith("shell$"))


def states_of(marker):
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "state=,args="], text=True)
    return {line[0] for line in listing.splitlines() if line.endswith(marker)}


@pytest.mark.threat("suspended-run")
@pytest.mark.parametrize("line", ["{}", 'sh -c "{}; true"'])
def test_at_the_prompt(shell, server, line):
    server.script("Finished")
    screen = shell("--chat", "--no-sandbox", line=line)
    screen.wait_for_prompt()
    screen.child.send("half")
    screen.wait_for("> half")
    suspend(screen)
    screen.child.sendline("fg")
    wait_until(lambda: screen.text.endswith("\n> half"))
    screen.child.send(" more\r")
    screen.wait_for("> half more\nFinished")
    let_it_exit(screen)


@pytest.mark.threat("suspended-run")
def test_at_a_question_the_command_is_shown_again(shell, server, workspace):
    server.script(bash("touch ran"), "Finished")
    screen = shell("--chat", "--no-sandbox", "task")
    screen.wait_for(QUESTION)
    suspend(screen)
    screen.child.sendline("fg")
    screen.wait_for("│ touch ran", 2)
    screen.answer("y")
    screen.wait_for("Finished")
    assert (workspace / "ran").exists()
    let_it_exit(screen)


@pytest.mark.threat("suspended-run")
@pytest.mark.parametrize(
    "options",
    [
        ["--chat", "--no-sandbox"],
        ["--no-sandbox"],
        ["--quiet", "--no-sandbox"],
        pytest.param(["--chat"], marks=pytest.mark.sandbox),
    ],
)
def test_a_running_command_stops_and_goes_on(shell, server, workspace, options):
    marker = f"# {workspace}"
    waiting = f"touch started; until [ -e released ]; do sleep 0.02; done {marker}"
    server.script(bash(waiting), "Finished")
    screen = shell("--allow-bash", *options, "task")
    wait_until(lambda: screen.text and (workspace / "started").exists())
    if "--quiet" not in options:
        screen.wait_for("running (")
    suspend(screen)
    wait_until(lambda: "T" in states_of(marker))
    assert "running (" not in screen.text
    screen.child.sendline("echo kept; fg")
    if "--quiet" not in options:
        screen.wait_for("running (")
    (workspace / "released").touch()
    screen.wait_for("Finished")
    assert "\nkept\n" in screen.text
    assert server.results()[0]["content"] == "[exit status 0]"
    let_it_exit(screen)
