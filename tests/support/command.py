"""Starting the real command, with a cleared environment and a dummy key."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import mini_agent

KEY = "sk-ant-dummy-0123456789abcdef"
COMMAND = [str(Path(sys.executable).with_name("mini-agent"))]
# Only a test that is failing ever waits this long.
HUNG_SECONDS = 60


def clean_environment(home, url):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_MODEL": "scripted",
        "ANTHROPIC_BASE_URL": url,
    }


@dataclass
class Finished:
    code: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def err(self):
        return self.stderr.decode()

    @property
    def events(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def result(self):
        """The JSON result, which must be the only one, come last and agree with the exit code."""
        *earlier, last = self.events
        assert "result" not in [event["type"] for event in earlier]
        assert (last["type"], last["exit_code"]) == ("result", self.code)
        return last


class Agent:
    """Calling it runs `main` in this process, which is quick; `process` and `start` do not."""

    def __init__(self, workspace, home, server, monkeypatch, capture, test_id):
        self.workspace, self.home, self.server = workspace, home, server
        self._monkeypatch, self._capture = monkeypatch, capture
        self.env = clean_environment(home, server.url)
        self.started = []
        # The first entry is the source under test, which `nox -s guards` swaps for a copy.
        path = [Path(mini_agent.__file__).parents[1], Path(__file__).with_name("site")]
        self._for_children = {"PYTHONPATH": os.pathsep.join(map(str, path))}
        if "COVERAGE_FILE" in os.environ:
            self._for_children |= {
                "COVERAGE_FILE": os.environ["COVERAGE_FILE"],
                "COVERAGE_PROCESS_START": str(Path(__file__).parents[2] / "pyproject.toml"),
                "MINI_AGENT_TEST": f"{test_id}|run",
            }

    @property
    def child_env(self):
        return self.env | self._for_children

    def __call__(self, *arguments, cwd=None):
        from mini_agent.main import main

        with self._monkeypatch.context() as patch:
            patch.chdir(cwd or self.workspace)
            for name, value in self.env.items():
                patch.setenv(name, value)
            self._capture.readouterr()
            code = main([str(argument) for argument in arguments])
        return Finished(code, *self._capture.readouterr())

    def start(self, *arguments, command=COMMAND, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*command, *arguments], env=self.child_env, **{"cwd": self.workspace} | pipes | options
        )
        self.started.append(process)
        return process

    def finish(self, process, stdin=None):
        stdout, stderr = process.communicate(stdin, timeout=HUNG_SECONDS)
        return Finished(process.returncode, stdout, stderr)

    def process(self, *arguments, stdin=None, **options):
        return self.finish(self.start(*arguments, **options), stdin)

    def without_key(self):
        del self.env["ANTHROPIC_API_KEY"], self.env["ANTHROPIC_MODEL"]


def wait_until(condition):
    deadline = time.monotonic() + HUNG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
