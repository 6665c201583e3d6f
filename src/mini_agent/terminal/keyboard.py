"""The chat's input: the prompt, its completion and history, and the question before a command."""

import os
import sys
import termios
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, InMemoryHistory
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.shortcuts import CompleteStyle

from mini_agent.errors import ToolError
from mini_agent.text import printable, valid_text
from mini_agent.workspace.boundary import Boundary


class CtrlCError(Exception):
    """Stands in for `KeyboardInterrupt`, which would tear down the event loop."""


class Keyboard:
    def __init__(
        self,
        boundary: Boundary,
        commands: Iterable[str],
        history: Path | None,
        redact: Callable[[str], str],
    ) -> None:
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._tasks: PromptSession[str] = PromptSession(
            "> ",
            history=_PrivateHistory(history, redact) if history else InMemoryHistory(),
            completer=_Completer(boundary, commands),
            complete_while_typing=False,
            complete_style=CompleteStyle.READLINE_LIKE,
            key_bindings=keys,
            interrupt_exception=CtrlCError,
        )

    async def read_task(self) -> str:
        """Raises `EOFError` for Ctrl-D."""
        return await self._tasks.prompt_async(handle_sigint=False)

    async def read_answer(self, question: str) -> str:
        """Only what is typed once the question is on the screen counts as its answer."""
        answers: PromptSession[str] = PromptSession(question, interrupt_exception=CtrlCError)
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # guard: typed-ahead
        clear_typeahead(answers.input)  # guard: typed-ahead
        with suppress(EOFError):
            return await answers.prompt_async(handle_sigint=False)
        return ""


@contextmanager
def without_echo() -> Iterator[None]:
    """Keys typed during a run would otherwise land in the middle of its output."""
    saved = termios.tcgetattr(sys.stdin)
    quiet = [*saved]
    quiet[3] &= ~termios.ECHO
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(sys.stdin, termios.TCSANOW, saved)  # guard: broken-terminal


class _PrivateHistory(FileHistory):
    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
        super().__init__(path)
        self._redact = redact

    def store_string(self, string: str) -> None:
        super().store_string(self._redact(valid_text(string)))


class _Completer(Completer):
    def __init__(self, boundary: Boundary, commands: Iterable[str]) -> None:
        self._boundary = boundary
        self._commands = commands

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        word = document.get_word_before_cursor(WORD=True)
        if word == document.text and word.startswith("/"):
            yield from (Completion(n, -len(word)) for n in self._commands if n.startswith(word))
            return
        folder, start = os.path.split(word)
        with suppress(OSError, ToolError), os.scandir(self._boundary.resolve(folder)) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                is_offered = entry.name.startswith(start) and (start or entry.name[0] != ".")
                if is_offered and not self._boundary.is_hidden(entry.path):
                    yield Completion(printable(entry.name) + "/" * entry.is_dir(), -len(start))
