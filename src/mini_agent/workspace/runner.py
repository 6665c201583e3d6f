"""Running one shell command, so that it cannot wait for a person or outlive its call.

The command gets a session of its own: no terminal, and one process group to end. The call
returns when the shell exits, whatever it left in the background, and the group is then killed.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Protocol

from mini_agent.errors import ToolError
from mini_agent.redaction import Redactor
from mini_agent.workspace.home import MOVED_BY
from mini_agent.workspace.jobs import Job, listed
from mini_agent.workspace.output import Output

GRACE_SECONDS = 1.0
MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument.
_DRAIN_SECONDS = 0.2
_READ_BYTES = 65_536
_NAME_GROUP_ON_STDIN = ("/bin/sh", "-c", 'echo $$ >&0; exec "$@" </dev/null', "sh")
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
PROXY_VARIABLES = (
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)
# Where toolchains are and how to speak; nothing that can hold a credential.
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "CI"),
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_COLLATE", *CERTIFICATE_VARIABLES),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION", "JAVA_HOME", "GOROOT"),
    *("LD_LIBRARY_PATH", "PKG_CONFIG_PATH", *MOVED_BY.values()),
)
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL"), "false"),
    # Git takes the message that it proposes, as `rebase --continue` needs. An empty one fails.
    "GIT_EDITOR": "true",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    # Python trusts bytecode if the source has the same size and second, which a quick edit has.
    "PYTHONDONTWRITEBYTECODE": "1",
}


@dataclass(frozen=True)
class CommandResult:
    """`exit_code` is negative for a signal. `hint` is what the runner knows of a refusal."""

    output: str
    exit_code: int
    timed_out_after: float | None = None
    hint: str = ""

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and self.timed_out_after is None

    @property
    def status(self) -> str:
        if self.timed_out_after is not None:
            return f"timed out after {self.timed_out_after:g} s"
        with suppress(ValueError):
            if self.exit_code < 0:
                return f"killed by signal {signal.Signals(-self.exit_code).name}"
            # A shell, like the sandbox, reports a signal as 128 plus its number.
            return (
                f"exit status {self.exit_code}, signal {signal.Signals(self.exit_code - 128).name}"
            )
        return f"exit status {self.exit_code}"

    def report(self) -> str:
        return "\n".join(filter(None, (self.output.rstrip("\n"), f"[{self.status}]", self.hint)))


class CommandRunner(Protocol):
    @property
    def is_confined(self) -> bool:
        """Whether commands are held to the boundary, so that none can change a `.git`."""

    async def verify(self) -> None:
        """Raise `SandboxError`, with the cause and its mend, unless commands can run here."""

    async def run(self, command: str, timeout: float) -> CommandResult:
        """Run `command` in the workspace. Cancelling the task ends the command."""


class PlainRunner:
    """Unconfined: the command can do whatever the user can. `env` names more variables to pass."""

    is_confined = False

    def __init__(
        self, root: str | os.PathLike[str], env: Iterable[str] = (), redact: Redactor | None = None
    ) -> None:
        self._root = os.fspath(root)
        self._environment = command_environment(env)
        self._redact = redact or Redactor()

    async def verify(self) -> None:
        """An unconfined command needs nothing."""

    async def run(self, command: str, timeout: float) -> CommandResult:
        return await run_shell([], command, self._root, self._environment, timeout, self._redact)


def command_environment(more: Iterable[str]) -> dict[str, str]:
    asked = {name: os.environ[name] for name in more if name in os.environ}
    inherited = _only_harmless(dict(os.environ))  # guard: key-leak
    return inherited | _UNATTENDED | asked


def _only_harmless(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name in _INHERITED}


def check_command(command: str) -> None:
    size = len(os.fsencode(command))
    if "\0" in command or size > MAX_COMMAND_BYTES:  # guard: malformed-arguments
        raise ToolError(
            f"A command cannot hold NUL or exceed {MAX_COMMAND_BYTES:,} bytes. Put it in a script."
        )


async def run_shell(
    prefix: Sequence[str],
    command: str,
    folder: str,
    env: Mapping[str, str],
    timeout: float,
    redact: Redactor,
    *,
    pass_fds: Sequence[int] = (),
    if_we_die: Sequence[str] | None = (),
) -> CommandResult:
    """Run bash on `command`, under the program `prefix` if there is one.

    If the agent dies, a watcher kills the command, and then runs the program `if_we_die`. With
    None there is no watcher, which is for a `prefix` that dies with its parent by itself.
    """
    check_command(command)
    with _Capture() as capture, ExitStack() as watching:
        to_watcher = None
        if if_we_die is not None:  # guard: agent-killed
            to_watcher = watching.enter_context(_watcher(if_we_die))
        process = await asyncio.create_subprocess_exec(
            *(*(prefix or _NAME_GROUP_ON_STDIN), "bash", "-c", "--", command),
            stdin=subprocess.DEVNULL if prefix else to_watcher,
            stdout=capture.writer,
            stderr=capture.writer,
            cwd=folder,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        capture.writer.close()
        if prefix and to_watcher:
            os.write(to_watcher.fileno(), b"%d\n" % process.pid)
        job = Job(process.pid, capture.output)
        try:
            with listed(job):
                finished = await _exits_within(process, job, timeout)
        finally:
            await _end_group(process, job)  # guard: runaway-command
            await asyncio.wait([capture.closed], timeout=_DRAIN_SECONDS)
        output = capture.output.text(redact)
        return CommandResult(output, await process.wait(), None if finished else timeout)


async def _exits_within(process: asyncio.subprocess.Process, job: Job, seconds: float) -> bool:
    """Wait until the job has run for `seconds` in all. A pause makes the timer fire too early."""
    while process.returncode is None and job.seconds_run < seconds:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds - job.seconds_run):
                await process.wait()
    return process.returncode is not None


async def _end_group(process: asyncio.subprocess.Process, job: Job) -> None:
    try:
        if process.returncode is None:
            job.send(signal.SIGTERM)
            await _exits_within(process, job, job.seconds_run + GRACE_SECONDS)
    finally:
        job.send(signal.SIGKILL)
    await process.wait()


@contextmanager
def _watcher(then: Sequence[str]) -> Iterator[IO[bytes] | None]:
    """No handler runs on SIGKILL, but it closes our pipes, and a watcher can act on that.

    It starts first, and reads the group to kill from its pipe. An unconfined command writes that
    itself before it does anything else, so there is no moment at which it is unwatched. A sandbox
    dies with us in any case.
    """
    script = 'read -r group; read -r _; kill -s KILL -- "-$group"; exec "$@"'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", *then],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        start_new_session=True,
    ) as watcher:
        try:
            yield watcher.stdin
        finally:
            watcher.kill()


class _Capture:
    """A pipe of our own: asyncio's would make waiting for the shell wait for its children too."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._reader, writer = os.pipe()
        self.writer = os.fdopen(writer, "wb", buffering=0)
        self.output = Output()
        self.closed = self._loop.create_future()

    def __enter__(self) -> "_Capture":
        self._loop.add_reader(self._reader, self._read)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop.remove_reader(self._reader)
        os.close(self._reader)
        self.writer.close()

    def _read(self) -> None:
        if data := os.read(self._reader, _READ_BYTES):
            self.output.add(data)
        else:
            self._loop.remove_reader(self._reader)
            self.closed.set_result(None)
