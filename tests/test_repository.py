"""Promises about the package and the repository, as opposed to the agent's behaviour."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

import mini_agent

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def text(name):
    return (ROOT / name).read_text()


def test_the_sdk_has_one_exact_pin_everywhere():
    (pin,) = [need for need in PROJECT["dependencies"] if need.startswith("anthropic")]
    assert pin == f"anthropic=={version('anthropic')}"
    for name in ("requirements.in", "requirements.lock"):
        assert re.findall(r"^anthropic\S*", text(name), re.MULTILINE) == [pin]


def test_the_lock_covers_every_dependency_with_hashes_and_names_no_index():
    assert set(PROJECT["dependencies"]) <= set(text("requirements.in").splitlines())
    lock = text("requirements.lock")
    hashed = re.findall(r"^([\w.-]+)==\S+ \\\n +--hash=sha256:", lock, re.MULTILINE)
    assert len(hashed) == len(re.findall(r"^[^#\s]", lock, re.MULTILINE))
    assert set(re.findall(r"^[\w-]+", text("requirements.in"), re.MULTILINE)) <= set(hashed)
    assert "://" not in lock


def test_the_workflow_covers_every_supported_python():
    versions = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))
    assert f"python: {json.dumps(versions)}" in text(".github/workflows/ci.yml")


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
