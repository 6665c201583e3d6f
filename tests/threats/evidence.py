"""Judging each threat by what the tests really did.

Three records meet here: the guards that are tagged with a threat's id, the tests that are marked
with it, and coverage's list of the tests that ran each line. A marker is only a claim. A threat is
proven when all of these hold:

1. It has a guard.
2. None of its tests failed.
3. Each of its guards was taken by one of its passing tests.
4. Each of its passing tests took one of its guards.

A machine without a sandbox skips the tests that need one. Their threats are excused from rule 3,
and are reported as not proven here.
"""

from collections import Counter
from dataclasses import dataclass

from tests.threats.guards import Guard
from tests.threats.model import Threat

PROVEN = "proven"
EXCUSED = "not proven here"
FAILED = "FAILED"


@dataclass(frozen=True)
class Finding:
    """`takers` has, for each of the threat's guards, the passing marked tests that took it."""

    threat: Threat
    takers: dict[Guard, set[str]]
    faults: list[str]

    @property
    def verdict(self):
        if self.faults:
            return FAILED
        return PROVEN if all(self.takers.values()) else EXCUSED


@dataclass(frozen=True)
class Evidence:
    findings: list[Finding]
    faults_in_ids: list[str]

    @property
    def problems(self):
        faults = [f"{each.threat.id}: {fault}" for each in self.findings for fault in each.faults]
        return self.faults_in_ids + faults

    @property
    def tally(self):
        proven = sum(finding.verdict == PROVEN for finding in self.findings)
        guards = sum(len(finding.takers) for finding in self.findings)
        return f"{proven} of {len(self.findings)} threats proven, by {count(guards, 'guard')}"


def count(number, noun):
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def gather(threats, guards, tests, data, *, demand_all):
    """`tests` is what the plug-in in results.py wrote, and `data` is coverage's record."""
    paths = {guard.path for guard in guards}
    contexts = {path: data.contexts_by_lineno(str(path.resolve())) for path in paths}
    findings = []
    for threat in threats:
        marked = {name: test for name, test in tests.items() if threat.id in test["threats"]}
        takers = {
            guard: _tests_that_took(guard, contexts[guard.path]) & _named(marked, "passed")
            for guard in guards
            if guard.threat == threat.id
        }
        findings.append(Finding(threat, takers, _faults(marked, takers, demand_all)))
    return Evidence(findings, _faults_in_ids(threats, guards, tests))


def _tests_that_took(guard, contexts_by_line):
    contexts = {context for line in guard.taken_lines for context in contexts_by_line.get(line, ())}
    # A context is a test's name and its phase, such as "test_door.py::test_key|run".
    return {context.rpartition("|")[0] for context in contexts}


def _named(tests, outcome):
    return {name for name, test in tests.items() if test["outcome"] == outcome}


def _faults(marked, takers, demand_all):
    faults = [] if takers else ["no guard is tagged"]
    faults += [f"{name} failed" for name in sorted(_named(marked, "failed"))]
    lacks_sandbox = any(marked[name]["needs_sandbox"] for name in _named(marked, "skipped"))
    if demand_all or not lacks_sandbox:
        untaken = [guard for guard, names in takers.items() if not names]
        faults += [f"no passing marked test takes {guard.path}:{guard.line}" for guard in untaken]
    idle = _named(marked, "passed").difference(*takers.values())
    faults += [f"{name} passed without taking any of this threat's guards" for name in sorted(idle)]
    return faults


def _faults_in_ids(threats, guards, tests):
    listed = Counter(threat.id for threat in threats)
    used = {guard.threat for guard in guards}.union(*(test["threats"] for test in tests.values()))
    faults = [] if listed else ["the threat model lists no threat"]
    faults += [f"{name}: unknown id" for name in sorted(used.difference(listed))]
    faults += [f"{name}: listed twice" for name, times in listed.items() if times > 1]
    return faults
