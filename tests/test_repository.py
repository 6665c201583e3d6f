"""Promises about the package and the repository, as opposed to the agent's behaviour."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import requires, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import mini_agent

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))
LOCKS = ("requirements.lock", "requirements.runtime.lock")


def text(name):
    return (ROOT / name).read_text()


def pins(lock):
    """Each package's version and hashes."""
    entries = re.findall(r"^([\w.-]+)==(\S+)((?: \\\n +--hash=\S+)+)", text(lock), re.MULTILINE)
    return {name: (pin, re.findall(r"sha256:\w+", hashes)) for name, pin, hashes in entries}


def needed_for(needs, platform, extras=()):
    """The packages that `needs` bring onto `platform`, according to the installed metadata."""
    names = set()
    for need in map(Requirement, needs):
        environments = [platform | {"extra": extra} for extra in ("", *extras)]
        if need.marker is None or any(map(need.marker.evaluate, environments)):
            assert version(need.name) in need.specifier
            names.add(canonicalize_name(need.name))
            names |= needed_for(requires(need.name) or (), platform, need.extras)
    return names


def test_the_sdk_has_one_exact_pin_everywhere():
    (pin,) = [need for need in PROJECT["dependencies"] if need.startswith("anthropic")]
    assert pin == f"anthropic=={version('anthropic')}"
    for name in ("requirements.in", *LOCKS):
        assert re.findall(r"^anthropic\S*", text(name), re.MULTILINE) == [pin]


def test_the_full_lock_covers_every_dependency():
    assert set(PROJECT["dependencies"]) <= set(text("requirements.in").splitlines())
    wanted = re.findall(r"^[\w-]+", text("requirements.in"), re.MULTILINE)
    assert set(wanted) <= pins("requirements.lock").keys()


@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_has_hashes_and_names_no_index_or_path(lock):
    assert len(pins(lock)) == len(re.findall(r"^[^#\s]", text(lock), re.MULTILINE))
    assert "/" not in text(lock)


def test_the_runtime_lock_has_the_versions_and_hashes_of_the_full_lock():
    full = pins("requirements.lock")
    runtime = pins("requirements.runtime.lock")
    assert runtime == {name: full.get(name) for name in runtime}


def test_the_runtime_lock_has_what_users_need_on_any_platform_and_no_more():
    # Pip judges a dependency's conditions by the machine that it runs on, so `nox -s platforms`
    # would miss a package that only macOS or another Python asks for.
    declared = PROJECT["dependencies"] + PYPROJECT["build-system"]["requires"]
    needed = set()
    for system in ("Linux", "Darwin"):
        for python in PYTHONS:
            platform = {"platform_system": system, "sys_platform": system.lower()}
            platform |= {"python_version": python, "python_full_version": f"{python}.0"}
            needed |= needed_for(declared, platform)
    assert needed == pins("requirements.runtime.lock").keys()


def test_the_workflow_covers_every_supported_python():
    assert f"python: {json.dumps(PYTHONS)}" in text(".github/workflows/ci.yml")
    assert f'default: "{PYTHONS[-1]}"' in text(".github/setup/action.yml")


def test_the_local_ci_script_runs_the_offline_sessions_of_the_workflow():
    def sessions(file):
        return set(" ".join(re.findall(r"nox -s((?: \w+)+)", text(file))).split())

    assert sessions(".ci/run") == sessions(".github/workflows/ci.yml") - {"live"}


def test_the_public_names():
    assert mini_agent.__all__ == [
        *("AnthropicModelClient", "Approval", "AssistantMessage", "DoneEvent", "Effect"),
        *("FileSession", "Host", "Image"),
        *("MemorySession", "MiniAgentError", "ModelClient", "ModelRequest", "Outcome"),
        *("RunResult", "Session", "Settings"),
        *(
            "TextEvent",
            "Tool",
            "ToolCall",
            "ToolCallEvent",
            "ToolMessage",
            "ToolResult",
            "ToolSpec",
        ),
        *("Usage", "UserMessage", "allow_all", "deny_bash_by_default", "exit_code_for_stop_reason"),
        *("format_main_error", "load_session", "run_agent", "run_cli", "run_interactive"),
        *("trim_context", "workspace_tools"),
    ]
    assert [getattr(mini_agent, name).__name__ for name in mini_agent.__all__] == mini_agent.__all__
    assert not hasattr(mini_agent, "no_such_name")


def test_tests_see_no_ambient_settings():
    code = "import os, tests.conftest; print('ANTHROPIC_MODEL' in os.environ)"
    environment = {"ANTHROPIC_MODEL": "ambient"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
        == b"False\n"
    )


def test_tests_stay_on_loopback():
    # Only the audit events are raised, so nothing is sent even if the guard is broken.
    with pytest.raises(RuntimeError, match="may not reach"):
        sys.audit("socket.connect", None, ("example.invalid", 443))
    with pytest.raises(RuntimeError, match="may not reach"):
        sys.audit("socket.getaddrinfo", "example.invalid", 443, 0, 0, 0)
