"""Change tracking: look before each call, look after it, and record the difference.

What differs between one call's end and the next one's start is somebody else's, and is not
recorded. The first look goes on disk before the call runs, so that the second can still be taken
after a kill. To tell the killed call's changes from later ones, a file is touched for as long as
the call runs; its time says when the agent died.
"""

import asyncio
import io
import json
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self

from mini_agent.errors import ToolError
from mini_agent.history.changes import (
    Change,
    compare,
    encode_changes,
    encode_entry,
    encode_name,
    net_changes,
    parents,
    split_covered,
)
from mini_agent.history.moves import mark_moves
from mini_agent.history.recovery import HEARTBEAT_SECONDS, recover
from mini_agent.history.scanner import Scanner, Snapshot, UntrackableError
from mini_agent.history.store import Store
from mini_agent.session import FileSession, MemorySession, close_calls
from mini_agent.text import valid_text
from mini_agent.tools.boundary import Boundary
from mini_agent.tools.disk import staging_path
from mini_agent.tools.runner import CommandResult, CommandRunner
from mini_agent.tools.walk import Rules
from mini_agent.types import Tool, ToolCall, ToolResult, ToolSpec

# Any other tool, a custom one included, may change anything.
_READERS = ("read_file", "search")
_WRITERS = ("write_file", "edit_file")
_MAX_DRIFT = 50


@dataclass(frozen=True)
class FilesChanged:
    call_id: str
    changes: list[Change]
    not_covered: str = ""


class ChangeTracker:
    """Records changes in `session`. Enter it, then call `start_run` and `track` for each run."""

    def __init__(
        self, session: MemorySession, boundary: Boundary, store: Store | None = None
    ) -> None:
        self.session = session
        self.boundary = boundary
        self.store = store or Store()
        self.scanner = Scanner(boundary, self.store.blobs)
        self.on_change: Callable[[FilesChanged], object] = lambda event: None
        self.calls: list[FilesChanged] = []
        self._stack = ExitStack()
        self._touched: set[str] = set()
        self._last_tree: Snapshot = {}
        self._baseline: tuple[str, Snapshot, Rules] | None = None
        self._gap = ""

    def __enter__(self) -> Self:
        self._alive = self.store.private_folder("alive")
        self._stack.enter_context(self.store.locked())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    async def start_run(self, task: str, **facts: object) -> None:
        """Open a run, which is what one undo takes back. `facts` are for the audit."""
        await recover(self.session, self.scanner, self.store)  # guard: killed-mid-change
        close_calls(self.session, first_may_have_run=True)
        if isinstance(self.session, FileSession):
            self.store.adopt(self.boundary.root, self.session.path)
        self.calls, self._touched, self._last_tree, self._gap = [], set(), {}, ""
        workspace, prefix = map(
            encode_name, (self.boundary.root, self.boundary.prefix_in_repository)
        )
        self.session.note("run_start", task=task[:200], workspace=workspace, prefix=prefix, **facts)

    def track(self, tools: Sequence[Tool]) -> list[Tool]:
        return [tool if tool.spec.name in _READERS else _TrackedTool(tool, self) for tool in tools]

    def track_runner(self, runner: CommandRunner) -> CommandRunner:
        """For commands that the host runs, such as a check."""
        return _TrackedRunner(runner, self)

    def net_changes(self) -> list[Change]:
        """What this run has changed so far, leaving out folders."""
        return [steps[-1] for steps in self._net().values() if not steps[-1].is_folder_only]

    def not_covered(self) -> list[str]:
        """What this run has changed, or may have, that diff and undo will lack."""
        gaps = {call.not_covered for call in self.calls if call.not_covered}
        return split_covered(self._net())[1] + sorted(gaps)

    def _net(self) -> dict[str, list[Change]]:
        return net_changes(change for call in self.calls for change in call.changes)

    def paths_of(self, call: ToolCall) -> list[str] | None:
        """All that `call` can change, or None if that is not known."""
        if call.name not in _WRITERS:
            return None
        with suppress(ToolError):
            if isinstance(call.input, dict) and isinstance(path := call.input.get("path"), str):
                real = self.boundary.resolve(valid_text(path), write=True)
                if target := self.boundary.relative(real):
                    return [*parents(target), target, staging_path(target)]
        return []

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
        first_look = self._describe(before, paths, rules)
        self.session.note("watch", call_id=call_id, alive=alive.name, started=started, **first_look)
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
    ) -> dict[str, object]:
        """The first look, as a stored baseline and the few paths that have drifted from it."""
        if paths is not None:
            return {"before": {encode_name(path): encode_entry(before.get(path)) for path in paths}}
        digest, entries, old_rules = self._baseline or ("", {}, {})
        drift = {path: before.get(path) for path, _ in entries.items() ^ before.items()}
        rules = {folder: text for folder, text in rules.items() if text}
        if not digest or rules != old_rules or len(drift) > _MAX_DRIFT:
            manifest = {
                "entries": {encode_name(path): encode_entry(e) for path, e in before.items()},
                "rules": rules,
            }
            digest = self.store.blobs.put(io.BytesIO(json.dumps(manifest).encode()))
            self._baseline, drift = (digest, before, rules), {}
        return {
            "baseline": digest,
            "before": {encode_name(p): encode_entry(e) for p, e in drift.items()},
        }

    def _record(self, event: FilesChanged) -> None:
        self.session.note(
            "changes",
            call_id=event.call_id,
            changes=encode_changes(event.changes),
            not_covered=event.not_covered,
        )
        self._touched.update(change.path for change in event.changes)
        self.calls.append(event)
        if event.changes or event.not_covered:
            self.on_change(event)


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

    async def execute(self, call: ToolCall) -> ToolResult:
        async with self.tracker.watching(call.id, self.tracker.paths_of(call)):
            return await self.inner.execute(call)


@dataclass(frozen=True)
class _TrackedRunner:
    inner: CommandRunner
    tracker: ChangeTracker

    async def run(self, command: str, timeout: float) -> CommandResult:
        # The colon keeps this id apart from any that a model can give a call.
        async with self.tracker.watching("host:check", None):
            return await self.inner.run(command, timeout)
