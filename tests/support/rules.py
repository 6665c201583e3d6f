"""What the Messages API refuses with a 400, written apart from the adapter that must obey it."""

import base64
import hashlib
import io
import json
import re

THINKING = ("thinking", "redacted_thinking")
SCHEMA_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "description", "default", "title"),
    *("minimum", "maximum", "exclusiveMinimum", "minLength", "maxLength", "items", "enum", "anyOf"),
}


class RefusedError(Exception):
    pass


def require(condition, why):
    if not condition:
        raise RefusedError(why)


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def unmarked(block):
    return {name: value for name, value in block.items() if name != "cache_control"}


def binding(body, upto):
    """What a thinking block is bound to: the system prompt, the tools and every earlier message."""
    earlier = [
        [message["role"], [unmarked(b) for b in blocks_of(message) if b["type"] not in THINKING]]
        for message in body["messages"][:upto]
    ]
    bound = json.dumps([body.get("system"), body.get("tools"), earlier], sort_keys=True)
    return hashlib.sha256(bound.encode()).hexdigest()[:16]


def sign(bound_to, thought, number):
    return f"{bound_to}.{number}.{hashlib.sha256(thought.encode()).hexdigest()[:8]}"


def check_request(raw, thoughtful=()):
    """Return the parsed body, or raise. `thoughtful` has the bindings of replies that thought."""
    require(len(raw) <= 32_000_000, "request too large")
    try:
        body = json.loads(raw, parse_constant=lambda name: require(False, f"{name} is not JSON"))
        json.dumps(body, ensure_ascii=False).encode()
    except ValueError as error:
        raise RefusedError(f"not valid JSON in UTF-8: {error}") from None
    require(not {"temperature", "top_p", "top_k"} & set(body), "sampling parameters")
    require("cache_control" not in body, "gateways take cache_control only on a block")
    require(body["model"] and body["max_tokens"] > 0, "model and max_tokens are required")
    require(body.get("system", "absent").strip(), "blank system prompt")
    for tool in body.get("tools", ()):
        schema = tool["input_schema"]
        require(schema["type"] == "object" and "anyOf" not in schema, "a schema's root")
        for part in (schema, *schema.get("properties", {}).values()):
            require(set(part) <= SCHEMA_KEYWORDS, "non-standard schema keyword")
    _check_messages(body["messages"])
    _check_thinking(body, thoughtful)
    _check_images(body["messages"], len(raw))
    return body


def images_in(messages):
    """Each image, with the result that holds it."""
    results = (b for m in messages for b in blocks_of(m) if isinstance(b.get("content"), list))
    return [(b, result) for result in results for b in result["content"] if b["type"] == "image"]


def _check_images(messages, body_bytes):
    images = images_in(messages)
    require(len(images) <= 100, "too many images")
    require(not images or body_bytes <= 20_000_000, "request too large")
    for block, result in images:
        from PIL import Image

        source = block["source"]
        require(not result["is_error"], "an image in an error result")
        require(len(source["data"]) <= 5_000_000, "an image is too large")
        image = Image.open(io.BytesIO(base64.b64decode(source["data"])))
        image.load()
        require(image.get_format_mimetype() == source["media_type"], "the wrong media type")
        require(max(image.size) <= 2000, "an image's side is too long")


def _check_messages(messages):
    require(messages and messages[0]["role"] == messages[-1]["role"] == "user", "first and last")
    pending, ids = [], set()
    for message in messages:
        blocks = blocks_of(message)
        require(blocks, "empty message")
        kinds = [block["type"] for block in blocks]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(results) == sorted(pending), "calls and results do not pair up")
        require(set(kinds[: len(results)]) <= {"tool_result"}, "text ahead of results")
        require(kinds[-1] not in THINKING, "a message ends in thinking")
        pending = []
        for block in blocks:
            if block["type"] == "text":
                require(block["text"].strip(), "blank text")
            elif block["type"] == "tool_result":
                require(block["content"] or not block.get("is_error"), "empty error result")
            elif block["type"] == "tool_use":
                require(isinstance(block["input"], dict), "tool input is not an object")
                require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "malformed call id")
                require(0 < len(block["name"]) <= 200, "malformed tool name")
                require(block["id"] not in ids, "duplicate call id")
                ids.add(block["id"])
                pending.append(block["id"])


def _check_thinking(body, thoughtful):
    trail = ""
    for position, message in enumerate(body["messages"]):
        thoughts = [block for block in blocks_of(message) if block["type"] in THINKING]
        if not thoughts and not trail:
            continue
        bound_to = binding(body, position)
        for number, block in enumerate(thoughts):
            expected = sign(bound_to, block.get("thinking", ""), number)
            signature = block.get("signature") or block.get("data")
            require(signature == expected, "thinking is bound to a different conversation")
        if thoughts or bound_to in thoughtful:
            trail += "+" if thoughts else "-"
    require("-" not in trail.strip("-"), "thinking is missing from the middle")
