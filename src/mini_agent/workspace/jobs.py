"""The commands that this process is running now, for whoever shows them or pauses them.

The list belongs to the whole process, as a terminal and Ctrl-Z do. Nothing is pushed: a display
looks at a job's output when it draws, so a flood costs it no more than a trickle.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from mini_agent.workspace.output import Output


@dataclass(eq=False)
class Job:
    """`started` moves forward by the length of each pause."""

    group: int
    output: Output
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds_run(self) -> float:
        return time.monotonic() - self.started

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.group, number)


_jobs: list[Job] = []


def running_jobs() -> list[Job]:
    return list(_jobs)


@contextmanager
def listed(job: Job) -> Iterator[None]:
    _jobs.append(job)
    try:
        yield
    finally:
        _jobs.remove(job)


@contextmanager
def jobs_paused() -> Iterator[None]:
    """Stop each running command, and its clock, for the length of the block."""
    jobs = running_jobs()
    paused_at = time.monotonic()
    for job in jobs:  # guard: suspended-run
        # A group in a session of its own would ignore SIGTSTP.
        job.send(signal.SIGSTOP)
    try:
        yield
    finally:
        for job in jobs:
            job.started += time.monotonic() - paused_at  # guard: suspended-run
            job.send(signal.SIGCONT)
