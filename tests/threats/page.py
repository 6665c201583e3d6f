"""The threat map as one HTML page, with no script, that links into coverage's own report."""

import os
import textwrap
import tokenize
from collections import Counter
from html import escape
from itertools import groupby
from pathlib import Path

from coverage.files import flat_rootname

from tests.threats.evidence import EXCUSED, FAILED, PROVEN, count
from tests.threats.model import MARKDOWN

COVERAGE_FOLDER = "coverage"
_MOST_TAKEN_LINES = 8
_STYLES = {PROVEN: "good", EXCUSED: "unsure", FAILED: "bad"}
_LEGEND = f"""
<p>A <b>guard</b> is a statement that is tagged <code># guard: ID</code> in the source. A threat is
<b>proven</b> when its tests pass, and coverage saw them take each of its guards. That says nothing
about code that has no tag.</p>
<p>Open a threat to see its guards and tests. The links lead to
<a href="{COVERAGE_FOLDER}/index.html">the coverage report</a>.</p>
"""


def render(evidence):
    sections = [
        (title, list(findings))
        for title, findings in groupby(evidence.findings, lambda finding: finding.threat.section)
    ]
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Threat map</title><style>{style}</style><main>",
        *_header(evidence),
        *_contents(sections),
    ]
    for number, (title, findings) in enumerate(sections):
        lines.append(f'<h2 id="_{number}">{_inline(title)}</h2>')
        for finding in findings:
            lines += _threat(finding)
    return "\n".join([*lines, "</main></html>\n"])


def _header(evidence):
    verdicts = {finding.verdict for finding in evidence.findings}
    worst = FAILED if evidence.problems else EXCUSED if EXCUSED in verdicts else PROVEN
    yield f'<header class="{_STYLES[worst]}">'
    yield f"<h1>Threat map: {evidence.tally}</h1>{_LEGEND}</header>"
    if not evidence.problems:
        return
    yield '<section class="problems"><h2>Problems</h2><ul>'
    yield from (f"<li>{escape(fault)}" for fault in evidence.faults_in_ids)
    for finding in evidence.findings:
        link = f'<a href="#{finding.threat.id}">{finding.threat.id}</a>'
        yield from (f"<li>{link}: {escape(fault)}" for fault in finding.faults)
    yield "</ul></section>"


def _contents(sections):
    yield "<nav>"
    for number, (title, findings) in enumerate(sections):
        proven = sum(finding.verdict == PROVEN for finding in findings)
        score = f"<small>{proven} of {len(findings)}</small>"
        yield f'<a href="#_{number}">{_inline(title)} {score}</a>'
    yield "</nav>"


def _threat(finding):
    threat = finding.threat
    yield f'<details id="{threat.id}"{" open" if finding.faults else ""}><summary>'
    yield f'<code>{threat.id}</code><span class="what">{_inline(threat.description)}</span>'
    yield f'<b class="{_STYLES[finding.verdict]}">{finding.verdict}</b></summary><article><dl>'
    for title, text in threat.expected.items():
        yield f"<dt>{_inline(title)}<dd>{_inline(text)}"
    yield "</dl>"
    yield from (f'<p class="bad">{escape(fault)}</p>' for fault in finding.faults)
    if finding.verdict == EXCUSED:
        yield '<p class="unsure">Some of its tests need a sandbox, and were skipped.</p>'
    for guard, takers in finding.takers.items():
        yield f'<h3><a href="{_in_coverage(guard, guard.line)}">'
        yield f"{escape(str(guard.path))}:{guard.line}</a></h3>"
        yield _source(guard, is_taken=bool(takers))
        yield from _tests(guard, takers)
    yield "</article></details>"


def _source(guard, is_taken):
    """The guard's own lines. Those that a test had to run are coloured."""
    with tokenize.open(guard.path) as file:
        shown = guard.taken_lines[:_MOST_TAKEN_LINES]
        excerpt = "".join(file.readlines()[guard.line - 1 : shown[-1]])
    rows = []
    for number, text in enumerate(textwrap.dedent(excerpt).rstrip("\n").split("\n"), guard.line):
        style = "" if number not in shown else "taken" if is_taken else "missed"
        rows.append(f'<span class="{style}"><i>{number}</i>{escape(text)}</span>')
    if left_out := len(guard.taken_lines) - len(shown):
        rows.append(f"<span><i></i>… {count(left_out, 'more line')}</span>")
    return f"<pre><code>{''.join(rows)}</code></pre>"


def _tests(guard, takers):
    if not takers:
        yield "<p>No passing test of this threat took it.</p>"
        return
    # At this line, coverage's report lists every test that ran it.
    address = _in_coverage(guard, guard.taken_lines.start)
    yield '<ul class="tests">'
    for name, cases in sorted(Counter(name.partition("[")[0] for name in takers).items()):
        file, _, function = name.partition("::")
        place = file if cases == 1 else f"{file}, {cases} cases"
        yield f'<li><a href="{address}">{escape(function)}</a> <small>{escape(place)}</small>'
    yield "</ul>"


def _in_coverage(guard, line):
    return escape(f"{COVERAGE_FOLDER}/{flat_rootname(os.path.relpath(guard.path))}.html#t{line}")


def _inline(markdown):
    """A link keeps only its text, because its target is relative to the threat model."""
    (inline,) = MARKDOWN.parseInline(markdown)
    tokens = [token for token in inline.children if token.tag != "a"]
    return MARKDOWN.renderer.renderInline(tokens, MARKDOWN.options, {})
