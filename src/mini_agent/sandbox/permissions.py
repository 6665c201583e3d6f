"""What commands get besides the boundary, checked before any of them runs."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mini_agent.errors import UsageError
from mini_agent.workspace.boundary import WHY_HIDDEN, Boundary
from mini_agent.workspace.runner import PROXY_VARIABLES, command_environment

if TYPE_CHECKING:
    from mini_agent.sandbox.hosts import Rule

_FOR_TOOLS = {
    # The cache is another file system here, and uv would warn that it cannot link to its files.
    "UV_LINK_MODE": "copy",
    # Otherwise each install would also ask for pypi.org, and be refused.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    # pyenv runs this after `pip install`, and would fail the install for its read-only shims.
    "BASH_FUNC_pyenv-rehash%%": "() { :; }",
    # Maven distrusts what it has cached from a mirror that only the hidden settings.xml names.
    "MAVEN_OPTS": "-Daether.enhancedLocalRepository.trackingFilename=_sandbox.repositories",
}


@dataclass(frozen=True)
class Permissions:
    """`programs` are to work as if they were on PATH."""

    environment: dict[str, str]
    network: bool
    hosts: "Sequence[Rule]"
    programs: Sequence[str]


def permissions_for(
    *, network: bool, hosts: Sequence[str], env: Iterable[str], programs: Sequence[str]
) -> Permissions:
    rules: list[Rule] = []
    if hosts:
        from mini_agent.sandbox.hosts import parse_rules

        rules = parse_rules(hosts)
    if hosts and network:  # guard: idle-option
        raise UsageError(
            "--allow-host cannot be used with --allow-network, which allows every host"
        )
    names = [*env, *(PROXY_VARIABLES if network else ())]
    environment = command_environment(names)
    if "TMPDIR" not in names:
        environment["TMPDIR"] = "/tmp"
    return Permissions(with_defaults(environment, _FOR_TOOLS), network, rules, programs)


def with_defaults(environment: dict[str, str], defaults: dict[str, str]) -> dict[str, str]:
    """What the user has passed wins. Lists of options for Java are joined instead."""
    joined = defaults | environment
    for name in defaults.keys() & environment.keys() & {"MAVEN_OPTS", "GRADLE_OPTS"}:
        joined[name] = f"{defaults[name]} {environment[name]}"
    return joined


def check_writable(boundary: Boundary, may_be_absent: Callable[[str], bool]) -> None:
    """Refuse a `--writable` path that would stay read-only."""
    for path in boundary.writable:
        if not os.path.exists(path) and not may_be_absent(path):
            raise UsageError(f"--writable: {path} does not exist")
        if reason := boundary.why_read_only(path):  # guard: idle-option
            raise UsageError(f"--writable: {path} {reason}")
        if boundary.is_hidden(path):  # guard: idle-option
            raise UsageError(f"--writable: {path} {WHY_HIDDEN}")
