"""What a passing check may have leaned on, that whoever applies the patch will not get.

A notice that came with every run would not be read. So what tools leave behind as they work, such
as caches and logs, is left out.
"""

import re
from collections.abc import Iterable, Iterator

from mini_agent.history.changes import RecordedRun, read_runs
from mini_agent.history.tracker import CHECK_CALL
from mini_agent.notes import FilesChanged
from mini_agent.types import Note

_LEFTOVER = re.compile(r"(^|/)\.((pytest|mypy|ruff)_cache/|hypothesis/|coverage$|git/)|\.log$")


def changed_outside_patch(notes: Iterable[Note]) -> list[str]:
    """Over the session's runs that stand. What the check itself writes, it would write anywhere."""
    models = (n for n in notes if not (isinstance(n, FilesChanged) and n.call_id == CHECK_CALL))
    runs = (run for run in read_runs(models) if not run.is_undone)
    return without_leftovers({name for run in runs for name in _names_in(run)})


def without_leftovers(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not _LEFTOVER.search(name))


def _names_in(run: RecordedRun) -> Iterator[str]:
    """An installed folder gives way to the files in it that matter, if there are any."""
    entries = ((change.path, change.after or change.before) for change in run.changes)
    installed = {f"{path}/" for path, entry in entries if entry and entry.kind == "installed"}
    yield from set(run.summary().ignored) - installed
    yield from run.in_packages
    yield from (change.path for change in run.changes if change.in_installed)
