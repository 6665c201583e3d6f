"""Recognising a key that this process was never given.

The store keeps files exactly, so one that holds the key is kept with it. A report may be written
later, with no key set. Each run therefore leaves a *mark* of its keys: the length, the first three
characters and a digest. That is enough to find a key in a text, and not enough to work it out.
"""

import hashlib
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from mini_agent.redaction import keep_secret, known_secrets

_START = 3
_MARK = re.compile(r"([0-9]{1,4})-((?:[0-9a-f]{2})+)-([0-9a-f]{64})")


class KeyMarks:
    """A mark is the name of an empty file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def remember(self) -> None:
        for key in known_secrets():
            mark = self._folder / f"{len(key)}-{_as_bytes(key[:_START]).hex()}-{_digest(key)}"
            # If the store cannot be written, it keeps no file that would need the mark.
            with suppress(OSError):
                if not mark.exists():
                    self._folder.mkdir(mode=0o700, exist_ok=True)
                    mark.touch(mode=0o600)

    def recognise(self, text: str) -> None:
        """From now on, redact each marked key that is in `text`."""
        for length, start, digest in self._marks:
            place = text.find(start)
            while place >= 0:
                if _digest(text[place : place + length]) == digest:
                    keep_secret(text[place : place + length])
                    break
                place = text.find(start, place + 1)

    @cached_property
    def _marks(self) -> list[tuple[int, str, str]]:
        found = (_MARK.fullmatch(path.name) for path in self._folder.glob("*"))
        return [(int(m[1]), bytes.fromhex(m[2]).decode(errors="replace"), m[3]) for m in found if m]


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _digest(text: str) -> str:
    return hashlib.sha256(_as_bytes(text)).hexdigest()
