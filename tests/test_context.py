import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent import (
    AssistantMessage,
    Image,
    MiniAgentError,
    ModelRequest,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
    run_agent,
    trim_context,
    workspace_tools,
)
from mini_agent.context import LEFT_OUT, ContextWindow
from mini_agent.model_client.request import RequestEncoder
from mini_agent.testing import FakeClient
from tests.support.fakes import FunctionTool, assert_sendable, results, turn
from tests.support.server import call, read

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
    assert 900 < length(kept) <= 1000
    assert ["Shortened" in result.content for result in results(kept)] == [True, False, True]


def test_the_newest_step_may_use_the_whole_budget():
    messages = [TASK, *step("a", 100), *step("b", 800)]
    assert trim_context(messages, 1000, target=500) == [TASK, *step("b", 800)]


@pytest.mark.threat("silent-trim")
def test_the_model_is_told_where_the_gap_is():
    history = [TASK, AssistantMessage("a" * 900), *step("b", 600)]
    assert ContextWindow(1000).view(history) == [TASK, NOTICE, *step("b", 600)]
    task = UserMessage("t" * 900)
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
        is_asked = number + 1 == len(plan) or isinstance(plan[number + 1], list)
        if history[-1].role != "assistant" and is_asked:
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
    encoder, previous, repeated, total = RequestEncoder("m"), b"", 0, 0
    for request in client.requests:
        body = encoder.encode(ModelRequest("", request.messages), 1)[0]
        body = body[: body.rindex(b',"cache_control"')]
        repeated += len(previous) * body.startswith(previous)
        total, previous = total + len(body), body
        assert request.messages[0].content == "task"
    assert len(client.requests[-1].messages) == 401
    assert length(client.requests[-1].messages) <= 400_000
    assert repeated / total >= 0.95
    assert len(result.messages) == 402


def test_go_on_does_not_push_out_the_task_that_it_continues():
    history = [TASK]
    for number in range(6):
        history += [AssistantMessage("w" * 9000), UserMessage(f"go on {number}")]
    notice = ContextWindow(10_000).view([*history, *step("last", 9000)])[0].content
    assert notice.endswith(":\n- the task\n- go on 2\n- go on 3\n- go on 4")


def test_shortened_results_leave_room_for_the_next_steps():
    history = [TASK, *step("a", *[5000] * 9), *step("b", 10)]
    assert len(results(ContextWindow(10_000).view(history))) == 10


def test_arguments_count_as_characters_not_bytes():
    reply = AssistantMessage("", (ToolCall("a", "t", {"text": "語" * 800}),))
    assert len(trim_context([TASK, reply, ToolMessage("a", "ok")], 1000)) == 3


def said(words, name, result, **arguments):
    return [AssistantMessage(words, (ToolCall(name, name, arguments),)), ToolMessage(name, result)]


@pytest.mark.threat("lost-work")
class TestWhenTheBudgetIsFull:
    def test_one_large_read_does_not_push_out_the_models_own_work(self):
        history = [TASK, *said("My plan.", "search", "hit\n" * 500)]
        history += said("A finding.", "write_file", "Created a.", path="a", content="x" * 3000)
        history += said("", "read_file", "line\n" * 9000)
        view = ContextWindow(5000).view(history)
        assert [message.content for message in view[1:5]] == [
            "My plan.",
            "[Left out to fit the context budget: the result of search, 500 line(s).]",
            "A finding.",
            "Created a.",
        ]
        assert view[3].tool_calls[0].input["path"] == "a"
        assert view[3].tool_calls[0].input["content"].endswith("2,880 characters.]")

    def test_the_newest_results_stay_whole(self):
        history = [TASK, *(m for number in range(11) for m in step(f"s{number}", 1000))]
        lengths = [len(each.content) for each in results(ContextWindow(10_000).view(history))]
        assert [each == 1000 for each in lengths] == [False] * 6 + [True] * 5

    def test_a_result_is_not_given_up_before_the_model_has_seen_it(self):
        history = [TASK, *step("a", 800), *step("b", 500), UserMessage("hurry", from_host=True)]
        assert ContextWindow(1000).view(history)[-3:] == history[-3:]

    def test_a_write_that_is_larger_than_the_budget_does_not_end_the_run(self):
        history = [TASK, *said("", "write_file", "Created a.", content="x" * 9000, more=[1] * 900)]
        assert ContextWindow(1000).view(history)[-1].content == "Created a."

    def test_nor_does_a_long_objection_or_a_call_that_is_no_object(self):
        reply = AssistantMessage("", (ToolCall("a", "t", "x" * 9000),))
        objection = UserMessage(f"start {'x' * 9000} end", from_host=True)
        view = ContextWindow(2000).view([TASK, reply, ToolMessage("a", "Invalid."), objection])
        assert view[-1].content.startswith("start ")
        assert view[-1].content.endswith(" end")


@pytest.mark.threat("oversized-results")
def test_a_shortened_read_says_how_many_lines_it_holds_and_claims_no_others():
    page = "".join(f"line {number}\n" for number in range(1, 2001))
    history = [TASK, *said("", "read_file", f"{page}\n[Lines 1-2000. Go on with offset=2001.]")]
    *lines, notice = ContextWindow(5000).view(history)[-1].content.split("\n")
    assert lines == page.split("\n")[: len(lines)]
    assert f"only its first {len(lines)} lines" in notice


@pytest.mark.threat("copied-gap")
async def test_the_line_for_left_out_text_is_never_acted_on():
    history = [TASK, *said("", "act", "ok", text="x" * 9000)]
    copied = ContextWindow(1000).view(history)[1].tool_calls[0].input
    tool, client = FunctionTool(), FakeClient([turn(call("act", **copied)), turn("done")])
    result = await run_agent(client=client, tools=[tool], user="task")
    assert tool.calls == []
    assert "in full" in results(result.messages)[0].content


def test_thinking_counts_by_its_tokens_and_never_ends_a_run():
    def thought(tokens):
        return AssistantMessage("hm", usage=Usage(0, tokens), provider_data="s" * 9000)

    history = [UserMessage("earlier"), thought(10), TASK]
    assert trim_context(history, 100) == history
    assert ContextWindow(500).view([TASK, thought(9000)]) == [TASK, thought(9000)]


def test_an_image_counts_by_its_pixels_and_is_given_up_like_any_result():
    def shown(name):
        image = Image("image/png", "x" * 99_999, 280, 280)
        return [step(name, 0)[0], ToolMessage(f"{name}_0", "", images=(image,))]

    history = [TASK, *shown("a"), *shown("b")]
    assert ContextWindow(1000).view(history) == history
    assert [len(each.images) for each in results(ContextWindow(800).view(history))] == [0, 1]
    assert "an image" in ContextWindow(400).view(history[:3])[-1].content


def test_remarks_stay_for_as_long_as_their_task():
    remarks = [UserMessage(f"rule {number}", is_remark=True) for number in range(6)]
    history = [UserMessage("old"), UserMessage("stale", is_remark=True), TASK]
    for remark in remarks:
        history += [AssistantMessage("w" * 900), remark]
    history += [AssistantMessage("w" * 900), *step("b", 10)]
    assert ContextWindow(1000).view(history) == [TASK, *remarks, NOTICE, *step("b", 10)]
