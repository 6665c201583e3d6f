"""The client. The SDK does the transport, and its errors stop here.

Requests go out as bytes and events come back as plain dicts. The SDK's typed helpers would
prepare the whole history again on every turn, and present a cut call as a whole one.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import count
from typing import Self

import anthropic

from mini_agent.errors import MiniAgentError, UsageError
from mini_agent.model_client.allowance import Allowance
from mini_agent.model_client.connection import connect, settings_in_use
from mini_agent.model_client.events import Event, EventDecoder
from mini_agent.model_client.failures import (
    ServerError,
    causes_of,
    request_id_in,
    translate,
    translate_answer,
)
from mini_agent.model_client.reply import ReplyParser
from mini_agent.model_client.request import RequestEncoder
from mini_agent.redaction import Redactor, keep_secret
from mini_agent.types import ModelEvent, ModelRequest, Retrying, TextEvent

DEFAULT_MAX_OUTPUT_TOKENS = 64_000
_LINGER_SECONDS = 0.05


class AnthropicModelClient:
    """Streams from the Messages API, or from `base_url`.

    It asks again only if the server refuses the limit on a reply or the images, and then for less.
    `reply_timeout` bounds a whole reply, in seconds; the SDK gives up on a silent one sooner.
    """

    def __init__(
        self,
        *,
        api_key: str,
        model: str,
        max_output_tokens: int = DEFAULT_MAX_OUTPUT_TOKENS,
        effort: str | None = None,
        base_url: str | None = None,
        reply_timeout: float = 3600,
    ) -> None:
        if not re.fullmatch(r"[!-~]+", api_key):  # guard: unusable-key
            raise UsageError("the API key is empty, or holds a space or a non-ASCII character")
        keep_secret(api_key)  # guard: key-leak
        self._sdk = connect(api_key, base_url)
        self._encoder = RequestEncoder(model, effort)
        self._allowance = Allowance(max_output_tokens)
        self._has_replied = False
        self.model = model
        self._redact = Redactor()
        self._reply_timeout = reply_timeout

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._sdk.close()

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelEvent]:
        for attempt in count(1):  # pragma: no branch
            allowed = replace(request, messages=self._allowance.allowed(request.messages))
            body, prefix = self._encoder.encode(allowed, self._allowance.max_tokens)
            parser = ReplyParser(prefix, request.on_usage)
            try:
                async with aclosing(self._texts(body, parser)) as texts:
                    async for text in texts:
                        yield text
                closing_events = parser.finish()
                break
            except Exception as error:  # guard: api-error
                failure, mend = self._judge(error, parser, len(body))
            if mend is None:
                # No cause is attached: the SDK's message can quote the key.
                raise failure
            yield Retrying(f"{mend}, since {failure}", attempt, retries=None, delay=0)
        self._has_replied = True
        self._allowance.confirm()
        for event in closing_events:
            yield event

    async def _texts(self, body: bytes, parser: ReplyParser) -> AsyncGenerator[TextEvent]:
        deadline = asyncio.get_running_loop().time() + self._reply_timeout
        async with asyncio.timeout_at(deadline):  # guard: silent-server
            stream = await self._sdk.post(
                "/v1/messages",
                content=body,
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
        parser.request_id = request_id_in(stream.response.headers, None, self._redact)
        decoder = EventDecoder()
        async with stream:
            chunks = stream.response.aiter_bytes()
            # Whatever follows the reply's last event is no part of it.
            while not parser.has_stopped:  # guard: after-the-end
                # A timeout must not span a `yield`, so each chunk has its own.
                async with asyncio.timeout_at(deadline):  # guard: stalled-stream
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                for text in _texts_in(decoder.feed(chunk), parser):
                    yield text
            await _let_it_end(chunks)

    def _judge(
        self, error: Exception, parser: ReplyParser, request_bytes: int
    ) -> tuple[MiniAgentError, str | None]:
        """Our error for `error`, and what we will do differently if we are to ask again."""
        answer = next((each for each in causes_of(error) if isinstance(each, ServerError)), None)
        if answer is None:
            failure = translate(error, settings_in_use(), self._redact)
            failure.request_id = parser.request_id
            is_right_address = self._has_replied or parser.has_started
            is_bad_luck = is_right_address and failure.kind == "connection"
            failure.looks_permanent = not is_bad_luck
            return failure, None
        refusal = translate_answer(answer, self._redact)
        named = request_id_in(answer.headers, answer.body, self._redact)
        refusal.request_id = parser.request_id or named
        return refusal, self._allowance.yield_to(answer, request_bytes)


def _texts_in(events: list[Event], parser: ReplyParser) -> Iterator[TextEvent]:
    for name, data in events:
        if parser.has_stopped:  # guard: after-the-end
            return
        if name == b"error":
            raise ServerError(200, {}, data)
        if name and name != b"ping" and data and (text := parser.feed_json(data)):
            yield text


async def _let_it_end(chunks: AsyncIterator[bytes]) -> None:
    """A connection can be used again only once its response has been read to the end."""
    with suppress(Exception):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in chunks:
                await asyncio.sleep(0)
