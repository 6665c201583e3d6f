"""Finding what the boundary names by pattern, since a mount needs a path.

Any command can make or move a `.git` or a `.env`, so the question is asked before each one. An
index answers it, and only the paths that have changed are judged again.
"""

import os
import stat
from contextlib import suppress

from mini_agent.workspace.boundary import is_env_name, is_git_name
from mini_agent.workspace.fingerprint import status_in
from mini_agent.workspace.index import Index


class Finder:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._changed = index.follow()
        self._special: set[str] = set()

    async def special_paths(self) -> list[str]:
        """Each `.git`, environment file, socket and unreadable folder in the index's tree."""
        await self._index.refresh()
        self._special -= self._changed
        self._special.update(filter(self._is_special, self._changed))
        self._changed.clear()
        # The owner of an unreadable folder could open it up, and read it, in a single command.
        found = self._special | self._index.unreadable
        return [os.path.normpath(os.path.join(self._index.root, path)) for path in found]

    def _is_special(self, path: str) -> bool:
        stamp = self._index.stamps.get(path)
        if stamp is None:
            return False
        name = path.rpartition("/")[2]
        if name[0] == "." and (is_git_name(name) or is_env_name(name)):
            return True
        return stat.S_ISSOCK(status_in(stamp).mode)


def is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    return False
