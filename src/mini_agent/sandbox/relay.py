"""Passing bytes between two connections, directly or through the user's own proxy."""

import asyncio
import base64
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import h11

from mini_agent.sandbox.hosts import Rule, join_place

BLOCK_BYTES = 256 * 1024


class Stream(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def drop(self) -> None:
        """Close without waiting for what has not been sent."""
        self.writer.transport.abort()
        self.writer.close()


class UsersProxy(NamedTuple):
    url: SplitResult

    @staticmethod
    def for_place(scheme: str, host: str, port: int) -> "UsersProxy | None":
        """The one that the environment names. Raises `ValueError` if that is unusable."""
        proxies = getproxies_environment()
        named = proxies.get(scheme) or proxies.get("all")
        if not named or Rule(host, ()).loopback_address or proxy_bypass(join_place(host, port)):
            return None
        # The error must not quote the variable, which may hold a password.
        with suppress(ValueError):
            url = urlsplit(named if "://" in named else f"http://{named}")
            if url.scheme in ("http", "https") and url.hostname and url.port != 0:
                return UsersProxy(url)
        raise ValueError(  # guard: bypassed-proxy
            "the user's own proxy is not a valid http:// or https:// one"
        )

    async def connect(self) -> Stream:
        is_secure = self.url.scheme == "https"
        port = self.url.port or (443 if is_secure else 80)
        return Stream(*await asyncio.open_connection(self.url.hostname, port, ssl=is_secure))

    @property
    def login(self) -> list[tuple[bytes, bytes]]:
        if self.url.username is None:
            return []
        pair = f"{unquote(self.url.username)}:{unquote(self.url.password or '')}"
        return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]

    async def opens_tunnel(self, place: str, connection: Stream) -> bool:
        headers = [(b"Host", place.encode()), *self.login]
        request = h11.Request(method="CONNECT", target=place, headers=headers)
        connection.writer.write(h11.Connection(h11.CLIENT).send(request))
        with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            answer = await connection.reader.readuntil(b"\r\n\r\n")
            return answer.split()[1:2] == [b"200"]
        return False


async def next_event(parser: h11.Connection, client: Stream) -> h11.Event:
    while not isinstance(event := parser.next_event(), h11.Event):
        parser.receive_data(await client.reader.read(BLOCK_BYTES))
    return event


async def copy(source: Stream, target: Stream) -> None:
    while data := await source.reader.read(BLOCK_BYTES):
        target.writer.write(data)
        await target.writer.drain()
    if target.writer.can_write_eof():
        target.writer.write_eof()


async def exchange(outward: Coroutine[Any, Any, None], back: Coroutine[Any, Any, None]) -> None:
    """Until the server has finished. If the command's side breaks, there is nobody to answer."""
    sending, receiving = asyncio.create_task(outward), asyncio.create_task(back)
    try:
        await asyncio.wait((sending, receiving), return_when=asyncio.FIRST_COMPLETED)
        if sending.done():
            sending.result()
        await receiving
    finally:
        sending.cancel()
        receiving.cancel()
        await asyncio.gather(sending, receiving, return_exceptions=True)
