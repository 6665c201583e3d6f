"""Print the benchmark as a Markdown tables. Arguments pick functions of `rows`, or `costs`."""

import os
import platform
import sys
import tempfile

from tests.benchmarks.bench import Bench
from tests.benchmarks.rows import ROWS
from tests.benchmarks.tracking import costs


def new_bench():
    return Bench(tempfile.mkdtemp(dir=scratch.name))


def measure(row, scale):
    return {what: figures for what, *figures in row(new_bench(), scale)}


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
if "costs" in (sys.argv[1:] or ["costs"]):
    print("\n| What undo costs | Measured | Goal: under |\n|---|--:|--:|")
    for cells in costs(new_bench):
        print(f"| {' | '.join(cells)} |", flush=True)
scratch.cleanup()
