"""A command's output: its head and tail, in flat memory and with nothing on disk."""

import re

from mini_agent.redaction import Redactor

KEPT_BYTES = 15_000  # at each end
_LATEST_BYTES = 4_000
_START_OF_CODE = re.compile(rb"\x1b(\[[0-?]*)?\Z")
_END_OF_CODE = re.compile(r"\A\[?[0-?]*[@-~]")
_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colour and cursor movement
    r"|\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles, links and other strings
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


class Output:
    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[max(room, len(data) - KEPT_BYTES) :]
        self._tail = self._tail[-KEPT_BYTES:]  # guard: output-flood

    def text(self, redact: Redactor) -> str:
        dropped = self._total - len(self._head) - len(self._tail)
        if not dropped:
            return redact(_as_text(self._head + self._tail))
        head, tail = _as_text(self._head), _as_text(self._tail)
        head, tail = redact.around_gap(head, tail)  # guard: key-at-cut
        notice = (
            f"[{dropped:,} bytes are cut here. To see them, filter the output with grep, "
            "or send it to a file and read that.]"
        )
        return f"{head}\n{notice}\n{tail}"

    def latest(self, redact: Redactor) -> str:
        """The end of an output that may go on. What could be the start of a key is held back."""
        data = (self._head + self._tail)[-_LATEST_BYTES:]
        # Colour can come in the middle of a key, and half a code would hide that the key goes on.
        text = _as_text(_START_OF_CODE.sub(b"", data))
        if len(data) < self._total:  # guard: key-in-tail
            _, text = redact.around_gap("", _END_OF_CODE.sub("", text))
        text, _ = redact.split_safe(text)  # guard: key-in-tail
        return text


def _as_text(data: bytes) -> str:
    text = re.sub(r"\r\n?", "\n", data.decode(errors="replace"))
    return _ESCAPES.sub("", text)  # guard: terminal-codes
