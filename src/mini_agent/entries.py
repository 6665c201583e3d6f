"""What a change to a file is, and how pydantic writes and checks one.

A session file is untrusted, so these types check everything that is read from one: no path can
leave the workspace by its spelling, and no digest can leave the store.
"""

import re
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import unquote

from pydantic import AfterValidator, Field, PlainSerializer

from mini_agent.redaction import secrets_in

ROOT = "."
"""The workspace's own folder, whose mode a run can change."""
_DIGEST = "[0-9a-f]{64}"
_COPIED_CONTENTS = {"file": _DIGEST, "link": "[^\0]+", "folder": "", "uncovered": "[^;].*"}
_UNCOPIED_CONTENTS = r"[0-9]{1,20} [\w-]+"

UncopiedKind = Literal[
    "installed", "repository", "hidden", "large", "special", "unreadable", "unkept"
]
Kind = Literal["file", "link", "folder", "uncovered"] | UncopiedKind
WHY_UNCOPIED = {
    "installed": "an installed or cached folder",
    "repository": "git's own files",
    "hidden": "hidden",
    "large": "too large to keep",
    "special": "a pipe, socket or device",
    "unreadable": "unreadable",
    "unkept": "the store had no room for it",
}


def encode_name(name: str) -> str:
    """File names are bytes. Those that are not UTF-8, and `%` itself, are written as %XX.

    Undo needs a name exactly, so a key in one cannot be redacted. It is written as %XX too.
    """
    name = re.sub("[%\udc80-\udcff]", lambda found: f"%{ord(found[0]) & 0xFF:02X}", name)
    for secret in secrets_in(name):
        name = name.replace(secret, "".join(f"%{byte:02X}" for byte in secret.encode()))
    return name


def decode_name(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _plain_path(path: str) -> str:
    is_odd = "\0" in path or {"", ".", ".."} & set(path.split("/"))
    if is_odd and path != ROOT:  # guard: forged-session
        raise ValueError(f"{path!r} is not a plain path inside the workspace")
    return path


Name = Annotated[str, AfterValidator(decode_name), PlainSerializer(encode_name)]
WorkspacePath = Annotated[Name, AfterValidator(_plain_path)]
Digest = Annotated[str, Field(pattern=f"^{_DIGEST}$")]


@dataclass(frozen=True, slots=True)
class Entry:
    """One path's state. Where there is nothing, the state is None. There are three sorts:

    - *Copied*, so that it can be made again: a `file`, whose `content` is its SHA-256, a `link`,
      whose `content` is its target, or a `folder`.
    - *Uncopied*, for one of the reasons in `WHY_UNCOPIED`. Its `content` is its inode and a
      version, so that it can be recognised and moved. An uncopied folder stands for all it holds.
    - `uncovered`, which means that nothing is known of it. Its `content` says why.
    """

    kind: Kind
    mode: int = 0
    content: Name = ""

    @property
    def inode(self) -> int:
        return int(self.content.partition(" ")[0])

    @property
    def version(self) -> str:
        return self.content.partition(" ")[2]


def _well_formed(entry: Entry) -> Entry:
    pattern = _COPIED_CONTENTS.get(entry.kind, _UNCOPIED_CONTENTS)
    is_well_formed = re.fullmatch(pattern, entry.content) and entry.mode in range(0o10000)
    if not is_well_formed:  # guard: forged-session
        raise ValueError(f"an entry of kind {entry.kind} is malformed")
    return entry


CheckedEntry = Annotated[Entry, AfterValidator(_well_formed)]
State = CheckedEntry | None


@dataclass(frozen=True, slots=True)
class Change:
    """`in_patch` is false for what git ignores, and for what a patch cannot hold.

    `in_installed` marks what a tool wrote by name inside an installed folder.
    """

    path: WorkspacePath
    before: State
    after: State
    in_patch: bool = True
    in_installed: bool = False

    @property
    def is_folder_only(self) -> bool:
        return all(entry is None or is_folder(entry) for entry in (self.before, self.after))


@dataclass(frozen=True, slots=True)
class Move:
    """Undo moves an uncopied `entry`: back to `origin` or, with none, out of the workspace."""

    path: WorkspacePath
    origin: WorkspacePath | None
    entry: CheckedEntry


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def is_uncopied(entry: Entry | None) -> bool:
    return entry is not None and entry.kind in WHY_UNCOPIED


def stands_for_folder(entry: Entry | None) -> bool:
    """An uncopied folder's version is made of digests. Only a file's has dashes in it."""
    return is_folder(entry) or (
        entry is not None and is_uncopied(entry) and "-" not in entry.version
    )
