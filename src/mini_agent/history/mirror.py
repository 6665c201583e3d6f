"""A private copy of a workspace as it was last seen, so that old contents outlive a command.

It is a cache: no session depends on it, and between calls it can be deleted at any time.

There are two files, and both are only appended to. The *pack* holds file contents end to end,
which is several times quicker than a file for each. The *table* has a random token on its first
line, and then a line of JSON for each update, which maps paths to their new rows. When most of
either file is out of date, both are thrown away and the copy is made again.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mini_agent.cancellation import Pacer
from mini_agent.entries import Entry, Kind
from mini_agent.history.blobs import keeping_in
from mini_agent.workspace.disk import open_private
from mini_agent.workspace.fingerprint import BLOCK_BYTES, digest_of

PACK = "pack"
TABLE = "table"
NOT_IN_PACK = -1
_SLACK_BYTES = 16 * 1024 * 1024
_SLACK_ROWS = 10_000


class Row(NamedTuple):
    """An entry's fields, its stamp if that can be trusted, and where a file's contents are.

    Contents that are `NOT_IN_PACK` are in the blobs, because a session has needed them.
    """

    kind: Kind
    mode: int
    content: str
    stamp: str = ""
    offset: int = NOT_IN_PACK
    size: int = 0

    @staticmethod
    def of(entry: Entry) -> "Row":
        return Row(entry.kind, entry.mode, entry.content)

    @property
    def entry(self) -> Entry:
        return Entry(self.kind, self.mode, self.content)


class Mirror:
    def __init__(self, folder: Path) -> None:
        self.rows: dict[str, Row] = {}
        self.edition: str | None = None
        """Names the table on disk that `rows` stands for."""
        self._folder = folder
        self._rows_written = 0
        self._pack: BinaryIO | None = None
        self._pacer = Pacer()
        self.pack_bytes = 0
        """While `copying`, where the next copy will start."""

    def load(self) -> bool:
        """Read the table if another process has changed it, and say whether that was so."""
        if self.edition == self._edition_on_disk():
            return False
        self.rows, self._rows_written = {}, 0
        try:
            with open(self._folder / TABLE, "rb") as table:
                table.readline()
                for line in table:
                    self._apply({p: row and Row(*row) for p, row in json.loads(line).items()})
        except (OSError, ValueError, TypeError, AttributeError):  # guard: lost-copy
            self._discard()
        self.edition = self._edition_on_disk()
        return True

    def renew_if_stale(self) -> None:
        """Start afresh if much of the copy is out of date, or if its pack has been damaged."""
        packed = [row for row in self.rows.values() if row.offset != NOT_IN_PACK]
        pack = self._folder / PACK
        pack_bytes = pack.stat().st_size if pack.exists() else 0
        is_short = any(row.offset + row.size > pack_bytes for row in packed)
        is_bloated = pack_bytes > 2 * sum(row.size for row in packed) + _SLACK_BYTES
        has_many_old_rows = self._rows_written > 2 * len(self.rows) + _SLACK_ROWS
        if is_short or is_bloated or has_many_old_rows:  # guard: lost-copy
            self._discard()

    @contextmanager
    def copying(self) -> Iterator[None]:
        """Allow `copy`. If the block fails, its copies are dropped, so no disk stays full."""
        with keeping_in(self._folder):
            pack = self._pack = open_private(self._folder / PACK, "ab")
        start = self.pack_bytes = pack.tell()
        try:
            yield
            with keeping_in(self._folder):
                pack.close()
        except BaseException:  # guard: full-disk
            with suppress(OSError):
                pack.close()
            os.truncate(self._folder / PACK, start)
            raise

    async def copy(self, blocks: Iterable[bytes]) -> str:
        """Add a file's contents to the pack, and return their digest."""
        return await digest_of(blocks, self._pacer, self._append)

    def blocks(self, row: Row) -> Iterator[bytes]:
        """Whatever the pack has in the row's place. The caller has to check the digest."""
        with suppress(OSError), open(self._folder / PACK, "rb", buffering=0) as pack:
            end = row.offset + row.size
            for offset in range(row.offset, end, BLOCK_BYTES):
                yield os.pread(pack.fileno(), min(BLOCK_BYTES, end - offset), offset)

    def update(self, rows: Mapping[str, Row | None]) -> None:
        """None removes a path. An update that is cut short makes the next `load` start afresh."""
        if not rows and self.edition:
            return
        token = b"" if self.edition else f"{os.urandom(16).hex()}\n".encode()
        self.edition = None
        with keeping_in(self._folder), open_private(self._folder / TABLE, "ab") as table:
            table.write(token + json.dumps(rows, separators=(",", ":")).encode() + b"\n")
        self._apply(rows)
        self.edition = self._edition_on_disk()

    def _append(self, block: bytes) -> None:
        assert self._pack is not None
        try:
            self.pack_bytes += self._pack.write(block)
        except OSError:
            with keeping_in(self._folder):
                raise

    def _apply(self, rows: Mapping[str, Row | None]) -> None:
        self._rows_written += len(rows)
        for path, row in rows.items():
            if row is None:
                self.rows.pop(path, None)
            else:
                self.rows[path] = row

    def _discard(self) -> None:
        for name in (TABLE, PACK):
            (self._folder / name).unlink(missing_ok=True)
        self.rows, self._rows_written, self.edition = {}, 0, ""

    def _edition_on_disk(self) -> str:
        with suppress(OSError), open(self._folder / TABLE, "rb", buffering=0) as table:
            return f"{table.read(32).hex()} {os.fstat(table.fileno()).st_size}"
        return ""
