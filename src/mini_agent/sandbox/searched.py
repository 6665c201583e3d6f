"""What earlier runs have found in a repository's history, so that each commit is read once."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from mini_agent.folders import state_folder
from mini_agent.workspace.disk import replacing
from mini_agent.workspace.git import Repository
from mini_agent.workspace.survey import inode_of
from mini_agent.workspace.textfile import read_start

Version = tuple[str, str]
"""An object's id, and a file name that it has had."""


@dataclass
class Searched:
    """The history of `tips` was searched for `pathspecs`, and holds `versions` of those.

    `aliases` has every name that the objects in `traced` have had.
    """

    pathspecs: list[str]
    shallow: str
    tips: list[str] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    traced: list[str] = field(default_factory=list)
    aliases: list[Version] = field(default_factory=list)

    @staticmethod
    def recall(repository: Repository, pathspecs: list[str]) -> "Searched":
        """Deepening a shallow clone gives old tips a new history, so that starts again."""
        fresh = Searched(pathspecs, read_start(f"{repository.common}/shallow"))
        with suppress(OSError, ValueError, TypeError), open(_path(repository), "rb") as file:
            old = Searched(**json.load(file))
            if (old.pathspecs, old.shallow) == (fresh.pathspecs, fresh.shallow):
                return old
        return fresh

    def save(self, repository: Repository) -> None:
        path = _path(repository)
        with suppress(OSError):
            os.makedirs(state_folder(), mode=0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with replacing(path, 0o600) as file:
                file.write(json.dumps(asdict(self)).encode())


def _path(repository: Repository) -> str:
    return f"{state_folder()}/searched-history/{inode_of(repository.folder)}"
