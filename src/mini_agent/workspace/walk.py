"""The one way to list a tree. Links are listed, and never followed."""

import os
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path

Found = tuple[str, os.DirEntry[str]]
MAX_PATHS = 1_000_000
"""The most paths that a tree may hold."""


def walk(
    root: str,
    start: str = "",
    *,
    enter: Callable[[str], bool] = lambda folder: True,
    on_error: Callable[[str, OSError], object] = lambda folder, error: None,
) -> Iterator[Found]:
    """Yield each path below `start`, from `root`, with its entry: depth first, in order of name.

    `enter` is asked about each folder after it has been yielded, and just before it is listed.
    `on_error` hears of each folder that cannot be listed. Exceptions from either pass through.
    """
    listings = [_list(root, start, on_error)]
    while listings:
        for path, entry in listings[-1]:
            yield path, entry
            if entry.is_dir(follow_symlinks=False) and enter(path):
                listings.append(_list(root, path, on_error))
                break
        else:
            listings.pop()


def _list(root: str, folder: str, on_error: Callable[[str, OSError], object]) -> Iterator[Found]:
    try:
        with os.scandir(os.path.join(root, folder)) as listing:
            entries = sorted(listing, key=attrgetter("name"))
    except OSError as error:
        on_error(folder, error)
        entries = []
    prefix = f"{folder}/" if folder else ""
    return iter([(prefix + entry.name, entry) for entry in entries])


def remove_tree(path: str) -> None:
    """Remove a file or folder of ours, if it is there. Some tools make their caches read-only."""
    if not os.path.isdir(path) or os.path.islink(path):
        Path(path).unlink(missing_ok=True)
        return

    def open_up(folder: str) -> bool:
        os.chmod(os.path.join(path, folder), 0o700)
        return True

    open_up("")
    for _, entry in reversed(list(walk(path, enter=open_up))):
        (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    os.rmdir(path)
