"""Making untrusted text safe to store, to send and to show."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from types import NoneType
from typing import Any, TypeVar

from mini_agent.types import AssistantMessage, Message, ToolCall

REDACTED = "[REDACTED]"
VERBATIM = {"verbatim": True}
"""Marks a field that `map_fields` must not change: undo needs file names exactly as they are."""
# Well under what JSON parsers accept, so that whatever is written can be read back.
_MAX_DEPTH = 64
# C0 but for tab and newline; DEL and C1; bidi controls and line separators; lone surrogates.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

AnyMessage = TypeVar("AnyMessage", bound=Message)


def valid_text(text: str) -> str:
    """Replace lone surrogates, which no encoder accepts, and join the halves of a split pair."""
    if not text.isascii():  # guard: invalid-unicode
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey instead of showing."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)  # guard: terminal-codes


def map_json(value: object, change: Callable[[str], str], depth: int = 0) -> object:
    """Copy `value` as plain JSON data, passing each string through `change`."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, (int, NoneType)):
        return value
    if isinstance(value, (dict, Mapping)) and depth < _MAX_DEPTH:
        return {change(str(key)): map_json(item, change, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)) and depth < _MAX_DEPTH:
        return [map_json(item, change, depth + 1) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return value
    return "[not representable as JSON]"


def map_fields(value: Any, change: Callable[[str], str]) -> Any:
    """Pass each string of a note or an event, and of the dataclasses in it, through `change`."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list) and all(map(is_dataclass, value)):
        return [map_fields(item, change) for item in value]
    if not hasattr(value, "__dataclass_fields__"):
        return map_json(value, change)
    changed = {}
    for name in _text_fields(value.__class__):
        old = getattr(value, name)
        new = map_fields(old, change)
        if new != old:
            changed[name] = new
    return replace(value, **changed) if changed else value


@cache
def _text_fields(kind: Any) -> list[str]:
    return [f.name for f in fields(kind) if f.metadata != VERBATIM and f.type not in (int, bool)]


def map_message(message: AnyMessage, change: Callable[[str], str]) -> AnyMessage:
    """Copy `message`, passing all the text that came from outside through `change`."""
    if not isinstance(message, AssistantMessage):
        return replace(message, content=change(message.content))
    return replace(
        message,
        content=change(message.content),
        tool_calls=tuple(
            ToolCall(call.id, change(call.name), map_json(call.input, change))
            for call in message.tool_calls
        ),
        provider_data=map_json(message.provider_data, change),
    )
