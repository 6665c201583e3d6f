"""What a passing check may have leaned on, that whoever applies the patch will not get."""

from collections.abc import Iterable

from mini_agent.history.changes import read_runs
from mini_agent.history.tracker import CHECK_CALL
from mini_agent.notes import FilesChanged
from mini_agent.types import Note

# Running tests or linters leaves these behind, and no code is loaded from them.
_LEFTOVERS = (".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".git")


def changed_outside_patch(notes: Iterable[Note]) -> list[str]:
    """Over the session's runs that stand. What the check itself writes, it would write anywhere."""
    models = (n for n in notes if not (isinstance(n, FilesChanged) and n.call_id == CHECK_CALL))
    names = {
        name for run in read_runs(models) if not run.is_undone for name in run.summary().ignored
    }
    return sorted(
        name
        for name in names
        if set(name.split("/")).isdisjoint(_LEFTOVERS) and not name.endswith(".log")
    )
