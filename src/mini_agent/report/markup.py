"""Untrusted text as HTML. Every word from a session goes through `as_text`."""

import html

from mini_agent.redaction import Redactor
from mini_agent.text import printable


def as_text(value: object) -> str:
    text = printable(Redactor()(str(value)))
    return html.escape(text)  # guard: markup-in-report


def shortened(text: str, room: int) -> str:
    """Both ends, since a test run's verdict is at the bottom."""
    text = Redactor()(text)  # guard: key-in-report
    if len(text) <= room:
        return text
    half = room // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out]\n{text[-half:]}"
