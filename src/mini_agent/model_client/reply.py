"""From stream events to model events, with no I/O.

Text is passed on as it comes. Calls are held back until the reply has ended well, because a cut
call can look whole. Blocks may overlap, so each is tracked by its index. Unknown events are
ignored; unknown blocks and fields are kept, to be sent back.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import from_json

from mini_agent.errors import ModelError
from mini_agent.model_client.request import Block, seal
from mini_agent.types import (
    DoneEvent,
    ModelEvent,
    ReplyEnd,
    TextEvent,
    ToolCall,
    ToolCallEvent,
    Usage,
)

_USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}
# What reading an event of the wrong shape can raise.
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError)


def to_model_events(events: Iterable[Any], prefix: str = "") -> Iterator[ModelEvent]:
    """Map one reply's events, as parsed JSON. `prefix` is the digest of its request."""
    parser = ReplyParser(prefix)
    for event in events:
        if text := parser.feed(event):
            yield text
    yield from parser.finish()


@dataclass
class _OpenBlock:
    start: Block
    pieces: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    stopped: bool = False

    def whole(self) -> Block:
        block = dict(self.start)
        for name, pieces in self.pieces.items():
            if name == "citations":
                block[name] = [*(block.get(name) or ()), *pieces]
            elif name != "partial_json":
                block[name] = (block.get(name) or "") + "".join(pieces)
            elif source := "".join(pieces):
                block["input"] = _parse_input(source)
        return block


class ReplyParser:
    def __init__(
        self, prefix: str, on_usage: Callable[[Usage], object] = lambda usage: None
    ) -> None:
        self._on_usage = on_usage
        self.request_id: str | None = None
        self._prefix = prefix
        self._blocks: dict[int, _OpenBlock] = {}
        self._ending: Block = {}
        self.has_started = False
        self.has_stopped = False
        self.usage = Usage()

    def feed(self, event: Any) -> TextEvent | None:
        try:
            text = self._take(event)
        except _MALFORMED as error:  # guard: malformed-stream
            raise _malformed(error) from error
        return TextEvent(text) if text else None

    def feed_json(self, data: bytes) -> TextEvent | None:
        try:
            event = _parse_event(data)
        except (ValueError, RecursionError) as error:  # guard: malformed-stream
            raise _malformed(error) from error
        return self.feed(event)

    def finish(self) -> list[ModelEvent]:
        if not self.has_stopped:  # guard: broken-stream
            raise ModelError(
                "the stream ended before the reply did", retryable=True, kind="connection"
            )
        try:
            return self._closing_events()
        except _MALFORMED as error:  # guard: malformed-stream
            raise _malformed(error) from error

    def _take(self, event: Block) -> str:
        match event.get("type"):
            case "content_block_delta":
                delta, pieces = event["delta"], self._blocks[event["index"]].pieces
                if name := _DELTA_FIELDS.get(delta["type"]):
                    pieces[name].append(delta[name])
                    return _text(delta[name]) if name == "text" else ""
                if delta["type"] == "citations_delta":
                    pieces["citations"].append(delta["citation"])
            case "content_block_start":
                start = event["content_block"]
                if event["index"] in self._blocks:
                    raise ValueError("a block started twice")
                self._blocks[event["index"]] = _OpenBlock(start)
                return _text(start.get("text", "")) if start["type"] == "text" else ""
            case "content_block_stop":
                self._blocks[event["index"]].stopped = True
            case "message_start":
                self.has_started = True
                self._count(event["message"])
            case "message_delta":
                self._ending |= {name: item for name, item in event["delta"].items() if item}
                self._count(event)
            case "message_stop":
                self.has_stopped = True
        return ""

    def _count(self, carrier: Block) -> None:
        """The counts are running totals, so each replaces the one before."""
        usage = carrier.get("usage") or {}
        given = [name for name in _USAGE_FIELDS if usage.get(name) is not None]
        self.usage = replace(self.usage, **{_USAGE_FIELDS[n]: int(usage[n]) for n in given})
        self._on_usage(self.usage)

    def _closing_events(self) -> list[ModelEvent]:
        end, detail = self._judge_ending()
        if end != "finished":  # guard: unfinished-reply
            return [DoneEvent(end, self.usage, detail=detail, request_id=self.request_id)]
        events: list[ModelEvent] = []
        layout = [block.whole() for block in self._blocks.values()]
        # The message holds text and calls. The layout keeps their places, and all the rest.
        for block in layout:
            if block["type"] == "text":
                block["text"] = len(block.get("text", ""))
            elif block["type"] == "tool_use":
                call_id, name = str(block.pop("id", "")), str(block.pop("name", ""))
                events.append(ToolCallEvent(ToolCall(call_id, name, block.pop("input", {}))))
        data = {"layout": layout, "seal": seal(self._prefix, layout)}
        return [*events, DoneEvent(end, self.usage, data, request_id=self.request_id)]

    def _judge_ending(self) -> tuple[ReplyEnd, str]:
        reason = self._ending.get("stop_reason")
        calls = [block for block in self._blocks.values() if block.start["type"] == "tool_use"]
        if reason == "max_tokens":
            return "cut", "it was cut at the limit on output tokens (max_tokens)"
        if reason == "model_context_window_exceeded":
            return "overflowed", f"it filled the model's context window ({reason})"
        if reason == "refusal":
            details = self._ending.get("stop_details", {})
            said = filter(None, (details.get("category"), details.get("explanation")))
            return "refused", ": ".join(["the model refused (refusal)", *map(str, said)])
        if reason == "tool_use" and not calls:
            return "no_call", "it ended with stop reason 'tool_use' and no tool call"
        # Gateways end a reply with `end_turn` even if it has calls.
        has_ended = reason in ("tool_use", "end_turn", "stop_sequence")
        if has_ended and all(call.stopped for call in calls):
            return "finished", ""
        return "unknown", f"it ended with stop reason {reason!r} and {len(calls)} tool call(s)"


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("text is not a string")
    return value


def _parse_event(data: bytes) -> object:
    try:
        return from_json(data)
    except ValueError:
        # Only the slower parser takes half of a surrogate pair, which some servers send.
        return json.loads(data)


def _parse_input(source: str) -> object:
    """Unparsable arguments stay text, which the loop answers with an error result."""
    try:
        return from_json(source.encode(), allow_inf_nan=False)
    except ValueError:  # guard: malformed-arguments
        return source


def _malformed(error: Exception) -> ModelError:
    return ModelError(
        f"the server sent a malformed stream ({type(error).__name__}: {error})", retryable=True
    )
