"""The map and the mutation run, on a one-guard project, through real pytest and real coverage."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import lay_out
from tests.test_docs import blocks
from tests.threats.guards import find_guards, without
from tests.threats.model import Threat, read_threats

ROOT = Path(__file__).parents[2]
PROJECT = {
    "src/door.py": (
        "def enter(key):\n    if not key:  # guard: no-key\n        return 'out'\n    return 'in'\n"
    ),
    "model.md": "| Id | Threat | Then |\n|-|-|-|\n| `no-key` | A <guest> has no key | `out` |\n",
    "pytest.ini": "[pytest]\nmarkers =\n  threat\n  sandbox\naddopts = -p tests.threats.results\n",
    ".coveragerc": "[run]\ncore = ctrace\n",
}
# Only the plug-ins that the tool needs. Loading the others would slow down each run.
PLUGINS = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_PLUGINS": "pytest_cov.plugin,pytest_timeout",
}
GOOD = "@pytest.mark.threat('no-key')\ndef test_good():\n    assert door.enter('') == 'out'\n"


def run_in(project, *arguments):
    environment = PLUGINS | {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": f"{project}/src{os.pathsep}{ROOT}",
    }
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)


def lay_out_project(project, tests):
    lay_out(project, PROJECT | {"test_door.py": f"import door, pytest\n{tests}"})


def threat_map(project, tests, *options):
    lay_out_project(project, tests)
    run_in(project, "pytest", "--cov=door", "--cov-context=test", "--threat-results=results.json")
    return run_in(project, "tests.threats.threat_map", "--model=model.md", *options, ".")


def test_a_proven_threat_is_shown_in_every_form(workspace):
    done = threat_map(workspace, GOOD)
    text = "proven  no-key  A <guest> has no key\n1 of 1 threats proven, by 1 guard\n"
    assert done.returncode == 0
    assert done.stdout == f"{text}The threat map is in threat-map.html\n"
    assert (workspace / "threat-map.txt").read_text() == text
    assert (workspace / "threat-map.md").read_text().startswith("### 1 of 1 threats proven")

    page = (workspace / "threat-map.html").read_text()
    assert "A &lt;guest&gt; has no key" in page
    assert "<dt>Then<dd><code>out</code>" in page
    assert "<i>2</i>if not key:  # guard: no-key" in page
    assert '<span class="taken"><i>3</i>    return &#x27;out&#x27;' in page
    file, line = re.search(r'href="([^"#]+)#(\w+)">test_good<', page).groups()
    assert line == "t3"
    report = (workspace / file).read_text()
    assert 'id="t3"' in report
    assert "test_door.py::test_good" in report


def test_a_map_without_a_test_run_names_what_is_missing(workspace):
    done = run_in(workspace, "tests.threats.threat_map", ".")
    assert done.returncode == 2
    assert ".coverage does not exist" in done.stderr


def test_a_threat_model_is_read_as_people_save_it(workspace):
    table = "Id | Threat | Then\r\n-|-|-\r\n`utf-8`   | A \\| B |\r\nnot an id | x | y\r\n"
    lay_out(workspace, {"model.md": f"\ufeff## Pipes\r\n\r\n{table}"})
    assert read_threats(workspace / "model.md") == [Threat("utf-8", "Pipes", "A | B", {"Then": ""})]


def test_the_steps_for_another_project_work(workspace):
    def examples(language):
        return blocks("docs/use-this.md", language)

    source, test = examples("py")
    files = {"pyproject.toml": examples("toml")[0], "docs/threat-model.md": examples("markdown")[0]}
    lay_out(workspace, files | {"src/bank.py": source, "tests/test_bank.py": test})
    environment = PLUGINS | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "src",
        "MINI_AGENT": str(ROOT),
    }
    script = "".join(examples("sh"))
    output = subprocess.check_output(["sh", "-ec", script], cwd=workspace, env=environment)
    assert examples("text")[0] in output.decode()
    assert output.endswith(b"1 guards switched off, 0 survived\n")


@pytest.mark.parametrize(
    ("tests", "problem"),
    [
        (
            "def test_unmarked():\n    door.enter('')\n",
            "no passing marked test takes src/door.py:2",
        ),
        (GOOD.replace("'out'", "'in'"), "no passing marked test takes"),
        (GOOD + GOOD.replace("good", "bad").replace("'out'", "'in'"), "test_bad failed"),
        # This one reaches the guard's line, but does not take its branch.
        (GOOD + GOOD.replace("good", "near").replace("('') == 'out'", "(1)"), "near passed with"),
        (GOOD.replace("'no-key'", "'no-key', 'no-such'"), "no-such: unknown id"),
    ],
    ids=["no test", "failing test", "one of two fails", "missed guard", "unknown id"],
)
def test_the_map_fails(workspace, tests, problem):
    done = threat_map(workspace, tests)
    assert done.returncode == 1
    assert problem in done.stdout
    assert problem in (workspace / "threat-map.md").read_text()
    assert problem in (workspace / "threat-map.html").read_text()
    assert (workspace / "coverage/index.html").exists()


def test_a_missing_sandbox_is_an_excuse_only_until_all_rows_are_demanded(workspace):
    done = threat_map(workspace, "@pytest.mark.sandbox\n@pytest.mark.skip\n" + GOOD)
    assert done.returncode == 0
    assert done.stdout.startswith("not proven here  no-key")
    assert "0 of 1 threats proven" in done.stdout
    strict = run_in(workspace, "tests.threats.threat_map", "--model=model.md", "--demand-all", ".")
    assert strict.returncode == 1


@pytest.mark.parametrize(("claim", "survivors"), [("== 'out'", 0), ("is not None", 1)])
def test_a_guard_survives_only_a_test_that_would_not_notice(workspace, claim, survivors):
    lay_out_project(workspace, GOOD.replace("== 'out'", claim))
    done = run_in(workspace, "tests.threats.mutate")
    assert (done.returncode, f"1 guards switched off, {survivors} survived") == (
        survivors,
        done.stdout.splitlines()[-1],
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("while a:  # guard: x\n    b", "while False:\n    b"),
        ("try:\n    a\nexcept E:  # guard: x\n    b", "try:\n    a\nexcept ():\n    b"),
        ("with a:  # guard: x\n    b", "b"),
        ("a = f(b, c)  # guard: x", "a = b"),
        ("return f(lambda: 1, b)  # guard: x", "return b"),
        ("a = b if c else d  # guard: x", "a = d"),
        ("a, b = f(a, b)  # guard: x", "pass"),
        ("if f(\n    a\n):  # guard: x\n    b", "if False:\n    b"),
        ("f(a)  # guard: x", "pass"),
    ],
)
def test_switching_off_each_kind_of_guard(workspace, source, expected):
    (workspace / "module.py").write_text(source + "\n")
    assert [without(guard) for guard in find_guards(workspace)] == [expected]
