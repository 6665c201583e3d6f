"""Change tracking: look before each call, look after it, and record the difference.

What differs between one call's end and the next one's start is somebody else's, and is not
recorded. Other runs cannot change the workspace during a call, because calls take turns.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from mini_agent.entries import Entry
from mini_agent.errors import RefusalError, ToolError
from mini_agent.history import limits
from mini_agent.history.changes import RecordedRun, unfinished_call
from mini_agent.history.patch_rules import PatchRules
from mini_agent.history.store import Store
from mini_agent.history.turns import Turns
from mini_agent.journal import Journal
from mini_agent.notes import CallWatched, FilesChanged, RunEnded, RunStarted
from mini_agent.session import FileSession, MemorySession, close_calls
from mini_agent.tools.base import ValidatedTool, declared_paths, error_result
from mini_agent.types import (
    AssistantMessage,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    WrappedTool,
    now,
)
from mini_agent.workspace.boundary import WHY_UNKEPT, Boundary
from mini_agent.workspace.disk import parents, staging_path
from mini_agent.workspace.runner import CommandResult, CommandRunner

# Most of what looks at files is imported when a call first needs it, since many runs only read.
if TYPE_CHECKING:
    from mini_agent.history.lookout import Lookout
    from mini_agent.history.pending import PendingCall

CHECK_CALL = "host:check"
"""The colon keeps this id apart from any that a model can give a call."""
_MAX_TASK_CHARS = 200


class ChangeTracker:
    """Records changes in `session`. Enter it, then call `start_run` and `track` for each run."""

    def __init__(
        self,
        session: MemorySession,
        boundary: Boundary,
        store: Store | None = None,
        *,
        journal: Journal | None = None,
    ) -> None:
        self.session = session
        self.journal = journal or Journal(session)
        self.boundary = boundary
        self.store = store or Store()
        self.own_runs: set[int] = set()
        """The numbers of the runs that this tracker has recorded, which nobody can have forged."""
        self._turns = Turns(boundary.root, self.store, self.journal)
        self._stack = ExitStack()
        self._runs_so_far = sum(isinstance(note, RunStarted) for note in session.notes)
        self._first_message: int | None = None
        self._begin(RunStarted())

    def __enter__(self) -> Self:
        self._stack.enter_context(self.store.locked())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._stack:
            self.end_open_run(error)

    @cached_property
    def lookout(self) -> "Lookout":
        from mini_agent.history.lookout import Lookout

        lookout = Lookout(self.boundary, self.store)
        self.boundary.index = lookout.index
        self._stack.callback(lookout.index.close)
        return lookout

    async def start_run(self, task: str, details: RunStarted | None = None) -> None:
        """Open a run, which is what one undo takes back. `details` are for the audit."""
        self.end_open_run()
        await self.recover()  # guard: killed-mid-change
        await self.adopt_made_secrets()
        close_calls(self.session, first_may_have_run=True)
        if isinstance(self.session, FileSession):
            self.store.adopt(self.boundary.root, self.session.path)
        self.store.keys.remember()  # guard: key-in-report
        task = self.journal.clean(task)  # guard: key-at-cut
        opening = replace(
            details or RunStarted(),
            time=now(),
            task=task[:_MAX_TASK_CHARS],
            workspace=self.boundary.root,
            prefix=self.boundary.prefix_in_repository,
        )
        self.journal.note(opening)
        self._runs_so_far += 1
        self.own_runs.add(self._runs_so_far)
        self._first_message = len(self.session.messages)
        self._begin(opening)

    async def adopt_made_secrets(self) -> None:
        """A key that this session has written is still its own, if nobody has edited it since."""
        notes = (note for note in self.session.notes if isinstance(note, FilesChanged))
        states = ((c.path, s) for note in notes for c in note.changes for s in (c.before, c.after))
        root = os.path.join(self.boundary.root, "")
        await self.boundary.secrets.adopt_unchanged(
            (root + path, state.content) for path, state in states if state and state.kind == "file"
        )

    def end_run(self, ending: RunEnded) -> None:
        self._first_message = None
        self.boundary.unkept = []
        self.journal.note(ending)

    def end_open_run(self, error: BaseException | None = None) -> None:
        """A program need not say how its run ended. Then the history has to tell."""
        if self._first_message is None:
            return
        messages = self.session.messages[self._first_message :]
        replies = [message for message in messages if isinstance(message, AssistantMessage)]
        usage = sum((reply.usage for reply in replies), Usage())
        has_answer = bool(replies) and messages[-1] is replies[-1] and not replies[-1].tool_calls
        if isinstance(error, Exception):
            self.end_run(RunEnded("error", 1, len(replies), usage, str(error)))
        elif has_answer and not self._has_unpassed_check:
            self.end_run(RunEnded("complete", 0, len(replies), usage))
        else:
            self.end_run(RunEnded("stopped", None, len(replies), usage))

    async def recover(self, *, to_undo: bool = False) -> bool:
        """If the session's last call was killed, record its changes now, and return True."""
        call = unfinished_call(self.session.notes)
        if call is None:
            return False
        from mini_agent.history.recovery import changes_of_killed

        async with self.turn(to_undo=call.alive if to_undo else ""):
            notes = self.session.notes
            self.journal.note(await changes_of_killed(call, notes, self.boundary, self.store))
        return True

    def track(self, tools: Sequence[Tool]) -> list[Tool]:
        return [_TrackedTool(tool, self) for tool in tools]

    async def run_command(
        self, runner: CommandRunner, command: str, timeout: float
    ) -> CommandResult:
        """Run a check, which is the host's own command, and record what it changes."""
        self._has_unpassed_check = True
        async with self.watching(CHECK_CALL, None, is_confined=runner.is_confined):
            result = await runner.run(command, timeout)
        self._has_unpassed_check = not result.succeeded
        return result

    @asynccontextmanager
    async def turn(self, to_undo: str = "") -> AsyncIterator[None]:
        async with self._turns.take(to_undo):
            with self.store.using_copy(self._turns.folder):
                yield

    @asynccontextmanager
    async def watching(
        self, call_id: str, targets: list[str] | None, *, is_confined: bool
    ) -> AsyncIterator[None]:
        """Record what the block does to the files `targets`, or without them to any file."""
        async with self.turn():
            if targets is None:
                call = await self._look_at_tree(call_id, is_confined)
            else:
                paths = [p for t in targets for p in (*self._new_parents(t), t, staging_path(t))]
                call = await self.lookout.look_at_paths(call_id, paths)
            call = self.lookout.pending.write(call)
            self.journal.note(CallWatched(call_id, call.id, call.started))
            heartbeat = asyncio.create_task(self.lookout.pending.keep_touching())
            try:
                yield
            finally:
                heartbeat.cancel()
                # The signal may come now, and what the call did has to be recorded all the same.
                closing = asyncio.create_task(self._close(call))
                try:
                    await asyncio.shield(closing)
                finally:
                    await closing

    def refuse_unkept(self, targets: list[str]) -> None:
        """A tool that names its files is refused here, whether or not the tree has been seen."""
        for path in targets:
            full = os.path.join(self.boundary.root, path)
            if not os.path.isfile(full) or self._is_exempt(path):
                continue
            is_large = os.path.getsize(full) > limits.MAX_FILE_BYTES
            if is_large or not os.access(full, os.R_OK):  # guard: unkept-file
                raise RefusalError(f"{path} {WHY_UNKEPT}.")

    def _new_parents(self, path: str) -> list[str]:
        """The folders that writing `path` would have to make."""
        root = self.boundary.root
        return [folder for folder in parents(path) if not os.path.isdir(f"{root}/{folder}")]

    def _begin(self, opening: RunStarted) -> None:
        self.run = RecordedRun.opened_by(opening, self._runs_so_far)
        self.last_call = FilesChanged("")
        self._rules = PatchRules(self.boundary, self.store.blobs)
        self._has_seen_tree = False
        self._has_unpassed_check = False

    async def _look_at_tree(self, call_id: str, is_confined: bool) -> "PendingCall":
        lookout = self.lookout
        if is_confined and self.boundary.before_command:
            await self.boundary.before_command()
        afresh = not self._has_seen_tree
        call = await lookout.look_at_tree(call_id, is_confined=is_confined, afresh=afresh)
        self._has_seen_tree = True
        uncopied = lookout.scanner.uncopied
        for path, entry in uncopied.items() if afresh else ():
            if entry.kind == "repository" and "/" in path:
                self._rules.remember_repository(path)
        self.boundary.unkept = self._read_only_paths(uncopied)  # guard: unkept-file
        repositories = {path: e.inode for path, e in uncopied.items() if e.kind == "repository"}
        open_ones = [inode for path, inode in repositories.items() if self._is_exempt(path)]
        return replace(call, open_repositories=open_ones)

    def _read_only_paths(self, uncopied: dict[str, Entry]) -> list[str]:
        """Hidden files and repositories are not among these: the boundary guards them already."""
        kinds = ("large", "unreadable")
        paths = [p for kind in kinds for p, entry in uncopied.items() if entry.kind == kind]
        paths = [path for path in paths if not self._is_exempt(path)]
        return self.boundary.real_paths(paths[: limits.MAX_READ_ONLY_PATHS])

    def _is_exempt(self, path: str) -> bool:
        full = os.path.join(self.boundary.root, path)
        return self.run.whereabouts.is_new(path) or self.boundary.is_made_writable(full)

    async def _close(self, call: "PendingCall") -> None:
        changes, gap = await self.lookout.look_again(call)
        changes = self._rules.judge(changes, by_name=call.named is not None)
        in_packages = self.lookout.changed_in_packages(changes, call.started)
        for path in call.named or ():
            self.boundary.secrets.adopt(os.path.join(self.boundary.root, path))
        self.last_call = FilesChanged(call.call_id, changes, gap, in_packages=in_packages)
        self.run.add(self.last_call)
        self.journal.note(self.last_call)
        self.lookout.finish()


def tracker_of(tools: Iterable[Tool]) -> ChangeTracker | None:
    return next((tool.tracker for tool in tools if isinstance(tool, _TrackedTool)), None)


@dataclass(frozen=True)
class _TrackedTool(WrappedTool):
    tracker: ChangeTracker

    async def execute(self, call: ToolCall) -> ToolResult:
        if self.effect.kind == "reads":
            return await self.inner.execute(call)
        try:
            targets = self._targets(call)
            if targets:
                self.tracker.refuse_unkept(targets)
            elif isinstance(self.inner, ValidatedTool):
                self.inner.checked(call)
        except ToolError as error:  # guard: untracked-change
            return error_result(error)
        async with self.tracker.watching(call.id, targets, is_confined=self.effect.is_confined):
            return await self.inner.execute(call)

    def _targets(self, call: ToolCall) -> list[str] | None:
        """The files that `call` can change, or None if they are not all known."""
        boundary = self.tracker.boundary
        paths = declared_paths(self.effect, call, boundary).values()
        if (
            not paths
            or len(paths) < len(self.effect.path_arguments)
            or any(map(os.path.isdir, paths))
        ):
            return None
        return [boundary.relative(path) for path in paths]
