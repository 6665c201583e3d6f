"""The confined command runner, on bubblewrap."""

from mini_agent.sandbox.runner import SandboxRunner

__all__ = ["SandboxRunner"]
