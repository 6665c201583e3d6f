"""The client. The SDK does transport and SSE; its errors stop here.

Requests go out as bytes and events come back as plain dicts. The SDK's typed helpers would
prepare the whole history again on every turn, and present a cut call as a whole one.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Self

import anthropic

from mini_agent.errors import ContextError, MiniAgentError, ModelError, OutputLimitError, UsageError
from mini_agent.model_client.reply import ReplyParser
from mini_agent.model_client.request import RequestEncoder
from mini_agent.redaction import Redactor, keep_secret
from mini_agent.types import ModelEvent, ModelRequest, TextEvent

DEFAULT_MAX_OUTPUT_TOKENS = 32_000
_TRANSIENT_TYPES = ("overloaded_error", "rate_limit_error", "api_error", "timeout_error")
_TOO_LONG = re.compile("prompt is too long|context (size|window|limit)|request_too_large")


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
        base_url: str | None = None,
        reply_timeout: float = 3600,
    ) -> None:
        if not re.fullmatch(r"[!-~]+", api_key):  # guard: unusable-key
            raise UsageError("the API key is empty, or holds a space or a non-ASCII character")
        keep_secret(api_key)  # guard: key-leak
        self._sdk = anthropic.AsyncAnthropic(api_key=api_key, base_url=base_url, max_retries=0)
        self._encoder = RequestEncoder(model, max_output_tokens)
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
        parser = ReplyParser(prefix)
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
            async with response:
                events = aiter(response)
                while text := await _next_text(events, parser, deadline):
                    yield text
            closing_events = parser.finish()
        except Exception as error:  # guard: api-error
            failure = self._translate(error)
            if isinstance(failure, ModelError):
                failure.usage = parser.usage
            # No cause is attached: the SDK's message can quote the key.
            raise failure from None
        for event in closing_events:
            yield event

    def _translate(self, error: Exception) -> MiniAgentError:
        if isinstance(error, MiniAgentError):
            return error
        if not isinstance(error, anthropic.APIStatusError):
            cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
            detail = self._redact(f"{type(cause).__name__}: {cause}").removesuffix(": ")
            return ModelError(f"the connection to the model failed ({detail})", retryable=True)
        status, found = error.status_code, error.body
        found = found.get("error") if isinstance(found, dict) else None
        said = found.get("message") if isinstance(found, dict) else None
        # An error in the middle of a stream has the stream's status, 200.
        label = " ".join(str(part) for part in (status, error.type) if part not in (200, None))
        message = f"the server answered {label or 'an error'}: {said or error.message}"
        message = self._redact(message)[:1000]
        is_too_long = status == 413 or (status in (200, 400) and _TOO_LONG.search(message))
        if is_too_long:  # guard: prompt-too-long
            return ContextError(message)
        if status == 400 and "max_tokens" in message:
            return OutputLimitError(message)
        retryable = status in (408, 409, 429) or status >= 500 or error.type in _TRANSIENT_TYPES
        wait = _retry_after(error.response.headers)
        return ModelError(message, retryable=retryable, retry_after=wait)


async def _next_text(
    events: AsyncIterator[object], parser: ReplyParser, deadline: float
) -> TextEvent | None:
    """A timeout must not span a `yield`, so the stream is read from one text to the next."""
    async with asyncio.timeout_at(deadline):  # guard: stalled-stream
        async for event in events:
            if text := parser.feed(event):
                return text
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
