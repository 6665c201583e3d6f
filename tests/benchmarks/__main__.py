"""Print the benchmark as a Markdown table. Arguments pick functions of `rows` by name."""

import os
import platform
import sys
import tempfile

from tests.benchmarks.bench import Bench
from tests.benchmarks.rows import ROWS


def measure(row, scale):
    bench = Bench(tempfile.mkdtemp(dir=scratch.name))
    return {what: figures for what, *figures in row(bench, scale)}


def show(seconds):
    return "" if seconds is None else f"{seconds * 1000:,.{2 if seconds < 0.01 else 0}f}"


scratch = tempfile.TemporaryDirectory()
print(f"Python {platform.python_version()}, {os.cpu_count()} cores; milliseconds\n")
print("| What | Command | at 10x | Library | at 10x |\n|---|--:|--:|--:|--:|")
for row in ROWS:
    if row.__name__ in (sys.argv[1:] or [row.__name__]):
        small, large = measure(row, 1), measure(row, 10)
        for what, figures in small.items():
            pairs = zip(figures, large.get(what, (None, None)), strict=True)
            cells = [show(seconds) for pair in pairs for seconds in pair]
            print(f"| {what} | {' | '.join(cells)} |", flush=True)
scratch.cleanup()
