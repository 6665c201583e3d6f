"""Finding what the boundary names by pattern, since a mount needs a path.

Any command can make or move a `.git` or a `.env`, so the search is repeated before each one.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from mini_agent.errors import SandboxError
from mini_agent.workspace.boundary import is_env_name, is_git_name
from mini_agent.workspace.walk import walk

MAX_FOLDERS = 500_000
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev", "/run")


def special_paths(root: str, enter: Callable[[str], bool] = lambda folder: True) -> list[str]:
    """Each `.git`, environment file, socket and unreadable folder under `root`."""
    found: list[str] = []
    folders = 0

    def is_worth_entering(folder: str) -> bool:
        is_kernels = os.path.join(root, folder) in _KERNEL_FOLDERS
        return enter(folder) and not is_kernels and not _has_special_name(folder)

    def note_unreadable(folder: str, error: OSError) -> None:
        # Its owner could open it up, and read what is inside, in a single command.
        if isinstance(error, PermissionError):
            found.append(os.path.normpath(os.path.join(root, folder)))

    for _, entry in walk(root, enter=is_worth_entering, on_error=note_unreadable):
        if entry.name[0] == "." and _has_special_name(entry.name):
            found.append(entry.path)
        elif entry.is_dir(follow_symlinks=False):
            folders += 1
        elif not entry.is_file(follow_symlinks=False) and is_socket(entry.path):
            found.append(entry.path)
        if folders > MAX_FOLDERS:  # guard: endless-mounting
            raise SandboxError(
                f"{root} has more than {MAX_FOLDERS:,} folders, too many to search for "
                "files to hide; use a smaller folder"
            )
    return found


def _has_special_name(path: str) -> bool:
    name = os.path.basename(path)
    return is_git_name(name) or is_env_name(name)


def is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    return False
