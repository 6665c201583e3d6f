"""What undo costs in a large repository, as ratios and sizes, each beside its goal."""

import asyncio
import os
import subprocess
from statistics import median

from mini_agent.history import Store
from tests.benchmarks.bench import source_text, timed
from tests.support.files import commit_all, lay_out
from tests.support.server import bash

MB = 1_000_000


def costs(new_bench):
    """Yields `(what, figure, goal)`."""
    yield from in_a_large_tree(new_bench)
    yield from with_large_files(new_bench)


def append_to_each(bench, paths):
    return asyncio.run(bench.library_run(*(bash(f"echo more >>{path}") for path in paths)))


def in_a_large_tree(new_bench):
    small = new_bench()
    paths = small.make_tree(100)
    commit_all(small.workspace)
    _, *in_small_tree = append_to_each(small, paths[:31])

    bench = new_bench()
    paths = bench.make_tree(50_000)
    commit_all(bench.workspace)
    text = source_text(2000)
    installed = (f"node_modules/p{n // 100}/lib{n // 10}/f{n}.js" for n in range(20_000))
    lay_out(bench.workspace, dict.fromkeys(installed, text))
    os.sync()
    find = ["find", bench.workspace, "-name", ".git", "-prune", "-o", "-printf", "%s %T@"]
    listing = timed(lambda: subprocess.run(find, stdout=subprocess.DEVNULL, check=True), 5)
    first, *later = append_to_each(bench, paths[:31])
    os.sync()
    size = Store().size()
    again = median(append_to_each(bench, [path])[0] for path in paths[100:103])

    def against(seconds, reference):
        return f"{seconds / reference:.1f}x ({seconds * 1000:,.0f} ms to {reference * 1000:,.0f})"

    later_calls = against(median(later), median(in_small_tree))
    yield "Each later shell call, against the same in a 100-file tree", later_calls, "2x"
    yield "The first call ever, against one `find` of the tree", against(first, listing), "20x"
    yield "The first call of the next run", against(again, listing), "6x"
    yield "Store growth for a one-line run", f"{(Store().size() - size) / 3 / MB:.2f} MB", "0.5 MB"


def with_large_files(new_bench):
    bench = new_bench()
    lay_out(bench.workspace, {"log": os.urandom(30 * MB)})
    append_to_each(bench, ["log"] * 20)
    yield "Store after 20 appends to a 30 MB file", f"{Store().size() / MB:.0f} MB", "100 MB"

    bench = new_bench()
    lay_out(bench.workspace, {"data": os.urandom(300 * MB)})
    asyncio.run(bench.library_run(bash("rm data")))
    peak = bench.peak_memory("--undo")
    assert (bench.workspace / "data").stat().st_size == 300 * MB
    yield "Memory to undo a 300 MB deletion", f"{peak / MB:.0f} MB", "120 MB"
