"""The parts of one session, each built from the settings, and wired to the others once."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from mini_agent.history.store import Store
from mini_agent.history.tracker import ChangeTracker
from mini_agent.history.turns import Turns
from mini_agent.host.custom_tools import WithRealPaths
from mini_agent.host.given_files import GivenFiles
from mini_agent.host.settings import Settings
from mini_agent.host.untracked import RunnerInTurn, ToolInTurn
from mini_agent.journal import Journal
from mini_agent.notes import KeyRedacted, RedoEnded, UndoEnded
from mini_agent.prompt import SHELL_CONFINED, SHELL_OFF, system_prompt
from mini_agent.sandbox.runner import GitPlace
from mini_agent.session import FileSession, MemorySession
from mini_agent.toolset import Toolset
from mini_agent.types import Tool
from mini_agent.unattended.check import Check
from mini_agent.unattended.fitting import Budget
from mini_agent.workspace.boundary import Boundary


def make_boundary(settings: Settings, session: Path | None, store: Store) -> Boundary:
    records = [session] if session else []  # guard: protected-file
    return Boundary(
        settings.root,
        protect=settings.protect,
        expose=settings.expose,
        writable=settings.writable,
        records=records,
        store=store.folder,
        read_only=settings.read_only,
    )


class Assembly:
    """Opens the session at `path`, and holds it until `close`.

    Without a `path` the session stays in memory, and changes are not tracked.
    """

    def __init__(
        self, settings: Settings, path: Path | None, store: Store, custom_tools: Sequence[Tool]
    ) -> None:
        self.settings = settings
        self.path = path
        self.boundary = make_boundary(settings, path, store)
        self.toolset = Toolset(
            self.boundary,
            confined=not settings.no_sandbox,
            network=settings.allow_network,
            hosts=settings.allow_host,
            env=settings.env,
            check=settings.check or "",
        )
        self._redact = self.toolset.redact
        self._store = store
        self._custom_tools = [WithRealPaths(tool, self.boundary) for tool in custom_tools]
        self.has_used_tools = False
        self.budget = Budget(settings.context_chars)
        self.tracker: ChangeTracker | None = None
        with ExitStack() as stack:
            self.session = _open_session(path, stack) if path else MemorySession()
            has_hidden_key = any(isinstance(note, KeyRedacted) for note in self.session.notes)
            if has_hidden_key:  # guard: placeholder-written
                self._redact.has_redacted = True
            self.journal = Journal(self.session, self._redact)
            self.toolset.sandbox.record = self.journal.note
            stack.callback(self.toolset.sandbox.close)
            self._turns = Turns(self.boundary.root, store, self.journal)
            if path:
                tracker = ChangeTracker(self.session, self.boundary, store, journal=self.journal)
                self.tracker = stack.enter_context(tracker)
            self.close = stack.pop_all().close

    @cached_property
    def tools(self) -> list[Tool]:
        """The same for every task, since they remember what the model has read."""
        tools = self.new_tools()
        if self.tracker:
            return self.tracker.track(tools)
        return [ToolInTurn(tool, self._turns) for tool in tools]

    @property
    def can_pass_boundary(self) -> bool:
        """The built-in file tools cannot change a protected path. Anything else might."""
        return self.settings.runs_commands or bool(self._custom_tools)

    def start_run(self) -> None:
        """What the last run made is the user's from now on."""
        self.boundary.made_repositories.clear()
        self.boundary.secrets.look_again()
        place = None
        if self.path:
            undos = sum(isinstance(note, UndoEnded | RedoEnded) for note in self.session.notes)
            place = GitPlace(str(self._store.git_folder(self.path)), undos)
        self.toolset.sandbox.start_run(place)

    def new_tools(self) -> list[Tool]:
        """Tools that have read nothing yet. A custom tool replaces a built-in one of its name."""
        tools = [*self.toolset.new_tools(), *self._custom_tools]
        return list({tool.spec.name: tool for tool in tools}.values())

    def new_check(self) -> Check | None:
        if self.settings.check is None:
            return None
        runner = self.toolset.checker
        if self.tracker is None:
            runner = RunnerInTurn(runner, self._turns)
        return Check(
            self.settings.check,
            runner,
            self.boundary,
            timeout=self.settings.check_timeout,
            earlier=self.session.notes,
        )

    def system_prompt(self, given: GivenFiles) -> str:
        settings = self.settings
        facts = []
        if not settings.offers_shell:
            facts.append(SHELL_OFF)
        elif not settings.no_sandbox:
            facts.append(SHELL_CONFINED)
            if settings.allow_host:
                facts.append(f"Commands can reach only {', '.join(settings.allow_host)}.")
            elif not settings.allow_network:
                facts.append("There is no network.")
        if settings.check:
            facts.append(f"When you finish, the host runs `{settings.check}`, which must pass.")
        if settings.check and settings.protect:
            facts.append("Do not change how that check runs: its scripts, settings or hooks.")
        if given.schema:
            facts.append(given.schema.instruction)
        if given.instructions:
            facts.append(f"\nThe user's own instructions follow.\n\n{given.instructions}\n")
        return system_prompt(self.boundary, *facts, redact=self._redact)


def _open_session(path: Path, stack: ExitStack) -> FileSession:
    is_new = not os.path.lexists(path)
    session = stack.enter_context(FileSession(path))
    if is_new:
        stack.callback(_remove_if_unused, session)
    return session


def _remove_if_unused(session: FileSession) -> None:
    """An empty session would become the latest, and stand in the way of `--continue`."""
    if not session.messages and not session.notes:
        session.path.unlink(missing_ok=True)
