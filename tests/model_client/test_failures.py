"""What each answer of a server is taken to mean, and the rarer shapes of a reply."""

import json

import pytest

from mini_agent import (
    AnthropicModelClient,
    AssistantMessage,
    ModelRequest,
    ToolMessage,
    UserMessage,
)
from mini_agent.errors import ModelError, UsageError
from mini_agent.model_client import events, to_model_events
from mini_agent.model_client.allowance import Allowance
from mini_agent.model_client.failures import ServerError, request_id_in, translate_answer
from mini_agent.model_client.request import RequestEncoder
from mini_agent.redaction import Redactor
from mini_agent.types import Image
from tests.model_client.test_client import ask
from tests.support.command import KEY
from tests.support.server import Http, Reply, call, error_event, failure


def answer(status, kind="other", message="no"):
    return ServerError(status, {}, json.dumps(error_event(kind, message)).encode())


@pytest.fixture
async def client(server):
    async with AnthropicModelClient(api_key=KEY, model="scripted", base_url=server.url) as client:
        yield client


@pytest.mark.parametrize(
    ("status", "named", "kind", "is_retried"),
    [
        (400, "other", "usage", False),
        (401, "other", "authentication", False),
        (402, "other", "billing", False),
        (403, "other", "authentication", False),
        (408, "other", "server", True),
        (409, "other", "server", True),
        (429, "other", "rate_limit", True),
        (500, "other", "server", True),
        (200, "api_error", "server", True),
        (200, "timeout_error", "server", True),
        (200, "rate_limit_error", "rate_limit", True),
        (200, "authentication_error", "authentication", False),
        (200, "permission_error", "authentication", False),
        (200, "invalid_request_error", "usage", False),
    ],
)
def test_the_kind_of_an_error_and_whether_it_may_pass(status, named, kind, is_retried):
    error = translate_answer(answer(status, named), Redactor())
    assert error.kind == kind
    assert error.retryable == is_retried


@pytest.mark.parametrize(
    ("status", "named"), [(401, "other"), (429, "other"), (200, "overloaded_error")]
)
def test_other_trouble_is_not_blamed_on_the_request(status, named):
    refusal = answer(status, named, "max_tokens and context length are fine")
    assert Allowance(64_000).yield_to(refusal, 0) is None
    error = translate_answer(refusal, Redactor())
    assert type(error) is ModelError


@pytest.mark.parametrize(
    ("refusal", "drops_images"),
    [
        *((answer(status), True) for status in (200, 400, 404, 415, 422)),
        (answer(529), False),
        (answer(400, message="prompt is too long"), False),
    ],
)
def test_images_are_given_up_only_if_they_may_be_the_cause(refusal, drops_images):
    allowance = Allowance(64_000)
    history = [ToolMessage("a", "", images=(Image("image/png", "AAAA", 1, 1),))]
    allowance.allowed(history)
    allowance.yield_to(refusal, 0)
    assert (allowance.allowed(history) != history) == drops_images


def test_a_reply_gives_way_to_the_prompt_only_so_far():
    allowance = Allowance(8000)
    refusal = answer(400, message="max_tokens exceeds the context window")
    assert allowance.yield_to(refusal, request_bytes=40_000)
    assert allowance.yield_to(refusal, request_bytes=40_000) is None
    assert allowance.max_tokens == 4000


async def test_an_empty_account_is_not_asked_again(client, server):
    server.script(failure(400, message="credit balance too low"), "never asked for")
    with pytest.raises(ModelError):
        await ask(client)
    assert len(server.requests) == 1


async def test_a_reply_that_had_begun_shows_that_the_address_is_right(client, server):
    server.script(Reply("half", keep=3, then="close"))
    with pytest.raises(ModelError) as caught:
        await ask(client)
    assert not caught.value.looks_permanent


@pytest.mark.parametrize(
    "noise", [b"data: keep-alive\n\n", b"event: ping\ndata: .\n\n", b"event: heartbeat\n\n"]
)
async def test_what_only_keeps_a_connection_alive_is_not_parsed(client, server, noise):
    frames = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in Reply("a").events())
    server.script(Http(200, noise + "".join(frames).encode()))
    assert (await ask(client))[-1].stop_reason == "finished"


@pytest.mark.parametrize(
    ("headers", "body", "found"),
    [
        ({"x-request-id": "a"}, None, "a"),
        ({}, {"request_id": "a"}, "a"),
        ({}, {"request_id": "\x1b[2J"}, None),
        ({}, {"request_id": ["a"]}, None),
    ],
)
def test_a_requests_id_is_taken_only_if_it_is_plain(headers, body, found):
    assert request_id_in(headers, body, Redactor()) == found


@pytest.mark.parametrize("body", [b"", b"event: error\ndata: {}\n\n"], ids=["cut", "error"])
async def test_a_stream_that_fails_keeps_its_requests_id(client, server, body):
    server.script(Http(200, body))
    with pytest.raises(ModelError) as caught:
        await ask(client)
    assert caught.value.request_id == "req_1"


@pytest.mark.threat("unusable-connection")
@pytest.mark.parametrize("url", ["http://", "http://localhost:0", "http://localhost/\x1b"])
def test_a_base_url_that_leads_nowhere(url):
    with pytest.raises(UsageError, match="base_url"):
        AnthropicModelClient(api_key=KEY, model="m", base_url=url)


@pytest.mark.threat("endless-reply")
def test_small_pieces_add_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(events, "MAX_REPLY_BYTES", 10)
    decoder = events.EventDecoder()
    decoder.feed(b"x" * 6)
    with pytest.raises(ModelError, match="went past"):
        decoder.feed(b"x" * 6)


def test_a_line_end_that_is_split_between_chunks_counts_once():
    decoder = events.EventDecoder()
    chunks = [b"event: a\r", b"", b"\ndata: b\r\n\r\n"]
    assert [event for chunk in chunks for event in decoder.feed(chunk)] == [(b"a", b"b")]


@pytest.mark.threat("malformed-stream")
def test_an_infinite_count_of_tokens():
    with pytest.raises(ModelError, match="malformed stream"):
        list(to_model_events(Reply("a", usage={"input_tokens": float("inf")}).events()))


def test_a_stop_sequence_ends_a_reply_well():
    *_, done = to_model_events(Reply(call("t"), stop="stop_sequence").events())
    assert done.stop_reason == "finished"


@pytest.mark.threat("stale-thinking")
def test_redacted_thinking_goes_stale_too():
    layout = [{"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": 2}]
    reply = AssistantMessage("ok", provider_data={"layout": layout, "seal": "broken"})
    history = [UserMessage("task"), reply, UserMessage("more")]
    body, _ = RequestEncoder("m").encode(ModelRequest("", history), 1)
    assert b"thinking" not in body
