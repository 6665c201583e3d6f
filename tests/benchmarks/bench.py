"""What the benchmark's rows share: a scratch home, inputs of a given size, and a clock."""

import asyncio
import os
import random
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from mini_agent import Host, Settings
from tests.support.command import COMMAND, clean_environment
from tests.support.fakes import turn
from tests.support.server import Server

WORDS = [f"{a}{b}" for a in ("load", "make", "find", "send") for b in ("_item", "_path", "s", "er")]


def source_text(size, seed=0):
    chance = random.Random(seed)
    lines = (f"    {' = '.join(chance.choices(WORDS, k=4))}({n})\n" for n in range(size // 40))
    return "".join(lines)[: size - 1] + "\n"


def timed(action, runs=1):
    """The median wall time, in seconds. `action` may return a coroutine."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        if asyncio.iscoroutine(result := action()):
            asyncio.run(result)
        times.append(time.perf_counter() - start)
    return median(times)


class ScriptedClient:
    """Unlike `FakeClient` it keeps no requests, only the time at which each came."""

    def __init__(self, steps):
        self._steps, self.times = iter([*steps, "Done."]), []

    async def stream(self, request):
        self.times.append(time.perf_counter())
        for event in turn(next(self._steps)):
            yield event

    @property
    def gaps(self):
        return [later - earlier for earlier, later in pairwise(self.times)]


class Bench:
    def __init__(self, folder):
        self.home, self.workspace = Path(folder).resolve(), Path(folder).resolve() / "work"
        self.workspace.mkdir()
        self.session = self.home / "session.jsonl"
        os.environ["HOME"] = str(self.home)
        for name in list(os.environ):
            if name.startswith(("XDG_", "ANTHROPIC_")):
                del os.environ[name]

    def make_tree(self, files, size=12_000):
        """Twenty files to a folder, all different."""
        text = source_text(size)
        (self.workspace / ".gitignore").write_text("__pycache__/\n*.py[cod]\n/build\n!keep.pyc\n")
        paths = [f"pkg{n // 400}/mod{n // 20}/file{n}.py" for n in range(files)]
        for path in paths:
            (self.workspace / path).parent.mkdir(parents=True, exist_ok=True)
            (self.workspace / path).write_text(f"# {path}\n{text}")
        os.sync()
        return paths

    def set_aside(self, folder):
        """Nothing is deleted until the end: ext4 is slow to create files just after that."""
        folder.rename(self.home / os.urandom(4).hex())

    def command(self, *arguments, steps=(), runs=1, program=COMMAND):
        """Time the whole process. It must succeed, and use up the script."""

        def run():
            server.script(*steps, "Done.")
            done = subprocess.run(
                [*program, *map(str, arguments)],
                cwd=self.workspace,
                env=clean_environment(self.home, server.url),
                capture_output=True,
                check=False,
            )
            assert done.returncode == 0, done.stderr[-500:]
            assert not steps or not server.steps

        with Server(strict=False) as server:
            return timed(run, runs)

    def task(self, *steps, options=(), runs=1):
        return self.command("--max-turns=99999", *options, "task", steps=steps, runs=runs)

    async def library_run(self, *steps, path=None, **settings):
        """The same run from Python, recorded and tracked. Returns the time that each step took."""
        client = ScriptedClient(steps)
        has_shell = any(step.name == "bash" for step in steps)
        async with self.host(
            client, session=path or self.session, allow_bash=has_shell, **settings
        ) as host:
            outcome = await host.run("task")
            new_results = host.messages[-2 * len(steps) - 1 :]
            assert not any(getattr(message, "is_error", False) for message in new_results)
        assert outcome.exit_code == 0, outcome.error
        return client.gaps

    def host(self, client=None, **settings):
        return Host(Settings(workspace=self.workspace, max_turns=99_999, **settings), client=client)

    def peak_memory(self, *arguments):
        """The command's, in bytes. A child counts its parent's memory, so the parent is small."""
        script = (
            "import resource, subprocess, sys;"
            "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
        )
        command = [sys.executable, "-c", script, *COMMAND, *arguments]
        environment = clean_environment(self.home, "")
        return int(subprocess.check_output(command, cwd=self.workspace, env=environment))
