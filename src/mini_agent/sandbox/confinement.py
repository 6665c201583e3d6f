"""One command under bubblewrap, from its plan to its hints."""

import asyncio
import os
import re
import resource
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mini_agent.cancellation import unless_signalled
from mini_agent.notes import HostContacted
from mini_agent.redaction import Redactor
from mini_agent.sandbox import private_git
from mini_agent.sandbox.arguments import helper, wrap
from mini_agent.sandbox.bubblewrap import start_of_command, trial, until_all_have_ended
from mini_agent.sandbox.commits import Commits
from mini_agent.sandbox.disarming import disarming
from mini_agent.sandbox.handover import Kept
from mini_agent.sandbox.hints import MAX_PROCESSES, Explainer, Network
from mini_agent.sandbox.mounts import OWN_FOLDER, Plan, Planner, is_wide, repository_in_sight
from mini_agent.sandbox.permissions import Permissions, with_defaults
from mini_agent.sandbox.private_git import PrivateGit
from mini_agent.sandbox.scratch import Scratch
from mini_agent.sandbox.toolchains import Toolchains
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.paths import within_any
from mini_agent.workspace.runner import CommandResult, run_shell
from mini_agent.workspace.survey import Findings, Survey

_ATTEMPTS = 3
_OWN_SECONDS = 120
_MAX_HINTS = 5
_SETUP_FAILED = re.compile(r"bwrap: Can't (create|find|get type of|bind mount|open) .*\n?")
_START = f"{OWN_FOLDER}/start"
_SHARED = (
    "was written in place, and has other hard links. They have changed too, and one may be in the "
    "cache of uv or pnpm"
)
_AFRESH = (
    "git has started afresh from the user's repository, because that has changed or a run was "
    "undone. Your earlier private commits and stashes are no longer in it"
)


class Confinement:
    """For one run. `record` hears of each host.

    Unless somebody `keeps_commits` at the end, git is read-only.
    """

    def __init__(
        self,
        boundary: Boundary,
        permissions: Permissions,
        redact: Redactor,
        record: Callable[[HostContacted], object],
        git: PrivateGit,
        *,
        keeps_commits: bool,
    ) -> None:
        self._boundary = boundary
        self._permissions = permissions
        self._redact = redact
        self._record = record
        self._git = git
        self._keeps_commits = keeps_commits
        self._toolchains = Toolchains(boundary, permissions.programs)
        self._planner = Planner(boundary, self._toolchains, network=permissions.network)
        self._commits = Commits(self._run_own, lambda: self._own_scratch, boundary.secrets)
        self._findings = Findings()
        self._notices: dict[str, None] = {}
        self._views: dict[bool, Plan] = {}
        self._cleanup = ExitStack()
        self.has_overlays: bool | None = None

    def view(self) -> Plan:
        """What commands see, before anything is protected or hidden."""
        permissions = self._permissions
        can_download = permissions.network or bool(permissions.hosts)
        has_overlays = self.has_overlays is not False
        if has_overlays not in self._views:
            view = self._planner.view(has_overlays=has_overlays, keep_old_caches=not can_download)
            self._views[has_overlays] = view
        return self._views[has_overlays].copy()

    async def run(self, command: str, timeout: float, scratch: Scratch) -> CommandResult:
        await self._try_overlays(scratch)
        async with self._survey.around_command() as findings:
            self._findings = findings
            plan = self._plan_for_command()
            await self._commits.prepare(self._git.checkouts, _hidden_in(plan))
            causes = [_AFRESH] * self._git.has_started_afresh
            self._git.has_started_afresh = False
            with disarming(self._boundary, scratch, causes) as if_we_die:
                result = await self._launch(command, timeout, plan, scratch, causes, if_we_die)
                # A path to cover can vanish before it is mounted. Then nothing has run.
                for _ in range(1, _ATTEMPTS):
                    if _failed_to_mount(result):  # guard: vanished-mount
                        plan = self._plan_for_command()
                        result = await self._launch(
                            command, timeout, plan, scratch, causes, if_we_die
                        )
        for path in self._survey.written_through_links[:1]:  # guard: shared-file
            name = self._boundary.relative(path)
            causes.append(f"{name} {_SHARED}. Use edit_file or `sed -i`, which replace the file")
            self._notices[f"{name} {_SHARED}. If so, clear that cache"] = None
        causes += Explainer(self._boundary, plan, self._network).causes(command, result)
        hint = "\n".join(f"[Sandbox: {cause}.]" for cause in causes[:_MAX_HINTS])
        return replace(result, hint=self._redact(hint))

    async def loose_ends(self) -> list[str]:
        await self._find_checkouts()
        return await self._commits.loose_ends(self._git.checkouts)

    async def keep_commits(self, folder: Callable[[], str]) -> Kept:
        await self._find_checkouts()
        kept = await self._commits.keep(self._git.checkouts, folder)
        await self._git.close_copies()
        kept.warnings += [*self._git.notices, *self._notices]
        for top in self._git.dangling(self._findings.repositories):  # guard: loose-git
            kept.warnings.append(
                f"the run made {top} as a worktree or submodule of its private copy, so git cannot "
                "use it. Move it away; `git submodule update --init` then fetches a submodule"
            )
        return kept

    def close(self) -> None:
        self._cleanup.close()

    async def _find_checkouts(self) -> None:
        """The last command may have moved one."""
        self._findings = await self._survey.look()
        plan = self._plan()
        await self._commits.prepare(self._git.checkouts, _hidden_in(plan))

    def _plan_for_command(self) -> Plan:
        plan = self._plan()
        for path, kind in plan.kinds.items():
            # Nobody would hand a stash back, and the user's work would go with the copy.
            if kind == "private" and not self._keeps_commits:  # guard: lost-commits
                plan.kinds[path] = "read"
        return plan

    def _plan(self) -> Plan:
        """This also makes the private copy of any repository that is new to the run."""
        plan = self.view()
        self._planner.protect(plan)
        self._git.mount(plan, self._findings.repositories)
        self._planner.hide(plan, self._findings.hidden)
        return plan

    async def _launch(
        self,
        command: str,
        timeout: float,
        plan: Plan,
        scratch: Scratch,
        causes: list[str],
        if_we_die: Sequence[str],
    ) -> CommandResult:
        """Run with the network and the limits, and add to `causes` what they have stopped."""
        start, environment, descriptors = _process_limit(), {}, []
        async with AsyncExitStack() as stack:
            if self._permissions.hosts:
                from mini_agent.sandbox import proxy

                way_out = proxy.Proxy(self._permissions.hosts, self._record)
                await stack.enter_async_context(way_out)
                stack.callback(lambda: causes.extend(way_out.refusals))
                descriptors = [way_out.sandbox_end.fileno()]
                start += _listen(scratch, descriptors[0], way_out.places)
                environment = proxy.ENVIRONMENT
            is_full = asyncio.Event()
            watch = asyncio.create_task(scratch.wait_until_full())
            watch.add_done_callback(lambda _: is_full.set())
            stack.callback(watch.cancel)
            prefix, environment = self._prefix(plan, scratch, start, environment)
            if self._permissions.network:
                prefix.append("--share-net")
            info = stack.enter_context(until_all_have_ended())
            running = run_shell(
                [*prefix, "--info-fd", str(info), "--"],
                command,
                "/",
                environment,
                timeout,
                self._redact,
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

    async def _run_own(self, script: str, scratch: Scratch) -> CommandResult:
        """One of our scripts. It has no network, and can change only git's private copies."""
        plan = self._plan()
        plan.protect(["/"])  # guard: private-git
        plan.kinds = {path: kind for path, kind in plan.kinds.items() if kind != "cache"}
        prefix, environment = self._prefix(plan, scratch, "", {})
        return await run_shell(
            [*prefix, "--"], script, "/", environment, _OWN_SECONDS, self._redact
        )

    def _prefix(
        self, plan: Plan, scratch: Scratch, start: str, more: dict[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        """Bubblewrap's command line and environment. Bash runs `start` before the command."""
        environment = with_defaults(self._permissions.environment, private_git.ENVIRONMENT | more)
        if users_start := environment.get("BASH_ENV"):
            start += f'BASH_ENV={shlex.quote(users_start)}; . "$BASH_ENV"\n'
        scratch.put(_START, os.fsencode(f"BASH_ENV=\n{start}"))
        self._git.give_settings(scratch, _hidden_in(plan))
        prefix = wrap(self._bubblewrap, plan, scratch)
        prefix += ["--chdir", self._boundary.root, "--setenv", "BASH_ENV", _START]
        # Bubblewrap itself gets the short environment, since a command can read its parent's. But
        # it must not load a library from a folder that a command can write to.
        for name in [name for name in environment if name.startswith("LD_")]:
            prefix += ["--setenv", name, environment.pop(name)]  # guard: planted-sandbox
        return prefix, environment

    async def _try_overlays(self, scratch: Scratch) -> None:
        """They need bubblewrap 0.11, and not every file system can take part in one."""
        if self.has_overlays is not None:
            return
        options = []
        for cache, kind in self.view().kinds.items():
            if kind == "cache":
                options += ["--overlay-src", cache, "--overlay", *scratch.layer(cache), cache]
        self.has_overlays = not options or (await trial(self._boundary, options)).succeeded

    @property
    def _network(self) -> Network:
        if self._permissions.network:
            return "all"
        return "some hosts" if self._permissions.hosts else "none"

    @cached_property
    def _bubblewrap(self) -> list[str]:
        return start_of_command(self._boundary)

    @cached_property
    def _own_scratch(self) -> Scratch:
        scratch = Scratch(self._boundary)
        self._cleanup.callback(scratch.close)
        return scratch

    @cached_property
    def _survey(self) -> Survey:
        boundary = self._boundary
        others = list(filter(None, [repository_in_sight(boundary)]))
        # Looking through the whole home folder before every run would take too long.
        exposed = [path for path in boundary.exposed if not is_wide(path)]
        for path in sorted([*boundary.writable, *exposed]):
            if os.path.isdir(path) and not within_any(path, [boundary.root, *others]):
                others.append(path)
        survey = Survey(boundary, others)
        self._cleanup.callback(survey.close)
        return survey


def _hidden_in(plan: Plan) -> list[str]:
    return [path for path, kind in plan.kinds.items() if kind == "hidden"]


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


def _failed_to_mount(result: CommandResult) -> bool:
    return not result.succeeded and bool(_SETUP_FAILED.fullmatch(result.output))
