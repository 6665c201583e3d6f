"""Comparing absolute paths, and following the links in one."""

import os
import sys
from collections.abc import Iterable

StrPath = str | os.PathLike[str]

KERNEL_FOLDERS = ("/proc", "/sys", "/dev", "/run")
_MAX_LINKS = 40
# macOS takes two spellings of a name for one file.
fold = str.casefold if sys.platform == "darwin" else str


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both must be absolute and normal."""
    return fold(path + "/").startswith(fold(folder.rstrip("/") + "/"))


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def ancestors(path: str) -> list[str]:
    """The folders above an absolute path, nearest first, and ending with "/"."""
    above = []
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        above.append(path)
    return above


def links_on_the_way(path: str) -> dict[str, str]:
    """Each link that is followed to reach the absolute `path`: where it is, and what it says."""
    links = {}
    reached = "/"
    names = path.split("/")
    followed = 0
    while names and followed < _MAX_LINKS:
        step = os.path.normpath(os.path.join(reached, names.pop(0)))
        if not os.path.islink(step):
            reached = step
            continue
        followed += 1
        links[step] = os.readlink(step)
        names = links[step].split("/") + names
        if os.path.isabs(links[step]):
            reached = "/"
    return links
