"""What saves typing at the chat's prompt: its history, and completion of commands and paths."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from mini_agent.errors import ToolError
from mini_agent.text import printable, valid_text
from mini_agent.workspace.boundary import Boundary


class PrivateHistory(FileHistory):
    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
        super().__init__(path)
        self._redact = redact

    def store_string(self, string: str) -> None:
        super().store_string(self._redact(valid_text(string)))


class ChatCompleter(Completer):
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
