"""Looking at a running command, and pausing it."""

import asyncio
from types import SimpleNamespace

import pytest

from mini_agent.redaction import Redactor, keep_secret
from mini_agent.workspace import jobs
from mini_agent.workspace.output import Output
from mini_agent.workspace.runner import PlainRunner
from tests.support.command import KEY
from tests.support.timing import NEVER_ENDS


@pytest.mark.threat("suspended-run")
async def test_a_pause_does_not_count_towards_the_timeout(workspace, monkeypatch):
    running = asyncio.create_task(PlainRunner(workspace).run(NEVER_ENDS, 600))
    while not jobs.running_jobs():
        await asyncio.sleep(0.01)
    (job,) = jobs.running_jobs()
    clock = SimpleNamespace(monotonic=lambda: paused_at)
    paused_at = job.started + 5
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "time", clock)
        with jobs.jobs_paused():
            paused_at += 3600
        assert job.seconds_run == pytest.approx(5)
    running.cancel()
    await asyncio.wait([running])
    assert jobs.running_jobs() == []


async def test_a_timer_that_fires_after_a_pause_does_not_end_the_command(workspace, monkeypatch):
    # The job's clock stands still, as it does across a pause, while the loop's timers fire.
    monkeypatch.setattr(jobs.Job, "seconds_run", 0)
    result = await PlainRunner(workspace).run("sleep 0.2", 0.01)
    assert result.succeeded


@pytest.mark.threat("key-in-tail")
def test_no_part_of_a_key_is_shown_as_it_passes_through():
    keep_secret(KEY)
    output = Output()
    coloured = f"{KEY[:12]}\x1b[1;31m{KEY[12:]}"
    seen = set()
    for byte in f"{coloured} {KEY}".encode() + b"." * 5000:
        output.add(bytes([byte]))
        seen.add(output.latest(Redactor()).replace("[REDACTED]", "").strip(". "))
    assert seen == {""}


def test_the_latest_output_is_bounded():
    output = Output()
    output.add(b"." * 1_000_000 + b"end")
    assert output.latest(Redactor()) == "." * 3997 + "end"
