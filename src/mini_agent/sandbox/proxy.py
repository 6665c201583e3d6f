"""The one way out of a sandbox that has `--allow-host`. It lasts for one command.

The sandbox has a network of its own, with nothing but loopback. As it starts, a helper listens
there and hands us the sockets. One of them is an HTTP proxy, which the proxy variables name. The
others stand in for allowed ports of the host's own loopback, since programs go to those directly.

For each connection, the host and port are matched first, so a refused name is never looked up.
The name is then resolved once, its addresses are judged, and we connect to one that has passed.
If the user has a proxy, that one is asked to connect instead.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

import h11

from mini_agent.notes import HostContacted
from mini_agent.sandbox.hosts import Rule, allows_address, allows_host, join_place, split_place
from mini_agent.sandbox.relay import BLOCK_BYTES, Stream, UsersProxy, copy, exchange, next_event

PORT = 61_080
ENVIRONMENT = {
    **dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{PORT}"),
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PORT}"),
    **dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1,0.0.0.0"),
    "NODE_USE_ENV_PROXY": "1",
    # Java ignores the variables above.
    **dict.fromkeys(
        ("MAVEN_OPTS", "GRADLE_OPTS"),
        f"-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={PORT} -Dhttps.proxyHost=127.0.0.1 "
        f"-Dhttps.proxyPort={PORT} -Daether.connector.http.useSystemProperties=true",
    ),
}
MAX_REFUSALS = 100
_MAX_CONNECTIONS = 200
_CONNECT_SECONDS = 30
_OWN_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


_Handler = Callable[[Stream, ExitStack], Awaitable[None]]


class _TurnedAwayError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Proxy:
    """`record` hears of each host once, before anything is sent to it.

    Give the helper `sandbox_end` and `places`. Afterwards, `refusals` says what was turned away.
    """

    def __init__(self, rules: Sequence[Rule], record: Callable[[HostContacted], object]) -> None:
        self._rules = rules
        self._record = record
        self._handlers: dict[str, _Handler] = {}
        for rule in rules:
            if rule.loopback_address:
                forward = partial(self._forward, rule.host, rule.ports[0])
                self._handlers[f"{rule.loopback_address}:{rule.ports[0]}"] = forward
        self._handlers[f"127.0.0.1:{PORT}"] = self._serve_http
        self.places = list(self._handlers)
        self.refusals: dict[str, None] = {}
        self._recorded: set[HostContacted] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(_MAX_CONNECTIONS + len(self.places))
        self._sockets: list[socket.socket] = []
        self._failure: Exception | None = None

    async def __aenter__(self) -> Self:
        self._our_end, self.sandbox_end = socket.socketpair()
        self._sockets += (self._our_end, self.sandbox_end)
        asyncio.get_running_loop().add_reader(self._our_end, self._take_listeners)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        asyncio.get_running_loop().remove_reader(self._our_end)
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            for each in self._sockets:
                each.close()
        if self._failure:  # guard: unrecorded-host
            raise self._failure

    def _take_listeners(self) -> None:
        """Only the first message counts. It is sent before the command starts."""
        asyncio.get_running_loop().remove_reader(self._our_end)
        _, descriptors, _, _ = socket.recv_fds(self._our_end, 1, len(self.places))
        for descriptor, handler in zip(descriptors, self._handlers.values(), strict=False):
            listener = socket.socket(fileno=descriptor)
            listener.setblocking(False)
            listener.set_inheritable(False)
            self._sockets.append(listener)
            self._start(self._accept(listener, handler))

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _accept(self, listener: socket.socket, handler: _Handler) -> None:
        while True:
            await self._room.acquire()
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            client = Stream(*await asyncio.open_connection(sock=connection))
            task = self._start(self._serve(client, handler))
            task.add_done_callback(partial(self._hang_up, client))

    def _hang_up(self, client: Stream, task: object) -> None:
        client.drop()
        self._room.release()

    async def _serve(self, client: Stream, handler: _Handler) -> None:
        with suppress(OSError, h11.ProtocolError, _TurnedAwayError), ExitStack() as stack:
            await handler(client, stack)
            client.writer.write_eof()
            # Closing with something unread would reset the connection, and lose our answer.
            while await client.reader.read(BLOCK_BYTES):
                pass
            client.writer.close()
            await client.writer.wait_closed()

    async def _forward(self, host: str, port: int, client: Stream, stack: ExitStack) -> None:
        server, _ = await self._connect("tcp", host, port, stack)
        await exchange(copy(client, server), copy(server, client))

    async def _serve_http(self, client: Stream, stack: ExitStack) -> None:
        parser = h11.Connection(h11.SERVER)
        request = await next_event(parser, client)
        if not isinstance(request, h11.Request):
            return
        act = self._tunnel if request.method == b"CONNECT" else self._relay
        try:
            await act(request, parser, client, stack)
        except _TurnedAwayError as error:
            body = f"{error}\n".encode()
            head = f"HTTP/1.1 {error.status} Refused by the sandbox\r\nConnection: close\r\n"
            client.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    async def _tunnel(
        self, request: h11.Request, parser: h11.Connection, client: Stream, stack: ExitStack
    ) -> None:
        host, port = _place_in(request.target.decode(), 443)
        server, upstream = await self._connect("https", host, port, stack)
        place = join_place(host, port)
        # Unless the user's proxy agrees, what the command sends next would be requests to it.
        if upstream and not await upstream.opens_tunnel(place, server):  # guard: unallowed-host
            raise self._turn_away(502, f"the user's own proxy did not connect to {place}")
        client.writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        server.writer.write(parser.trailing_data[0])
        await exchange(copy(client, server), copy(server, client))

    async def _relay(
        self, request: h11.Request, parser: h11.Connection, client: Stream, stack: ExitStack
    ) -> None:
        """Plain HTTP. One request is passed on, since a second could be for another host."""
        scheme, _, rest = request.target.decode().partition("://")
        authority, _, path = rest.partition("/")
        if scheme.lower() != "http":  # guard: downgraded-request
            raise _TurnedAwayError(400, "this is a proxy: it takes CONNECT and http:// requests")
        host, port = _place_in(authority.rpartition("@")[2], 80)
        server, upstream = await self._connect("http", host, port, stack)
        place = join_place(host, port).removesuffix(":80")
        headers = [(b"Host", place.encode()), (b"Connection", b"close")]
        headers += (h for h in request.headers.raw_items() if h[0].lower() not in _OWN_HEADERS)
        target = f"/{path}"
        if upstream:
            headers += upstream.login
            target = f"http://{place}{target}"
        encoder = h11.Connection(h11.CLIENT)
        head = h11.Request(method=request.method, target=target, headers=headers)
        server.writer.write(encoder.send(head))

        async def send_body() -> None:
            event = None
            while not isinstance(event, h11.EndOfMessage):
                event = await next_event(parser, client)
                server.writer.write(encoder.send(event) or b"")
                await server.writer.drain()

        await exchange(send_body(), copy(server, client))

    async def _connect(
        self, scheme: str, host: str, port: int, stack: ExitStack
    ) -> tuple[Stream, UsersProxy | None]:
        """A connection to the host; or to the user's proxy, which is then returned too."""
        place = join_place(host, port)
        if not allows_host(self._rules, host, port):  # guard: unallowed-host
            raise self._refuse(host, port, f"{place} is not allowed", place)
        try:
            upstream = UsersProxy.for_place(scheme, host, port)
            async with asyncio.timeout(_CONNECT_SECONDS):
                addresses = [] if upstream else await self._resolve(host, port)
                self._note(HostContacted(host, port, allowed=True))
                server = await (upstream.connect() if upstream else _first_of(addresses, port))
        except (OSError, ValueError) as error:
            why = str(error) or "it did not answer"
            reason = f"{place} is allowed, but cannot be reached: {why}"
            raise self._turn_away(502, reason) from None
        stack.callback(server.drop)
        return server, upstream

    async def _resolve(self, host: str, port: int) -> list[str]:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = [str(entry[4][0]) for entry in found]
        allowed = [each for each in addresses if allows_address(self._rules, host, each, port)]
        if not allowed:  # guard: private-address
            reason = f"{host} resolves to {addresses[0]}, which is not a public address"
            raise self._refuse(host, port, reason, join_place(addresses[0], port))
        return allowed

    def _refuse(self, host: str, port: int, reason: str, mend: str) -> _TurnedAwayError:
        if len(self.refusals) < MAX_REFUSALS:
            self._note(HostContacted(host, port, allowed=False))
        return self._turn_away(403, f"{reason}. The user can add --allow-host {mend}")

    def _turn_away(self, status: int, reason: str) -> _TurnedAwayError:
        if len(self.refusals) < MAX_REFUSALS:
            self.refusals[reason] = None
        return _TurnedAwayError(status, reason)

    def _note(self, note: HostContacted) -> None:
        if note in self._recorded:
            return
        try:
            self._record(note)
        except Exception as error:  # guard: unrecorded-host
            self._failure = self._failure or error
            raise _TurnedAwayError(502, "the connection could not be recorded") from None
        self._recorded.add(note)


async def _first_of(addresses: list[str], port: int) -> Stream:
    for address in addresses[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_CONNECT_SECONDS / len(addresses)):
                return Stream(*await asyncio.open_connection(address, port))
    return Stream(*await asyncio.open_connection(addresses[-1], port))


def _place_in(text: str, default_port: int) -> tuple[str, int]:
    place = split_place(text)
    if place is None:
        raise _TurnedAwayError(400, "that is not a host and a port")
    return place[0], place[1] or default_port
