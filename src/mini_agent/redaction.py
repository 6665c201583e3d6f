"""Keeping the API key out of results, requests and records.

Text is redacted where it is born: as a file is read, as a command's output is kept, as an error
is put into words. That has to come before any cut, because half a key no longer looks like the
key. The journal then redacts once more, which catches what a custom tool returns.

The keys are known to the whole process, like a CI system's masked values. A program builds its
client, tools and check separately, and none of them may depend on being handed the key.

Only what is shown or stored is redacted. A tool always acts on the text that the model sent,
so redaction by itself never changes a file.
"""

import os
from collections.abc import Iterable, Iterator

from mini_agent.errors import RefusalError
from mini_agent.text import REDACTED

KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
# Longest first, since one key may contain another.
_secrets: list[str] = []


def is_secret(key: str) -> bool:
    """Local servers take keys such as "x" or "placeholder". Hiding those would garble files."""
    return len(key) >= (16 if key.isalpha() else 8)


def keep_secret(key: str) -> None:
    """From now on, every `Redactor` hides `key`."""
    key = key.strip()
    if not is_secret(key):  # guard: short-key
        return
    if key not in _secrets:
        _secrets[:] = sorted([*_secrets, key], key=len, reverse=True)


def known_secrets() -> list[str]:
    return list(_secrets)


def secrets_in(text: str) -> list[str]:
    return [secret for secret in _secrets if secret in text]


class Redactor:
    """Hides the environment's keys and every kept secret, and remembers whether it had to."""

    def __init__(self) -> None:
        for name in KEY_VARIABLES:
            keep_secret(os.environ.get(name, ""))
        self.has_redacted = False

    def __call__(self, text: str) -> str:
        for secret in _secrets:
            if secret in text:  # guard: key-leak
                self.has_redacted = True
                text = text.replace(secret, REDACTED)
        return text

    def split_safe(self, text: str) -> tuple[str, str]:
        """Redact a text that will go on. Returns what is safe, and an end that may open a key."""
        text = self(text)
        undecided = max((_overlap(text, secret) for secret in _secrets), default=0)
        cut = len(text) - undecided
        return text[:cut], text[cut:]

    def stream(self, pieces: Iterable[str]) -> Iterator[str]:
        """Redact a text that comes in pieces, so that a key is found across their edges too."""
        return self._stream(pieces) if _secrets else iter(pieces)

    def _stream(self, pieces: Iterable[str]) -> Iterator[str]:
        remaining = iter(pieces)
        text = next(remaining, "")
        for piece in remaining:
            safe, undecided = self.split_safe(text)
            yield safe
            text = undecided + piece
        yield self(text)

    def around_gap(self, head: str, tail: str) -> tuple[str, str]:
        """Redact the two ends of a text whose middle is gone, with any part of a key at the gap."""
        head, _ = self.split_safe(head)
        tail = self(tail)
        remainder = max((_overlap(tail[::-1], secret[::-1]) for secret in _secrets), default=0)
        return head, tail[remainder:]

    def check_placeholders(self, old: str, new: str) -> None:
        """Refuse to write `new` in place of `old` if a placeholder in it may stand for the key."""
        is_added = self.has_redacted and new.count(REDACTED) > old.count(REDACTED)
        if is_added or (REDACTED in new and secrets_in(old)):  # guard: placeholder-written
            raise RefusalError(
                f"{REDACTED} stands for a secret in this session, and writing it could lose the "
                "real one. Leave it out: use edit_file on other lines, or mv and cp."
            )


def _overlap(text: str, secret: str) -> int:
    """The length of the longest end of `text` that `secret` starts with."""
    start = max(len(text) - len(secret), 0)
    while (start := text.find(secret[0], start)) >= 0:
        if secret.startswith(text[start:]):
            return len(text) - start
        start += 1
    return 0
