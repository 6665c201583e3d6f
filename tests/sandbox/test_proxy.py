"""The proxy's limits, and what it passes on. Every connection is to a server of our own."""

import pytest

from mini_agent import MiniAgentError
from mini_agent.sandbox import SandboxRunner, proxy
from mini_agent.sandbox.hosts import allows_address, allows_host, join_place, parse_rules
from mini_agent.sandbox.relay import UsersProxy
from mini_agent.tools import Boundary
from tests.sandbox import test_hosts
from tests.sandbox.test_hosts import send, tunnel
from tests.support.server import bash

lookups = test_hosts.lookups
site = test_hosts.site


def test_a_wildcard_allows_only_its_ports():
    assert not allows_host(parse_rules(["*.example.org"]), "a.example.org", 22)


@pytest.mark.parametrize(
    ("host", "address"), [("localhost", "10.0.0.1"), ("a.example", "::10.0.0.1")]
)
def test_a_private_address_in_disguise(host, address):
    assert not allows_address(parse_rules([f"{host}:8080"]), host, address, 8080)


def test_an_ipv6_address_keeps_its_brackets():
    assert join_place("::1", 80) == "[::1]:80"


@pytest.mark.parametrize(
    "rules",
    [["*.192.0.2.1"], ["a." * 127 + "a"], [f"localhost:{2000 + n}" for n in range(101)]],
    ids=["wildcard address", "long name", "many ports"],
)
def test_rules_that_are_refused(rules):
    with pytest.raises(MiniAgentError, match="--allow-host"):
        parse_rules(rules)


class TestTheUsersProxy:
    def test_it_is_passed_over_for_this_machine_and_for_no_proxy(self, monkeypatch):
        monkeypatch.setenv("all_proxy", "localhost:3128")
        monkeypatch.setenv("no_proxy", "inner.test")
        assert UsersProxy.for_place("https", "a.test", 443).login == []
        assert UsersProxy.for_place("https", "localhost", 8080) is None
        assert UsersProxy.for_place("https", "inner.test", 443) is None

    @pytest.mark.threat("bypassed-proxy")
    @pytest.mark.parametrize(
        "url", ["socks5://user:SECRET@localhost", "http://user:SECRET@", "http://localhost:0"]
    )
    def test_one_that_is_unusable_is_neither_bypassed_nor_quoted(self, monkeypatch, url):
        monkeypatch.setenv("https_proxy", url)
        with pytest.raises(ValueError, match="own proxy") as caught:
            UsersProxy.for_place("https", "a.test", 443)
        assert "SECRET" not in str(caught.value)


@pytest.mark.sandbox
@pytest.mark.usefixtures("lookups")
class TestThroughTheSandbox:
    async def test_headers_for_a_proxy_do_not_reach_the_host(self, shell, site):
        place = f"127.0.0.1:{site.port}"
        ours = ["Proxy-Authorization: x", "Proxy-Connection: x", "Keep-Alive: x", "Connection: x"]
        request = r"\r\n".join([f"GET http://{place}/ HTTP/1.1", "Host: other", *ours, "", ""])
        await shell(allow_host=[place]).ok(send(request))
        assert site.seen[0][1] == {"Host": place, "Connection": "close"}

    async def test_the_users_proxy_gets_its_login_for_plain_http(self, shell, site, monkeypatch):
        monkeypatch.setenv("http_proxy", f"http://a:b@127.0.0.1:{site.port}")
        await shell(allow_host=["a.test"]).ok(send(r"GET http://a.test/ HTTP/1.0\r\n\r\n"))
        assert site.seen[0][1]["Proxy-Authorization"] == "Basic YTpi"

    @pytest.mark.threat("downgraded-request")
    async def test_an_https_address_is_never_fetched_as_plain_text(self, shell, site):
        place = f"127.0.0.1:{site.port}"
        request = send(rf"GET https://{place}/ HTTP/1.0\r\n\r\n")
        assert "HTTP/1.1 400" in await shell(allow_host=[place]).ok(request)
        assert site.seen == []

    async def test_a_malformed_host_gets_an_answer(self, shell):
        assert "HTTP/1.1 400" in await shell(allow_host=["a.test"]).ok(tunnel("a!:1"))

    async def test_refusals_do_not_flood_the_record(self, workspace, monkeypatch):
        monkeypatch.setattr(proxy, "MAX_REFUSALS", 2)
        runner, notes = SandboxRunner(Boundary(workspace), hosts=["allowed.test"]), []
        runner.record = notes.append
        attempts = [tunnel(f"{name}.test:443").input["command"] for name in "aabcd"]
        result = await runner.run("; ".join(attempts), 60)
        assert [note.host for note in notes] == ["a.test", "b.test"]
        assert result.hint.count("is not allowed") == 2

    async def test_a_connection_that_ends_makes_room_for_another(self, shell, monkeypatch):
        monkeypatch.setattr(proxy, "_MAX_CONNECTIONS", 1)
        attempts = "; ".join([tunnel("b.test:443").input["command"]] * 4)
        output = await shell(allow_host=["a.test"]).ok(bash(attempts, timeout=20))
        assert output.count("HTTP/1.1 403") == 4

    async def test_the_script_that_listens_imports_nothing_of_the_projects(
        self, shell, workspace, monkeypatch
    ):
        (workspace / "socket.py").write_text("raise SystemExit(1)")
        monkeypatch.setenv("PYTHONPATH", str(workspace))
        await shell(allow_host=["a.test"], env=["PYTHONPATH"]).ok(bash("true"))
