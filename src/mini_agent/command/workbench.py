"""One session, with the boundary, runner and tracker that go with it."""

import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from mini_agent.errors import ToolError
from mini_agent.history import ChangeTracker, Store
from mini_agent.prompt import read_instructions
from mini_agent.redaction import RedactingSession, Redactor
from mini_agent.sandbox import SandboxRunner
from mini_agent.session import FileSession, MemorySession, open_calls
from mini_agent.tools.boundary import Boundary
from mini_agent.toolset import make_runner, make_tools
from mini_agent.types import Tool


def make_boundary(options: Namespace, session: Path | None) -> Boundary:
    records = []
    if session:  # guard: protected-file
        records.append(session)
    return Boundary(
        options.workspace,
        protect=options.protect,
        expose=options.expose,
        records=records,
        read_only=options.read_only,
    )


def session_for_run(options: Namespace, store: Store) -> Path | None:
    """A run resumes only when it is asked to."""
    if options.session:
        return Path(options.session).absolute()
    if options.resume:
        return store.latest(options.workspace)
    return None if options.no_session else store.new_session(options.workspace)


class Workbench:
    """Without a `path` the session stays in memory, and changes are not tracked."""

    def __init__(
        self, options: Namespace, path: Path | None, store: Store, redact: Redactor
    ) -> None:
        self.options = options
        self.path = path
        self.store = store
        self.redact = redact
        self.boundary = make_boundary(options, path)
        self.runner = make_runner(
            self.boundary,
            sandbox=not options.no_sandbox,
            writable=options.writable,
            network=options.allow_network,
            env=options.env,
        )
        self.record = MemorySession()
        self.tracker: ChangeTracker | None = None
        self.tools: list[Tool] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.path:
                is_new = not os.path.lexists(self.path)
                self.record = record = stack.enter_context(FileSession(self.path))
                if is_new:
                    stack.callback(_remove_if_unused, record)
                self.tracker = stack.enter_context(ChangeTracker(record, self.boundary, self.store))
            kinds = {note.kind for note in self.record.notes}
            if "key_redacted" in kinds:  # guard: placeholder-written
                self.redact.has_redacted = True
            self.session = RedactingSession(self.record, self.redact)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    async def verify_sandbox(self) -> None:
        if isinstance(self.runner, SandboxRunner):
            await self.runner.verify()

    def warnings(self) -> list[str]:
        boundary = self.boundary
        absent = [path for path in boundary.protected_as_named if not os.path.lexists(path)]
        warnings = [f"--protect: {path} does not exist" for path in absent]
        if boundary.is_hidden(boundary.root):
            warnings.append("the workspace lies in a hidden folder; --expose . lifts that")
        try:
            read_instructions(boundary)
        except FileNotFoundError:
            pass
        except (OSError, ToolError) as error:
            warnings.append(f"AGENTS.md is not used. {error}")
        if isinstance(self.record, FileSession) and self.record.was_torn:
            warnings.append("the session's last record was cut short; it has been set aside")
        for call in open_calls(self.record.messages)[:1]:
            warnings.append(
                f"the last run was killed during a {call.name} call; its outcome is unknown"
            )
        return warnings

    def new_tools(self) -> list[Tool]:
        return make_tools(self.boundary, self.runner, self.redact)


def _remove_if_unused(session: FileSession) -> None:
    """An empty session would become the latest, and stand in the way of `--undo`."""
    if not session.messages and not session.notes:
        session.path.unlink(missing_ok=True)
