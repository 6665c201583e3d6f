"""The map and the mutation run, on a one-guard project, through real pytest and real coverage."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import lay_out
from tests.threats.guards import find_guards, without

ROOT = Path(__file__).parents[2]
PROJECT = {
    "src/door.py": (
        "def enter(key):\n    if not key:  # guard: no-key\n        return 'out'\n    return 'in'\n"
    ),
    "model.md": "| id |\n|---|\n| `no-key` | Someone has no key |\n",
    "pytest.ini": "[pytest]\nmarkers =\n  threat\n  sandbox\naddopts = -p tests.threats.results\n",
    ".coveragerc": "[run]\ncore = ctrace\n",
}
GOOD = "@pytest.mark.threat('no-key')\ndef test_good():\n    assert door.enter('') == 'out'\n"


def run_in(project, *arguments):
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": f"{project}/src{os.pathsep}{ROOT}"}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)


def lay_out_project(project, tests):
    lay_out(project, PROJECT | {"test_door.py": f"import door, pytest\n{tests}"})


def threat_map(project, tests, *options):
    lay_out_project(project, tests)
    run_in(project, "pytest", "--cov=door", "--cov-context=test", "--threat-results=results.json")
    return run_in(project, "tests.threats.threat_map", "--model=model.md", *options, ".")


def test_a_proven_threat_shows_its_guard_and_its_test(workspace):
    done = threat_map(workspace, GOOD)
    assert done.returncode == 0
    expected = "no-key: proven\n  src/door.py:2\n    test_door.py::test_good\n"
    assert expected in done.stdout
    assert expected in (workspace / "threat-map.txt").read_text()


@pytest.mark.parametrize(
    ("tests", "problem"),
    [
        (
            "def test_unmarked():\n    door.enter('')\n",
            "no passing marked test takes src/door.py:2",
        ),
        (GOOD.replace("'out'", "'in'"), "no passing marked test takes"),
        # This one reaches the guard's line, but does not take its branch.
        (GOOD + GOOD.replace("good", "near").replace("('') == 'out'", "(1)"), "test_near misses"),
        (GOOD.replace("'no-key'", "'no-key', 'no-such'"), "no-such: unknown id"),
    ],
    ids=["no test", "failing test", "missed guard", "unknown id"],
)
def test_the_map_fails(workspace, tests, problem):
    done = threat_map(workspace, tests)
    assert done.returncode == 1
    assert problem in done.stdout


def test_a_missing_sandbox_is_an_excuse_only_until_all_rows_are_demanded(workspace):
    done = threat_map(workspace, "@pytest.mark.sandbox\n@pytest.mark.skip\n" + GOOD)
    assert (done.returncode, "no-key: not proven here" in done.stdout) == (0, True)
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
