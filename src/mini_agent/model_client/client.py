"""The client. The SDK does transport and SSE; its errors stop here.

Requests go out as bytes and events come back as plain dicts. The SDK's typed helpers would
prepare the whole history again on every turn, and present a cut call as a whole one.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Self

import anthropic

from mini_agent.errors import UsageError
from mini_agent.model_client.failures import request_id_in, translate
from mini_agent.model_client.reply import ReplyParser
from mini_agent.model_client.request import RequestEncoder
from mini_agent.redaction import Redactor, keep_secret
from mini_agent.types import ModelEvent, ModelRequest, TextEvent

DEFAULT_MAX_OUTPUT_TOKENS = 32_000


class AnthropicModelClient:
    """Streams from the Messages API, or from `base_url`. It never retries.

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
        self._sdk = anthropic.AsyncAnthropic(api_key=api_key, base_url=base_url, max_retries=0)
        self._encoder = RequestEncoder(model, max_output_tokens, effort)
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
        body, prefix = self._encoder.encode(request)
        parser = ReplyParser(prefix, request.on_usage)
        deadline = asyncio.get_running_loop().time() + self._reply_timeout
        try:
            async with asyncio.timeout_at(deadline):
                response = await self._sdk.post(
                    "/v1/messages",
                    content=body,
                    cast_to=object,
                    stream=True,
                    stream_cls=anthropic.AsyncStream[object],
                )
            parser.request_id = request_id_in(response.response.headers, None, self._redact)
            async with response:
                events = aiter(response)
                while text := await _next_text(events, parser, deadline):
                    yield text
            closing_events = parser.finish()
        except Exception as error:  # guard: api-error
            failure = translate(error, self._redact)
            failure.request_id = parser.request_id
            if isinstance(error, anthropic.APIStatusError):
                failure.request_id = request_id_in(error.response.headers, error.body, self._redact)
            # No cause is attached: the SDK's message can quote the key.
            raise failure from None
        for event in closing_events:
            yield event


async def _next_text(
    events: AsyncIterator[object], parser: ReplyParser, deadline: float
) -> TextEvent | None:
    """A timeout must not span a `yield`, so the stream is read from one text to the next."""
    async with asyncio.timeout_at(deadline):  # guard: stalled-stream
        async for event in events:
            if text := parser.feed(event):
                return text
    return None
