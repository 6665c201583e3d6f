import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent import (
    AssistantMessage,
    DoneEvent,
    MiniAgentError,
    ModelRequest,
    TextEvent,
    ToolCall,
    ToolCallEvent,
    ToolMessage,
    Usage,
    UserMessage,
)
from mini_agent.model_client import to_anthropic_messages, to_model_events
from mini_agent.model_client.request import RequestEncoder
from tests.support.fakes import assert_sendable
from tests.support.server import Call, Reply, Think, call

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def to_message(events):
    *body, done = to_model_events(events)
    text = "".join(event.text for event in body if isinstance(event, TextEvent))
    calls = tuple(event.call for event in body if isinstance(event, ToolCallEvent))
    return AssistantMessage(text, calls, done.stop_reason, done.usage, done.provider_data)


def start(index, **block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def ending(reason):
    return [{"type": "message_delta", "delta": {"stop_reason": reason}}, {"type": "message_stop"}]


def test_results_share_a_message_and_come_before_text():
    calls = (ToolCall("a", "t", {"x": 1}), ToolCall("b", "t", {}))
    history = [
        UserMessage("hi"),
        AssistantMessage("ok", calls),
        ToolMessage("a", "1"),
        ToolMessage("b", "no", True),
    ]
    assert to_anthropic_messages([*history, UserMessage("more")]) == [
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "ok"},
                {"type": "tool_use", "id": "a", "name": "t", "input": {"x": 1}},
                {"type": "tool_use", "id": "b", "name": "t", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": "1", "is_error": False},
                {"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": True},
                {"type": "text", "text": "more"},
            ],
        },
    ]


@pytest.mark.threat("bad-history")
def test_blank_and_malformed_items_are_made_sendable():
    reply = AssistantMessage(" \n", (ToolCall("a", "", "{cut"), ToolCall("b", "n" * 999, [1])))
    answers = [ToolMessage("a", "", True), ToolMessage("b", " ")]
    assert_sendable([UserMessage(""), reply, *answers, AssistantMessage(""), UserMessage("go")])


@pytest.mark.parametrize("layout", [5, [5], [{}], [{"type": "text"}] * 2, [{"type": "tool_use"}]])
def test_provider_data_of_another_shape_is_passed_over(layout):
    reply = AssistantMessage("hi", provider_data={"layout": layout})
    assert to_anthropic_messages([reply])[0]["content"] == [{"type": "text", "text": "hi"}]


def test_blocks_go_back_unchanged_and_in_order():
    parts = [
        Think("plan"),
        "One.",
        Call("t", {"a": 1}, "id1"),
        Think(None),
        Think(""),
        "Two.",
        Call("t", {}, "id2"),
    ]
    blocks = to_anthropic_messages([to_message(Reply(*parts, piece=3).events())])[0]["content"]
    assert [block["type"] for block in blocks] == [
        *("thinking", "text", "tool_use", "redacted_thinking", "thinking", "text", "tool_use")
    ]
    assert [blocks[0]["thinking"], blocks[1]["text"], blocks[2]["input"], blocks[5]["text"]] == [
        *("plan", "One.", {"a": 1}, "Two.")
    ]


def test_unknown_blocks_and_fields_are_kept_and_unknown_events_ignored():
    events = [
        {"type": "novelty"},
        start(0, type="new_block", payload=[1]),
        delta(0, type="new_delta"),
        start(1, type="text", text="Wh"),
        delta(1, type="text_delta", text="ole"),
        delta(1, type="citations_delta", citation={"n": 1}),
        start(2, type="tool_use", id="a", name="t", input={"given": "whole"}, caller="x"),
        delta(2, type="input_json_delta", partial_json=""),
        stop(2),
        *ending("tool_use"),
    ]
    assert to_anthropic_messages([to_message(events)])[0]["content"] == [
        {"type": "new_block", "payload": [1]},
        {"type": "text", "text": "Whole", "citations": [{"n": 1}]},
        {"type": "tool_use", "id": "a", "name": "t", "input": {"given": "whole"}, "caller": "x"},
    ]


def test_overlapping_blocks_and_a_start_without_input():
    events = [
        *(start(0, type="tool_use", id="a", name="t"), start(1, type="tool_use", id="b", name="t")),
        delta(0, type="input_json_delta", partial_json='{"x": 1}'),
        *(stop(0), stop(1), *ending("tool_use")),
    ]
    assert to_message(events).tool_calls == (ToolCall("a", "t", {"x": 1}), ToolCall("b", "t", {}))


def test_usage_is_overwritten_not_added():
    usage = {"output_tokens": 7, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 4}
    assert to_message(Reply("hi", usage=usage).events()).usage == Usage(100, 7, 30, 4)


@pytest.mark.threat("malformed-arguments")
@pytest.mark.parametrize("source", ['{"a": ', '{"a": NaN}', '{"a": "\\ud800"}', "[" * 999, "{} {}"])
def test_arguments_are_parsed_strictly(source):
    assert to_message(Reply(Call("t", source)).events()).tool_calls[0].input == source


@pytest.mark.threat("unfinished-reply")
@pytest.mark.parametrize(
    ("reason", "end"),
    [
        *(
            ("max_tokens", "cut"),
            ("refusal", "refused"),
            (None, "unknown"),
        ),
        *(
            ("pause_turn", "unknown"),
            ("model_context_window_exceeded", "overflowed"),
            ("new", "unknown"),
        ),
    ],
)
def test_only_a_good_ending_releases_a_call(reason, end):
    (done,) = to_model_events(Reply(call("t"), stop=reason).events())
    assert (type(done), done.stop_reason, done.usage.output_tokens) == (DoneEvent, end, 10)


@pytest.mark.threat("unfinished-reply")
def test_tool_use_needs_a_call_that_was_closed():
    assert to_message(Reply("hi", stop="tool_use").events()).stop_reason == "no_call"
    unclosed = [start(0, type="tool_use", id="a", name="t", input={}), *ending("tool_use")]
    assert to_message(unclosed).stop_reason == "unknown"


@pytest.mark.threat("broken-stream")
def test_no_beginning_of_a_stream_passes_for_a_reply():
    events = Reply("text", call("t", a=1)).events()
    for keep in range(len(events)):
        with pytest.raises(MiniAgentError, match="ended before"):
            to_message(events[:keep])


@pytest.mark.threat("malformed-stream")
@pytest.mark.parametrize(
    "events",
    [
        [5],
        [start(0, type="text", text=5)],
        [delta(3, type="text_delta", text="x")],
        [start(0, type="text", text=""), start(0, type="text", text="")],
        [
            start(0, type="thinking"),
            delta(0, type="thinking_delta", thinking=5),
            *ending("end_turn"),
        ],
    ],
)
def test_events_of_the_wrong_shape_are_our_error(events):
    with pytest.raises(MiniAgentError, match="malformed stream"):
        to_message(events)


@given(st.text(), st.dictionaries(st.text(), JSON, max_size=3), st.integers(1, 50))
def test_a_reply_is_the_same_in_any_fragments(text, arguments, piece):
    message = to_message(Reply(text, Call("t", arguments, "a"), piece=piece).events())
    assert (message.content, message.tool_calls) == (text, (ToolCall("a", "t", arguments),))


@given(st.data())
def test_no_corruption_of_a_stream_escapes_as_a_foreign_error(data):
    events = copy.deepcopy(Reply(Think("hm"), "text", Call("t", {"a": 1}, "a")).events())
    node = data.draw(st.sampled_from(events))
    key = data.draw(st.sampled_from(sorted(node)))
    while isinstance(node[key], dict) and node[key] and data.draw(st.booleans()):
        node = node[key]
        key = data.draw(st.sampled_from(sorted(node)))
    node[key] = data.draw(JSON)
    try:
        message = to_message(events)
    except MiniAgentError:
        return
    assert json.dumps(to_anthropic_messages([message]))


@pytest.mark.parametrize(("signature", "is_sent"), [("signed", True), ("", False)])
def test_unsigned_thinking_is_not_sent_back(signature, is_sent):
    encoder, task = RequestEncoder("m"), UserMessage("t")
    thought = start(0, type="thinking", thinking="hm", signature=signature)
    events = [thought, start(1, type="text", text="ok"), *ending("end_turn")]
    *_, done = to_model_events(events, encoder.encode(ModelRequest("", [task]), 1)[1])
    history = [task, AssistantMessage("ok", provider_data=done.provider_data), task]
    assert (b'"thinking"' in encoder.encode(ModelRequest("", history), 1)[0]) == is_sent


def test_a_request_with_no_messages_is_left_for_the_server_to_refuse():
    body, _ = RequestEncoder("m").encode(ModelRequest("", []), 1)
    assert body.endswith(b'"messages":[]}')
