"""The real SDK, over a real socket. `nox -s sdk` runs this folder against other releases."""

import asyncio
import json
import socket
import threading
import time
import traceback
from email.utils import formatdate

import pytest

from mini_agent import (
    AnthropicModelClient,
    MemorySession,
    MiniAgentError,
    ModelRequest,
    Usage,
    UserMessage,
    run_agent,
    workspace_tools,
)
from mini_agent.errors import ContextError, ModelError
from tests.support.command import KEY
from tests.support.fakes import FunctionTool
from tests.support.rules import THINKING
from tests.support.server import Http, Reply, Think, call, error_event, failure, read


@pytest.fixture
async def client(server):
    async with AnthropicModelClient(api_key=KEY, model="scripted", base_url=server.url) as client:
        yield client


async def ask(client, **more):
    return [event async for event in client.stream(ModelRequest("", [UserMessage("hi")], **more))]


def thoughts(request):
    blocks = (block for message in request["messages"] for block in message["content"])
    return [block.get("thinking") for block in blocks if block["type"] in THINKING]


async def test_a_tool_round_trip(client, server, workspace):
    (workspace / "a.txt").write_text("alpha")
    server.script(Reply("Looking.", read("a.txt")), "It says alpha.")
    result = await run_agent(
        client=client, tools=workspace_tools(workspace), user="Look", system="Be brief."
    )
    assert (result.messages[-1].content, server.results()[0]["content"]) == (
        "It says alpha.",
        "alpha",
    )
    first = server.requests[0]
    assert (first["model"], first["max_tokens"], first["stream"]) == ("scripted", 64_000, True)
    assert first["system"] == "Be brief."
    assert server.results()[0]["cache_control"] == {"type": "ephemeral"}
    assert server.raw[-1].count(b"cache_control") == 1
    assert server.headers["Content-Type"] == "application/json"
    assert KEY in str(server.headers)


async def test_thinking_goes_back_also_after_a_resume(client, server, tmp_path):
    options = {"tools": [FunctionTool()], "user": "t", "session_path": tmp_path / "s"}
    server.script(
        Reply(Think("a"), "Hm.", Think(None), Think(""), call("act")),
        Reply(Think("b"), "Done."),
        "Again.",
    )
    await run_agent(client=client, **options)
    async with AnthropicModelClient(api_key=KEY, model="another", base_url=server.url) as fresh:
        await run_agent(client=fresh, **options)
    assert thoughts(server.requests[-1]) == ["a", None, "", "b"]


@pytest.mark.threat("stale-thinking")
class TestThinkingIsLeftOut:
    @pytest.mark.parametrize("change", [{"system": "new"}, {"tools": [FunctionTool("other")]}])
    async def test_when_its_prefix_has_changed_and_never_from_the_middle(
        self, client, server, change
    ):
        usual = {
            "client": client,
            "tools": [FunctionTool()],
            "user": "t",
            "session": MemorySession(),
        }
        server.script(*(Reply(Think(name), "ok") for name in "abcd"))
        for options in (usual, usual | change, usual, usual):
            await run_agent(**options)
        assert [thoughts(request) for request in server.requests] == [[], [], [], ["c"]]

    async def test_across_trims_and_a_new_budget(self, client, server):
        async def long(call):
            return "x" * 900

        options = {
            "client": client,
            "tools": [FunctionTool(action=long)],
            "user": "t",
            "session": MemorySession(),
        }
        for budget in (6000, 3000, None):
            server.script(*(Reply(Think("hm"), call("act")) for _ in range(12)), "done")
            await run_agent(max_turns=20, context_chars=budget, **options)
        counts = [len(thoughts(request)) for request in server.requests[:13]]
        assert counts[:4] == [0, 1, 2, 3]
        assert 0 in counts[4:]

    async def test_when_it_ends_a_reply_or_was_redacted(self, client, server):
        session = MemorySession()
        server.script(Reply("ok", Think("last")), Reply(Think(KEY), "ok"), "done")
        for _ in range(3):
            await run_agent(client=client, tools=[], user="t", session=session)
        assert [thoughts(request) for request in server.requests] == [[], [], []]


async def test_a_task_after_a_failed_request_joins_the_one_before(client, server):
    session = MemorySession()
    server.script(failure(500), "ok")
    with pytest.raises(ModelError):
        await run_agent(client=client, tools=[], user="one", session=session)
    await run_agent(client=client, tools=[], user="two", session=session)
    assert [len(message["content"]) for message in server.requests[-1]["messages"]] == [2]


@pytest.mark.threat("api-error")
@pytest.mark.parametrize(
    ("step", "retryable", "message"),
    [
        (
            failure(401, "authentication_error", f"bad key {KEY}"),
            False,
            "401 .* bad key .REDACTED.",
        ),
        (failure(400, "invalid_request_error"), False, "400 invalid_request_error: it failed"),
        (failure(429, "rate_limit_error"), True, "429"),
        (failure(529, "overloaded_error"), True, "529"),
        (Http(502, b"<html>Bad gateway</html>"), True, "502"),
        (Http(401, b'{"error": {"message": "No outer type"}}'), False, "No outer type"),
        (Http(200, b"<html>Log in</html>"), True, "ended before"),
        (
            Reply("half", keep=3, then=error_event("overloaded_error")),
            True,
            "answered overloaded_error",
        ),
        (Reply("half", keep=3, then=error_event("permission_error")), False, "permission_error"),
        (Reply("half", keep=3, then="close"), True, "ended before"),
        (Reply("half", keep=3, then="reset"), True, "connection to the model failed"),
        (
            Reply("half", keep=3, then=b"event: message_delta\ndata: {oops\n\n"),
            True,
            "JSONDecodeError",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_failures_are_translated_and_never_retried(client, server, step, retryable, message):
    server.script(step, "never asked for")
    with pytest.raises(ModelError, match=message) as caught:
        await ask(client)
    assert (caught.value.retryable, len(server.requests)) == (retryable, 1)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.threat("api-error")
async def test_a_server_that_is_not_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        async with AnthropicModelClient(api_key=KEY, model="m", base_url=url) as client:
            with pytest.raises(ModelError, match="connection to the model failed"):
                await ask(client)


async def test_a_broken_reply_reports_what_it_cost(client, server):
    server.script(Reply("half", keep=3))
    totals = []
    with pytest.raises(ModelError):
        await ask(client, on_usage=totals.append)
    assert totals == [Usage(100, 1)]


async def test_retry_after_in_seconds_as_a_date_or_as_nonsense(client, server):
    async def advice_from(header):
        server.script(failure(429, retry_after=header))
        with pytest.raises(ModelError) as caught:
            await ask(client)
        return caught.value.retry_after

    assert await advice_from("7") == 7
    assert await advice_from("soon") is None
    before = time.time()
    date = int(before) + 200
    wait = await advice_from(formatdate(date, usegmt=True))
    assert date - time.time() <= wait <= date - before


@pytest.mark.threat("prompt-too-long")
@pytest.mark.parametrize(
    "step",
    [
        failure(400, message="prompt is too long: 9 > 8"),
        failure(400, message="exceeds the available context size"),
        failure(400, message="This model's maximum context length is 8192 tokens"),
        failure(400, message="Input is too long for requested model."),
        failure(400, message="The input token count (9) exceeds the maximum allowed (8)"),
        Http(400, b'{"error": {"message": "No", "code": "context_length_exceeded"}}'),
        Http(500, b'{"error": "the request exceeds the available context size"}'),
        failure(413),
    ],
)
async def test_too_long_a_prompt_is_a_context_error(client, server, step):
    server.script(step)
    with pytest.raises(ContextError):
        await ask(client)


@pytest.mark.threat("stalled-stream")
@pytest.mark.parametrize("then", ["hang", "pings"])
async def test_a_reply_has_a_deadline(server, monkeypatch, then):
    server.script(Reply("half", keep=3, then=then))
    options = {"api_key": KEY, "model": "m", "base_url": server.url, "reply_timeout": 200}
    async with AnthropicModelClient(**options) as client:
        events = client.stream(ModelRequest("", [UserMessage("hi")]))
        await anext(events)
        # The time runs out only now that the reply has started.
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + 200)
        with pytest.raises(ModelError, match="TimeoutError"):
            [event async for event in events]


@pytest.mark.threat("unusable-key")
@pytest.mark.parametrize("key", ["", "two words", "sk-line\nbreak", "sk-é"])
def test_a_key_that_cannot_be_a_header_is_refused_without_being_quoted(key):
    with pytest.raises(MiniAgentError, match=r"^the API key is empty, or holds"):
        AnthropicModelClient(api_key=key, model="m")


@pytest.mark.threat("silent-server")
async def test_the_deadline_holds_before_the_reply_starts():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        options = {"api_key": KEY, "model": "m", "base_url": url, "reply_timeout": 0.2}
        async with AnthropicModelClient(**options) as client:
            with pytest.raises(ModelError, match="TimeoutError"):
                await ask(client)


@pytest.mark.threat("after-the-end")
@pytest.mark.parametrize(
    "then",
    [b"event: data\ndata: [DONE]\n\n", error_event("api_error"), "reset", "hang", "pings"],
    ids=str,
)
async def test_a_reply_is_complete_at_its_last_event(client, server, then):
    server.script(Reply("whole", then=then), "next")
    assert (await ask(client))[-1].stop_reason == "finished"
    assert (await ask(client))[0].text == "next"


@pytest.mark.threat("after-the-end")
async def test_also_if_the_trailer_comes_in_the_same_piece(client, server):
    frames = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in Reply("a").events())
    server.script(Http(200, f"{''.join(frames)}event: data\ndata: [DONE]\n\n".encode()))
    assert (await ask(client))[-1].stop_reason == "finished"


async def test_the_connection_is_kept_for_the_next_turn(client, server, monkeypatch):
    monkeypatch.setattr("mini_agent.model_client.client._LINGER_SECONDS", 30)
    threads = []
    server.script(*[lambda body: threads.append(threading.current_thread()) or "ok"] * 2)
    await ask(client)
    await ask(client)
    assert threads[0] is threads[1]


async def test_half_a_surrogate_pair_is_still_json(client, server):
    server.script(Reply("\ud83d\ude00", piece=1))
    assert [event.text for event in (await ask(client))[:2]] == ["\ud83d", "\ude00"]


@pytest.mark.threat("endless-reply")
async def test_a_reply_has_a_largest_size(client, server, monkeypatch):
    monkeypatch.setattr("mini_agent.model_client.events.MAX_REPLY_BYTES", 10_000)
    server.script(Reply("x" * 20_000))
    with pytest.raises(ModelError, match="went past") as caught:
        await ask(client)
    assert not caught.value.retryable


@pytest.mark.threat("endless-reply")
async def test_and_so_has_an_error(client, server):
    server.script(Http(502, b"x" * 2_000_000, {"Content-Length": 10**12}))
    with pytest.raises(ModelError, match="502"):
        await ask(client)


@pytest.mark.parametrize(
    ("step", "retryable", "wait"),
    [
        (failure(529, x_should_retry="false"), False, None),
        (failure(400, x_should_retry="true", retry_after_ms=1500, retry_after=9), True, 1.5),
        (failure(429, message="enforced_spend_limit_reached", x_should_retry="true"), False, None),
    ],
)
async def test_the_servers_advice_on_retrying(client, server, step, retryable, wait):
    server.script(step)
    with pytest.raises(ModelError) as caught:
        await ask(client)
    assert (caught.value.retryable, caught.value.retry_after) == (retryable, wait)


async def test_trouble_looks_permanent_only_until_the_server_has_replied(client, server):
    server.script(Http(200, b"<html>"), "ok", Http(200, b"<html>"))
    with pytest.raises(ModelError) as before:
        await ask(client)
    await ask(client)
    with pytest.raises(ModelError) as after:
        await ask(client)
    assert before.value.looks_permanent
    assert not after.value.looks_permanent


@pytest.mark.threat("output-limit")
@pytest.mark.parametrize(
    "wording",
    [
        "max_tokens: {} > 8192, which is the maximum allowed number of output tokens",
        "maximum context length is 9000 tokens. However, you requested {} in the completion",
    ],
)
async def test_a_server_that_allows_shorter_replies(client, server, wording):
    def answer(body):
        is_allowed = body["max_tokens"] <= 8192
        return "ok" if is_allowed else failure(400, message=wording.format(body["max_tokens"]))

    server.script(*[answer] * 5)
    *notices, text, _ = await ask(client)
    assert text.text == "ok"
    assert "at most 8,000 tokens" in notices[-1].error
    await ask(client)
    assert [r["max_tokens"] for r in server.requests] == [64_000, 32_000, 16_000, 8000, 8000]


async def test_a_number_that_only_contains_the_limit_is_not_about_it(client, server):
    server.script(failure(400, message="prompt is too long: 264000 tokens"))
    with pytest.raises(ContextError):
        await ask(client)


@pytest.mark.parametrize("status", [402, 500])
async def test_a_shorter_reply_may_also_be_affordable_or_possible(client, server, status):
    server.script(failure(status, message="needs more credits, or fewer max_tokens"), "ok")
    assert (await ask(client))[1].text == "ok"


async def test_an_error_in_a_stream_may_have_a_status_of_its_own(client, server):
    event = {"type": "error", "error": {"code": 503, "type": "unavailable_error"}}
    server.script(Reply("half", keep=3, then=event))
    with pytest.raises(ModelError, match="503") as caught:
        await ask(client)
    assert caught.value.retryable


@pytest.mark.threat("malformed-stream")
async def test_an_event_that_is_not_json_is_no_reason_to_wait_long(client, server):
    server.script(Reply("half", keep=3, then=b"event: message_delta\ndata: {oops\n\n"))
    with pytest.raises(ModelError, match="malformed stream") as caught:
        await ask(client)
    assert caught.value.looks_permanent


async def test_an_unexpected_failure_of_the_transport_is_translated(client, server):
    server.script(Http(200, b"not gzip", {"Content-Encoding": "gzip"}))
    with pytest.raises(ModelError, match="decompressing"):
        await ask(client)
