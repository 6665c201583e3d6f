"""One run, from its opening record to its closing one: a task, or a replay."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from mini_agent import __version__
from mini_agent.agent import run_agent
from mini_agent.cancellation import unless_signalled
from mini_agent.cli import describe_error, exit_code_for_stop_reason
from mini_agent.errors import MiniAgentError, SandboxError, SessionError
from mini_agent.host import outcomes
from mini_agent.host.advice import advice_on, mend_for
from mini_agent.host.assembly import Assembly
from mini_agent.host.environment import api_key
from mini_agent.host.options import OPTIONS
from mini_agent.host.settings import Settings
from mini_agent.notes import RunEnded, RunStarted
from mini_agent.session_format import Record
from mini_agent.types import AgentEvent, BeforeToolCall, ModelClient, OnEvent, UserMessage
from mini_agent.unattended.check import Check, CheckVerifier
from mini_agent.unattended.limits import MeteredClient, Stop
from mini_agent.unattended.protected import ProtectedPaths
from mini_agent.unattended.report import Outcome
from mini_agent.unattended.retry import RetryingClient
from mini_agent.unattended.verify import Reminder, Verifier, run_verified


async def run_task(
    parts: Assembly,
    task: UserMessage,
    client: ModelClient,
    policy: BeforeToolCall,
    stop: Stop,
    on_event: OnEvent | None,
) -> Outcome:
    settings = parts.settings
    system = parts.system_prompt()
    opening = RunStarted(
        task=task.content,
        model=settings.model,
        system=system,
        tools=[tool.spec for tool in parts.tools],
        same_tools=parts.has_used_tools,
        options=_audited(settings, replay=None),
    )
    parts.has_used_tools = True
    meter = MeteredClient(client, stop, settings.token_budget)
    check = parts.new_check()
    # Git comes first, since a check would be judging the wrong files in the middle of a bisect.
    verifiers: list[Verifier] = [Reminder(parts.toolset.sandbox.loose_ends)]
    if check:
        verifiers.append(CheckVerifier(check, parts.tracker))
    loop = partial(
        run_agent,
        client=RetryingClient(meter, settings.retries),
        tools=parts.tools,
        system=system,
        signal=stop.signal,
        before_tool_call=policy,
        session=parts.journal,
        context_chars=settings.context_chars,
    )
    async with (
        _recorded(parts, opening, stop, on_event, meter) as outcome,
        _guarding_protected(parts, check, stop, outcome),
    ):
        stop_reason = await run_verified(
            loop,
            verifiers,
            user=task,
            max_turns=settings.turn_limit,
            journal=parts.journal,
            signal=stop.signal,
        )
        outcome.end(stop_reason, exit_code_for_stop_reason(stop_reason))
        if stop_reason == "max_turns" and outcome.check:  # guard: false-done
            outcome.end("check_failed", outcomes.NOT_VERIFIED_EXIT_CODE)
    return outcome


async def run_replay(
    parts: Assembly,
    source: str,
    records: Iterable[Record],
    policy: BeforeToolCall,
    stop: Stop,
    on_event: OnEvent | None,
) -> Outcome:
    from mini_agent.history.player import replay

    tracker = parts.tracker
    assert tracker is not None
    check = parts.new_check()

    async def run_check() -> None:
        if check:
            await unless_signalled(check.run(parts.journal, tracker), stop.signal)

    options = _audited(parts.settings, replay=source)
    opening = RunStarted(task=f"replay of {source}", options=options)
    async with (
        _recorded(parts, opening, stop, on_event, meter=None) as outcome,
        _guarding_protected(parts, check, stop, outcome),
    ):
        played = await replay(
            records,
            tracker=tracker,
            tools=parts.new_tools,
            before_tool_call=policy,
            signal=stop.signal,
            on_event=parts.journal.observer,
            check=run_check if check else None,
        )
        if not stop.signal.is_set() and not played.ends_with_check:
            await run_check()
        outcomes.take_replay(outcome, played, stop=stop)
    return outcome


@asynccontextmanager
async def _guarding_protected(
    parts: Assembly, check: Check | None, stop: Stop, outcome: Outcome
) -> AsyncIterator[None]:
    """A run that leaves a protected path changed is no success, with or without a check."""
    protected = check.protected if check else ProtectedPaths(parts.boundary, parts.session.notes)
    if not parts.can_pass_boundary and not protected.left_changed:
        yield
        return
    async with protected.watching(parts.journal, stop.signal):
        yield
    outcomes.take_tampering(outcome, sorted(protected.left_changed))  # guard: changed-protected


@asynccontextmanager
async def _recorded(
    parts: Assembly,
    opening: RunStarted,
    stop: Stop,
    on_event: OnEvent | None,
    meter: MeteredClient | None,
) -> AsyncIterator[Outcome]:
    """Open a run, and close it however the block ends. An error becomes part of the outcome."""
    opening = replace(opening, release=__version__)
    outcome = Outcome(session=str(parts.path) if parts.path else None)

    def observe(event: AgentEvent) -> None:
        outcomes.take_event(outcome, event)
        if on_event:
            on_event(event)

    parts.start_run()
    if parts.tracker:
        await parts.tracker.start_run(opening.task, opening)
    else:
        parts.journal.note(opening)
    try:
        with parts.journal.observed_by(observe), stop.after(parts.settings.time_limit):
            yield outcome
    except Exception as error:
        _fail(outcome, error)
    except asyncio.CancelledError:  # guard: cancelled-run
        outcome.end(stop.reason, stop.exit_code)
        raise
    finally:
        if outcome.stop_reason == "aborted":
            outcome.end(stop.reason, stop.exit_code)
        if meter:
            outcome.usage = meter.usage
            outcome.turns = meter.turns
        if parts.tracker:
            outcomes.take_changes(outcome, parts.tracker.run.summary())
        await _keep_commits(parts, outcome)
        outcome.notices += advice_on(
            outcome, parts.settings, is_replay=bool(opening.options["replay"])
        )
        _note_ending(parts, outcome)


async def _keep_commits(parts: Assembly, outcome: Outcome) -> None:
    try:
        kept = await parts.toolset.sandbox.end_run()
    except (MiniAgentError, OSError) as error:  # guard: lost-commits
        _fail(outcome, SandboxError(f"the run's commits could not be kept: {error}"))
        return
    if kept:
        outcome.commits = kept.bundle
        outcome.notices += kept.notices


def _note_ending(parts: Assembly, outcome: Outcome) -> None:
    ending = RunEnded(
        outcome.stop_reason,
        outcome.exit_code,
        outcome.turns,
        outcome.usage,
        outcome.error,
        outcome.commits,
    )
    try:
        if parts.tracker:
            parts.tracker.end_run(ending)
        else:
            parts.journal.note(ending)
    except SessionError as error:  # guard: full-disk
        _fail(outcome, error)


def _fail(outcome: Outcome, error: Exception) -> None:
    outcome.end("error", 1)
    if outcome.error is None:
        outcome.error = describe_error(error, api_key()) + mend_for(error)


def _audited(settings: Settings, replay: str | None) -> dict[str, object]:
    options = {name.rstrip("_"): getattr(settings, name) for name in OPTIONS}
    return options | {"max_turns": settings.turn_limit, "replay": replay}
