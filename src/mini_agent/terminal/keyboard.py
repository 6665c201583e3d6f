"""What the chat's keys mean.

Typed text is always in one of two places: the line being edited, or the queue of entered lines.
It leaves the queue in one of three ways:

- `take_lines` gives it to a run, before the model's next turn.
- `read_line` makes it the next prompt, if the run has ended first.
- `take_back` returns it to the line being edited, if the run was stopped.

An answer never goes through the queue, and a question is put only when the line is empty and no
key is waiting to be read. Otherwise the last letter of "keep the schema" could be a yes to all.
"""

import asyncio
import select
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_focus

from mini_agent.terminal.lines import Line, count, one_line
from mini_agent.terminal.prompt_screen import PromptScreen
from mini_agent.terminal.screen import as_texts
from mini_agent.terminal.suspending import on_suspend, suspend

_IDLE_LABEL = "> "
_BUSY_LABEL = "» "
_FINISH_FIRST = Line("Enter or clear this line to get the question.", "yellow")
_MAX_QUEUED_SHOWN = 3
_POLL_SECONDS = 0.02


@dataclass
class _Question:
    """`answer` is None until the question is put."""

    subject: Sequence[Line]
    text: str
    answer: asyncio.Future[str] | None = None


class Keyboard:
    """The terminal sends no signals while keys are read, so `on_signal` gets them from here."""

    def __init__(
        self, screen: PromptScreen, redact: Callable[[str], str], on_signal: Callable[[int], object]
    ) -> None:
        self._screen = screen
        self._buffer = screen.buffer
        self._redact = redact
        self._on_signal = on_signal
        self._queue: deque[str] = deque()
        self._has_entered = asyncio.Event()
        self._is_idle = False
        self._question: _Question | None = None

        bind = screen.keys.add
        is_editing = has_focus(DEFAULT_BUFFER)
        is_empty = Condition(lambda: not self._buffer.text)
        bind("enter", filter=is_editing)(lambda event: self._enter())
        bind("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        bind("c-c", filter=is_editing)(lambda event: self._interrupt())
        bind("c-d", filter=is_editing & is_empty)(lambda event: self._end_of_input())
        bind("c-z")(lambda event: self._suspend(whole_group=True))
        bind("c-\\")(lambda event: on_signal(signal.SIGQUIT))
        # The library's own way to finish a line would end the prompt.
        self._buffer.accept_handler = lambda buffer: True

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        self._refresh()
        with on_suspend(lambda: loop.call_soon_threadsafe(self._suspend)):
            async with self._screen.opened(on_hangup=lambda: self._on_signal(signal.SIGHUP)):
                yield
                unsent = [text for text in (*self._queue, self._buffer.text) if text.strip()]
        for text in unsent:  # guard: lost-typing
            self._echo("Not sent: ", text)

    async def read_line(self) -> str:
        self._is_idle = True
        try:
            while not self._queue:
                self._refresh()
                self._has_entered.clear()
                await self._has_entered.wait()
            line = self._queue.popleft()
        finally:
            self._is_idle = False
            self._refresh()
        self._echo(_IDLE_LABEL, line)
        return line

    def take_lines(self, until: Callable[[str], bool]) -> list[str]:
        """The queue's lines, up to the first for which `until` is true."""
        lines = []
        while self._queue and not until(self._queue[0]):
            lines.append(self._queue.popleft())
            self._echo(_BUSY_LABEL, lines[-1])
        self._refresh()
        return lines

    def take_back(self) -> None:
        if self._queue:
            text = "\n".join(filter(None, (*self._queue, self._buffer.text)))
            self._queue.clear()
            self._buffer.document = Document(text)
            self._refresh()

    async def ask(self, subject: Sequence[Line], text: str) -> str:
        """Show `subject`, and return the answer. Half an answer stays in the line if cancelled."""
        self._question = question = _Question(subject, text)
        answer = ""
        try:
            self._say(subject)
            while self._buffer.text or _has_unread_keys():  # guard: typed-ahead
                self._refresh()
                await asyncio.sleep(_POLL_SECONDS)
            question.answer = asyncio.get_running_loop().create_future()
            self._refresh()
            answer = await question.answer
        finally:
            self._question = None
            self._refresh()
            if question.answer:
                self._echo(text, answer)
        return answer

    @property
    def _awaited_answer(self) -> asyncio.Future[str] | None:
        answer = self._question.answer if self._question else None
        return answer if answer and not answer.done() else None

    def _enter(self) -> None:
        text = self._buffer.text
        answer = self._awaited_answer
        self._buffer.reset(append_to_history=answer is None)
        if answer:
            answer.set_result(text)
        elif text.strip() or self._is_idle:  # guard: typed-ahead
            self._add_to_queue(text)

    def _end_of_input(self) -> None:
        if answer := self._awaited_answer:
            answer.set_result("")
        else:
            self._add_to_queue("/exit")

    def _add_to_queue(self, text: str) -> None:
        self._queue.append(text)
        self._has_entered.set()
        if not self._is_idle:
            self._refresh()

    def _interrupt(self) -> None:
        if self._is_idle and not self._queue:
            self._echo(_IDLE_LABEL, self._buffer.text, "dim")
            self._buffer.reset()
        else:
            self._on_signal(signal.SIGINT)
        # At once, or a prompt that is typed right behind Ctrl-C would be used up as the answer.
        if answer := self._awaited_answer:
            answer.cancel()

    def _suspend(self, *, whole_group: bool = False) -> None:
        with self._screen.left_to_shell():
            suspend(whole_group=whole_group)
        # What the question is about may be far above by now.
        if self._question:  # guard: suspended-run
            self._say(self._question.subject)

    def _refresh(self) -> None:
        queued = list(self._queue)
        notes = [
            Line(f"queued: {one_line(self._redact(text))}", "dim")
            for text in queued[:_MAX_QUEUED_SHOWN]
        ]
        if rest := queued[_MAX_QUEUED_SHOWN:]:
            notes.append(Line(f"… {count(len(rest), 'more line')}", "dim"))
        label = _IDLE_LABEL if self._is_idle else _BUSY_LABEL
        if self._question and self._question.answer:
            label = self._question.text
        elif self._question:
            notes.append(_FINISH_FIRST)
        self._screen.set_prompt(as_texts(notes, self._redact), label)

    def _echo(self, label: str, text: str, style: str = "") -> None:
        self._say([Line(label + text.replace("\n", "\n  "), style)])

    def _say(self, lines: Sequence[Line]) -> None:
        self._screen.print(as_texts(lines, self._redact))


def _has_unread_keys() -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], 0)
    return bool(readable)
