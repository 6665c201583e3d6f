"""`Host`: the one way to run. The command, the chat and a Python program all go through it.

A host starts with no session. Diff, undo and redo then act on the workspace's earlier work, as
the command's do. `prepare`, `run` or `replay` opens a session, and from then on they act on that
one alone. When the `async with` block ends, the host is closed for good.

One rule says how things fail. Whatever is refused before anything is done raises a
`MiniAgentError`. Whatever goes wrong after that is part of the `Outcome`, with its exit code.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from mini_agent.agent import as_task, check_names
from mini_agent.errors import HistoryError, SandboxError, UsageError
from mini_agent.history.store import Store
from mini_agent.host import outcomes
from mini_agent.host.advice import warnings_at_start
from mini_agent.host.assembly import Assembly, make_boundary
from mini_agent.host.custom_tools import check_effect
from mini_agent.host.environment import key_and_model
from mini_agent.host.given_files import GivenFiles
from mini_agent.host.policy import policy_for
from mini_agent.host.running import run_replay, run_task
from mini_agent.host.settings import Settings
from mini_agent.journal import check_observer
from mini_agent.session import read_records
from mini_agent.types import BeforeToolCall, Message, ModelClient, Note, OnEvent, Tool, UserMessage
from mini_agent.unattended.limits import Stop, require_price
from mini_agent.unattended.report import Outcome
from mini_agent.workspace.home import home_folders
from mini_agent.workspace.paths import StrPath


class Host:
    """Runs tasks in one workspace, and records them in one session. Use it with `async with`.

    `tools` are added to the five built-in ones. Without a `client`, the host makes one from the
    environment's key and model when it is first needed. Only `run` and `prepare` need either.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        tools: Sequence[Tool] = (),
        client: ModelClient | None = None,
        store: Store | None = None,
    ) -> None:
        settings = settings or Settings()
        check_names(tools)
        for tool in tools:
            check_effect(tool)
        if client is not None and settings.effort:  # guard: idle-option
            raise UsageError("with a client of your own, give the effort to that client")
        self._is_workspace_named = settings.workspace is not None
        # Paths are fixed now, in case the program changes its folder later.
        self.settings = replace(settings, workspace=settings.root, session=settings.session_file)
        self.store = store or Store()
        self._custom_tools = list(tools)
        self._client = client
        self._given: GivenFiles | None = None
        self._parts: Assembly | None = None
        self._has_sandbox = True
        self._has_failed_to_start = False
        self._is_closed = False
        self._busy = asyncio.Lock()
        self._stop = Stop()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._check_available()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._is_closed = True
        if self._busy.locked():  # guard: busy-host
            self._stop.signal.set()
        async with self._stack, self._busy:
            self._close_session()

    @property
    def session_path(self) -> Path | None:
        """The file that runs are being recorded in, once one is open."""
        return self._parts.path if self._parts else None

    @property
    def messages(self) -> Sequence[Message]:
        """The open session's history."""
        return self._parts.session.messages if self._parts else ()

    async def prepare(self) -> list[str]:
        """Get ready to run, and return the warnings. `run` does this if it has not been done.

        Raises `MiniAgentError` for a missing key, sandbox or session.
        """
        async with self._starting(None) as warnings:
            await self._prepare(warnings)
        return warnings

    async def run(
        self,
        task: str | UserMessage,
        *,
        on_event: OnEvent | None = None,
        before_tool_call: BeforeToolCall | None = None,
        signal: asyncio.Event | Stop | None = None,
        remarks: Callable[[], Iterable[str]] = tuple,
    ) -> Outcome:
        """Work on `task`, after whatever the session holds already.

        `before_tool_call` is asked about each call that the settings allow. If it raises, the
        call is denied. If `on_event` raises, the run fails. Setting `signal` stops the run.
        `remarks` is asked before each turn for whatever the user has said in the meantime.
        """
        async with self._starting(signal) as warnings:
            task = as_task(task)
            check_observer(on_event)
            parts, given, client = await self._prepare(warnings)
            policy = policy_for(self.settings, before_tool_call, has_sandbox=self._has_sandbox)
            outcome = await run_task(
                parts, task, given, client, policy, self._stop, on_event, remarks
            )
        outcome.notices[:0] = warnings
        return outcome

    async def replay(
        self,
        session: StrPath | None = None,
        *,
        on_event: OnEvent | None = None,
        before_tool_call: BeforeToolCall | None = None,
        signal: asyncio.Event | Stop | None = None,
    ) -> Outcome:
        """Play a recorded session through the real tools, and stop at the first difference.

        Without `session`, play the one that `diff` would show. A session is never recorded into
        itself: the host starts a new one instead.
        """
        async with self._starting(signal) as warnings, AsyncExitStack() as stack:
            check_observer(on_event)
            source = Path(session) if session else self._recorded_session()
            records = list(read_records(source))
            if session is None or (self.session_path and self.session_path.samefile(source)):
                self._leave_session()
            if self.settings.no_session:
                # Comparing needs the tracker, and that needs somewhere to keep things.
                store = Store(stack.enter_context(tempfile.TemporaryDirectory()))
                parts = await self._assemble(store.new_session(self.settings.root), store, warnings)
                stack.callback(parts.close)
            else:
                parts = await self._open_session(warnings)
            if parts.path and parts.path.samefile(source):
                raise UsageError("a replay cannot be recorded into the session that it replays")
            policy = policy_for(self.settings, before_tool_call, has_sandbox=self._has_sandbox)
            outcome = await run_replay(parts, str(source), records, policy, self._stop, on_event)
        recorded_in = None if self.settings.no_session else outcome.session
        return replace(outcome, session=recorded_in, notices=warnings + outcome.notices)

    async def diff(self, *, utf8_only: bool = True) -> Outcome:
        """The session's net change, as a patch in `text`.

        A file that is not UTF-8 is written in git's binary form. With `utf8_only=False` its bytes
        stay in `text` as surrogates, for `text.encode(errors="surrogateescape")`.
        """
        from mini_agent.history.diff import diff_of_session

        async with self._alone():
            path = self._recorded_session()
            records = self._parts.session.notes if self._parts else read_records(path)
            notes = [record for record in records if isinstance(record, Note)]
            boundary = make_boundary(self.settings, path, self.store)
            diff = await diff_of_session(notes, boundary, self.store, utf8_only=utf8_only)
        return replace(outcomes.of_diff(diff), session=str(path))

    async def report(self) -> Outcome:
        """The session that `diff` would show, as one HTML page in `text`."""
        from mini_agent.report import report_of

        async with self._alone():
            path = self._recorded_session()
            boundary = make_boundary(self.settings, path, self.store)
            page = await report_of(path, boundary, self.store)
        return Outcome("complete", 0, page, session=str(path))

    async def undo(self) -> Outcome:
        """Take back the newest run that has not been undone."""
        return await self._restore(is_redo=False)

    async def redo(self) -> Outcome:
        """Take back the newest undo."""
        return await self._restore(is_redo=True)

    def start_over(self) -> None:
        """Leave this session. The next run starts a new one."""
        self._check_available()
        self._leave_session()

    async def _restore(self, *, is_redo: bool) -> Outcome:
        from mini_agent.history import timeline, undo

        async with self._alone():
            if self._has_failed_to_start:  # guard: undo-wrong-run
                raise HistoryError("the last run did not start, so there is nothing to take back")
            if self._parts:
                path = self._recorded_session()
            else:
                choose = timeline.next_to_redo if is_redo else timeline.next_to_undo
                named = self.settings.session_file
                path = timeline.session_for(choose, self.store, self.settings.root, named)
            with self._opened(path) as parts:
                assert parts.tracker is not None
                act = undo.redo_last_undo if is_redo else undo.undo_last_run
                restored = await act(parts.tracker)
        return replace(outcomes.of_restored(restored, is_redo=is_redo), session=str(path))

    async def _prepare(self, warnings: list[str]) -> tuple[Assembly, GivenFiles, ModelClient]:
        model = self.settings.model
        if self._client is None:
            _, model = key_and_model(model)
        elif model is None and isinstance(getattr(self._client, "model", None), str):
            model = self._client.model  # type: ignore[attr-defined]
        self.settings = replace(self.settings, model=model)
        if self.settings.cost_limit is not None:
            require_price(model)
        self._given = self._given or GivenFiles.of(self.settings)
        parts = await self._open_session(warnings)
        parts.settings = self.settings
        if self._client is None:
            self._client = await self._make_client()
        return parts, self._given, self._client

    async def _make_client(self) -> ModelClient:
        key, model = key_and_model(self.settings.model)
        # Imported last, since it takes longer than all the rest.
        from mini_agent.model_client import AnthropicModelClient

        client = AnthropicModelClient(
            api_key=key,
            model=model,
            max_output_tokens=self.settings.max_output_tokens,
            effort=self.settings.effort,
        )
        return await self._stack.enter_async_context(client)

    async def _open_session(self, warnings: list[str]) -> Assembly:
        if self._parts is None:
            self._parts = await self._assemble(self._session_for_run(), self.store, warnings)
        return self._parts

    async def _assemble(self, path: Path | None, store: Store, warnings: list[str]) -> Assembly:
        self.settings.check_protected_paths()
        parts = Assembly(self.settings, path, store, self._custom_tools)
        try:
            warnings += await self._verify_shell(parts)
        except BaseException:
            parts.close()
            raise
        warnings += warnings_at_start(parts.boundary, parts.session, self.settings)
        return parts

    async def _verify_shell(self, parts: Assembly) -> list[str]:
        if self.settings.allow_bash or self.settings.check:  # guard: no-sandbox
            await parts.toolset.shell.verify()
        elif self.settings.chat:
            try:
                await parts.toolset.shell.verify()
            except SandboxError as error:  # guard: no-sandbox
                self._has_sandbox = False
                return [f"Shell commands are off: {error}"]
        return []

    def _session_for_run(self) -> Path | None:
        """A run resumes only when it is asked to."""
        if self.settings.continue_:
            return self.store.latest(self.settings.root)
        if self.settings.no_session:
            return None
        return self.settings.session_file or self.store.new_session(self.settings.root)

    def _recorded_session(self) -> Path:
        if self._parts is None:
            return self.store.find(self.settings.root, self.settings.session_file)
        if self._parts.path is None:
            raise HistoryError("changes are not tracked under --no-session")
        return self._parts.path

    @contextmanager
    def _opened(self, path: Path) -> Iterator[Assembly]:
        """The open session; or else another, which is not left open for the next run to resume."""
        if self._parts is not None:
            yield self._parts
        else:
            with closing(Assembly(self.settings, path, self.store, ())) as parts:
                yield parts

    def _leave_session(self) -> None:
        self._close_session()
        self.settings = replace(self.settings, session=None, continue_=False)

    def _close_session(self) -> None:
        parts, self._parts = self._parts, None
        if parts:
            parts.close()

    @asynccontextmanager
    async def _starting(self, signal: asyncio.Event | Stop | None) -> AsyncIterator[list[str]]:
        """Around whatever leads to a run. Yields a list for the warnings."""
        async with self._alone():
            runs_before = self._runs_made
            self._has_failed_to_start = False
            try:
                self._refuse_vast_workspace()
                with Stop.on(signal) as self._stop:
                    yield []
            except BaseException:
                self._has_failed_to_start = self._runs_made <= runs_before
                raise
            finally:
                self._stop = Stop()

    @property
    def _runs_made(self) -> int:
        return len(self._parts.tracker.own_runs) if self._parts and self._parts.tracker else 0

    def _refuse_vast_workspace(self) -> None:
        is_vast = self.settings.root in ("/", *home_folders())
        if is_vast and not self._is_workspace_named:  # guard: vast-workspace
            raise UsageError(
                f"{self.settings.root} is your home folder or the root: change to a project's "
                "folder, or name it with --workspace if you mean it"
            )

    def _alone(self) -> asyncio.Lock:
        self._check_available()
        return self._busy

    def _check_available(self) -> None:
        if self._is_closed:  # guard: busy-host
            raise UsageError("this host is closed: make a new one")
        if self._busy.locked():  # guard: busy-host
            raise UsageError("this host is busy: a session does one thing at a time")
