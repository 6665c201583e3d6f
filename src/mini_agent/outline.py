"""A message's size, and its two smaller forms: in outline, or shortened to a given length.

A history in *outline* keeps what the model said and which calls it made. It gives up long results,
long arguments, images and thinking, and a line says what each was. The session keeps them all.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from mini_agent.types import AssistantMessage, Image, Message, ToolCall, ToolMessage

GAP_COPIED = (
    "Nothing was done: an argument holds the line that stands for left-out text in your earlier "
    "calls. Write the text out in full."
)
SHORTEST_RESULT = 150
"""`shortened` needs this much room to say what it has done."""
_LEFT_OUT = "Left out to fit the context budget"
_GAP = re.compile(rf"\[{_LEFT_OUT}: [\d,]+ characters\.\]")
_BULKY_CHARS = 300
_KEPT_CHARS = 120
_CHARS_PER_TOKEN = 4
_PIXELS_PER_TOKEN_SIDE = 28


def size_of(messages: Sequence[Message], *, with_thinking: bool = True) -> int:
    """In characters. What is not text counts as the characters that would cost as many tokens."""
    size = 0
    for message in messages:
        size += len(message.content)
        if isinstance(message, ToolMessage):
            size += sum(map(_image_size, message.images))
        elif isinstance(message, AssistantMessage):
            size += sum(len(call.name) + _json_size(call.input) for call in message.tool_calls)
            size += _thinking_size(message) if with_thinking else 0
    return size


def in_outline(unit: Sequence[Message]) -> list[Message]:
    """`unit` is a user message, or a reply with the results of its calls."""
    first, *results = unit
    if not isinstance(first, AssistantMessage):
        is_from_host = first.role == "user" and first.from_host
        return [replace(first, content=_brief(first.content)) if is_from_host else first, *results]
    names = {call.id: call.name for call in first.tool_calls}
    calls = tuple(map(_call_in_outline, first.tool_calls))
    return [
        AssistantMessage(first.content, calls, first.stop_reason, first.usage),
        *(_result_in_outline(result, names) for result in results),
    ]


def shortened(message: Message, length: int) -> Message:
    """The start of a result, and no more: its end may say where a page ends, which is now untrue.

    An error or a message from the host keeps its end too, because that is where the cause is.
    """
    if size_of([message]) <= length:
        return message
    text = message.content
    room = length - SHORTEST_RESULT
    if isinstance(message, ToolMessage) and message.images:
        notice = f"[{_LEFT_OUT}: an image. Read it by itself, or a smaller copy.]"
        return replace(message, content=notice, images=())
    if not isinstance(message, ToolMessage) or message.is_error:
        head, tail = text[: room // 2], text[len(text) - room // 2 :]
        return replace(message, content=f"{head}\n[Shortened to fit the context budget.]\n{tail}")
    head = text[: text.rfind("\n", 0, room) + 1]
    shown = f"{head.count(chr(10)):,} lines"
    if len(head) < room // 2:
        head = f"{text[:room]}\n"
        shown = f"{room:,} characters"
    notice = f"[Shortened to fit the context budget: only its first {shown} are shown. "
    return replace(message, content=f"{head}{notice}Ask for the rest in smaller parts.]")


def copies_a_gap(call: ToolCall) -> bool:
    """A model may imitate its earlier calls in outline, and so write the outline into a file."""
    arguments = call.input.values() if isinstance(call.input, dict) else ()
    return any(isinstance(each, str) and _GAP.search(each) for each in arguments)


def _call_in_outline(call: ToolCall) -> ToolCall:
    if not isinstance(call.input, dict):
        return ToolCall(call.id, call.name, _brief(call.input))
    arguments = {name: _brief(value) for name, value in call.input.items()}
    return ToolCall(call.id, call.name, arguments)


def _brief(value: Any) -> Any:
    text = value if isinstance(value, str) else to_json(value).decode()
    if len(text) <= _BULKY_CHARS:
        return value
    return f"{text[:_KEPT_CHARS]} [{_LEFT_OUT}: {len(text) - _KEPT_CHARS:,} characters.]"


def _result_in_outline(result: Message, names: dict[str, str]) -> Message:
    if not isinstance(result, ToolMessage) or (
        len(result.content) <= SHORTEST_RESULT and not result.images
    ):
        return result
    name = names.get(result.tool_call_id, "a call")[:64]
    kind = "error" if result.is_error else "result"
    lines = result.content.count("\n") + (not result.content.endswith("\n"))
    extent = "an image" if result.images else f"{lines:,} line(s)"
    line = f"[{_LEFT_OUT}: the {kind} of {name}, {extent}.]"
    return ToolMessage(result.tool_call_id, line, result.is_error, result.status)


def _json_size(value: object) -> int:
    return len(to_json(value).decode())


def _image_size(image: Image) -> int:
    across = math.ceil(image.width / _PIXELS_PER_TOKEN_SIDE)
    down = math.ceil(image.height / _PIXELS_PER_TOKEN_SIDE)
    return across * down * _CHARS_PER_TOKEN


def _thinking_size(reply: AssistantMessage) -> int:
    """A signature can be far longer than the thinking it stands for, so the tokens bound it."""
    if not reply.provider_data:
        return 0
    size = _json_size(reply.provider_data)
    return min(size, reply.usage.output_tokens * _CHARS_PER_TOKEN or size)
