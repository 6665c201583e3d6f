"""The session file's format: JSON Lines, a header and then one record a line.

The last line may be a fragment, since a process can die in the middle of a write. Anything else
that does not parse, or does not fit the history around it, is damage and is never skipped.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, BinaryIO

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from mini_agent.errors import SessionError
from mini_agent.notes import NOTE_KINDS, CallJudged, UnknownNote
from mini_agent.session_upgrade import effect_of_old_call, status_of_old_result
from mini_agent.types import (
    AssistantMessage,
    Message,
    Note,
    ToolCall,
    ToolMessage,
    UserMessage,
    now,
)

VERSION = 2
HEADER = "mini-agent-session"
_HEADER_START = b'{"type":"%s"' % HEADER.encode()
_MAX_HEADER_BYTES = 4096

Record = Message | Note
_adapters: dict[type, TypeAdapter[Any]] = {}


def encode_header() -> bytes:
    return to_json({"type": HEADER, "time": now(), "version": VERSION}) + b"\n"


def encode_message(message: Message) -> bytes:
    data = {field.name: getattr(message, field.name) for field in fields(message)}
    if not data.get("images"):
        data.pop("images", None)
    return to_json({"type": "message", "time": now(), **data}) + b"\n"


def encode_note(note: Note) -> bytes:
    data = adapter_for(type(note)).serializer.to_python(note)
    return to_json({"type": note.kind, **data}) + b"\n"


def is_message(data: dict[str, Any]) -> bool:
    return "role" in data or data["type"] == "message"


def decode_record(data: dict[str, Any]) -> Record:
    """Raises `ValueError` if a record of a known kind has the wrong shape."""
    if is_message(data):
        message: Message = _message_adapter().validator.validate_python(data)
        return message
    if kind := NOTE_KINDS.get(data["type"]):
        note: Note = adapter_for(kind).validator.validate_python(data)
        return note
    return UnknownNote(data.pop("type"), data, time=str(data.pop("time", "")))


def adapter_for(kind: type) -> TypeAdapter[Any]:
    """Built on first use, since most commands meet only a few kinds of record."""
    if kind not in _adapters:
        _adapters[kind] = TypeAdapter(kind)
    return _adapters[kind]


def describe_invalid(error: ValueError) -> str:
    """Say what is wrong with some data, without quoting it."""
    if not isinstance(error, ValidationError):
        return str(error).replace(" line 1 column", " column")
    problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
    return "; ".join(problem.removeprefix(": ") for problem in problems)


class RecordReader:
    """Streams a file's records. Afterwards `fragment` holds the torn last line, if any."""

    def __init__(
        self, file: BinaryIO, name: str | os.PathLike[str], *, with_notes: bool = True
    ) -> None:
        self._with_notes = with_notes
        self._file = file
        self._name = name
        self._open_calls: list[ToolCall] = []  # the next one last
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
                data = parse_object(line)
                if self._with_notes or is_message(data):
                    yield self._decode(data)
            except ValueError as error:
                if line.endswith(b"\n"):  # guard: corrupt-session
                    raise SessionError(
                        f"{self._name}: line {number} is corrupt: {describe_invalid(error)}"
                    ) from None
                self.fragment = line  # guard: torn-record

    def _check_header(self, line: bytes) -> None:
        try:
            header = parse_object(line)
        except ValueError:
            header = {}
        if header.get("type") != HEADER:  # guard: foreign-session
            raise SessionError(
                f"{self._name}: line 1 is corrupt, or this is not a mini-agent session in UTF-8"
            )
        if header.get("version") not in range(1, VERSION + 1):  # guard: foreign-session
            raise SessionError(
                f"{self._name}: line 1 gives format version {header.get('version')!r}, and this "
                f"release reads up to version {VERSION}; a newer mini-agent may open it"
            )

    def _decode(self, data: dict[str, Any]) -> Record:
        if data["type"] == CallJudged.kind and "effect" not in data and self._open_calls:
            data["effect"] = effect_of_old_call(self._open_calls[-1].name)
        if data.get("role") == "tool" and "status" not in data:
            data["status"] = status_of_old_result(data)
        record = decode_record(data)
        if not isinstance(record, Note):
            self._check_order(record)  # guard: broken-history
        return record

    def _check_order(self, message: Message) -> None:
        if not self._has_messages and not isinstance(message, UserMessage):
            raise ValueError("the history does not start with a user message")
        self._has_messages = True
        if isinstance(message, ToolMessage):
            if not self._open_calls or self._open_calls.pop().id != message.tool_call_id:
                raise ValueError("this result does not answer the next open call")
        elif self._open_calls:
            raise ValueError("an earlier call has no result")
        elif isinstance(message, AssistantMessage):
            self._open_calls = list(reversed(message.tool_calls))
            known = len(self._call_ids)
            self._call_ids.update(call.id for call in self._open_calls)
            if len(self._call_ids) < known + len(self._open_calls):
                raise ValueError("a call id is used twice")


def messages_in(records: Iterable[Record]) -> list[Message]:
    return [record for record in records if not isinstance(record, Note)]


def _is_torn_header(line: bytes) -> bool:
    is_short = len(line) < _MAX_HEADER_BYTES - len(BOM_UTF8)
    starts_well = _HEADER_START.startswith(line[: len(_HEADER_START)])
    return is_short and starts_well and not line.endswith((b"\n", b"}"))


def parse_object(line: bytes) -> dict[str, Any]:
    data = from_json(line, allow_inf_nan=False)
    if not isinstance(data, dict) or not isinstance(data.get("type"), str):
        raise ValueError('it is not an object with a "type"')
    return data


@cache
def _message_adapter() -> TypeAdapter[Message]:
    """Built on first use: a run that starts a new session never needs it."""
    return TypeAdapter(Annotated[Message, Field(discriminator="role")])
