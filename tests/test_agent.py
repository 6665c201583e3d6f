import asyncio

import pytest

from mini_agent import (
    Approval,
    DoneEvent,
    MemorySession,
    MiniAgentError,
    TextEvent,
    Usage,
    UserMessage,
    allow_all,
    run_agent,
    workspace_tools,
)
from mini_agent.session import NOT_RUN, OUTCOME_UNKNOWN
from mini_agent.testing import FakeClient
from mini_agent.types import ApprovalDecided, CallStarted, MessageRecorded
from tests.support.fakes import FunctionTool, assert_sendable, results, turn
from tests.support.server import Call, bash, call, write


async def run(rounds, tools=(), **options):
    client = rounds if hasattr(rounds, "stream") else FakeClient(rounds)
    return await run_agent(client=client, tools=tools, **{"user": "task"} | options)


def contents(messages):
    return [message.content for message in results(messages)]


async def test_a_call_becomes_a_file_and_its_result_goes_back(workspace):
    client = FakeClient([turn("Writing.", write("a/b.txt", "hi")), turn("Do", "ne.")])
    result = await run(client, workspace_tools(workspace), system="Be brief.")
    assert (workspace / "a/b.txt").read_text() == "hi"
    assert result.stop_reason == "complete"
    assert [m.role for m in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert result.messages[-1].content == "Done."
    assert client.requests[1].messages == result.messages[:3]
    assert client.requests[1].system == "Be brief."


async def test_events_come_in_order_and_the_reply_keeps_what_done_carried():
    events, done = [], DoneEvent(usage=Usage(5, 2), provider_data={"opaque": [1.5, None]})
    rounds = [turn(call("act")), [TextEvent("Hi"), done]]
    result = await run(rounds, [FunctionTool()], on_event=events.append)
    assert [type(event) for event in events] == [
        *(MessageRecorded, MessageRecorded, ApprovalDecided, CallStarted, MessageRecorded),
        *(TextEvent, MessageRecorded),
    ]
    assert (result.messages[-1].usage, result.messages[-1].provider_data) == (
        done.usage,
        done.provider_data,
    )


async def test_new_messages_holds_only_this_calls():
    session = MemorySession()
    await run([turn("one")], session=session)
    result = await run([turn("two")], session=session, user=UserMessage("note", from_host=True))
    assert [message.content for message in result.new_messages] == ["note", "two"]
    assert len(result.messages) == 4


@pytest.mark.threat("endless-run")
async def test_a_model_that_never_stops_gets_eight_turns():
    client = FakeClient(turn(call("act")) for _ in range(20))
    result = await run(client, [FunctionTool()])
    assert (result.stop_reason, client.calls, len(results(result.messages))) == ("max_turns", 8, 8)


@pytest.mark.threat("empty-reply")
@pytest.mark.parametrize("rounds", [[], [turn()], [turn(" \n")]])
async def test_an_empty_reply_raises(rounds):
    session = MemorySession()
    with pytest.raises(MiniAgentError, match="model completed without text or tool calls"):
        await run(rounds, session=session)
    assert session.messages == [UserMessage("task")]


@pytest.mark.threat("unfinished-reply")
@pytest.mark.parametrize(
    "ending", [[DoneEvent("cut")], [DoneEvent("refused")], [DoneEvent("unknown")], []]
)
async def test_an_unfinished_reply_runs_nothing_and_leaves_only_a_note(ending):
    tool, session = FunctionTool(), MemorySession()
    with pytest.raises(MiniAgentError, match="unusable"):
        await run([turn("Half", call("act"))[:-1] + ending], [tool], session=session)
    assert (tool.calls, len(session.messages)) == ([], 1)
    assert [note.kind for note in session.notes] == ["reply_discarded"]


@pytest.mark.threat("blank-task")
async def test_a_blank_task_is_refused():
    with pytest.raises(MiniAgentError, match="blank"):
        await run([turn("hi")], user=" \n")


async def test_contradictory_arguments_are_refused(tmp_path):
    with pytest.raises(MiniAgentError, match="not both"):
        await run([], session=MemorySession(), session_path=tmp_path / "s")
    with pytest.raises(MiniAgentError, match="same name"):
        await run([], [FunctionTool(), FunctionTool()])


@pytest.mark.threat("unknown-tool")
async def test_an_unknown_tool_is_an_error_result_that_names_the_known():
    result = await run([turn(call("nope")), turn("ok")], [FunctionTool()])
    assert contents(result.messages) == ["Unknown tool 'nope'. The tools are: act."]
    assert (results(result.messages)[0].is_error, result.stop_reason) == (True, "complete")


@pytest.mark.threat("malformed-arguments")
@pytest.mark.parametrize("given", ['{"cut', [1], None, 3])
async def test_arguments_that_are_no_object_never_reach_a_tool(given):
    tool = FunctionTool()
    result = await run([turn(Call("act", given)), turn("ok")], [tool])
    assert (tool.calls, results(result.messages)[0].is_error) == ([], True)
    assert_sendable(result.messages[:-1])


@pytest.mark.threat("shell-unasked", "denied-call")
@pytest.mark.parametrize("options", [{}, {"before_tool_call": None}])
async def test_the_shell_is_denied_by_default(workspace, options):
    tools = workspace_tools(workspace, sandbox=False)
    result = await run([turn(bash("touch ran")), turn("ok")], tools, **options)
    assert not (workspace / "ran").exists()
    assert "bash is denied by default" in contents(result.messages)[0]


@pytest.mark.threat("denied-call")
async def test_a_denial_carries_its_reason_to_the_model_and_the_record():
    async def deny(call):
        return Approval(False, "not on Fridays")

    session = MemorySession()
    result = await run(
        [turn(call("act")), turn("ok")], [FunctionTool()], before_tool_call=deny, session=session
    )
    assert contents(result.messages) == ["Denied: not on Fridays"]
    assert session.notes[0].reason == "not on Fridays"


@pytest.mark.threat("broken-hook")
@pytest.mark.parametrize(
    "answer", [True, "yes", None, Approval("yes"), Approval(1), OSError("boom")]
)
async def test_only_an_explicit_yes_allows(answer):
    async def hook(call):
        if isinstance(answer, Exception):
            raise answer
        return answer

    tool = FunctionTool()
    result = await run([turn(call("act")), turn("ok")], [tool], before_tool_call=hook)
    assert (tool.calls, result.stop_reason) == ([], "complete")
    assert "Denied: the approval hook" in contents(result.messages)[0]


@pytest.mark.threat("unexpected-exception")
@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError])
async def test_an_exception_propagates_after_the_open_calls_are_answered(error):
    async def second_one_raises(call):
        if call.input:
            raise error
        return "fine"

    session, calls = MemorySession(), (call("act"), call("act", bad=True), call("act"))
    with pytest.raises(error):
        await run([turn(*calls)], [FunctionTool(action=second_one_raises)], session=session)
    assert contents(session.messages) == ["fine", OUTCOME_UNKNOWN.content, NOT_RUN.content]


@pytest.mark.threat("unexpected-exception")
async def test_an_observer_that_raises_leaves_the_call_answered_as_not_run():
    def observer(event):
        if isinstance(event, CallStarted):
            raise RuntimeError

    session = MemorySession()
    with pytest.raises(RuntimeError):
        await run([turn(call("act"))], [FunctionTool()], session=session, on_event=observer)
    assert contents(session.messages) == [NOT_RUN.content]


@pytest.mark.threat("cancel-checkpoints")
class TestCheckpoints:
    async def test_before_a_turn(self):
        signal, client = asyncio.Event(), FakeClient([turn("hi")])
        signal.set()
        assert ((await run(client, signal=signal)).stop_reason, client.calls) == ("aborted", 0)

    async def test_at_the_end_of_a_stream(self):
        signal = asyncio.Event()

        def observer(event):
            if isinstance(event, TextEvent):
                signal.set()

        result = await run([turn("hi")], signal=signal, on_event=observer)
        assert (result.stop_reason, len(result.messages)) == ("aborted", 1)

    async def test_after_approval(self):
        signal, tool = asyncio.Event(), FunctionTool()

        async def approve_and_cancel(call):
            signal.set()
            return Approval(True)

        result = await run(
            [turn(call("act"))], [tool], signal=signal, before_tool_call=approve_and_cancel
        )
        assert (result.stop_reason, tool.calls) == ("aborted", [])
        assert contents(result.messages) == [NOT_RUN.content]

    async def test_after_a_call_and_before_the_next(self):
        signal, asked = asyncio.Event(), []

        async def cancel(call):
            signal.set()
            return "finished"

        async def hook(call):
            asked.append(call)
            return Approval(True)

        rounds, tools = [turn(call("act"), call("act"))], [FunctionTool(action=cancel)]
        result = await run(rounds, tools, signal=signal, before_tool_call=hook, max_turns=1)
        assert (result.stop_reason, len(asked)) == ("aborted", 1)
        assert contents(result.messages) == ["finished", NOT_RUN.content]


@pytest.mark.threat("interrupt-waiting")
@pytest.mark.parametrize(
    ("where", "expected"),
    [("stream", []), ("approval", [NOT_RUN, NOT_RUN]), ("tool", [OUTCOME_UNKNOWN, NOT_RUN])],
)
async def test_the_signal_interrupts_a_wait_and_lets_it_clean_up(where, expected):
    signal, cleaned = asyncio.Event(), []

    async def wait(*arguments):
        asyncio.get_running_loop().call_soon(signal.set)
        try:
            await asyncio.sleep(60)
        finally:
            cleaned.append(where)

    class Stalled:
        async def stream(self, request):
            yield await wait()

    result = await run(
        Stalled() if where == "stream" else [turn(call("act"), call("act"))],
        [FunctionTool(action=wait)],
        signal=signal,
        before_tool_call=wait if where == "approval" else allow_all,
    )
    assert (result.stop_reason, cleaned) == ("aborted", [where])
    assert contents(result.messages) == [answer.content for answer in expected]


@pytest.mark.threat("repeated-call-id")
async def test_repeated_missing_and_odd_ids_are_made_usable_across_runs():
    session = MemorySession()
    for _ in range(2):
        calls = [Call("act", {}, call_id) for call_id in ("same", "same", "", "a b/é")]
        await run([turn(*calls), turn("ok")], [FunctionTool()], session=session)
    assert len({result.tool_call_id for result in results(session.messages)}) == 8
    assert_sendable(session.messages[:-1])


@pytest.mark.threat("invalid-unicode")
async def test_text_is_made_valid_on_entry(tmp_path):
    async def bad_name(call):
        return "name-\udcff"

    deep = []
    for _ in range(300):
        deep = [deep]
    rounds = [
        turn("\ud83d", "\ude00 \ud800", call("act", x="\udc00", y=float("inf"), z=deep)),
        turn("ok"),
    ]
    for _ in range(2):
        result = await run(
            rounds, [FunctionTool(action=bad_name)], user="\udcff", session_path=tmp_path / "s"
        )
    assert [m.content for m in result.messages[:3]] == ["\ufffd", "😀 \ufffd", "name-\ufffd"]
    assert_sendable(result.messages[:-1])
