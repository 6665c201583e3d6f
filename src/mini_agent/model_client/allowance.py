"""What this server allows: how long a reply, and which images.

Nothing announces either, so we ask for all that we want, and for less after a refusal. Each step
is one way, so the tries are bounded.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from mini_agent.model_client.failures import ServerError
from mini_agent.types import Message, ToolMessage

MAX_IMAGES = 20
MAX_IMAGE_BYTES = 12_000_000
"""All of a request's images together, in base64. Some servers take a body of 20 MB at most."""
_LEAST_OUTPUT_TOKENS = 1000
_LEAST_TO_MAKE_ROOM = 4000
_ABOUT_OUTPUT = re.compile(r"max[_ ](completion_|output[_ ]|new_)?tokens|maximum tokens", re.I)
_ABOUT_IMAGES = re.compile("image|vision|multi-?modal", re.I)
_REFUSED = "\n[The server refused the image, so you cannot see it.]"
_TOO_MANY = "\n[The image is left out, to make room for newer ones.]"


class Allowance:
    def __init__(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens
        self._ceiling = max_tokens
        self._refused: set[str] = set()
        self._sent: list[str] = []
        """The calls whose images the latest request held."""

    def allowed(self, messages: Sequence[Message]) -> list[Message]:
        """`messages`, with a line in place of each image that cannot be sent."""
        kept = list(messages)
        shown: list[tuple[int, ToolMessage]] = []
        for place, message in enumerate(messages):
            if not isinstance(message, ToolMessage) or not message.images:
                continue
            if message.is_error or message.tool_call_id in self._refused:  # guard: unusable-image
                kept[place] = _without_images(message, _REFUSED)
                continue
            shown.append((place, message))
            # Half go at once, so that the prompt cache is lost only now and then.
            while _are_too_many([each for _, each in shown]):  # guard: unusable-image
                half = (len(shown) + 1) // 2
                for old_place, old in shown[:half]:
                    kept[old_place] = _without_images(old, _TOO_MANY)
                del shown[:half]
        self._sent = [message.tool_call_id for _, message in shown]
        return kept

    def yield_to(self, refusal: ServerError) -> str:
        """Ask for less, and say what; or return nothing if that would not help."""
        names_limit = _ABOUT_OUTPUT.search(refusal.said) or str(self.max_tokens) in refusal.said
        if refusal.is_about_request and names_limit:  # guard: output-limit
            return self._halve_output(is_for_room=refusal.is_too_long)
        # Servers without images word it in many ways, so any refusal of ours may be about them.
        is_suspect = refusal.is_about_request or _ABOUT_IMAGES.search(refusal.said)
        if self._sent and is_suspect and not refusal.is_too_long:  # guard: unusable-image
            self._refused.update(self._sent)
            return "Asking again without the images"
        return ""

    def _halve_output(self, *, is_for_room: bool) -> str:
        """Some servers want the prompt and the longest reply to fit their window together."""
        half = self.max_tokens // 2
        if half < (_LEAST_TO_MAKE_ROOM if is_for_room else _LEAST_OUTPUT_TOKENS):
            # It is the prompt that has to shrink, and then a longer reply may fit again.
            self.max_tokens = self._ceiling
            return ""
        self.max_tokens = half
        if not is_for_room:
            self._ceiling = half
        return f"Asking for a reply of at most {half:,} tokens"


def _are_too_many(messages: list[ToolMessage]) -> bool:
    images = [image for message in messages for image in message.images]
    return len(images) > MAX_IMAGES or sum(len(image.data) for image in images) > MAX_IMAGE_BYTES


def _without_images(message: ToolMessage, why: str) -> ToolMessage:
    return replace(message, content=message.content + why, images=())
