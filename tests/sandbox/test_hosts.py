"""`--allow-host`. The rules are pure functions, and every connection is to a server of our own."""

import asyncio
import base64
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mini_agent import MiniAgentError
from mini_agent.sandbox import SandboxRunner
from mini_agent.sandbox.hosts import allows_address, allows_host, parse_rules, split_place
from mini_agent.tools import Boundary
from tests.support.server import bash


@pytest.mark.parametrize(
    ("rule", "place", "is_allowed"),
    [
        ("example.org", "example.org:443", True),
        ("example.org", "EXAMPLE.org.:80", True),
        ("example.org", "example.org:22", False),
        ("example.org", "a.example.org:443", False),
        ("example.org:22", "example.org:22", True),
        ("example.org:22", "example.org:443", False),
        ("*.example.org", "a.b.example.org:443", True),
        ("*.example.org", "example.org:443", False),
        ("*.example.org", "badexample.org:443", False),
        ("*.example.org", "a.example.org.bad.invalid:443", False),
        ("*.2.1", "192.0.2.1:443", False),
        ("[2001:db8::1]:443", "[2001:db8:0::1]:443", True),
    ],
)
def test_which_hosts_a_rule_allows(rule, place, is_allowed):
    assert allows_host(parse_rules([rule]), *split_place(place)) == is_allowed


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"),
        *("0.0.0.0", "224.0.0.1", "::", "::1", "fd00::1", "fe80::1%eth0", "fec0::1", "nonsense"),
        *("::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
def test_a_name_may_not_lead_to_a_private_address(address):
    assert not allows_address(parse_rules(["a.example"]), "a.example", address, 443)


def test_a_name_may_lead_to_a_public_address_or_a_named_one():
    rules = parse_rules(["a.example", "10.0.0.1", "localhost:8080"])
    for address in ("93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "10.0.0.1"):
        assert allows_address(rules, "a.example", address, 443)
    assert allows_address(rules, "localhost", "::1", 8080)


@pytest.mark.threat("bad-usage")
@pytest.mark.parametrize(
    "rule",
    ["*", "https://a.org", "a.org/b", "a.*.org", "a.org:0", "a.org:99999", "a b", "localhost"],
)
def test_a_malformed_rule_is_refused(rule):
    with pytest.raises(MiniAgentError, match="--allow-host"):
        parse_rules([rule])


class Echo(BaseHTTPRequestHandler):
    """A web server, or a user's proxy that answers for whatever it is asked to reach."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.requestline, dict(self.headers)))
        body = b"served " + self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET  # noqa: N815

    def do_CONNECT(self):
        self.server.seen.append((self.requestline, dict(self.headers)))
        self.send_response(403 if "refused" in self.path else 200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as site:
        site.seen, site.port = [], site.server_port
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def lookups(monkeypatch):
    """Every name resolves to loopback, and none is really looked up."""
    names, real = [], socket.getaddrinfo

    def resolve(host, *more, **options):
        names.append(host)
        return real("127.0.0.1", *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


def fetch(url, data=None):
    code = f"import urllib.request as r; print(r.urlopen('{url}', {data!r}).read())"
    return bash(f'{sys.executable} -c "{code}" 2>&1 | tail -1')


def send(text):
    """Speak to the proxy directly."""
    return bash(f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{text}' >&3; cat <&3")


def tunnel(place):
    request = r"GET /inner HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
    return send(rf"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n\r\n{request}")


@pytest.mark.sandbox
class TestThroughTheSandbox:
    @pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
    async def test_a_port_of_this_machine(self, shell, site, server, host):
        tools = shell(allow_host=[f"{host}:{site.port}"])
        for _ in range(2):
            assert "served" in await tools.ok(fetch(f"http://{host}:{site.port}/"))
        assert "Connection refused" in await tools.ok(fetch(server.url))

    async def test_a_name_by_plain_http_and_by_tunnel(self, shell, site, lookups):
        tools = shell(allow_host=[f"*.site.test:{site.port}", f"127.0.0.1:{site.port}"])
        place = f"a.site.test:{site.port}"
        assert "served body" in await tools.ok(fetch(f"http://{place}/p?q", b"body"))
        assert "served" in await tools.ok(tunnel(place))
        assert [line for line, _ in site.seen] == ["POST /p?q HTTP/1.1", "GET /inner HTTP/1.1"]
        assert site.seen[0][1]["Host"] == place

    async def test_a_commands_own_server_is_not_sent_to_the_proxy(self, shell):
        serve = f"{sys.executable} -m http.server -b 127.0.0.1 8000 2>/dev/null &"
        wait = "until (: <>/dev/tcp/127.0.0.1/8000) 2>&-; do sleep 0.05; done"
        probe = fetch("http://localhost:8000/").input["command"]
        output = await shell(allow_host=["a.test"]).ok(bash(f"{serve} {wait}; {probe}"))
        assert "Directory listing" in output

    @pytest.mark.threat("unallowed-host")
    async def test_another_host_is_refused_unresolved(self, shell, site, lookups):
        tools = shell(allow_host=[f"a.test:{site.port}", f"127.0.0.1:{site.port}"])
        place = f"b.test:{site.port}"
        for attempt in (fetch(f"http://{place}/"), tunnel(place)):
            output = await tools.ok(attempt)
            assert "403" in output
            assert output.endswith(f"--allow-host {place}.]")
        assert (lookups, site.seen) == ([], [])

    @pytest.mark.threat("private-address")
    async def test_an_allowed_name_with_a_private_address(self, shell, site, lookups):
        output = await shell(allow_host=[f"a.test:{site.port}"]).ok(tunnel(f"a.test:{site.port}"))
        assert f"--allow-host 127.0.0.1:{site.port}" in output
        assert site.seen == []

    @pytest.mark.parametrize(
        "text",
        [
            r"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
            r"CONNECT a_b!:1 HTTP/1.1\r\nHost: a\r\n\r\n",
            r"?\n\n",
        ],
    )
    async def test_nonsense_gets_nowhere(self, shell, lookups, text):
        assert "200" not in await shell(allow_host=["a.test"]).ok(send(text))
        assert lookups == []

    async def test_an_allowed_host_that_is_down(self, shell):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            place = f"127.0.0.1:{closed.getsockname()[1]}"
            output = (await shell(allow_host=[place])(fetch(f"http://{place}/"))).content
        assert f"{place} is allowed, but cannot be reached" in output
        assert "servers end" not in output

    @pytest.mark.threat("unallowed-host")
    async def test_the_users_own_proxy_is_asked(self, shell, site, monkeypatch):
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://user:SE%43RET@127.0.0.1:{site.port}")
        tools = shell(allow_host=["*.test"])
        get = r"GET http://%s/ HTTP/1.1\r\nHost: x\r\n\r\n"
        assert "served" in await tools.ok(send(get % "a.test" + get % "smuggled.invalid"))
        assert "served" in await tools.ok(tunnel("a.test:443"))
        assert "did not connect" in await tools.ok(tunnel("refused.test:443"))
        assert "SE" not in await tools.ok(bash("env | grep -i _proxy= | cut -d= -f2"))
        assert [line.removesuffix(" HTTP/1.1") for line, _ in site.seen] == [
            *("GET http://a.test/", "CONNECT a.test:443", "GET /inner", "CONNECT refused.test:443")
        ]
        login = base64.b64encode(b"user:SECRET").decode()
        assert site.seen[1][1]["Proxy-Authorization"] == f"Basic {login}"

    @pytest.mark.threat("unrecorded-host")
    async def test_nothing_is_sent_that_cannot_be_recorded(self, workspace, site):
        def fail(note):
            raise MiniAgentError("the disk is full")

        runner = SandboxRunner(Boundary(workspace), hosts=[f"localhost:{site.port}"])
        runner.record = fail
        with pytest.raises(MiniAgentError, match="disk is full"):
            await runner.run(fetch(f"http://localhost:{site.port}/").input["command"], 60)
        assert site.seen == []
        assert len(asyncio.all_tasks()) <= 2

    def test_each_host_is_recorded_and_reported(self, agent, server, site):
        server.script(fetch(f"http://localhost:{site.port}/"), fetch("http://b.test/"), "Done.")
        done = agent("--allow-bash", "--allow-host", f"localhost:{site.port}", "--json", "task")
        hosts = [(e["host"], e["port"], e["allowed"]) for e in done.events if e["type"] == "host"]
        assert hosts == [("localhost", site.port, True), ("b.test", 80, False)]
        assert "--allow-host" in done.result["notices"][0]
        assert "refused b.test, port 80" in agent("--show").out
        assert f"only localhost:{site.port}" in str(server.requests[0]["system"])


@pytest.mark.parametrize("sandbox", [pytest.param(True, marks=pytest.mark.sandbox), False])
async def test_the_whole_network_comes_with_the_users_proxy_and_certificates(
    shell, home, monkeypatch, sandbox
):
    (home / "company.pem").write_text("certificate")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(home / "company.pem"))
    command = bash("echo $HTTPS_PROXY; cat $NODE_EXTRA_CA_CERTS")
    output = await shell(allow_network=True, sandbox=sandbox).ok(command)
    assert output.startswith("http://127.0.0.1:9\ncertificate")
    assert "127.0.0.1" not in await shell(sandbox=sandbox).ok(command)
