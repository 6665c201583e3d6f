"""What surrounds each command of a run, from its plan to its hints."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

from mini_agent.sandbox.bubblewrap import trial
from mini_agent.sandbox.commits import Commits
from mini_agent.sandbox.disarming import disarming
from mini_agent.sandbox.handover import Kept
from mini_agent.sandbox.hints import Explainer, Network
from mini_agent.sandbox.launch import Launcher
from mini_agent.sandbox.mounts import Plan, Planner, is_wide, repository_in_sight
from mini_agent.sandbox.private_git import PrivateGit
from mini_agent.sandbox.scratch import Scratch
from mini_agent.sandbox.scripts import Scripts
from mini_agent.sandbox.shared import SharedFiles
from mini_agent.sandbox.toolchains import Toolchains
from mini_agent.sandbox.withheld import WHY_WITHHELD, Withholder
from mini_agent.workspace.paths import within_any
from mini_agent.workspace.runner import CommandResult
from mini_agent.workspace.survey import Findings, Survey

_ATTEMPTS = 3
_MAX_HINTS = 5
_SETUP_FAILED = re.compile(r"bwrap: Can't (create|find|get type of|bind mount|open) .*\n?")
_AFRESH = (
    "git has started afresh from the user's repository, because that has changed or a run was "
    "undone. Your earlier private commits and stashes are no longer in it"
)


class Confinement:
    """For one run. Unless somebody `keeps_commits` at the end, git is read-only."""

    def __init__(self, launcher: Launcher, git: PrivateGit, *, keeps_commits: bool) -> None:
        boundary, permissions = launcher.boundary, launcher.permissions
        self._launcher = launcher
        self._boundary = boundary
        self._permissions = permissions
        self._git = git
        self._keeps_commits = keeps_commits
        self._toolchains = Toolchains(boundary, permissions.programs)
        self._planner = Planner(boundary, self._toolchains, network=permissions.network)
        scripts = Scripts(self._run_own, lambda: self._own_scratch)
        self._commits = Commits(scripts, boundary.secrets)
        self._withholder = Withholder(scripts, boundary)
        self.shared = SharedFiles(boundary)
        self._findings = Findings()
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
        await self.shared.settle()
        async with self._survey.around_command() as findings:
            self._findings = findings
            plan = await self._prepare_git()
            causes = [_AFRESH] * self._git.has_started_afresh
            self._git.has_started_afresh = False
            with disarming(self._boundary, scratch, causes) as if_we_die:
                for _ in range(_ATTEMPTS):
                    self._finish(plan, scratch)
                    result = await self._launcher.run(
                        command, timeout, plan, scratch, causes, if_we_die
                    )
                    if not _failed_to_mount(result):  # guard: vanished-mount
                        break
                    # A path to cover can vanish before it is mounted. Then nothing has run.
                    plan = self._plan()  # guard: vanished-mount
            for path in self._withholder.remove_placeholders():  # guard: placeholder-checked-out
                causes.append(f"{path} was removed again, because {WHY_WITHHELD}")
        explainer = Explainer(self._boundary, plan, self._network, self.shared)
        causes += explainer.causes(command, result)
        if self._withholder.is_named_in(result.output):
            causes.append(WHY_WITHHELD)
        if "git" in command and not result.succeeded:
            causes += self._withholder.notices
        hint = "\n".join(f"[Sandbox: {cause}.]" for cause in causes[:_MAX_HINTS])
        return replace(result, hint=self._launcher.redact(hint))

    async def loose_ends(self) -> list[str]:
        await self._find_checkouts()
        return await self._commits.loose_ends(self._git.checkouts)

    async def keep_commits(self, folder: Callable[[], str]) -> Kept:
        await self._find_checkouts()
        kept = await self._commits.keep(self._git.checkouts, folder)
        await self._git.close_copies()
        kept.warnings += [*self._git.notices, *self._withholder.notices, *self.shared.notices]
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
        await self._prepare_git()

    async def _prepare_git(self) -> Plan:
        plan = self._plan()
        if await self._withholder.look_into(self._git.checkouts, _hidden_in(plan)):
            plan = self._plan()
        await self._commits.prepare(
            self._git.checkouts, _hidden_in(plan), self._withholder.unusable
        )
        return plan

    def _finish(self, plan: Plan, scratch: Scratch) -> None:
        self._git.give_settings(scratch, _hidden_in(plan))
        for path, kind in plan.kinds.items():
            # Nobody would hand a stash back, and the user's work would go with the copy.
            if kind == "private" and not self._keeps_commits:  # guard: lost-commits
                plan.kinds[path] = "read"

    def _plan(self) -> Plan:
        """This also makes the private copy of any repository that is new to the run."""
        plan = self.view()
        self._planner.protect(plan, self.shared.places)
        self._git.mount(plan, self._findings.repositories)
        self._planner.hide(plan, self._findings.hidden)
        return plan

    async def _run_own(self, script: str) -> CommandResult:
        plan = self._plan()
        self._git.give_settings(self._own_scratch, _hidden_in(plan))
        return await self._launcher.run_own(script, plan, self._own_scratch)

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


def _failed_to_mount(result: CommandResult) -> bool:
    return not result.succeeded and bool(_SETUP_FAILED.fullmatch(result.output))
