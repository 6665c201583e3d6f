"""The journal: the one way into a session, and out to whoever is watching.

Whatever happens in a run is handed to the journal as a typed value. The journal makes its text
valid, redacts it, records it if it is a message or a note, and tells the observer. Requests are
built from the session, so this keeps the key out of them as well.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mini_agent.errors import UsageError
from mini_agent.notes import KeyRedacted, ReplyDiscarded
from mini_agent.redaction import Redactor
from mini_agent.text import map_fields, map_message, valid_text
from mini_agent.types import (
    AgentEvent,
    Message,
    MessageRecorded,
    Note,
    OnEvent,
    PassingEvent,
    Retrying,
    Session,
    TextEvent,
)


class Journal:
    """A `Session` in front of another. Tools that share `redact` know when a key was hidden."""

    def __init__(self, session: Session, redact: Redactor | None = None) -> None:
        self.redact = redact or Redactor()
        self._session = session
        self._has_noted_redaction = self.redact.has_redacted
        self.observer: OnEvent | None = None
        self._held_text = ""

    @staticmethod
    def of(session: Session) -> "Journal":
        """Every layer of a run must write to the same journal, if the run has one already."""
        return session if isinstance(session, Journal) else Journal(session)

    @contextmanager
    def observed_by(self, observer: OnEvent | None) -> Iterator[None]:
        """With None, the present observer stays."""
        check_observer(observer)
        previous = self.observer
        self.observer = observer or previous
        try:
            yield
        finally:
            self.observer = previous
            self._held_text = ""

    def clean(self, text: str) -> str:
        return self.redact(valid_text(text))

    @property
    def messages(self) -> Sequence[Message]:
        return self._session.messages

    def append(self, message: Message) -> None:
        """Record a message without telling anyone, as when an old history is mended."""
        message = map_message(message, self.clean)
        # A resumed run has to know that the placeholders in its history stand for the key.
        if self.redact.has_redacted and not self._has_noted_redaction:  # guard: placeholder-written
            self._has_noted_redaction = True
            self._session.note(KeyRedacted())
        self._session.append(message)

    def record(self, message: Message) -> None:
        """Record a message, and tell the observer."""
        self.append(message)
        self._send(MessageRecorded(self.messages[-1]))

    def note(self, note: Note, /) -> None:
        note = map_fields(note, self.clean)  # guard: key-leak
        self._session.note(note)
        if not note.is_bookkeeping:
            self._send(note)

    def tell(self, event: PassingEvent) -> None:
        """Pass on something that is happening now, and is not recorded in this form."""
        if self.observer is None:
            return
        if not isinstance(event, TextEvent):
            self._send(map_fields(event, self.clean))
            return
        # The key may come in several pieces, so what could be its start waits for the next one.
        text = self._held_text + event.text
        text, self._held_text = self.redact.split_safe(text)  # guard: key-at-cut
        if text:
            self.observer(TextEvent(text))

    def _send(self, event: AgentEvent) -> None:
        if self.observer is None:
            return
        held_text, self._held_text = self._held_text, ""
        # The text of a failed reply is void, and what was held may be most of a key.
        if held_text and not isinstance(event, Retrying | ReplyDiscarded):
            self.observer(TextEvent(held_text))
        self.observer(event)


def check_observer(observer: OnEvent | None) -> None:
    if inspect.iscoroutinefunction(observer):  # guard: bad-usage
        raise UsageError("on_event must be a plain function: nothing would await an async one")
