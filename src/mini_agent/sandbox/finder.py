"""Finding what the boundary names by pattern, since a mount needs a path.

Any command can make or move a `.git` or a `.env`, so the search is repeated before each one.
It reads only the folders that have changed.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from mini_agent.errors import SandboxError
from mini_agent.tools.boundary import is_env_name, is_git_name
from mini_agent.tools.disk import is_settled, stamp_of

MAX_FOLDERS = 500_000
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev", "/run")


class _Listing(NamedTuple):
    stamp: object
    folders: list[str]
    special: list[str]


class Finder:
    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}

    def directly_in(self, folder: str) -> list[str]:
        return self._list(folder).special

    def below(self, root: str) -> Iterator[str]:
        """Each `.git`, environment file, socket and unreadable folder under `root`."""
        folders = [root]
        for folder in folders:
            listing = self._list(folder)
            yield from listing.special
            folders += listing.folders
            if len(folders) > MAX_FOLDERS:  # guard: endless-mounting
                raise SandboxError(
                    f"{root} has more than {MAX_FOLDERS:,} folders, too many to search for "
                    "files to hide; use a smaller folder"
                )

    def _list(self, folder: str) -> _Listing:
        try:
            status = os.stat(folder)
            stamp, known = stamp_of(status), self._listings.get(folder)
            if known and known.stamp == stamp:
                return known
            listing = _Listing(stamp if is_settled(status, time.time_ns()) else None, [], [])
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._sort(entry, listing)
        except PermissionError:
            # Its owner could open it up, and read what is inside, in a single command.
            return _Listing(None, [], [folder])
        except OSError:
            return _Listing(None, [], [])
        self._listings[folder] = listing
        return listing

    def _sort(self, entry: os.DirEntry[str], listing: _Listing) -> None:
        if entry.name[0] == "." and (is_git_name(entry.name) or is_env_name(entry.name)):
            listing.special.append(entry.path)
        elif entry.is_dir(follow_symlinks=False):
            if entry.path not in _KERNEL_FOLDERS:
                listing.folders.append(entry.path)
        elif not entry.is_file(follow_symlinks=False) and is_socket(entry.path):
            listing.special.append(entry.path)


def is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    return False
