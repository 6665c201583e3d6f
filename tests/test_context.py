import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent import (
    AssistantMessage,
    MiniAgentError,
    ModelRequest,
    ToolCall,
    ToolMessage,
    UserMessage,
    run_agent,
    trim_context,
    workspace_tools,
)
from mini_agent.context import LEFT_OUT, ContextWindow
from mini_agent.model_client.request import RequestEncoder
from mini_agent.testing import FakeClient
from tests.support.fakes import assert_sendable, results, turn
from tests.support.server import read

TASK = UserMessage("the task")
NOTICE = UserMessage(LEFT_OUT, from_host=True)


def step(name, *sizes):
    calls = tuple(ToolCall(f"{name}_{n}", "t", {}) for n in range(len(sizes)))
    answers = (ToolMessage(c.id, "r" * size) for c, size in zip(calls, sizes, strict=True))
    return [AssistantMessage("", calls), *answers]


def length(messages):
    return sum(len(message.content) for message in messages)


def test_what_fits_is_left_alone():
    messages = [TASK, *step("a", 10, 10)]
    assert (trim_context(messages, 100), trim_context([], 1)) == (messages, [])


def test_the_oldest_steps_go_whole_and_the_task_stays():
    messages = [TASK, *step("a", 100, 100), *step("b", 50, 50), *step("c", 100)]
    assert trim_context(messages, 330) == [TASK, *step("b", 50, 50), *step("c", 100)]


def test_a_host_message_is_not_the_task():
    note = UserMessage("the check failed", from_host=True)
    assert trim_context([TASK, *step("a", 500), note, *step("b", 9)], 99) == [
        TASK,
        note,
        *step("b", 9),
    ]


def test_what_is_kept_of_an_earlier_run_keeps_its_own_task():
    earlier = UserMessage("earlier")
    messages = [earlier, *step("a", 500), *step("b", 10), TASK]
    assert trim_context(messages, 100) == [earlier, *step("b", 10), TASK]


def test_provider_data_counts():
    thoughtful = AssistantMessage("hm", provider_data={"thinking": "x" * 500})
    assert trim_context([UserMessage("earlier"), thoughtful, TASK], 100) == [TASK]


@pytest.mark.threat("budget-too-small")
@pytest.mark.parametrize("messages", [[TASK], [TASK, *step("a", 500)]])
def test_a_budget_that_cannot_hold_the_task_raises(messages):
    with pytest.raises(MiniAgentError, match="smallest consistent"):
        trim_context(messages, 1)
    with pytest.raises(MiniAgentError, match="smallest consistent"):
        ContextWindow(1).view(messages)


@pytest.mark.threat("oversized-results")
def test_many_large_results_are_shortened_and_small_ones_are_not():
    kept = trim_context([TASK, *step("a", 50_000, 20, 50_000)], 1000)
    assert 950 < length(kept) <= 1000
    assert ["Shortened" in result.content for result in results(kept)] == [True, False, True]


def test_the_newest_step_may_use_the_whole_budget():
    messages = [TASK, *step("a", 100), *step("b", 800)]
    assert trim_context(messages, 1000, target=500) == [TASK, *step("b", 800)]


@pytest.mark.threat("silent-trim")
def test_the_model_is_told_where_the_gap_is():
    history = [TASK, *step("a", 600), *step("b", 600)]
    assert ContextWindow(1000).view(history) == [TASK, NOTICE, *step("b", 600)]
    task = UserMessage("t" * 600)
    assert ContextWindow(1000).view([*history, task]) == [NOTICE, task]


def test_an_earlier_overflow_does_not_stop_a_later_run():
    history = [UserMessage("x" * 5000), *step("a", 10), TASK]
    assert ContextWindow(1000).view(history) == [NOTICE, TASK]


@given(
    st.lists(
        st.sampled_from(["task", "host"]) | st.lists(st.integers(0, 3000), max_size=4), max_size=40
    ),
    st.integers(600, 8000),
)
def test_every_view_is_valid_and_the_same_after_a_resume(plan, budget):
    history, task, window = [TASK], TASK, ContextWindow(budget)
    for number, item in enumerate(plan):
        if isinstance(item, list):
            history += step(f"s{number}", *item) if item else [AssistantMessage("done")]
        else:
            history.append(UserMessage(f"{item} {number}", from_host=item == "host"))
            task = history[-1] if item == "task" else task
        if history[-1].role != "assistant":
            view = window.view(history)
            assert task in view
            assert length(view) <= budget
            assert view == ContextWindow(budget).view(history)
            assert_sendable(view)


async def test_a_long_run_repeats_nearly_all_of_each_prefix(workspace):
    for number in range(200):
        (workspace / f"{number}.txt").write_text(f"{number:063}\n" * 64)
    client = FakeClient([*(turn(read(f"{number}.txt")) for number in range(200)), turn("done")])
    result = await run_agent(
        client=client,
        tools=workspace_tools(workspace),
        user="task",
        max_turns=300,
        context_chars=400_000,
    )
    encoder, previous, repeated, total = RequestEncoder("m", 1), b"", 0, 0
    for request in client.requests:
        body = encoder.encode(ModelRequest("", request.messages))[0].removesuffix(b"]}")
        repeated += len(previous) * body.startswith(previous)
        total, previous = total + len(body), body
        assert request.messages[0].content == "task"
    assert NOTICE in client.requests[-1].messages
    assert repeated / total >= 0.95
    assert len(result.messages) == 402


def test_go_on_does_not_push_out_the_task_that_it_continues():
    history = [TASK]
    for number in range(6):
        history += [*step(f"s{number}", 9000), UserMessage(f"go on {number}")]
    notice = ContextWindow(10_000).view([*history, *step("last", 9000)])[0].content
    assert notice.endswith(":\n- the task\n- go on 2\n- go on 3\n- go on 4")


def test_shortened_results_leave_room_for_the_next_steps():
    history = [TASK, *step("a", *[5000] * 9), *step("b", 10)]
    assert len(results(ContextWindow(10_000).view(history))) == 10


def test_arguments_count_as_characters_not_bytes():
    reply = AssistantMessage("", (ToolCall("a", "t", {"text": "語" * 800}),))
    assert len(trim_context([TASK, reply, ToolMessage("a", "ok")], 1000)) == 3
