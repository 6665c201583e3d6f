"""Running a command under bubblewrap, or not at all: there is no fallback."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mini_agent.errors import SandboxError, UsageError
from mini_agent.redaction import Redactor
from mini_agent.sandbox.mounts import Mounts, search_path, to_arguments
from mini_agent.workspace.boundary import Boundary, StrPath, why_unkept, within
from mini_agent.workspace.runner import CommandResult, command_environment, run_shell

_WAY_OUT = "Or pass --no-sandbox (sandbox=False in Python) to run commands unconfined."
# The runner starts bubblewrap in a new session, with no terminal to inject keys into. Leaving out
# --new-session keeps the sandbox's first process in the group that the runner kills.
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
# These tools stop if they cannot write to their cache. Others do without, or only read theirs.
_SCRATCH_CACHES = {
    name: f"/tmp/{name.lower()}" for name in ("GOCACHE", "UV_CACHE_DIR", "CCACHE_DIR")
}
_ATTEMPTS = 3
_SETUP_FAILED = re.compile(r"bwrap: Can't (create|find|get type of|bind mount) .*\n?")
_GIT_ATTRIBUTES = "/dev/gitattributes"
_WRITE_REFUSED = re.compile(r"read-only file system|device or resource busy|\bEROFS\b", re.I)
_NETWORK_REFUSED = re.compile(
    r"network is unreachable|name resolution|could not resolve|name or service not known"
    r"|connection refused|(failed to|couldn't|could not) connect|\bENOTFOUND|EAI_AGAIN|ENETUNREACH",
    re.I,
)


class SandboxRunner:
    """A `CommandRunner` confined to `boundary`. `env` names more variables to pass."""

    is_confined = True

    def __init__(
        self,
        boundary: Boundary,
        *,
        writable: Iterable[StrPath] = (),
        network: bool = False,
        env: Iterable[str] = (),
        redact: Redactor | None = None,
    ) -> None:
        self._redact = redact or Redactor()
        self._boundary = boundary
        self._writable = boundary.real_paths(writable)
        for path in self._writable:
            if not os.path.exists(path):
                raise UsageError(f"--writable: {path} does not exist")
        self._network = network
        self._environment = command_environment(env) | {"TMPDIR": "/tmp", "PATH": search_path()}
        cache = os.path.realpath(os.path.expanduser("~/.cache"))
        if not any(within(cache, folder) for folder in self._writable):
            self._environment = _SCRATCH_CACHES | self._environment
        self._is_verified = False

    async def verify(self) -> None:
        """Raise `SandboxError`, with the cause and its mend, unless a sandbox starts here."""
        if self._is_verified:
            return
        trial = await self._run(
            ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"], ":", 30
        )
        if not trial.succeeded:  # guard: no-sandbox
            raise SandboxError(
                f"bubblewrap cannot start a sandbox ({trial.output.strip() or trial.status}). "
                "Namespaces are probably forbidden here. On Ubuntu, lift AppArmor's rule with "
                "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; a container needs "
                f"a profile that allows user namespaces. {_WAY_OUT}"
            )
        self._is_verified = True

    async def run(self, command: str, timeout: float) -> CommandResult:
        await self.verify()
        result = await self._run(await self._options(), command, timeout)
        attempts = 1
        # A path to cover, such as a socket, can vanish before it is mounted. Nothing has run.
        while _failed_to_mount(result) and attempts < _ATTEMPTS:  # guard: vanished-mount
            result = await self._run(await self._options(), command, timeout)
            attempts += 1
        return result if result.succeeded else replace(result, hint=self._hint(result.output))

    async def _options(self) -> list[str]:
        plan = await self._mounts.plan()
        options = to_arguments(plan)
        hidden = [path for path, kind in plan.items() if kind == "hidden"]
        if any(map(self._boundary.holds, hidden)):  # guard: sandbox-secrets
            options += [
                "--ro-bind",
                str(Path(__file__).with_name("gitattributes")),
                _GIT_ATTRIBUTES,
            ]
            options += [
                "--setenv",
                "GIT_CONFIG_PARAMETERS",
                f"'core.attributesFile={_GIT_ATTRIBUTES}'",
            ]
        return [*options, "--chdir", self._boundary.root]

    async def _run(self, options: list[str], command: str, timeout: float) -> CommandResult:
        prefix = [self._program]
        prefix += _ISOLATION  # guard: sandbox-isolation
        if self._network:
            prefix.append("--share-net")
        # Bubblewrap itself gets the short environment: a command can read its parent's.
        prefix += [*options, "--"]
        return await run_shell(prefix, command, "/", self._environment, timeout, self._redact)

    @cached_property
    def _mounts(self) -> Mounts:
        return Mounts(self._boundary, self._writable, self._network)

    @cached_property
    def _program(self) -> str:
        if sys.platform != "linux":  # guard: no-sandbox
            raise SandboxError(
                f"there is no sandbox for macOS or other systems: it needs Linux. {_WAY_OUT}"
            )
        folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
        if self._boundary.root != "/":  # guard: planted-sandbox
            folders = [f for f in folders if not self._boundary.holds(os.path.realpath(f))]
        program = shutil.which("bwrap", path=os.pathsep.join(folders))
        if program is None:  # guard: no-sandbox
            raise SandboxError(
                "the sandbox needs bubblewrap, which is not installed (no bwrap on PATH outside "
                f"the workspace). Install it: `sudo apt install bubblewrap`. {_WAY_OUT}"
            )
        return program

    def _hint(self, output: str) -> str:
        unkept = [self._boundary.relative(path) for path in self._boundary.unkept]
        named = [path for path in unkept if os.path.basename(path) in output]
        if named and _WRITE_REFUSED.search(output):
            cause = why_unkept(named[0])
        elif _WRITE_REFUSED.search(output):
            cause = (
                ".git, protected and hidden paths, and everything outside the workspace and /tmp "
                "are read-only. The user can add a folder with --writable."
            )
        elif not self._network and _NETWORK_REFUSED.search(output):
            cause = "it has no network. The user can give it one with --allow-network."
        elif "Permission denied" in output and os.stat(self._boundary.root).st_uid != os.getuid():
            cause = (
                "the workspace belongs to another user, and in the sandbox not even root can "
                "override that. The user can run the agent as the owner."
            )
        elif re.search(r"(?<!\w)\.env\b", output):
            cause = "it hides .env and credential files. The user can show one with --expose."
        else:
            return ""
        return f"[The sandbox probably caused this: {cause}]"


def _failed_to_mount(result: CommandResult) -> bool:
    return not result.succeeded and bool(_SETUP_FAILED.fullmatch(result.output))
