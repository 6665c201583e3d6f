"""What is not copied for undo: installed folders, and whatever is past the limits on size."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from mini_agent.workspace.disk import parents

MAX_FILE_BYTES = 512 * 1024 * 1024
MAX_TREE_BYTES = 4 * 1024 * 1024 * 1024
# A patch is built in memory. Larger files are restored by undo, but left out of the patch.
MAX_PATCHED_BYTES = 32 * 1024 * 1024
# Each needs a mount, and bubblewrap takes only so many arguments.
MAX_READ_ONLY_PATHS = 1000

_INSTALLED_NAMES = ("node_modules", "__pycache__")
_INSTALLED_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def looks_installed(folder: str, exists: Callable[[str], bool]) -> bool:
    """Whether a tool made `folder`, and can make it again."""
    if folder.rpartition("/")[2] in _INSTALLED_NAMES:
        return True
    return any(exists(f"{folder}/{mark}") for mark in _INSTALLED_MARKS)


def heaviest(sizes: Mapping[str, int]) -> set[str]:
    """The files and folders to leave out, so that the rest of `sizes` fits in the limit.

    Each choice starts at the heaviest thing at the top. It goes down for as long as one child has
    most of the weight. So a folder of many data files is chosen whole, and its neighbours are not.
    """
    excess = sum(sizes.values()) - MAX_TREE_BYTES
    if excess <= 0:
        return set()
    weights: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(path: str, size: int) -> None:
        above = parents(path)
        for folder, child in zip(["", *above], [*above, path], strict=True):
            weights[folder][child] += size

    for path, size in sizes.items():
        add(path, size)
    chosen: set[str] = set()
    while excess > 0 and len(chosen) <= MAX_READ_ONLY_PATHS:
        path, weight = weights[""].most_common(1)[0]
        while weights[path] and 2 * weights[path].most_common(1)[0][1] > weight:
            path, weight = weights[path].most_common(1)[0]
        chosen.add(path)
        add(path, -weight)
        excess -= weight
    return chosen
