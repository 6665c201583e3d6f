"""What surrounds every run: its opening and closing records, and the verdicts that come last."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache, partial

from mini_agent import __version__
from mini_agent.cli import describe_error
from mini_agent.errors import MiniAgentError, SandboxError, SessionError
from mini_agent.host import outcomes
from mini_agent.host.advice import advice_on, mend_for
from mini_agent.host.assembly import Assembly
from mini_agent.host.environment import api_key
from mini_agent.notes import Concern, RunEnded, RunStarted
from mini_agent.terminal.lines import first_of
from mini_agent.types import AgentEvent, OnEvent
from mini_agent.unattended.check import Check
from mini_agent.unattended.limits import MeteredClient, Stop
from mini_agent.unattended.prices import cost_of
from mini_agent.unattended.protected import ProtectedPaths
from mini_agent.unattended.report import Outcome


@asynccontextmanager
async def guarding_protected(
    parts: Assembly, check: Check | None, stop: Stop, outcome: Outcome
) -> AsyncIterator[None]:
    """A run that leaves a protected path changed is no success, with or without a check."""
    protected = check.protected if check else ProtectedPaths(parts.boundary, parts.session.notes)
    if not parts.can_pass_boundary and not protected.has_history:
        yield
        return
    async with protected.watching(parts.journal, stop.signal):
        yield
    outcomes.take_tampering(outcome, sorted(protected.left_changed))  # guard: changed-protected
    if protected.noticed:  # guard: rigged-check
        changed = first_of(protected.noticed)
        _warn(parts, outcome, [f"the run changed how the check runs: {changed}"])
    if parts.tracker and outcome.check and outcome.check.passed:
        from mini_agent.history.leaning import changed_outside_patch

        if unseen := changed_outside_patch(parts.session.notes):  # guard: leaning-pass
            names = first_of(unseen)
            _warn(parts, outcome, [f"the pass may lean on what the patch does not carry: {names}"])


@asynccontextmanager
async def recorded(
    parts: Assembly,
    opening: RunStarted,
    stop: Stop,
    on_event: OnEvent | None,
    meter: MeteredClient | None,
) -> AsyncIterator[Outcome]:
    """Open a run, and close it however the block ends. An error becomes part of the outcome."""
    opening = replace(opening, release=__version__)
    outcome = Outcome(session=str(parts.path) if parts.path else None, model=opening.model)
    started = time.monotonic()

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
            outcome.cost_usd = cache(partial(cost_of, meter.requests, opening.model))
        if parts.tracker:
            outcomes.take_changes(outcome, parts.tracker.run.summary())
        how_to_take = await _keep_commits(parts, outcome)
        outcome.notices += advice_on(
            outcome, parts.settings, is_replay=bool(opening.options["replay"])
        )
        outcome.duration_s = round(time.monotonic() - started, 3)
        _note_ending(parts, outcome, how_to_take)


async def _keep_commits(parts: Assembly, outcome: Outcome) -> list[str]:
    """Returns the commands that take them."""
    try:
        kept = await parts.toolset.sandbox.end_run()
    except (MiniAgentError, OSError) as error:  # guard: lost-commits
        _fail(outcome, SandboxError(f"the run's commits could not be kept: {error}"))
        return []
    if kept:
        outcome.commits = kept.bundle
        _warn(parts, outcome, kept.warnings)
        outcome.notices += kept.commands
    return kept.commands if kept else []


def _warn(parts: Assembly, outcome: Outcome, concerns: Iterable[str]) -> None:
    """Tell the user now, and whoever reviews the session later."""
    for concern in concerns:
        outcome.notices.append(concern)
        try:
            parts.journal.note(Concern(concern))
        except SessionError as error:
            _fail(outcome, error)


def _note_ending(parts: Assembly, outcome: Outcome, how_to_take: list[str]) -> None:
    ending = RunEnded(
        outcome.stop_reason,
        outcome.exit_code,
        outcome.turns,
        outcome.usage,
        outcome.error,
        error_kind=outcome.error_kind,
        duration_s=outcome.duration_s,
        commits=outcome.commits,
        how_to_take=how_to_take,
    )
    try:
        if parts.tracker:
            parts.tracker.end_run(ending)
        else:
            parts.journal.note(ending)
    except SessionError as error:  # guard: full-disk
        _fail(outcome, error)


def _fail(outcome: Outcome, error: Exception) -> None:
    outcome.fail(error, describe_error(error, api_key()) + mend_for(error))
