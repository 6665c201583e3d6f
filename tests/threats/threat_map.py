"""The threat map: for each row of the threat model, its guards and the tests that took them.

A marker is only a claim. What counts is coverage's record that the passing test ran the guarding
branch.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

from coverage import CoverageData

from tests.threats.guards import find_guards


def read_threats(document):
    """The ids in the first column of the threat model's tables."""
    return re.findall(r"^\| `([a-z-]+)` \|", Path(document).read_text(), re.MULTILINE)


def tests_that_took(guard, data):
    by_line = data.contexts_by_lineno(str(guard.path.resolve()))
    contexts = {context for line in guard.taken_lines for context in by_line.get(line, ())}
    return {context.rpartition("|")[0] for context in contexts}


def build(threats, guards, tests, data, *, demand_all):
    """Return the report's lines, and its problems."""
    marked = defaultdict(dict)
    for name, test in tests.items():
        for threat in test["threats"]:
            marked[threat][name] = test
    named = {guard.threat for guard in guards} | set(marked)
    problems = [f"{threat}: unknown id" for threat in sorted(named - set(threats))]
    problems += [f"{threat}: listed twice" for threat in set(threats) if threats.count(threat) > 1]
    report, unproven = [], 0
    for threat in threats:
        passed = {name for name, test in marked[threat].items() if test["outcome"] == "passed"}
        is_excused = not demand_all and any(
            test["outcome"] == "skipped" and test["needs_sandbox"]
            for test in marked[threat].values()
        )
        own = {g: tests_that_took(g, data) & passed for g in guards if g.threat == threat}
        untaken = [guard for guard, takers in own.items() if not takers]
        faults = [f"{name} misses its guard" for name in sorted(passed.difference(*own.values()))]
        faults += ["no guard is tagged"] * (not own)
        if not is_excused:
            faults += [f"no passing marked test takes {g.path}:{g.line}" for g in untaken]
        problems += [f"{threat}: {fault}" for fault in faults]
        verdict = "FAILED" if faults else "not proven here: no sandbox" if untaken else "proven"
        unproven += verdict != "proven"
        report.append(f"{threat}: {verdict}")
        for guard, takers in own.items():
            report.append(f"  {guard.path}:{guard.line}")
            report += (f"    {name}" for name in sorted({name.split("[")[0] for name in takers}))
    report.append(
        f"{len(threats) - unproven} of {len(threats)} threats proven, by {len(guards)} guards"
    )
    return report, problems


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="src")
    parser.add_argument("--model", default="docs/threat-model.md")
    parser.add_argument("--demand-all", action="store_true", help="a missing sandbox is no excuse")
    parser.add_argument("folder", type=Path, help="holds .coverage and results.json")
    options = parser.parse_args(argv)
    data = CoverageData(str(options.folder / ".coverage"))
    data.read()
    report, problems = build(
        read_threats(options.model),
        find_guards(options.source),
        json.loads((options.folder / "results.json").read_text()),
        data,
        demand_all=options.demand_all,
    )
    text = "\n".join([*report, *(f"PROBLEM {problem}" for problem in problems)]) + "\n"
    (options.folder / "threat-map.txt").write_text(text)
    print(f"{text}The threat map is in {options.folder / 'threat-map.txt'}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
