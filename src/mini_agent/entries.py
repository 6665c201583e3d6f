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

_DIGEST = "[0-9a-f]{64}"
_CONTENTS = {"file": _DIGEST, "link": "[^\0]+", "folder": "", "uncovered": "[^;].*"}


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
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):  # guard: forged-session
        raise ValueError(f"{path!r} is not a plain path inside the workspace")
    return path


Name = Annotated[str, AfterValidator(decode_name), PlainSerializer(encode_name)]
WorkspacePath = Annotated[Name, AfterValidator(_plain_path)]
Digest = Annotated[str, Field(pattern=f"^{_DIGEST}$")]


@dataclass(frozen=True, slots=True)
class Entry:
    """One path's state. Where there is nothing, the state is None.

    `content` is a file's SHA-256, a link's target, or the reason why the path is `uncovered`.
    """

    kind: Literal["file", "link", "folder", "uncovered"]
    mode: Annotated[int, Field(strict=True, ge=0, le=0o7777)] = 0
    content: Name = ""


def _well_formed(entry: Entry) -> Entry:
    if not re.fullmatch(_CONTENTS[entry.kind], entry.content):  # guard: forged-session
        raise ValueError(f"an entry of kind {entry.kind} is malformed")
    return entry


State = Annotated[Entry, AfterValidator(_well_formed)] | None


@dataclass(frozen=True, slots=True)
class Change:
    path: WorkspacePath
    before: State
    after: State

    @property
    def is_folder_only(self) -> bool:
        return all(entry is None or is_folder(entry) for entry in (self.before, self.after))


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"
