"""One run, from its opening record to its closing one, with every layer in place."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import partial

from mini_agent import __version__
from mini_agent.agent import run_agent
from mini_agent.cancellation import unless_signalled
from mini_agent.cli import describe_error, exit_code_for_stop_reason
from mini_agent.command.advice import advice_on, mend_for
from mini_agent.command.options import DEFAULTS
from mini_agent.command.settings import api_key
from mini_agent.command.workbench import Workbench
from mini_agent.errors import SessionError
from mini_agent.history import replay
from mini_agent.prompt import SHELL_CONFINED, SHELL_OFF, system_prompt
from mini_agent.session_format import Record
from mini_agent.text import map_json
from mini_agent.types import (
    ApprovalDecided,
    AssistantMessage,
    BeforeToolCall,
    MessageRecorded,
    ModelClient,
    TextEvent,
    UserMessage,
)
from mini_agent.unattended import (
    Check,
    CheckResult,
    MeteredClient,
    Outcome,
    Retrying,
    RetryingClient,
    Stop,
    run_checked,
)
from mini_agent.unattended.report import Denial

NOT_VERIFIED_EXIT_CODE = 3
_CLOSING_FIELDS = ("stop_reason", "exit_code", "turns", "usage", "error")
_AUDITED_OPTIONS = (*DEFAULTS, "chat", "replay")


class Run:
    """Whatever goes wrong once it has started becomes part of its `Outcome`."""

    def __init__(
        self, bench: Workbench, stop: Stop, policy: BeforeToolCall, show: Callable[[object], None]
    ) -> None:
        self._bench = bench
        self._options = bench.options
        self._stop = stop
        self._policy = policy
        self._show = show
        self._outcome = Outcome(session=str(bench.path) if bench.path else None)

    async def task(self, task: UserMessage, client: ModelClient) -> Outcome:
        bench, options = self._bench, self._options
        meter = MeteredClient(client, self._stop, options.token_budget)
        async with self._recorded(meter):
            system = bench.redact(system_prompt(bench.boundary, *self._facts()))
            # The tools remember what the model has read, and in a chat the model does too.
            same_tools = bool(bench.tools)
            if not same_tools:
                bench.tools = bench.new_tools()
            specs = [asdict(tool.spec) for tool in bench.tools]
            await self._start(
                task.content, model=options.model, system=system, tools=specs, same_tools=same_tools
            )
            check = self._check()
            run = partial(run_checked, check=check) if check else run_agent
            result = await run(
                client=RetryingClient(meter, options.retries, self._observe),
                tools=bench.tracker.track(bench.tools) if bench.tracker else bench.tools,
                user=task,
                system=system,
                max_turns=options.max_turns,
                signal=self._stop.signal,
                before_tool_call=self._policy,
                session=bench.session,
                context_chars=options.context_chars,
                on_event=self._observe_loop,
            )
            self._outcome.end(result.stop_reason, exit_code_for_stop_reason(result.stop_reason))
            if result.stop_reason == "max_turns" and self._outcome.check:  # guard: false-done
                self._outcome.end("check_failed", NOT_VERIFIED_EXIT_CODE)
        return self._outcome

    async def replay(self, records: Iterable[Record]) -> Outcome:
        bench, outcome, signal = self._bench, self._outcome, self._stop.signal
        assert bench.tracker is not None
        async with self._recorded(None):
            await self._start(f"replay of {self._options.replay}")
            check = self._check()
            run_check = (
                (lambda: unless_signalled(check.run(bench.session), signal)) if check else None
            )
            if check:
                await check.protected.take_baseline()
            played = await replay(
                records,
                tracker=bench.tracker,
                tools=bench.new_tools,
                session=bench.session,
                before_tool_call=self._policy,
                signal=signal,
                on_event=self._observe,
                check=run_check,
            )
            if run_check and not signal.is_set() and not played.ends_with_check:
                await run_check()
            outcome.turns = played.turns
            outcome.notices += played.remarks
            outcome.text = f"The replay matched its record in all {played.calls} call(s)."
            if played.difference:  # guard: replay-differs
                outcome.text = f"The replay diverged: {played.difference}"
                outcome.end("diverged", NOT_VERIFIED_EXIT_CODE)
            elif signal.is_set():
                outcome.text = ""
                outcome.end("aborted", self._stop.exit_code)
            elif outcome.check and not outcome.check.passed:
                outcome.end("check_failed", NOT_VERIFIED_EXIT_CODE)
            else:
                outcome.end("complete", 0)
        return outcome

    async def _start(self, task: str, **facts: object) -> None:
        bench = self._bench
        if bench.tracker:
            facts["options"] = {name: getattr(self._options, name) for name in _AUDITED_OPTIONS}
            facts = {name: map_json(fact, bench.redact) for name, fact in facts.items()}
            bench.tracker.on_change = self._observe
            await bench.tracker.start_run(bench.redact(task), release=__version__, **facts)

    @asynccontextmanager
    async def _recorded(self, meter: MeteredClient | None) -> AsyncIterator[None]:
        outcome = self._outcome
        try:
            with self._stop.after(self._options.time_limit):
                yield
        except Exception as error:
            self._fail(error)
        if outcome.stop_reason == "aborted":
            outcome.end(self._stop.reason, self._stop.exit_code)
        if meter:
            outcome.usage, outcome.turns = meter.usage, meter.turns
        if tracker := self._bench.tracker:
            outcome.files_changed = [change.path for change in tracker.net_changes()]
            outcome.not_covered = tracker.not_covered()
        outcome.notices += advice_on(outcome, self._options)
        ending = asdict(outcome)
        try:
            self._bench.session.note("run_end", **{name: ending[name] for name in _CLOSING_FIELDS})
        except SessionError as error:  # guard: full-disk
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._outcome.end("error", 1)
        message = describe_error(error, api_key())
        self._outcome.error = self._outcome.error or message + mend_for(error)

    def _observe_loop(self, event: object) -> None:
        # The retrying client has shown the text already, as it streamed.
        if not isinstance(event, TextEvent):
            self._observe(event)

    def _observe(self, event: object) -> None:
        outcome = self._outcome
        match event:
            case MessageRecorded(AssistantMessage(content)):
                outcome.text = content
            case ApprovalDecided(call, approval) if not approval.allowed:
                outcome.denied.append(Denial(call.id, call.name, call.input, approval.reason))
            case CheckResult():
                outcome.check = event
            case Retrying():
                self._bench.session.note("retry", **asdict(event))
        self._show(event)

    def _check(self) -> Check | None:
        bench, options = self._bench, self._options
        if not options.check:
            return None
        runner = bench.tracker.track_runner(bench.runner) if bench.tracker else bench.runner
        return Check(
            options.check,
            runner,
            bench.boundary,
            timeout=options.check_timeout,
            earlier=bench.record.notes,
            on_event=self._observe,
        )

    def _facts(self) -> list[str]:
        options, facts = self._options, []
        if not options.allow_bash and not options.chat:
            facts.append(SHELL_OFF)
        elif not options.no_sandbox:
            facts.append(
                SHELL_CONFINED + ("" if options.allow_network else " There is no network.")
            )
        if options.check:
            facts.append(f"When you finish, the host runs `{options.check}`, which must pass.")
        return facts
