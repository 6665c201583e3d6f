"""From a response's bytes to its server-sent events, with no I/O.

The SDK's own decoder takes twice as long on a long reply, and has no limit on a reply's size. A
property test holds this one to the SDK's.
"""

from mini_agent.errors import ModelError

MAX_REPLY_BYTES = 64 * 1024**2

Event = tuple[bytes, bytes]
"""An event's name, and its data."""


class EventDecoder:
    def __init__(self) -> None:
        self._received = 0
        self._unfinished: list[bytes] = []
        self._ended_in_return = False
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that `chunk` completes. A chunk may end anywhere."""
        self._received += len(chunk)
        if self._received > MAX_REPLY_BYTES:  # guard: endless-reply
            raise ModelError(f"the server's reply went past {MAX_REPLY_BYTES >> 20} MiB")
        events = []
        for line in self._lines(chunk):
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.removeprefix(b" ")
            elif not line and (self._name or self._data):
                events.append((self._name, b"\n".join(self._data)))
                self._name = b""
                self._data = []
        return events

    def _lines(self, chunk: bytes) -> list[bytes]:
        """A line ends in CR, LF or both, and the two of a pair may come in separate chunks."""
        if not chunk:
            return []
        if self._ended_in_return:
            chunk = chunk.removeprefix(b"\n")
        self._ended_in_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        self._unfinished.append(rest)
        return lines
