"""`Host`: the one way to run. The command, the chat and a Python program all go through it.

One rule says how things fail. Whatever is refused before anything is done raises a
`MiniAgentError`. Whatever goes wrong after that is part of the `Outcome`, with its exit code.
"""

import asyncio
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from mini_agent.approval import allow_all, deny_bash_by_default, is_shell
from mini_agent.errors import HistoryError, SandboxError, UsageError
from mini_agent.history.store import Store
from mini_agent.host import outcomes
from mini_agent.host.advice import warnings_at_start
from mini_agent.host.assembly import Assembly, make_boundary
from mini_agent.host.environment import key_and_model
from mini_agent.host.running import run_replay, run_task
from mini_agent.host.settings import Settings
from mini_agent.session import read_records
from mini_agent.types import (
    Approval,
    BeforeToolCall,
    Message,
    ModelClient,
    Note,
    OnEvent,
    Tool,
    ToolCall,
    UserMessage,
)
from mini_agent.unattended.limits import Stop
from mini_agent.unattended.report import Outcome
from mini_agent.workspace.boundary import StrPath, home_folders


class Host:
    """Runs tasks in one workspace, and records them in one session. Use it with `async with`.

    `tools` are added to the five built-in ones. Without a `client`, the host makes one from the
    environment's key and model when it is first needed. Diff, undo and replay need neither.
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
        if len({tool.spec.name for tool in tools}) < len(tools):
            raise UsageError("two tools have the same name")
        self._is_workspace_named = settings.workspace is not None
        # Paths are fixed now, in case the program changes its folder later.
        self.settings = replace(settings, workspace=settings.root, session=settings.session_file)
        self.store = store or Store()
        self._custom_tools = list(tools)
        self._client = client
        self._parts: Assembly | None = None
        self._has_sandbox = True
        self._is_busy = False
        self._was_asked_to_run = False
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        async with self._stack:
            self._close_session()

    async def prepare(self) -> list[str]:
        """Get ready to run, and return the warnings. `run` does this if it has not been done.

        Raises `MiniAgentError` for a missing key, sandbox or session.
        """
        if self._client is not None:
            return await self._open_session()
        key, model = key_and_model(self.settings.model)
        self.settings = replace(self.settings, model=model)
        warnings = await self._open_session()
        # Imported last, since it takes longer than all the rest.
        from mini_agent.model_client import AnthropicModelClient

        client = AnthropicModelClient(
            api_key=key, model=model, max_output_tokens=self.settings.max_output_tokens
        )
        self._client = await self._stack.enter_async_context(client)
        return warnings

    async def run(
        self,
        task: str | UserMessage,
        *,
        on_event: OnEvent | None = None,
        before_tool_call: BeforeToolCall | None = None,
        signal: asyncio.Event | Stop | None = None,
    ) -> Outcome:
        """Work on `task`, after whatever the session holds already.

        `before_tool_call` is asked about each call that the settings allow. If it raises, the
        call is denied. If `on_event` raises, the run fails. Setting `signal` stops the run.
        """
        self._was_asked_to_run = True
        task = UserMessage(task) if isinstance(task, str) else task
        if not task.content.strip():  # guard: blank-task
            raise UsageError("the task is blank")
        with self._alone(), Stop.on(signal) as stop:
            warnings = await self.prepare()
            assert self._parts is not None
            assert self._client is not None
            policy = self._policy(before_tool_call)
            outcome = await run_task(self._parts, task, self._client, policy, stop, on_event)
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

        Without `session`, play the one that `diff` would show, and record that in a new one.
        """
        source = Path(session) if session else self._recorded_session()
        if self.settings.no_session:
            # Comparing needs the tracker, and that needs somewhere to keep things.
            self._refuse_vast_workspace()
            with tempfile.TemporaryDirectory() as folder:
                tracked = replace(self.settings, no_session=False)
                async with Host(tracked, tools=self._custom_tools, store=Store(folder)) as host:
                    outcome = await host.replay(
                        source, on_event=on_event, before_tool_call=before_tool_call, signal=signal
                    )
            return replace(outcome, session=None)
        if session is None:
            self.start_over()
        with self._alone(), Stop.on(signal) as stop:
            records = list(read_records(source))
            warnings = await self._open_session()
            assert self._parts is not None
            if source.samefile(self._recorded_session()):
                raise UsageError("a replay cannot be recorded into the session that it replays")
            policy = self._policy(before_tool_call)
            outcome = await run_replay(self._parts, str(source), records, policy, stop, on_event)
        outcome.notices[:0] = warnings
        return outcome

    async def diff(self, *, utf8_only: bool = True) -> Outcome:
        """The session's net change, as a patch in `text`. Before a run, the latest session's.

        A file that is not UTF-8 is written in git's binary form. With `utf8_only=False` its bytes
        stay in `text` as surrogates, for `text.encode(errors="surrogateescape")`.
        """
        from mini_agent.history.diff import diff_of_session

        with self._alone():
            path = self._recorded_session()
            records = self._parts.session.notes if self._parts else read_records(path)
            notes = [record for record in records if isinstance(record, Note)]
            boundary = make_boundary(self.settings, path)
            diff = await diff_of_session(notes, boundary, self.store, utf8_only=utf8_only)
        return replace(outcomes.of_diff(diff), session=str(path))

    async def undo(self) -> Outcome:
        """Take back the session's last run. Before a run, the latest session's."""
        from mini_agent.history.undo import undo_last_run

        with self._alone():
            path = self._recorded_session()
            with self._opened(path) as parts:
                assert parts.tracker is not None
                undone = await undo_last_run(parts.tracker)
        return replace(outcomes.of_undo(undone, self.settings.root), session=str(path))

    def start_over(self) -> None:
        """Leave this session. The next run starts a new one."""
        with self._alone():
            self._close_session()
            self.settings = replace(self.settings, session=None, continue_=False)

    @property
    def session_path(self) -> Path | None:
        """The file that runs are being recorded in, once one is open."""
        return self._parts.path if self._parts else None

    @property
    def messages(self) -> Sequence[Message]:
        """The open session's history."""
        return self._parts.session.messages if self._parts else ()

    async def _open_session(self) -> list[str]:
        if self._parts is not None:
            return []
        self._refuse_vast_workspace()
        parts = Assembly(self.settings, self._session_for_run(), self._custom_tools)
        warnings = await self._verify_shell(parts)
        parts.open(self.store)
        self._parts = parts
        return warnings + warnings_at_start(parts.boundary, parts.session)

    def _close_session(self) -> None:
        parts, self._parts = self._parts, None
        if parts:
            parts.close()

    def _refuse_vast_workspace(self) -> None:
        is_vast = self.settings.root in ("/", *home_folders())
        if is_vast and not self._is_workspace_named:  # guard: vast-workspace
            raise UsageError(
                f"{self.settings.root} is your home folder or the root: change to a project's "
                "folder, or name it with --workspace if you mean it"
            )

    def _session_for_run(self) -> Path | None:
        """A run resumes only when it is asked to."""
        if self.settings.continue_:
            return self.store.latest(self.settings.root)
        if self.settings.no_session:
            return None
        return self.settings.session_file or self.store.new_session(self.settings.root)

    def _recorded_session(self) -> Path:
        # An undo after a run that could not start must not take back someone's earlier run.
        if self._parts is None and self._was_asked_to_run:  # guard: undo-wrong-run
            raise HistoryError("no run has started in this session")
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
            return
        with closing(Assembly(self.settings, path, ())) as parts:
            parts.open(self.store)
            yield parts

    async def _verify_shell(self, parts: Assembly) -> list[str]:
        if self.settings.allow_bash or self.settings.check:  # guard: no-sandbox
            await parts.runner.verify()
        elif self.settings.chat:
            try:
                await parts.runner.verify()
            except SandboxError as error:  # guard: no-sandbox
                self._has_sandbox = False
                return [f"Shell commands are off: {error}"]
        return []

    def _policy(self, hook: BeforeToolCall | None) -> BeforeToolCall:
        """The settings say what may run at all, and a hook can only allow less."""
        if hook is None:
            return allow_all if self.settings.allow_bash else deny_bash_by_default

        async def policy(call: ToolCall) -> Approval:
            if is_shell(call.name) and not self.settings.offers_shell:  # guard: shell-unasked
                return await deny_bash_by_default(call)
            if is_shell(call.name) and not self._has_sandbox:
                return Approval(
                    False, "there is no sandbox here, and the user did not pass --no-sandbox"
                )
            return await hook(call)

        return policy

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if self._is_busy:  # guard: busy-host
            raise UsageError("this host is busy: a session does one thing at a time")
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False
