"""The manual's CI job, run step by step as a GitHub runner would.

The tests are offline, so `sudo` and `pip` only note their arguments, and each new environment gets
the programs of the tests' own.
"""

import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.files import commit_all, git, lay_out
from tests.support.server import edit, failure
from tests.test_docs import ROOT, blocks

(WORKFLOW,) = blocks("docs/ci.md", "yaml")
STEPS = WORKFLOW.split("\n      - ")[1:]
LOCK = "requirements.runtime.lock"
OWN_PROGRAMS = Path(sys.executable).parent
STAND_INS = {
    "sudo": 'echo "sudo $*" >> "$RUNNER_TEMP/asked"',
    "pip": 'echo "$0 $*" >> "$RUNNER_TEMP/asked"',
    "python": (
        'test "$1 $2" = "-m venv" && mkdir -p "$3/bin" && cp "$(dirname "$0")/pip" "$3/bin" && '
        f'ln -s "{OWN_PROGRAMS}/mini-agent" "{OWN_PROGRAMS}/pytest" "$3/bin"'
    ),
}


@pytest.fixture
def job(agent, workspace, tmp_path):
    temporary, source = tmp_path / "runner", tmp_path / "mini-agent"
    lay_out(source, {LOCK: (ROOT / LOCK).read_text()})
    commit_all(source)
    lay_out(temporary, {f"bin/{name}": f"#!/bin/sh\n{line}\n" for name, line in STAND_INS.items()})
    for name in STAND_INS:
        (temporary / "bin" / name).chmod(0o755)
    test = "def test_it():\n    assert open('answer').read() == '42'\n"
    lay_out(workspace, {"answer": "41", "tests/test_it.py": test})
    commit_all(workspace)
    values = {
        "vars.MINI_AGENT_REPOSITORY": str(source),
        "vars.MINI_AGENT_COMMIT": git(source, "rev-parse", "HEAD").decode().strip(),
        "vars.ANTHROPIC_MODEL": "claude-sonnet-4-5",
        "secrets.ANTHROPIC_API_KEY": agent.env["ANTHROPIC_API_KEY"],
    }
    agent.without_key()

    def job():
        """Returns the names of the steps that failed, and the folder that is uploaded."""
        failed, paths = [], temporary / "paths"
        paths.write_text(f"{temporary}/bin\n")
        for step in STEPS:
            script = textwrap.dedent(step.partition("run: |\n")[2])
            if not script or (failed and "if: always()" not in step):
                continue
            env = agent.child_env | {"RUNNER_TEMP": str(temporary), "GITHUB_PATH": str(paths)}
            env["PATH"] = ":".join([*reversed(paths.read_text().split()), env["PATH"]])
            env |= {n: values[v] for n, v in re.findall(r"([A-Z_]+): \$\{\{ (\S+) \}\}", step)}
            if subprocess.run(["bash", "-ec", script], cwd=workspace, env=env).returncode:
                failed.append(step.split("\n")[0])
        assert "if: always()" in STEPS[-1]
        uploaded = re.search(r"path: \$\{\{ runner.temp \}\}/(\S+)", STEPS[-1])[1]
        return failed, temporary / uploaded

    return job


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("ending", "failed", "verdict"),
    [("Fixed.", [], "Complete"), (failure(401), ["name: Repair"], "Failed")],
    ids=["a repair", "a failure"],
)
def test_the_patch_and_the_report_are_uploaded(job, server, workspace, ending, failed, verdict):
    server.script(edit("answer", "41", "42"), ending)
    steps, review = job()
    assert steps == failed
    assert f"<h1>{verdict}" in (review / "report.html").read_text()
    result = json.loads((review / "events.jsonl").read_text().splitlines()[-1])
    assert result["files_changed"] == ["answer"]
    git(workspace, "apply", "--reverse", review / "repair.patch")
    assert (workspace / "answer").read_text() == "41"

    for_agent = [
        line for line in (review.parent / "asked").read_text().split("\n") if "agent/" in line
    ]
    assert f"--require-hashes -r {LOCK}" in for_agent[0]
    assert "--no-deps --no-build-isolation" in for_agent[1]
    assert len(for_agent) == 2


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_it_is_a_valid_workflow():
    done = subprocess.run(["actionlint", "-"], input=WORKFLOW, text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (0, "")
