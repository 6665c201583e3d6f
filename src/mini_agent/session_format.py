"""The session file's format: JSON Lines, a header and then one record a line.

The last line may be a fragment, since a process can die in the middle of a write. Anything else
that does not parse, or does not fit the history around it, is damage and is never skipped.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, BinaryIO

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from mini_agent.errors import SessionError
from mini_agent.types import AssistantMessage, Message, ToolMessage, UserMessage

VERSION = 1
HEADER = "mini-agent-session"
_HEADER_START = b'{"type":"%s"' % HEADER.encode()
_MAX_HEADER_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Note:
    """A record that is not a message. Each layer checks the `data` of its own kinds."""

    kind: str
    data: Mapping[str, Any]
    time: str = ""
    line: int = 0


Record = Message | Note


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def encode_record(kind: str, data: Mapping[str, object]) -> bytes:
    return to_json({"type": kind, "time": now(), **data}) + b"\n"


def describe_invalid(error: ValueError) -> str:
    """Say what is wrong with some data, without quoting it."""
    if not isinstance(error, ValidationError):
        return str(error).replace(" line 1 column", " column")
    problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
    return "; ".join(problem.removeprefix(": ") for problem in problems)


class RecordReader:
    """Streams a file's records. Afterwards `fragment` holds the torn last line, if any."""

    def __init__(self, file: BinaryIO, name: str | os.PathLike[str]) -> None:
        self._file = file
        self._name = name
        self._open_calls: list[str] = []
        self._call_ids: set[str] = set()
        self._has_messages = False
        self.has_header = False
        self.fragment = b""

    def __iter__(self) -> Iterator[Record]:
        # The header's length is bounded, so a huge file of another kind is refused unread.
        first = self._file.readline(_MAX_HEADER_BYTES).removeprefix(BOM_UTF8)
        if _is_torn_header(first):
            self.fragment = first
            return
        self._check_header(first)
        self.has_header = True
        for number, line in enumerate(self._file, 2):
            if line.isspace():
                continue
            try:
                yield self._parse(line, number)
            except ValueError as error:
                if line.endswith(b"\n"):  # guard: corrupt-session
                    raise SessionError(
                        f"{self._name}: line {number} is corrupt: {describe_invalid(error)}"
                    ) from None
                self.fragment = line  # guard: torn-record

    def _check_header(self, line: bytes) -> None:
        try:
            header = _parse_object(line)
        except ValueError:
            header = {}
        if header.get("type") != HEADER:  # guard: foreign-session
            raise SessionError(
                f"{self._name}: line 1 is corrupt, or this is not a mini-agent session in UTF-8"
            )
        if header.get("version") != VERSION:  # guard: foreign-session
            raise SessionError(
                f"{self._name}: line 1 gives format version {header.get('version')!r}, and this "
                f"release reads version {VERSION}; a newer mini-agent may open it"
            )

    def _parse(self, line: bytes, number: int) -> Record:
        data = _parse_object(line)
        kind, time = data.pop("type"), str(data.pop("time", ""))
        if kind != "message" and "role" not in data:
            return Note(kind, data, time, number)
        message = _message_adapter().validate_python(data)
        self._check_order(message)  # guard: broken-history
        return message

    def _check_order(self, message: Message) -> None:
        if not self._has_messages and not isinstance(message, UserMessage):
            raise ValueError("the history does not start with a user message")
        self._has_messages = True
        if isinstance(message, ToolMessage):
            if not self._open_calls or self._open_calls.pop() != message.tool_call_id:
                raise ValueError("this result does not answer the next open call")
        elif self._open_calls:
            raise ValueError("an earlier call has no result")
        elif isinstance(message, AssistantMessage):
            self._open_calls = [call.id for call in reversed(message.tool_calls)]
            known = len(self._call_ids)
            self._call_ids.update(self._open_calls)
            if len(self._call_ids) < known + len(self._open_calls):
                raise ValueError("a call id is used twice")


def messages_in(records: Iterable[Record]) -> list[Message]:
    return [record for record in records if not isinstance(record, Note)]


def _is_torn_header(line: bytes) -> bool:
    is_short = len(line) < _MAX_HEADER_BYTES - len(BOM_UTF8)
    starts_well = _HEADER_START.startswith(line[: len(_HEADER_START)])
    return is_short and starts_well and not line.endswith((b"\n", b"}"))


def _parse_object(line: bytes) -> dict[str, Any]:
    data = from_json(line, allow_inf_nan=False)
    if not isinstance(data, dict) or not isinstance(data.get("type"), str):
        raise ValueError('it is not an object with a "type"')
    return data


@cache
def _message_adapter() -> TypeAdapter[Message]:
    """Built on first use: a run that starts a new session never needs it."""
    return TypeAdapter(Annotated[Message, Field(discriminator="role")])
