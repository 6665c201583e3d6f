"""A program's slips are caught by its type checker."""

import re
import subprocess
import sys

PROGRAM = """
from mini_agent import Host, MemorySession, Settings
from mini_agent.notes import UndoEnded
from mini_agent.unattended import run_checked

async def main(session: MemorySession) -> int:
    settings = Settings(workspace=".", allow_bash=True, check="pytest", protect=["tests"])
    session.note(UndoEnded(run=1))
    settings.token_bugdet  # slip
    Settings(token_bugdet=1)  # slip
    Settings(max_turns="many")  # slip
    settings.check = "true"  # slip
    session.note("undo_ned", rnu=1)  # slip
    session.note(UndoEnded(rnu=1))  # slip
    await run_checked(clinet=3)  # slip
    async with Host(settings) as host:
        outcome = await host.run("task", on_event=print)
        outcome.exit_cod  # slip
        return outcome.exit_code
"""


def test_mypy_rejects_every_slip_and_nothing_else(tmp_path):
    # Reading the SDK's thousands of types would take most of the time.
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-anthropic.*]\nfollow_imports = skip\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", PROGRAM]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    rejected = {int(line) for line in re.findall(r"^<string>:(\d+): error", report, re.MULTILINE)}
    lines = enumerate(PROGRAM.split("\n"), 1)
    assert rejected == {number for number, line in lines if line.endswith("# slip")}
