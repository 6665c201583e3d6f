"""From complete options to an outcome. Whatever can be refused is, before anything is recorded."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from mini_agent.approval import allow_all, deny_bash_by_default
from mini_agent.command import actions
from mini_agent.command.process import Signals, imports_are_done
from mini_agent.command.runs import Run
from mini_agent.command.settings import api_key, read_task
from mini_agent.command.streams import Streams
from mini_agent.command.workbench import Workbench, session_for_run
from mini_agent.errors import UsageError
from mini_agent.history import Store
from mini_agent.session import read_records
from mini_agent.terminal.lines import Line, is_terminal
from mini_agent.types import UserMessage
from mini_agent.unattended import Outcome, Stop


class Command:
    def __init__(self, options: Namespace, streams: Streams, signals: Signals) -> None:
        self._options = options
        self._streams = streams
        self._signals = signals
        self._store = Store()

    async def execute(self) -> Outcome:
        options, store, streams = self._options, self._store, self._streams
        if options.action in ("task", "chat"):
            return await self._with_model()
        imports_are_done()
        match options.action:
            case "sessions":
                return actions.list_sessions(options, store, streams)
            case "show":
                return actions.show(options, store, streams)
            case "prune":
                return actions.prune(options, store)
            case "diff":
                return await actions.print_diff(options, store, streams)
            case "undo":
                path = actions.existing_session(options, store)
                with Workbench(options, path, store, streams.redact) as bench:
                    return await actions.undo(bench)
        return await self._replay()

    async def _with_model(self) -> Outcome:
        options = self._options
        has_terminal = is_terminal(sys.stdin) and is_terminal(sys.stdout)
        if options.chat and not has_terminal:  # guard: chat-without-terminal
            raise UsageError("--chat needs a terminal on standard input and output")
        needed = {"ANTHROPIC_API_KEY": api_key(), "ANTHROPIC_MODEL (or --model)": options.model}
        missing = [name for name, value in needed.items() if not value]
        if missing:  # guard: missing-setting
            raise UsageError(f"{' and '.join(missing)} must be set")
        task = read_task(options.words)
        if "-" in options.words and not task.strip():  # guard: blank-task
            raise UsageError("standard input was empty, so there is no task")

        async with self._open(self._store, session_for_run(options, self._store)) as bench:
            from mini_agent.model_client import AnthropicModelClient

            async with AnthropicModelClient(
                api_key=api_key(),
                model=options.model,
                max_output_tokens=options.max_output_tokens,
            ) as client:
                imports_are_done()
                if options.chat:
                    from mini_agent.command.chatting import chat

                    return await chat(bench, client, task, self._signals)
                async with self._running(bench) as run:
                    return await run.task(
                        _opening(task, is_resumed=bool(bench.record.messages)), client
                    )

    async def _replay(self) -> Outcome:
        options = self._options
        records = list(read_records(options.replay))
        with ExitStack() as stack:
            store, path = self._store, session_for_run(options, self._store)
            is_unrecorded = path is None
            if path is None:
                # Comparing needs the tracker, and that needs somewhere to keep things.
                store = Store(stack.enter_context(tempfile.TemporaryDirectory()))
                path = store.new_session(options.workspace)
            if path.resolve() == Path(options.replay).resolve():
                raise UsageError("a replay cannot be recorded into the session that it replays")
            async with self._open(store, path) as bench, self._running(bench) as run:
                outcome = await run.replay(records)
        outcome.session = None if is_unrecorded else outcome.session
        return outcome

    @asynccontextmanager
    async def _open(self, store: Store, path: Path | None) -> AsyncIterator[Workbench]:
        bench = Workbench(self._options, path, store, self._streams.redact)
        if self._options.allow_bash or self._options.check:  # guard: no-sandbox
            await bench.verify_sandbox()
        with bench:
            self._streams.tell(
                *(Line(f"mini-agent: {text}", "yellow") for text in bench.warnings())
            )
            yield bench

    @asynccontextmanager
    async def _running(self, bench: Workbench) -> AsyncIterator[Run]:
        stop = Stop()
        self._signals.send_to_loop(stop.by_signal)  # guard: signal-mid-run
        policy = allow_all if self._options.allow_bash else deny_bash_by_default
        async with self._streams.watching(stop, self._options) as observe:
            yield Run(bench, stop, policy, observe)


def _opening(task: str, *, is_resumed: bool) -> UserMessage:
    if task.strip():
        return UserMessage(task)
    if is_resumed:
        return UserMessage("Go on with the task from where you stopped.", from_host=True)
    return UserMessage("Describe the workspace.")
