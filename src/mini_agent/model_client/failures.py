"""From the SDK's exceptions to ours."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

import anthropic

from mini_agent.errors import ContextError, MiniAgentError, ModelError, OutputLimitError
from mini_agent.redaction import Redactor
from mini_agent.types import ErrorKind

_TRANSIENT_TYPES = ("overloaded_error", "rate_limit_error", "api_error", "timeout_error")
_TOO_LONG = re.compile(
    "(prompt|input) is too long|context (size|window|limit|length)|request_too_large", re.IGNORECASE
)
# The service reports an empty account as an invalid request, and a spend limit as a rate limit.
_UNPAID = re.compile("billing_error|credit balance|spend_limit|API usage limits")


def translate(error: Exception, redact: Redactor) -> MiniAgentError:
    if isinstance(error, MiniAgentError):
        return error
    if not isinstance(error, anthropic.APIStatusError):
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        detail = redact(f"{type(cause).__name__}: {cause}").removesuffix(": ")
        message = f"the connection to the model failed ({detail})"
        return ModelError(message, retryable=True, kind="connection")
    status, found = error.status_code, error.body
    found = found.get("error") if isinstance(found, dict) else None
    said = found.get("message") if isinstance(found, dict) else None
    # An error in the middle of a stream has the stream's status, 200.
    label = " ".join(str(part) for part in (status, error.type) if part not in (200, None))
    message = redact(f"the server answered {label or 'an error'}: {said or error.message}")[:1000]
    is_too_long = status == 413 or (status in (200, 400) and _TOO_LONG.search(message))
    if is_too_long:  # guard: prompt-too-long
        return ContextError(message)
    if status == 400 and "max_tokens" in message:
        return OutputLimitError(message)
    kind = _kind_of(error)
    retryable = status in (408, 409, 429) or status >= 500 or error.type in _TRANSIENT_TYPES
    return ModelError(
        message,
        retryable=retryable and kind != "billing",
        retry_after=_retry_after(error.response.headers),
        kind=kind,
    )


def request_id_in(headers: Mapping[str, str], body: object, redact: Redactor) -> str | None:
    in_body = body.get("request_id") if isinstance(body, dict) else None
    named = headers.get("request-id") or headers.get("x-request-id") or in_body
    is_plain = isinstance(named, str) and re.fullmatch(r"[!-~]{1,200}", named)
    return redact(str(named)) if is_plain else None


def _kind_of(error: anthropic.APIStatusError) -> ErrorKind:
    status = error.status_code
    if status == 402 or _UNPAID.search(str(error.body)):
        return "billing"
    if status in (401, 403) or error.type in ("authentication_error", "permission_error"):
        return "authentication"
    if status == 429 or error.type == "rate_limit_error":
        return "rate_limit"
    is_our_fault = 300 <= status < 500 and status not in (408, 409)
    return "usage" if is_our_fault or error.type == "invalid_request_error" else "server"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
