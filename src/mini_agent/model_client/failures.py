"""From whatever went wrong with a request to an error of ours."""

import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from pydantic_core import from_json

from mini_agent.errors import ContextError, MiniAgentError, ModelError, OutputLimitError
from mini_agent.redaction import Redactor
from mini_agent.types import ErrorKind

_TRANSIENT_TYPES = ("overloaded_error", "rate_limit_error", "api_error", "timeout_error")
_TOO_LONG = re.compile(
    "(prompt|input) is too long|context[ _](size|window|limit|length)|request_too_large"
    "|(input|prompt) (token count.*)?exceeds|maximum (prompt|model) length|model token limit"
    "|range of input length|too many (input tokens|tokens in|total text bytes)",
    re.IGNORECASE,
)
# The service reports an empty account as an invalid request, and a spend limit as a rate limit.
_UNPAID = re.compile("billing_error|credit balance|spend_limit|API usage limits|insufficient_quota")


class ServerError(Exception):
    """What the server said. An error in the middle of a stream has the stream's status, 200."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status = status
        self.headers = headers
        self.text = body.decode(errors="replace")
        self.body: object = None
        with suppress(ValueError):
            self.body = from_json(body)
        found = self.body.get("error", self.body) if isinstance(self.body, dict) else None
        details = found if isinstance(found, dict) else {"message": found}
        self.type = details.get("type")
        # In the middle of a stream, some servers give the status that they would have sent.
        if status == 200 and isinstance(code := details.get("code"), int) and 400 <= code < 600:
            self.status = code
        self.said = str(details.get("message") or self.text.strip())

    @property
    def is_transient(self) -> bool:
        if self.status == 200:
            return self.type in _TRANSIENT_TYPES
        return self.status in (408, 409, 429) or self.status >= 500

    @property
    def is_about_request(self) -> bool:
        """Whether it refuses what we sent, as opposed to who we are, or being in trouble itself."""
        return self.status in (200, 400, 404, 413, 415, 422) and not self.is_transient

    @property
    def is_too_long(self) -> bool:
        # Some servers report this as their own failure.
        is_said = (self.is_about_request or self.status == 500) and _TOO_LONG.search(self.text)
        return self.status == 413 or bool(is_said)


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """The error, and then what lies beneath it."""
    cause: BaseException | None = error
    while cause is not None:
        yield cause
        cause = cause.__cause__ or cause.__context__


def translate(error: Exception, settings: list[str], redact: Redactor) -> ModelError:
    """For a failure that the server did not report. `settings` chose where the request went."""
    if isinstance(error, ModelError):
        return error
    cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
    detail = redact(f"{type(cause).__name__}: {cause}").removesuffix(": ")
    message = f"the connection to the model failed ({detail})"
    is_untrusted = any(isinstance(c, ssl.SSLCertVerificationError) for c in causes_of(error))
    if is_untrusted:  # guard: unusable-connection
        message += ". For a private certificate authority, set SSL_CERT_FILE"
    elif settings:
        message += f". The way there is set by {' and '.join(settings)}"
    return ModelError(message, retryable=not is_untrusted, kind="connection")


def translate_answer(error: ServerError, redact: Redactor) -> MiniAgentError:
    status = error.status
    label = " ".join(str(part) for part in (status, error.type) if part not in (200, None))
    message = redact(f"the server answered {label or 'an error'}: {error.said}")[:1000]
    if error.is_too_long:  # guard: prompt-too-long
        return ContextError(message)
    if status == 400 and "max_tokens" in message:
        return OutputLimitError(message)
    if status == 404:
        message += ". Check the model's name, and that any base URL does not end in /v1"
    kind = _kind_of(error)
    advice = error.headers.get("x-should-retry", "")
    should_retry = {"true": True, "false": False}.get(advice, error.is_transient)
    return ModelError(
        message,
        retryable=should_retry and kind != "billing",
        retry_after=_retry_after(error.headers),
        kind=kind,
    )


def request_id_in(headers: Mapping[str, str], body: object, redact: Redactor) -> str | None:
    in_body = body.get("request_id") if isinstance(body, dict) else None
    named = headers.get("request-id") or headers.get("x-request-id") or in_body
    is_plain = isinstance(named, str) and re.fullmatch(r"[!-~]{1,200}", named)
    return redact(str(named)) if is_plain else None


def _kind_of(error: ServerError) -> ErrorKind:
    status = error.status
    if status == 402 or _UNPAID.search(error.text):
        return "billing"
    if status in (401, 403) or error.type in ("authentication_error", "permission_error"):
        return "authentication"
    if status == 429 or error.type == "rate_limit_error":
        return "rate_limit"
    is_our_fault = 300 <= status < 500 and status not in (408, 409)
    return "usage" if is_our_fault or error.type == "invalid_request_error" else "server"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. The standard header may hold a date instead."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) / per_second
    with suppress(ValueError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, date.timestamp() - time.time())
    return None
