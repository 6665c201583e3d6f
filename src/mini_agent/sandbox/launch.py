"""Starting bubblewrap on a plan: for a command, with its network and limits, or for ourselves."""

import asyncio
import os
import re
import resource
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mini_agent.cancellation import unless_signalled
from mini_agent.notes import HostContacted
from mini_agent.redaction import Redactor
from mini_agent.sandbox import private_git
from mini_agent.sandbox.arguments import helper, wrap
from mini_agent.sandbox.bubblewrap import start_of_command, trusted_path, until_all_have_ended
from mini_agent.sandbox.hints import MAX_PROCESSES
from mini_agent.sandbox.mounts import OWN_FOLDER, Plan
from mini_agent.sandbox.permissions import Permissions, with_defaults
from mini_agent.sandbox.scratch import Scratch
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.runner import CommandResult, run_shell

_OWN_SECONDS = 300
_START = f"{OWN_FOLDER}/start"


@dataclass
class Launcher:
    """`record` hears of each host."""

    boundary: Boundary
    permissions: Permissions
    redact: Redactor
    record: Callable[[HostContacted], object]

    async def run(
        self,
        command: str,
        timeout: float,
        plan: Plan,
        scratch: Scratch,
        causes: list[str],
        if_we_die: Sequence[str],
    ) -> CommandResult:
        """Run with the network and the limits, and add to `causes` what they have stopped."""
        start, descriptors = _process_limit(), []
        defaults = dict(private_git.ENVIRONMENT)
        async with AsyncExitStack() as stack:
            if self.permissions.hosts:
                from mini_agent.sandbox import proxy

                way_out = proxy.Proxy(self.permissions.hosts, self.record)
                await stack.enter_async_context(way_out)
                stack.callback(lambda: causes.extend(way_out.refusals))
                descriptors = [way_out.sandbox_end.fileno()]
                start += _listen(scratch, descriptors[0], way_out.places)
                defaults |= proxy.ENVIRONMENT
            is_full = asyncio.Event()
            watch = asyncio.create_task(scratch.wait_until_full())
            watch.add_done_callback(lambda _: is_full.set())
            stack.callback(watch.cancel)
            environment = with_defaults(self.permissions.environment, defaults)
            options = self._options(plan, scratch, start, environment)
            info = stack.enter_context(until_all_have_ended())
            running = run_shell(
                [*options, "--info-fd", str(info), "--"],
                command,
                "/",
                environment,
                timeout,
                self.redact,
                pass_fds=[*descriptors, info],
                if_we_die=if_we_die or None,
            )
            result = await unless_signalled(running, is_full)
        if result is None or await scratch.is_full():  # guard: full-scratch
            scratch.empty()
            causes.append(
                f"/tmp, the home folder and new cache entries grew past {scratch.limit >> 20:,} "
                "MiB, so the command was stopped and they were emptied"
            )
            return CommandResult(result.output if result else "", -signal.SIGKILL)
        return result

    async def run_own(self, script: str, plan: Plan, scratch: Scratch) -> CommandResult:
        """One of our scripts. It has no network, and can change only git's private copies."""
        plan.protect(["/"])  # guard: private-git
        plan.kinds = {path: kind for path, kind in plan.kinds.items() if kind != "cache"}
        # It may see what commands must not, so it runs no program that a command could write.
        environment = {"PATH": trusted_path(self.boundary), "HOME": "/tmp", "LC_ALL": "C"}
        environment |= private_git.ENVIRONMENT
        prefix = [*wrap(self._bubblewrap, plan, scratch), "--"]
        return await run_shell(prefix, script, "/", environment, _OWN_SECONDS, self.redact)

    def _options(
        self, plan: Plan, scratch: Scratch, start: str, environment: dict[str, str]
    ) -> list[str]:
        """Bubblewrap's command line. Bash runs `start` before the command."""
        if users_start := environment.get("BASH_ENV"):
            start += f'BASH_ENV={shlex.quote(users_start)}; . "$BASH_ENV"\n'
        scratch.put(_START, os.fsencode(f"BASH_ENV=\n{start}"))
        options = wrap(self._bubblewrap, plan, scratch)
        options += ["--chdir", self.boundary.root, "--setenv", "BASH_ENV", _START]
        # Bubblewrap itself gets the short environment, since a command can read its parent's. But
        # it must not load a library from a folder that a command can write to.
        for name in [name for name in environment if name.startswith("LD_")]:
            options += ["--setenv", name, environment.pop(name)]  # guard: planted-sandbox
        if self.permissions.network:
            options.append("--share-net")
        return options

    @cached_property
    def _bubblewrap(self) -> list[str]:
        return start_of_command(self.boundary)


def _process_limit() -> str:
    """Before Linux 5.14 this would count all the user's processes, and not only the sandbox's."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    limit, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    is_looser = limit == resource.RLIM_INFINITY or limit > MAX_PROCESSES
    if release >= (5, 14) and is_looser:  # guard: fork-bomb
        return f"ulimit -u {MAX_PROCESSES}\n"
    return ""


def _listen(scratch: Scratch, descriptor: int, places: list[str]) -> str:
    script = f"{OWN_FOLDER}/listen.py"
    scratch.put(script, Path(helper("listen")[-1]).read_bytes())
    words = [os.path.realpath(sys.executable), "-I", "-S", script, str(descriptor), *places]
    return f"{shlex.join(words)} || exit\nexec {descriptor}>&-\n"
