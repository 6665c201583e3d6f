"""Finding bubblewrap, starting it, and knowing when it has ended."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from mini_agent.errors import SandboxError
from mini_agent.redaction import Redactor
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.runner import CommandResult, run_shell

WAY_OUT = "Or pass --no-sandbox (sandbox=False in Python) to run commands unconfined."
# The runner starts bubblewrap in a new session, with no terminal to inject keys into. Leaving out
# --new-session keeps the sandbox's first process in the group that the runner kills.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL")
_TRIAL_SECONDS = 30
_ENDING_SECONDS = 5
_WHOLE_HOST = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")


def start_of_command(boundary: Boundary) -> list[str]:
    """The program, and the options that isolate a command from everything but its mounts."""
    start = [_find_program(boundary)]
    start += _ISOLATION  # guard: sandbox-isolation
    start.append("--die-with-parent")  # guard: agent-killed
    return start


async def trial(boundary: Boundary, options: Sequence[str] = ()) -> CommandResult:
    """Start a sandbox that does nothing. It sees the whole host, so it runs the system's bash."""
    prefix = [*start_of_command(boundary), *_WHOLE_HOST, *options, "--"]
    environment = {"PATH": os.pathsep.join([os.defpath, trusted_path(boundary)])}
    return await run_shell(prefix, ":", "/", environment, _TRIAL_SECONDS, Redactor())


def trusted_path(boundary: Boundary) -> str:
    """PATH, less the folders in which a run could put a program."""
    folders = [path for path in os.get_exec_path() if not boundary.can_redirect(path)]
    return os.pathsep.join([*folders, os.defpath])


@contextmanager
def until_all_have_ended() -> Iterator[int]:
    """Yields a descriptor for `--info-fd`. The block's end waits for the sandbox's last process.

    Bubblewrap exits as soon as the command has. The kernel then kills what is left, which takes a
    moment, and a process could still write a file in it. The sandbox's first process goes last.
    """
    reader, writer = os.pipe()
    try:
        yield writer
    finally:
        os.close(writer)
        os.set_blocking(reader, False)
        with open(reader, "rb", buffering=0) as info:
            first = re.search(rb'"child-pid": (\d+)', info.read(4096) or b"")
        deadline = time.monotonic() + _ENDING_SECONDS
        while first and _is_alive(int(first[1])) and time.monotonic() < deadline:
            time.sleep(0.0001)


def _is_alive(process: int) -> bool:
    """It is not our child, so we cannot wait for it. And not every Python has `os.pidfd_open`."""
    with suppress(OSError), open(f"/proc/{process}/stat", "rb", buffering=0) as status:
        state = status.read(1024).rpartition(b") ")[2][:1]
        return state not in (b"Z", b"X")
    return False


def why_it_cannot_start(said: str) -> SandboxError:
    return SandboxError(
        f"bubblewrap cannot start a sandbox ({said}). Namespaces are probably forbidden here. "
        "On Ubuntu, allow them for bubblewrap alone with AppArmor's own profile: `sudo apt install "
        "apparmor-profiles && sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict "
        "/etc/apparmor.d/ && sudo systemctl reload apparmor`. Failing that, allow them for "
        "all programs: `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. A container "
        f"needs a profile that allows user namespaces. {WAY_OUT}"
    )


def _find_program(boundary: Boundary) -> str:
    if sys.platform != "linux":  # guard: no-sandbox
        raise SandboxError(
            f"there is no sandbox for macOS or other systems: it needs Linux. {WAY_OUT}"
        )
    for folder in os.get_exec_path():
        program = shutil.which("bwrap", path=folder)
        if program is None:
            continue
        if boundary.can_redirect(program):  # guard: planted-sandbox
            continue
        return program
    raise SandboxError(  # guard: no-sandbox
        "the sandbox needs bubblewrap, which is not installed (no bwrap on PATH outside the "
        f"workspace and --writable). Install it: `sudo apt install bubblewrap`. {WAY_OUT}"
    )
