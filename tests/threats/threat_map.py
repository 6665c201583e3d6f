"""Write the threat map and the coverage report that it links to. Fail if a threat is unproven."""

import argparse
import json
import sys
from html import escape
from pathlib import Path

from coverage import Coverage

from tests.threats import page
from tests.threats.evidence import EXCUSED, count, gather
from tests.threats.guards import find_guards
from tests.threats.model import read_threats


def as_text(evidence):
    """One line for each threat, then the problems, then the tally."""
    id_width = max((len(finding.threat.id) for finding in evidence.findings), default=0)
    verdict_width = max((len(finding.verdict) for finding in evidence.findings), default=0)
    lines = [
        f"{each.verdict:{verdict_width}}  {each.threat.id:{id_width}}  {each.threat.description}"
        for each in evidence.findings
    ]
    lines += [f"PROBLEM {problem}" for problem in evidence.problems]
    if excused := sum(finding.verdict == EXCUSED for finding in evidence.findings):
        lines.append(f"A sandbox is needed to prove {count(excused, 'more threat')}")
    return "\n".join([*lines, evidence.tally, ""])


def as_markdown(evidence):
    """For a CI job's page: the tally and the problems in view, and every threat folded away."""
    lines = [f"### {evidence.tally}", ""]
    if evidence.problems:
        lines += ["<pre>", *map(escape, evidence.problems), "</pre>", ""]
    lines += ["<details><summary>Every threat</summary>", ""]
    lines += ["| Id | Threat | Verdict |", "|---|---|---|"]
    for finding in evidence.findings:
        description = finding.threat.description.replace("|", r"\|")
        lines.append(f"| `{finding.threat.id}` | {description} | {finding.verdict} |")
    return "\n".join([*lines, "", "</details>", ""])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="src")
    parser.add_argument("--model", default="docs/threat-model.md")
    parser.add_argument("--demand-all", action="store_true", help="a missing sandbox is no excuse")
    parser.add_argument("folder", type=Path, help="holds .coverage and results.json")
    options = parser.parse_args(argv)
    folder = options.folder
    for needed in (folder / ".coverage", folder / "results.json", Path(options.model)):
        if not needed.is_file():
            parser.error(f"{needed} does not exist")

    coverage = Coverage(data_file=folder / ".coverage")
    coverage.load()
    evidence = gather(
        read_threats(options.model),
        find_guards(options.source),
        json.loads((folder / "results.json").read_text()),
        coverage.get_data(),
        demand_all=options.demand_all,
    )
    for suffix, render in {"txt": as_text, "md": as_markdown, "html": page.render}.items():
        (folder / f"threat-map.{suffix}").write_text(render(evidence), encoding="utf-8")
    coverage.html_report(
        directory=str(folder / page.COVERAGE_FOLDER), show_contexts=True, skip_covered=False
    )
    print(f"{as_text(evidence)}The threat map is in {folder / 'threat-map.html'}")
    return 1 if evidence.problems else 0


if __name__ == "__main__":
    sys.exit(main())
