"""Making things happen in the right order, however slow the machine is.

A test never assumes that a step is over within some time. It waits for a sign of that step, and
uses these to hold back a timer, a command or a kill until then.
"""

import asyncio

from mini_agent.history import Store
from mini_agent.history.store import PENDING
from tests.support.command import wait_until
from tests.support.files import wait_for_start

# Longer than any test may take, so a test cannot pass because its command ended by itself.
NEVER_ENDS = "sleep 300"
UNTIL_RELEASED = "until [ -e ../released ]; do sleep 0.02; done"
_HELD_SECONDS = 12_345


def release(workspace):
    """End a command that runs `UNTIL_RELEASED`."""
    (workspace.parent / "released").touch()


def time_limit_once(condition, monkeypatch):
    """Options for a time limit that runs out as soon as `condition` holds, and no sooner."""
    call_later = asyncio.BaseEventLoop.call_later

    def call_when_ready(loop, delay, *callback, **options):
        if delay != _HELD_SECONDS:
            return call_later(loop, delay, *callback, **options)

        def poll():
            if condition():
                loop.call_soon(*callback)
            else:
                call_later(loop, 0.02, poll)

        return loop.call_soon(poll)

    monkeypatch.setattr(asyncio.BaseEventLoop, "call_later", call_when_ready)
    return "--time-limit", str(_HELD_SECONDS)


def kill_during_command(process, workspace):
    """SIGKILL the agent once its command has touched `started`, and it has had time to notice.

    A command can run well ahead of an agent that is waiting for a processor. The agent's heartbeat
    shows when it has caught up: three beats take more turns of its loop than starting a command.
    """
    wait_for_start(workspace)
    (folder,) = Store().copies_with_pending_calls()
    for _ in range(3):
        _wait_until_touched(folder / PENDING)
    process.kill()
    process.wait()


def _wait_until_touched(path):
    before = path.stat().st_mtime_ns
    wait_until(lambda: path.stat().st_mtime_ns != before)
