"""A real pseudo-terminal, read as a terminal would show it."""

import termios

import pexpect
import pyte
import pytest

from tests.support.command import COMMAND, wait_until

QUESTION = "Run it?"


class Terminal:
    def __init__(self, agent, arguments, program=COMMAND[0]):
        self.screen = pyte.Screen(100, 200)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(
            program,
            list(arguments),
            cwd=agent.workspace,
            env={"TERM": "xterm"} | agent.child_env,
            dimensions=(200, 100),
        )
        self.child.delaybeforesend = None
        self.screen.write_process_input = self.child.send

    @property
    def text(self):
        try:
            while True:
                data = self.child.read_nonblocking(65_536, timeout=0)
                self.raw += data
                self._stream.feed(data)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, text, times=1):
        try:
            wait_until(lambda: self.text.count(text) >= times)
        except AssertionError:
            pytest.fail(f"{text!r} is not on the screen:\n{self.text}")

    def wait_for_prompt(self):
        wait_until(lambda: self.text.endswith("\n>"))

    def enter(self, text):
        """Type at the prompt, and wait until the line has been taken."""
        self.wait_for_prompt()
        prompts = self.text.count("\n> ")
        self.child.send(f"{text}\r")
        self.wait_for("\n> ", prompts + 1)

    def answer(self, text, number=1):
        self.wait_for(QUESTION, number)
        self.child.send(f"{text}\r")

    def leave(self):
        self.wait_for_prompt()
        self.child.sendeof()
        return self.exit_code()

    def exit_code(self):
        wait_until(lambda: self.text is not None and not self.child.isalive())
        self.assert_restored()
        return self.child.exitstatus

    def assert_restored(self):
        modes = termios.tcgetattr(self.child.child_fd)[3]
        assert (bool(modes & termios.ECHO), bool(modes & termios.ICANON)) == (True, True)
        assert "Traceback" not in self.text
        assert not self.screen.cursor.hidden
