"""The parts of one session, each built from the settings, and wired to the others once."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from mini_agent.history.store import Store
from mini_agent.history.tracker import ChangeTracker
from mini_agent.host.settings import Settings
from mini_agent.journal import Journal
from mini_agent.notes import KeyRedacted
from mini_agent.prompt import SHELL_CONFINED, SHELL_OFF, system_prompt
from mini_agent.redaction import Redactor
from mini_agent.session import FileSession, MemorySession
from mini_agent.toolset import make_runner, make_tools
from mini_agent.types import Tool
from mini_agent.unattended.check import Check
from mini_agent.workspace.boundary import Boundary


def make_boundary(settings: Settings, session: Path | None) -> Boundary:
    records = [session] if session else []  # guard: protected-file
    return Boundary(
        settings.root,
        protect=settings.protect,
        expose=settings.expose,
        records=records,
        read_only=settings.read_only,
    )


class Assembly:
    """Without a `path` the session stays in memory, and changes are not tracked.

    Making one touches nothing on disk. `open` does, and must be followed by `close`.
    """

    def __init__(self, settings: Settings, path: Path | None, custom_tools: Sequence[Tool]) -> None:
        self.path = path
        self.settings = settings
        self._custom_tools = custom_tools
        # One redactor for all, so that the tools know of a key that the check or journal hid.
        self._redact = Redactor()
        self.boundary = make_boundary(settings, path)
        self.runner = make_runner(
            self.boundary,
            self._redact,
            sandbox=not settings.no_sandbox,
            writable=settings.writable,
            network=settings.allow_network,
            env=settings.env,
        )
        self.session = MemorySession()
        self.journal = Journal(self.session, self._redact)
        self.tracker: ChangeTracker | None = None
        self.tools: list[Tool] = []
        self._stack = ExitStack()

    def open(self, store: Store) -> None:
        if self.path is None:
            return
        with ExitStack() as stack:
            is_new = not os.path.lexists(self.path)
            self.session = session = stack.enter_context(FileSession(self.path))
            if is_new:
                stack.callback(_remove_if_unused, session)
            has_hidden_key = any(isinstance(note, KeyRedacted) for note in session.notes)
            if has_hidden_key:  # guard: placeholder-written
                self._redact.has_redacted = True
            self.journal = Journal(session, self._redact)
            tracker = ChangeTracker(session, self.boundary, store, journal=self.journal)
            self.tracker = stack.enter_context(tracker)
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def new_tools(self) -> list[Tool]:
        """Tools that have read nothing yet. A custom tool replaces a built-in one of its name."""
        built_in = make_tools(self.boundary, self.runner, self._redact)
        return list({tool.spec.name: tool for tool in (*built_in, *self._custom_tools)}.values())

    def new_check(self) -> Check | None:
        if self.settings.check is None:
            return None
        return Check(
            self.settings.check,
            self.runner,
            self.boundary,
            timeout=self.settings.check_timeout,
            earlier=self.session.notes,
        )

    def system_prompt(self) -> str:
        settings = self.settings
        facts = []
        if not settings.offers_shell:
            facts.append(SHELL_OFF)
        elif not settings.no_sandbox:
            network = "" if settings.allow_network else " There is no network."
            facts.append(SHELL_CONFINED + network)
        if settings.check:
            facts.append(f"When you finish, the host runs `{settings.check}`, which must pass.")
        return system_prompt(self.boundary, *facts, redact=self._redact)


def _remove_if_unused(session: FileSession) -> None:
    """An empty session would become the latest, and stand in the way of `--continue`."""
    if not session.messages and not session.notes:
        session.path.unlink(missing_ok=True)
