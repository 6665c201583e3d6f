"""One run: a task, or a replay."""

from collections.abc import Callable, Iterable
from functools import partial

from mini_agent.agent import run_agent
from mini_agent.cancellation import unless_signalled
from mini_agent.cli import exit_code_for_stop_reason
from mini_agent.host import outcomes
from mini_agent.host.assembly import Assembly
from mini_agent.host.closing import guarding_protected, recorded
from mini_agent.host.given_files import GivenFiles
from mini_agent.host.options import OPTIONS
from mini_agent.host.settings import Settings
from mini_agent.notes import RunStarted
from mini_agent.session_format import Record
from mini_agent.types import BeforeToolCall, ModelClient, OnEvent, UserMessage
from mini_agent.unattended.check import CheckVerifier
from mini_agent.unattended.fitting import FittingClient
from mini_agent.unattended.limits import MeteredClient, Stop
from mini_agent.unattended.report import Outcome
from mini_agent.unattended.retry import RetryingClient
from mini_agent.unattended.turns import Countdown
from mini_agent.unattended.verify import Reminder, Verifier, run_verified


async def run_task(
    parts: Assembly,
    task: UserMessage,
    given: GivenFiles,
    client: ModelClient,
    policy: BeforeToolCall,
    stop: Stop,
    on_event: OnEvent | None,
    remarks: Callable[[], Iterable[str]],
) -> Outcome:
    settings = parts.settings
    system = parts.system_prompt(given)
    opening = RunStarted(
        task=task.content,
        model=settings.model,
        system=system,
        tools=[tool.spec for tool in parts.tools],
        same_tools=parts.has_used_tools,
        options=_audited(settings, replay=None),
    )
    parts.has_used_tools = True
    meter = MeteredClient(
        client, stop, settings.token_budget, cost_limit=settings.cost_limit, model=settings.model
    )
    check = parts.new_check()
    # Git comes first, since a check would be judging the wrong files in the middle of a bisect.
    verifiers: list[Verifier] = [Reminder(parts.toolset.sandbox.loose_ends)]
    answer = None
    if given.schema:
        from mini_agent.unattended.schema import SchemaVerifier

        answer = SchemaVerifier(given.schema)
        verifiers.append(answer)
    # The check comes last, so that what it has passed are the final files.
    if check:
        verifiers.append(CheckVerifier(check, parts.tracker))

    countdown = Countdown(parts.session.messages)

    def before_turn(turns_left: int) -> list[UserMessage]:
        said = [UserMessage(text, is_remark=True) for text in remarks() if text.strip()]
        return said + countdown.notices(turns_left)

    loop = partial(
        run_agent,
        client=FittingClient(RetryingClient(meter, settings.retries), parts.budget),
        tools=parts.tools,
        system=system,
        signal=stop.signal,
        before_tool_call=policy,
        session=parts.journal,
        before_turn=before_turn,
    )
    async with (
        recorded(parts, opening, stop, on_event, meter) as outcome,
        guarding_protected(parts, check, stop, outcome),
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
        if stop_reason == "max_turns" and answer and answer.has_objected:  # guard: unfit-answer
            outcome.end("schema_failed", outcomes.NOT_VERIFIED_EXIT_CODE)
        is_early_report = countdown.says_unfinished(outcome.text)
        if stop_reason == "complete" and is_early_report:  # guard: hurried-report
            outcome.end("max_turns", exit_code_for_stop_reason("max_turns"))
    if answer and outcome.exit_code == 0:
        outcome.text, outcome.answer = answer.text, answer.answer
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
        recorded(parts, opening, stop, on_event, meter=None) as outcome,
        guarding_protected(parts, check, stop, outcome),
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


def _audited(settings: Settings, replay: str | None) -> dict[str, object]:
    options = {name.rstrip("_"): getattr(settings, name) for name in OPTIONS}
    return options | {"max_turns": settings.turn_limit, "replay": replay}
