"""Reading the list of files that git tracks.

The host's git is never run, because a repository's settings can name programs, and a command may
have written them. Only names and ids are needed here, which is ten times quicker than having
dulwich build every entry.

The format is a 12-byte header, then the entries, then extensions. An entry has 40 bytes of `stat`
data, the object's id, two bytes of flags, perhaps two more, and a name that ends in NUL. Up to
version 3 it is padded to a multiple of 8. In version 4 its name is given as the number of bytes to
drop from the previous name, and the bytes to add.
"""

import hashlib
import os
import struct
from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from mini_agent.errors import ToolError
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.fingerprint import stamp_of

_HEADER = struct.Struct(">4sII")
_STAT_BYTES = 40
_MODE_BYTES = slice(24, 28)
_HAS_MORE_FLAGS = 0x40
_MAX_BYTES = 1024 * 1024 * 1024


class GitIndex(NamedTuple):
    """`names` are sorted. `digest` changes with what is staged, and not with file times."""

    names: list[bytes]
    digest: str

    def has(self, path: str) -> bool:
        """Whether `path` is tracked, or is a folder with something tracked below it."""
        name = os.fsencode(path)
        return self._first_from(name) == name or self._first_from(name + b"/").startswith(
            name + b"/"
        )

    def _first_from(self, name: bytes) -> bytes:
        place = bisect_left(self.names, name)
        return self.names[place] if place < len(self.names) else b""


def read_index(path: str, id_bytes: int) -> GitIndex:
    """An index that is missing or damaged tracks nothing."""
    with suppress(OSError, ToolError, ValueError, IndexError, struct.error):
        return _parse(path, stamp_of(os.lstat(path)), id_bytes)
    return GitIndex([], "")


@lru_cache(maxsize=16)
def _parse(path: str, stamp: bytes, id_bytes: int) -> GitIndex:
    """`stamp` is only there to tell the cache when git has replaced the file."""
    with open_regular(path) as file:
        data = file.read(min(os.fstat(file.fileno()).st_size, _MAX_BYTES))
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC":
        raise ValueError("this is not an index")
    names: list[bytes] = []
    staged = hashlib.sha256()
    name = b""
    place = _HEADER.size
    for _ in range(count):
        flags = place + _STAT_BYTES + id_bytes
        start = flags + (4 if data[flags] & _HAS_MORE_FLAGS else 2)
        kept = b""
        if version == 4:
            dropped, start = _read_number(data, start)
            kept = name[: len(name) - dropped]
        end = data.index(b"\0", start)
        name = kept + data[start:end]
        names.append(name)
        staged.update(data[place:flags][_MODE_BYTES] + data[flags - id_bytes : flags] + name)
        place = end + 1 if version == 4 else end + 8 - (end - place) % 8
    # A split index holds only recent changes, and links to the file that has the rest.
    if data.startswith(b"link", place) and os.path.basename(path) == "index":
        shared = data[place + 8 : place + 8 + id_bytes].hex()
        names += read_index(f"{os.path.dirname(path)}/sharedindex.{shared}", id_bytes).names
    return GitIndex(sorted(names), staged.hexdigest())


def _read_number(data: bytes, place: int) -> tuple[int, int]:
    """Seven bits a byte, for as long as the top bit is set. Returns the place after it too."""
    number = data[place] & 0x7F
    while data[place] & 0x80 and number < _MAX_BYTES:
        place += 1
        number = ((number + 1) << 7) | (data[place] & 0x7F)
    return number, place + 1
