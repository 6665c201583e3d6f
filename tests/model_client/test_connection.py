"""The settings that decide how a request travels. Each works, or is named."""

import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager

import pytest

from mini_agent import AnthropicModelClient
from mini_agent.errors import ModelError, UsageError
from tests.model_client.test_client import ask
from tests.support.command import KEY
from tests.support.server import Server

NAMED = pytest.mark.threat("unusable-connection")


@NAMED
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ANTHROPIC_BASE_URL", "localhost:8080"),
        ("ANTHROPIC_BASE_URL", "http://user:SECRET@localhost:port"),
        ("ANTHROPIC_BASE_URL", "http://[::1"),
        ("ANTHROPIC_BASE_URL", "http://local host"),
        ("ALL_PROXY", "socks://user:SECRET@127.0.0.1:1080"),
        ("https_proxy", "http://127.0.0.1:port"),
        ("HTTP_PROXY", "http://127.0.0.1:99999"),
        ("NO_PROXY", "fd00::/8"),
        ("SSL_CERT_FILE", "/no/such/file"),
        ("SSL_CERT_FILE", __file__),
    ],
)
def test_an_unusable_setting_is_named_and_not_quoted(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=name) as caught:
        AnthropicModelClient(api_key=KEY, model="m")
    assert "SECRET" not in str(caught.value)


async def test_a_proxy_that_is_not_there_is_named(server, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        async with AnthropicModelClient(api_key=KEY, model="m", base_url=server.url) as client:
            with pytest.raises(ModelError, match="http_proxy"):
                await ask(client)


@contextmanager
def socks_proxy_to(server):
    """After the handshake it hands the connection to `server`, wherever it was meant to go."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                self.request.recv(1024)
                self.request.sendall(answer)
            server.finish_request(self.request, self.client_address)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        yield f"socks5://127.0.0.1:{proxy.server_address[1]}"


async def test_a_socks_proxy(server, monkeypatch):
    server.script("through")
    with socks_proxy_to(server) as proxy, socket.socket() as unused:
        monkeypatch.setenv("ALL_PROXY", proxy)
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        async with AnthropicModelClient(api_key=KEY, model="m", base_url=url) as client:
            assert (await ask(client))[0].text == "through"


@NAMED
async def test_an_unknown_certificate_is_not_retried_and_can_be_trusted(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test"
    command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = Server("trusted")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    options = {"api_key": KEY, "model": "m", "base_url": server.url.replace("http", "https")}
    with server:
        async with AnthropicModelClient(**options) as client:
            with pytest.raises(ModelError, match="set SSL_CERT_FILE") as caught:
                await ask(client)
        assert not caught.value.retryable
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with AnthropicModelClient(**options) as client:
            assert (await ask(client))[0].text == "trusted"
