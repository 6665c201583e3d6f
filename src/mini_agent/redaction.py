"""Keeping the API key out of results, requests and records.

Only what is shown or stored is redacted. A tool always acts on the text that the model sent,
so redaction by itself never changes a file.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mini_agent.errors import RefusalError
from mini_agent.text import REDACTED, map_json, map_message
from mini_agent.types import Message, Session


def is_secret(key: str) -> bool:
    """Local servers take keys such as "x" or "placeholder". Hiding those would garble files."""
    return len(key) >= (16 if key.isalpha() else 8)


class Redactor:
    def __init__(self, secret: str | None) -> None:
        self._secret = (secret or "").strip()
        if not is_secret(self._secret):  # guard: short-key
            self._secret = ""
        self.has_redacted = False

    def finds(self, text: str) -> bool:
        return bool(self._secret) and self._secret in text

    def check_placeholders(self, old: str, new: str) -> None:
        """Refuse to write `new` in place of `old` if a placeholder in it may stand for the key."""
        is_added = self.has_redacted and new.count(REDACTED) > old.count(REDACTED)
        if is_added or (REDACTED in new and self.finds(old)):  # guard: placeholder-written
            raise RefusalError(
                f"{REDACTED} stands for a secret in this session, and writing it could lose the "
                "real one. Leave it out: use edit_file on other lines, or mv and cp."
            )

    def __call__(self, text: str) -> str:
        if self.finds(text):  # guard: key-leak
            self.has_redacted = True
            return text.replace(self._secret, REDACTED)
        return text


@dataclass
class RedactingSession:
    """Requests are built from the session, so this keeps the key out of them as well."""

    inner: Session
    redact: Redactor
    _is_noted: bool = False

    @property
    def messages(self) -> Sequence[Message]:
        return self.inner.messages

    def append(self, message: Message) -> None:
        message = map_message(message, self.redact)
        # A resumed run has to know that the placeholders in its history stand for the key.
        if self.redact.has_redacted and not self._is_noted:  # guard: placeholder-written
            self._is_noted = True
            self.inner.note("key_redacted")
        self.inner.append(message)

    def note(self, kind: str, /, **data: object) -> None:
        self.inner.note(kind, **{name: map_json(item, self.redact) for name, item in data.items()})
