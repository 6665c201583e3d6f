"""From a history to a request body, with no I/O.

The service refuses a history for many reasons, and one bad item would break every later request,
so each reason is ruled out here.

How thinking stays valid
------------------------
The service signs each thinking block together with its *prefix*: the system prompt, the tools and
every earlier message. It refuses a block that comes back under another prefix. It lets us leave
out the oldest blocks, but none from the middle.

So the encoder keeps a running digest of the prefix, and each reply is stored with a *seal*: a
hash of that digest and of the reply's own thinking. When the reply is sent back, the seal is
computed again. If the two differ, the seal is *broken*. The rule is that thinking is sent only
for the replies after the last broken seal.

For example, replies 1 and 2 think, and then the user edits AGENTS.md and resumes. The system
prompt has changed, so both seals are broken and both replies go back without their thinking.
Reply 3 is sealed under the new prefix, and keeps its thinking. A trimmed history and a redacted
thought break a seal in the same way, and need no rule of their own.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from mini_agent.text import valid_text
from mini_agent.types import AssistantMessage, Image, Message, ModelRequest, ToolMessage

Block = dict[str, Any]
THINKING = ("thinking", "redacted_thinking")
# The mark for the prompt cache goes on the last block. Some gateways refuse it anywhere else.
_END_OF_MESSAGE = b"}]}"
_CACHED_END = b',"cache_control":{"type":"ephemeral"}' + _END_OF_MESSAGE


def to_anthropic_messages(messages: Sequence[Message]) -> list[Block]:
    """Map a history to the API's messages. Results, and any text after them, share one."""
    return [_to_message(turn, thinking=True) for turn in _turns(messages)]


def seal(prefix: str, layout: Sequence[Block]) -> str:
    thoughts = [block for block in layout if block["type"] in THINKING]
    return hashlib.sha256(json.dumps([prefix, thoughts], sort_keys=True).encode()).hexdigest()


class RequestEncoder:
    """Encodes each message once, for as long as every request extends the one before."""

    def __init__(self, model: str, effort: str | None = None) -> None:
        self._settings: Block = {"model": valid_text(model), "stream": True}
        if effort:
            self._settings["output_config"] = {"effort": effort}
        self._start_over(ModelRequest("", ()))

    def encode(self, request: ModelRequest, max_tokens: int) -> tuple[bytes, str]:
        """The body, and the digest of the prefix that its reply will be produced under."""
        if not self._is_extended_by(request):
            self._start_over(request)
        for turn in _turns(request.messages[len(self._messages) :]):
            self._add(turn)
        cut = self._thinking_from
        messages = [*self._plain[:cut], *self._with_thinking[cut:]]
        if messages:
            messages[-1] = messages[-1].removesuffix(_END_OF_MESSAGE) + _CACHED_END
        pieces = [b'{"max_tokens":%d,' % max_tokens, self._head, *messages, b"]}"]
        return b"".join(pieces), self._digest.hexdigest()

    def _is_extended_by(self, request: ModelRequest) -> bool:
        known = len(self._messages)
        return (
            (request.system, list(request.tools)) == self._context
            and list(request.messages[:known]) == self._messages
            # Anything but a reply would have to join the last message, which is encoded already.
            and all(message.role == "assistant" for message in request.messages[known : known + 1])
        )

    def _start_over(self, request: ModelRequest) -> None:
        context = {
            "tools": list(request.tools),
            "system": valid_text(request.system) if request.system.strip() else "",
        }
        context = {name: value for name, value in context.items() if value}
        self._context = (request.system, list(request.tools))
        self._head = to_json(self._settings | context)[1:-1] + b',"messages":['
        self._digest = hashlib.sha256(to_json(context))
        self._messages: list[Message] = []
        self._plain: list[bytes] = []
        self._with_thinking: list[bytes] = []
        self._thinking_from = 0

    def _add(self, turn: list[Message]) -> None:
        comma = b"," if self._plain else b""
        plain = full = comma + to_json(_to_message(turn, thinking=False))
        layout = [block for message in turn for block in _layout(message)]
        if any(block["type"] in THINKING for block in layout):
            message = _to_message(turn, thinking=True)
            full = comma + to_json(message)
            sealed = _provider_data(turn[0]).get("seal") == seal(self._digest.hexdigest(), layout)
            # Some local servers sign nothing, and the service would refuse that on a resume.
            signed = all(b.get("signature") for b in layout if b["type"] == "thinking")
            ends_well = message["content"][-1]["type"] not in THINKING
            if not (sealed and signed and ends_well):  # guard: stale-thinking
                self._thinking_from = len(self._plain) + 1
        self._messages += turn
        self._plain.append(plain)
        self._with_thinking.append(full)
        self._digest.update(plain)


def _turns(messages: Sequence[Message]) -> Iterator[list[Message]]:
    return (list(turn) for _, turn in groupby(messages, lambda m: m.role == "assistant"))


def _to_message(turn: list[Message], thinking: bool) -> Block:
    blocks = [block for message in turn for block in _blocks(message)]
    if not thinking:
        blocks = [block for block in blocks if block["type"] not in THINKING]
    blocks = [block for block in blocks if not _is_blank(block)]  # guard: bad-history
    role = "assistant" if turn[0].role == "assistant" else "user"
    return {"role": role, "content": blocks or [{"type": "text", "text": "(no text)"}]}


def _is_blank(block: Block) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _blocks(message: Message) -> list[Block]:
    if isinstance(message, AssistantMessage):
        return list(_reply_blocks(message))
    if isinstance(message, ToolMessage):
        text = message.content if message.content.strip() else "(no output)"
        images = list(map(_image_block, message.images))
        content = [{"type": "text", "text": text}, *images] if images else text
        result: Block = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        return [result | {"content": content, "is_error": message.is_error}]
    return [{"type": "text", "text": message.content}]


def _image_block(image: Image) -> Block:
    source = {"type": "base64", "media_type": image.media_type, "data": image.data}
    return {"type": "image", "source": source}


def _reply_blocks(reply: AssistantMessage) -> Iterator[Block]:
    """Fill the recorded layout from the message, which is the one copy of text and calls."""
    calls: list[Block] = [
        {
            "type": "tool_use",
            "id": call.id,
            "name": call.name[:64].strip() or "unnamed",
            "input": call.input if isinstance(call.input, dict) else {},
        }
        for call in reversed(reply.tool_calls)
    ]
    layout, text = _layout(reply), reply.content
    texts_left = sum(block["type"] == "text" for block in layout)
    if not texts_left:
        layout, texts_left = [*layout, {"type": "text"}], 1
    for block in layout:
        if block["type"] == "text":
            texts_left -= 1
            # Redaction may have changed the length, so the last block takes whatever is left.
            length = block["text"] if texts_left else len(text)
            yield block | {"text": text[:length]}
            text = text[length:]
        elif block["type"] != "tool_use":
            yield block
        elif calls:
            yield block | calls.pop()
    yield from reversed(calls)


def _provider_data(message: Message) -> Block:
    data = message.provider_data if isinstance(message, AssistantMessage) else None
    return data if isinstance(data, dict) else {}


def _layout(message: Message) -> list[Block]:
    """Another client's data, or a session that was edited, may hold anything here."""
    layout = _provider_data(message).get("layout")
    return layout if isinstance(layout, list) and all(map(_is_block, layout)) else []


def _is_block(block: object) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("type"), str):
        return False
    return block["type"] != "text" or isinstance(block.get("text"), int)
