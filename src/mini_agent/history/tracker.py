"""Change tracking: look before each call, look after it, and record the difference.

What differs between one call's end and the next one's start is somebody else's, and is not
recorded. The first look goes on disk before the call runs, so that the second can still be taken
after a kill. To tell the killed call's changes from later ones, a file is touched for as long as
the call runs; its time says when the agent died.
"""

import asyncio
import io
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self

from mini_agent.entries import Change, Entry
from mini_agent.errors import ToolError
from mini_agent.history.changes import compare, net_changes, split_covered
from mini_agent.history.moves import mark_moves
from mini_agent.history.recovery import HEARTBEAT_SECONDS, Baseline, recover
from mini_agent.history.scanner import Rules, Scanner, Snapshot, UntrackableError
from mini_agent.history.store import Store
from mini_agent.journal import Journal
from mini_agent.notes import CallWatched, FilesChanged, RunEnded, RunStarted
from mini_agent.session import FileSession, MemorySession, close_calls
from mini_agent.session_format import adapter_for
from mini_agent.text import valid_text
from mini_agent.tools.base import error_result
from mini_agent.types import AssistantMessage, Effect, Tool, ToolCall, ToolResult, ToolSpec, Usage
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.disk import parents, staging_path
from mini_agent.workspace.runner import CommandResult, CommandRunner

_MAX_DRIFT = 50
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
        self.scanner = Scanner(boundary, self.store.blobs)
        self.calls: list[FilesChanged] = []
        self._stack = ExitStack()
        self._touched: set[str] = set()
        self._last_tree: Snapshot = {}
        self._baseline: tuple[str, Snapshot, Rules] | None = None
        self._gap = ""
        self._first_message: int | None = None
        self._has_unpassed_check = False

    def __enter__(self) -> Self:
        self._alive = self.store.private_folder("alive")
        self._stack.enter_context(self.store.locked())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._stack:
            self.end_open_run(error)

    async def start_run(self, task: str, details: RunStarted | None = None) -> None:
        """Open a run, which is what one undo takes back. `details` are for the audit."""
        self.end_open_run()
        await recover(self.session, self.scanner, self.store)  # guard: killed-mid-change
        close_calls(self.session, first_may_have_run=True)
        if isinstance(self.session, FileSession):
            self.store.adopt(self.boundary.root, self.session.path)
        self.calls, self._touched, self._last_tree, self._gap = [], set(), {}, ""
        self._first_message = len(self.session.messages)
        self._has_unpassed_check = False
        task = self.journal.clean(task)  # guard: key-at-cut
        opening = replace(
            details or RunStarted(),
            task=task[:_MAX_TASK_CHARS],
            workspace=self.boundary.root,
            prefix=self.boundary.prefix_in_repository,
        )
        self.journal.note(opening)

    def end_run(self, ending: RunEnded) -> None:
        self._first_message = None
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

    def track(self, tools: Sequence[Tool]) -> list[Tool]:
        return [_TrackedTool(tool, self) for tool in tools]

    async def run_command(
        self, runner: CommandRunner, command: str, timeout: float
    ) -> CommandResult:
        """Run a check, which is the host's own command, and record what it changes."""
        self._has_unpassed_check = True
        # The colon keeps this id apart from any that a model can give a call.
        async with self.watching("host:check", None):
            result = await runner.run(command, timeout)
        self._has_unpassed_check = not result.succeeded
        return result

    def net_changes(self) -> list[Change]:
        """What this run has changed so far, leaving out folders."""
        return [steps[-1] for steps in self._net().values() if not steps[-1].is_folder_only]

    def not_covered(self) -> list[str]:
        """What this run has changed, or may have, that diff and undo will lack."""
        gaps = {call.not_covered for call in self.calls if call.not_covered}
        return split_covered(self._net())[1] + sorted(gaps)

    def _net(self) -> dict[str, list[Change]]:
        return net_changes(change for call in self.calls for change in call.changes)

    def paths_of(self, call: ToolCall, effect: Effect) -> list[str] | None:
        """All that `call` can change, or None if that is not known. Raises `RefusalError`."""
        if effect.kind != "writes" or not isinstance(call.input, dict):
            return None
        paths = []
        for argument in effect.path_arguments:
            named = call.input.get(argument)
            if not isinstance(named, str):
                return None
            real = self.boundary.resolve(valid_text(named), write=True)
            if os.path.isdir(real):
                return None
            target = self.boundary.relative(real)
            paths += [*parents(target), target, staging_path(target)]
        return paths

    @asynccontextmanager
    async def watching(self, call_id: str, paths: list[str] | None) -> AsyncIterator[None]:
        if any(os.path.basename(path) == ".gitignore" for path in paths or ()):
            await self._look(None, {})
        rules: Rules = {}
        before = await self._look(paths, rules)
        if before is None:
            self._record(FilesChanged(call_id, [], self._gap))
            yield
            return
        alive = self._alive / os.urandom(32).hex()
        alive.touch(0o600)
        started = alive.stat().st_mtime_ns  # by the clock that files get their times from
        digest, drift = self._describe(before, paths, rules)
        self.journal.note(CallWatched(call_id, alive.name, started, drift, digest))
        heartbeat = asyncio.create_task(_keep_touching(alive))
        try:
            yield
        finally:
            heartbeat.cancel()
            # The signal may come now, and what the call did has to be recorded all the same.
            closing = asyncio.create_task(self._close(call_id, before, paths, rules, started))
            try:
                await asyncio.shield(closing)
            finally:
                await closing
            alive.unlink()

    async def _close(
        self, call_id: str, before: Snapshot, paths: list[str] | None, rules: Rules, started: int
    ) -> None:
        unkept = self.scanner.unkept  # the first look's; the second starts a new one
        after = await self._look(paths, rules)
        if after is None:
            self._record(FilesChanged(call_id, [], self._gap))
            return
        changes = compare(before, after)
        if paths is None:  # guard: uncovered-change
            changes = mark_moves(changes, self.boundary.root, started, unkept)
        self._record(FilesChanged(call_id, changes))

    async def _look(self, paths: list[str] | None, rules: Rules) -> Snapshot | None:
        if paths is not None:
            return await self.scanner.paths(paths)
        if self._gap:
            return None
        # What the run has seen or changed stays in view, even if it then edits a .gitignore.
        in_view = self._touched.union(self._last_tree)
        try:
            self._last_tree = await self.scanner.tree(rules, in_view)
        except UntrackableError as error:
            self._gap = str(error)
            return None
        return self._last_tree

    def _describe(
        self, before: Snapshot, paths: list[str] | None, rules: Rules
    ) -> tuple[str | None, dict[str, Entry | None]]:
        """The first look, as a stored baseline and the few paths that have drifted from it."""
        if paths is not None:
            return None, {path: before.get(path) for path in paths}
        digest, entries, old_rules = self._baseline or ("", {}, {})
        drift = {path: before.get(path) for path, _ in entries.items() ^ before.items()}
        rules = {folder: text for folder, text in rules.items() if text}
        if not digest or rules != old_rules or len(drift) > _MAX_DRIFT:
            manifest = adapter_for(Baseline).dump_json(Baseline(dict(before), rules))
            digest = self.store.blobs.put(io.BytesIO(manifest))
            self._baseline, drift = (digest, before, rules), {}
        return digest, drift

    def _record(self, event: FilesChanged) -> None:
        self._touched.update(change.path for change in event.changes)
        self.calls.append(event)
        self.journal.note(event)


def tracker_of(tools: Iterable[Tool]) -> ChangeTracker | None:
    return next((tool.tracker for tool in tools if isinstance(tool, _TrackedTool)), None)


async def _keep_touching(path: os.PathLike[str]) -> None:
    with suppress(OSError):
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            os.utime(path)


@dataclass(frozen=True)
class _TrackedTool:
    inner: Tool
    tracker: ChangeTracker

    @property
    def spec(self) -> ToolSpec:
        return self.inner.spec

    @property
    def effect(self) -> Effect:
        return Effect.of(self.inner)

    async def execute(self, call: ToolCall) -> ToolResult:
        if self.effect.kind == "reads":
            return await self.inner.execute(call)
        try:
            paths = self.tracker.paths_of(call, self.effect)
        except ToolError as error:  # guard: untracked-change
            return error_result(error)
        async with self.tracker.watching(call.id, paths):
            return await self.inner.execute(call)
