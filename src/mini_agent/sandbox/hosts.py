"""What `--allow-host` allows. These are pure functions, which open no connection.

A rule is HOST or HOST:PORT, where no port means 80 and 443. `*.example.org` stands for every name
below `example.org`. A name can be made to resolve to anything, so an address that is not public
has to be allowed by a rule of its own.
"""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from mini_agent.errors import UsageError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_WEB_PORTS = (80, 443)
_LOWEST_FREE_PORT = 1024
_MAX_LOOPBACK_RULES = 100
_NAME = r"[a-z0-9_]([a-z0-9_-]{0,62})(\.[a-z0-9_][a-z0-9_-]{0,62})*"
_PLACE = re.compile(r"(?:\[(?P<address>[^]]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
# Each of these wraps an IPv4 address, which a gateway then reaches for us.
_TRANSLATED = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))


class Rule(NamedTuple):
    host: str
    ports: tuple[int, ...]

    def allows(self, host: str, port: int) -> bool:
        if self.host.startswith("*."):
            return port in self.ports and host.endswith(self.host[1:]) and not as_address(host)
        return port in self.ports and host == self.host

    @property
    def loopback_address(self) -> str | None:
        """Programs go to these addresses directly, and not through a proxy."""
        address = as_address("127.0.0.1" if self.host == "localhost" else self.host)
        return str(address) if address and address.is_loopback else None


def parse_rules(texts: Iterable[str]) -> list[Rule]:
    rules = [_parse_rule(text) for text in texts]
    if sum(bool(rule.loopback_address) for rule in rules) > _MAX_LOOPBACK_RULES:
        raise UsageError(f"--allow-host takes at most {_MAX_LOOPBACK_RULES} ports of this machine")
    return rules


def _parse_rule(text: str) -> Rule:
    wildcard = "*." if text.startswith("*.") else ""
    place = split_place(text.removeprefix(wildcard))
    if place is None or (wildcard and as_address(place[0])):  # guard: bad-usage
        raise UsageError(
            f"--allow-host: {text} is not HOST or HOST:PORT, such as pypi.org, *.npmjs.org or "
            "localhost:8080"
        )
    host, port = place
    rule = Rule(wildcard + host, (port,) if port else _WEB_PORTS)
    if rule.loopback_address and min(rule.ports) < _LOWEST_FREE_PORT:  # guard: bad-usage
        raise UsageError(
            f"--allow-host: {text} is this machine, so it needs a port from {_LOWEST_FREE_PORT} up"
        )
    return rule


def split_place(text: str) -> tuple[str, int | None] | None:
    """The host in its plain form, and the port if there is one. None if `text` is malformed."""
    found = _PLACE.fullmatch(text.lower())
    if not found:
        return None
    port = int(found["port"]) if found["port"] else None
    if port is not None and not 0 < port < 65_536:
        return None
    if address := as_address(found["address"] or found["name"]):
        return str(address), port
    name = (found["name"] or "").removesuffix(".")
    return (name, port) if re.fullmatch(_NAME, name) and len(name) < 254 else None


def join_place(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def allows_host(rules: Sequence[Rule], host: str, port: int) -> bool:
    return any(rule.allows(host, port) for rule in rules)


def allows_address(rules: Sequence[Rule], host: str, address: str, port: int) -> bool:
    """Whether an allowed `host` may be reached at the `address` that it has resolved to."""
    resolved = as_address(address.partition("%")[0])
    if resolved is None:
        return False
    if isinstance(resolved, ipaddress.IPv6Address) and not resolved.is_loopback:
        is_translated = any(resolved in network for network in _TRANSLATED)
        wrapped = ipaddress.IPv4Address(resolved.packed[-4:]) if is_translated else None
        resolved = resolved.ipv4_mapped or resolved.sixtofour or wrapped or resolved
    is_site_local = isinstance(resolved, ipaddress.IPv6Address) and resolved.is_site_local
    if resolved.is_global and not resolved.is_multicast and not is_site_local:
        return True
    is_localhost = host == "localhost" and resolved.is_loopback
    return is_localhost or allows_host(rules, str(resolved), port)


def as_address(host: str) -> Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
