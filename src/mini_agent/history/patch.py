"""Changes, written as a patch in git's format."""

import base64
import hashlib
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from mini_agent.entries import Change, Entry
from mini_agent.history.blobs import Blobs
from mini_agent.history.changes import net_changes, why_uncovered
from mini_agent.history.linediff import carry_over, hunks, split_lines

_LINK = b"120000"


@dataclass(frozen=True)
class Patch:
    """`mixed` lists the files whose part of the patch holds others' edits too."""

    data: bytes
    paths: list[str]
    mixed: list[str]


class _Side(NamedTuple):
    mode: bytes
    data: bytes


def make_patch(
    changes: Iterable[Change], blobs: Blobs, *, prefix: str = "", utf8_only: bool = False
) -> Patch:
    """With `utf8_only`, text that is not UTF-8 is treated as binary."""
    patch = io.BytesIO()
    paths, mixed = [], []
    for path, steps in net_changes(change for change in changes if change.in_patch).items():
        if why_uncovered(steps):
            continue
        old, new = _side(steps[0].before, blobs), _side(steps[0].after, blobs)
        for step in steps[1:]:
            start, latest = _side(step.before, blobs), _side(step.after, blobs)
            # If the person put the file back, the earlier steps are gone.
            carried = latest if start == old else _carry(start, latest, new)
            new = carried or latest
            if carried is None and latest is not None and path not in mixed:
                mixed.append(path)
        if old != new:
            paths.append(path)
            # git has no single patch for a file that becomes a link, or the other way round.
            retyped = old and new and (old.mode == _LINK) != (new.mode == _LINK)
            for sides in [(old, None), (None, new)] if retyped else [(old, new)]:
                patch.writelines(_file_patch(os.fsencode(prefix + path), *sides, utf8_only))
    return Patch(patch.getvalue(), paths, mixed)


def _side(entry: Entry | None, blobs: Blobs) -> _Side | None:
    if entry is None or entry.kind == "folder":
        return None
    if entry.kind == "link":
        return _Side(_LINK, os.fsencode(entry.content))
    return _Side(b"100755" if entry.mode & 0o100 else b"100644", blobs.read(entry.content))


def _carry(old: _Side | None, new: _Side | None, onto: _Side | None) -> _Side | None:
    """Leave out what a person changed between two of the session's changes to one file."""
    if old is None or new is None or onto is None:
        return None
    lines = carry_over(*(split_lines(side.data) for side in (old, new, onto)))
    mode = onto.mode if old.mode == new.mode else new.mode
    return None if lines is None else _Side(mode, b"".join(lines))


def _file_patch(
    path: bytes, old: _Side | None, new: _Side | None, utf8_only: bool
) -> Iterator[bytes]:
    old_name, new_name = _quote(b"a/" + path), _quote(b"b/" + path)
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if old and new:
        if old.mode != new.mode:
            yield b"old mode %s\nnew mode %s\n" % (old.mode, new.mode)
    elif side := old or new:
        yield b"%s file mode %s\n" % (b"deleted" if old else b"new", side.mode)
    before, after = (side.data if side else b"" for side in (old, new))
    if before == after:
        return
    if any(_is_binary(data, utf8_only) for data in (before, after)):
        yield b"index %s..%s\nGIT binary patch\n" % (_git_id(old), _git_id(new))
        yield from _literal(after)
        yield from _literal(before)
        return
    yield b"--- %s\n" % (old_name if old else b"/dev/null")
    yield b"+++ %s\n" % (new_name if new else b"/dev/null")
    yield from hunks(split_lines(before), split_lines(after))


def _is_binary(data: bytes, utf8_only: bool) -> bool:
    return b"\0" in data or (utf8_only and data.decode(errors="ignore").encode() != data)


def _quote(name: bytes) -> bytes:
    quoted = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], name)
    # git would leave a space bare, but then cannot always tell where the first name ends.
    return name if quoted == name and b" " not in name else b'"%s"' % quoted


def _git_id(side: _Side | None) -> bytes:
    if side is None:
        return b"0" * 40
    blob = b"blob %d\0%s" % (len(side.data), side.data)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    """git's binary form: deflated, then base 85 in lines that each open with their length."""
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data, 1)
    for start in range(0, len(packed), 52):
        piece = packed[start : start + 52]
        length = (ascii_uppercase + ascii_lowercase)[len(piece) - 1]
        yield b"%s%s\n" % (length.encode(), base64.b85encode(piece, pad=True))
    yield b"\n"
