"""Switch off each guard in turn, in a scratch copy, and require a test of its threat to fail."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.threats.guards import find_guards, without

_TESTS_FAILED = 1


def run_tests(source, scratch, *arguments):
    command = [sys.executable, "-m", "pytest", "-xq", "-pno:cacheprovider", "--timeout=45"]
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {
        "PYTHONPATH": path,
        "PYTHONDONTWRITEBYTECODE": "1",
        "COLUMNS": "300",
    }
    return subprocess.run(
        [*command, f"--basetemp={scratch}/tests", *arguments],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )


def verdict_on(guard, source, tests):
    if not tests:
        return "SURVIVED (no test ran here)"
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(source, Path(scratch, "src"))
        (copy / guard.path.relative_to(source)).write_text(without(guard))
        done = run_tests(copy, scratch, *tests)
    # Any other code means that pytest itself broke, which shows nothing about the guard.
    if done.returncode != _TESTS_FAILED:
        return f"SURVIVED (pytest exited with {done.returncode})"
    failure = re.findall(r"^(?:FAILED|ERROR) \S*::(.*)", done.stdout, re.MULTILINE)
    return f"noticed by {''.join(failure)[:200]}"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path("src"))
    parser.add_argument("threats", nargs="*", help="only these ids")
    options = parser.parse_args(argv)
    guards = find_guards(options.source)
    guards = [guard for guard in guards if guard.threat in (options.threats or [guard.threat])]
    threats = sorted({guard.threat for guard in guards})

    # A test that fails anyway would seem to notice every change.
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.json")
        selection = [f"--threat={threat}" for threat in threats]
        baseline = run_tests(
            options.source.resolve(), scratch, f"--threat-results={results}", *selection
        )
        if baseline.returncode or not guards:
            print(baseline.stdout, baseline.stderr, "The tests must pass, and a guard be selected.")
            return 1
        tests = json.loads(results.read_text())

    def judge(guard):
        own = [
            n for n, t in tests.items() if guard.threat in t["threats"] and t["outcome"] == "passed"
        ]
        verdict = verdict_on(guard, options.source, own)
        print(f"{guard.threat:24} {guard.path}:{guard.line}  {verdict}", flush=True)
        return verdict.startswith("SURVIVED")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        survivors = sum(pool.map(judge, guards))
    print(f"{len(guards)} guards switched off, {survivors} survived")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
