"""Making the SDK's client, and naming the setting that is to blame if that cannot be done."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import anthropic

from mini_agent.errors import UsageError
from mini_agent.model_client.failures import ServerError

URL_VARIABLE = "ANTHROPIC_BASE_URL"
_MAX_ERROR_BYTES = 1024**2
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


def connect(api_key: str, base_url: str | None) -> anthropic.AsyncAnthropic:
    """Raises `UsageError`. No message quotes a setting, since a URL can hold a password."""
    url = base_url or os.environ.get(URL_VARIABLE, "").strip() or "https://api.anthropic.com"
    if not _is_url(url, ("http", "https")):  # guard: unusable-connection
        name = "base_url" if base_url else URL_VARIABLE
        raise UsageError(f"{name} must be a URL such as https://host or http://localhost:8080")
    for name in _variables("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"):
        proxy = os.environ[name] if "://" in os.environ[name] else f"http://{os.environ[name]}"
        if not _is_url(proxy, _PROXY_SCHEMES):  # guard: unusable-connection
            raise UsageError(f"{name} must be a URL such as http://host:3128 or socks5://host:1080")
    try:
        http = anthropic.DefaultAsyncHttpxClient(event_hooks={"response": [_raise_for_error]})
    except Exception as error:  # guard: unusable-connection
        raise UsageError(_blame(error)) from None
    return anthropic.AsyncAnthropic(api_key=api_key, base_url=url, max_retries=0, http_client=http)


def settings_in_use() -> list[str]:
    """The variables that decide where a request goes."""
    return list(_variables(URL_VARIABLE, "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"))


async def _raise_for_error(response: Any) -> None:
    """The SDK would read an error's body whole, however long it is."""
    if response.is_success or response.has_redirect_location:
        return
    body = b""
    # What the status says is worth more than a failure to read the rest.
    with suppress(Exception):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_ERROR_BYTES:  # guard: endless-reply
                break
    raise ServerError(response.status_code, response.headers, body)


def _blame(error: Exception) -> str:
    if isinstance(error, OSError):
        names = " or ".join(_variables("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE"))
        return f"the file in {names or 'the system store'} cannot be used: {error.strerror}"
    # Every other setting has been checked by now.
    names = " or ".join(_variables("NO_PROXY")) or "a proxy setting"
    return f"{names} has an entry that cannot be used, such as a range of IPv6 addresses"


def _variables(*names: str) -> Iterator[str]:
    """Those that are set, in either case."""
    return (each for name in names for each in (name, name.lower()) if os.environ.get(each))


def _is_url(url: str, schemes: tuple[str, ...]) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        is_plain = url.isprintable() and " " not in url
        return is_plain and parts.scheme in schemes and bool(host) and parts.port != 0
    return False
