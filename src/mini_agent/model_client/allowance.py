"""What this server allows: how long a reply, and which images.

Nothing announces either, so we ask for all that we want, and for less after a refusal.

Some servers want the prompt and the longest reply to fit their window together. The reply then
gives way only so far. Past that the refusal stands as "prompt too long", and the host sends less.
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
_AMPLE_OUTPUT_TOKENS = 16_000
_BYTES_PER_TOKEN = 4
_ABOUT_OUTPUT = re.compile(r"max[_ ](completion_|output[_ ]|new_)?tokens|maximum tokens", re.I)
_REFUSED = "\n[The server failed with this image, so you cannot see it. It may take no images.]"
_TOO_MANY = "\n[The image is left out, to make room for newer ones.]"


class Allowance:
    """Images go by the id of the call that read them."""

    def __init__(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens
        self._sent: set[str] = set()
        self._accepted: set[str] = set()
        self._refused: set[str] = set()
        self._suspected: set[str] = set()
        """These are left out of the present try, to see whether they were the cause."""

    def allowed(self, messages: Sequence[Message]) -> list[Message]:
        """`messages`, with a line in place of each image that cannot be sent."""
        withheld = self._refused | self._suspected
        kept = list(messages)
        shown: list[tuple[int, ToolMessage]] = []
        for place, message in enumerate(messages):
            if not isinstance(message, ToolMessage) or not message.images:
                continue
            if message.is_error or message.tool_call_id in withheld:  # guard: unusable-image
                kept[place] = _without_images(message, _REFUSED)
                continue
            shown.append((place, message))
            # Half go at once, so that the prompt cache is lost only now and then.
            while _are_too_many([each for _, each in shown]):  # guard: unusable-image
                half = (len(shown) + 1) // 2
                for old_place, old in shown[:half]:
                    kept[old_place] = _without_images(old, _TOO_MANY)
                del shown[:half]
        self._sent = {message.tool_call_id for _, message in shown}
        return kept

    def confirm(self) -> None:
        """The latest request has had its reply."""
        self._accepted |= self._sent
        self._refused |= self._suspected
        self._suspected = set()

    def yield_to(self, refusal: ServerError, request_bytes: int) -> str | None:
        """Ask for less next time, and say what; or return None if that would not help."""
        # Some servers report what they cannot take as their own failure, or as a lack of credit.
        may_be_our_fault = refusal.is_about_request or refusal.status in (402, 500)
        said = refusal.said
        names_limit = _ABOUT_OUTPUT.search(said) or re.search(rf"\b{self.max_tokens}\b", said)
        if may_be_our_fault and names_limit:  # guard: output-limit
            return self._halve_output(request_bytes if refusal.is_too_long else 0)
        if self._suspected:
            self._suspected = set()
            return None
        # Servers without images word it in many ways, so the only test is to leave them out.
        new = self._sent - self._accepted
        suspects = self._sent if refusal.is_about_request and not new else new
        if suspects and may_be_our_fault and not refusal.is_too_long:  # guard: unusable-image
            self._suspected = suspects
            return "Asking again without the images"
        return None

    def _halve_output(self, rival_bytes: int) -> str | None:
        """`rival_bytes` is the size of the prompt, if that competes with the reply for room."""
        fair_share = min(rival_bytes // _BYTES_PER_TOKEN // 3, _AMPLE_OUTPUT_TOKENS)
        half = self.max_tokens // 2
        if half < max(fair_share, _LEAST_OUTPUT_TOKENS):
            return None
        self.max_tokens = half
        return f"Asking for a reply of at most {half:,} tokens"


def _are_too_many(messages: list[ToolMessage]) -> bool:
    images = [image for message in messages for image in message.images]
    return len(images) > MAX_IMAGES or sum(len(image.data) for image in images) > MAX_IMAGE_BYTES


def _without_images(message: ToolMessage, why: str) -> ToolMessage:
    return replace(message, content=message.content + why, images=())
