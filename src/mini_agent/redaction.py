"""Keeping the API key out of results, requests and records.

Only what is shown or stored is redacted. A tool always acts on the text that the model sent,
so redaction by itself never changes a file.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mini_agent.text import REDACTED, map_json, map_message
from mini_agent.types import Message, Session

# Local servers take keys such as "x". Those are no secret, and hiding them would garble every file.
MIN_SECRET_LENGTH = 8


class Redactor:
    def __init__(self, secret: str | None) -> None:
        self._secret = (secret or "").strip()
        if len(self._secret) < MIN_SECRET_LENGTH:  # guard: short-key
            self._secret = ""
        self.has_redacted = False

    def finds(self, text: str) -> bool:
        return bool(self._secret) and self._secret in text

    def __call__(self, text: str) -> str:
        if self.finds(text):  # guard: key-leak
            self.has_redacted = True
            return text.replace(self._secret, REDACTED)
        return text


@dataclass(frozen=True)
class RedactingSession:
    """Requests are built from the session, so this keeps the key out of them as well."""

    inner: Session
    redact: Redactor

    @property
    def messages(self) -> Sequence[Message]:
        return self.inner.messages

    def append(self, message: Message) -> None:
        self.inner.append(map_message(message, self.redact))

    def note(self, kind: str, /, **data: object) -> None:
        self.inner.note(kind, **{name: map_json(item, self.redact) for name, item in data.items()})
