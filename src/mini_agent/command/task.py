"""The task, from the command's words and its standard input."""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from itertools import groupby

from mini_agent.errors import ToolError, UsageError
from mini_agent.types import UserMessage
from mini_agent.workspace.textfile import TextFile

MAX_STDIN_BYTES = 16 * 1024 * 1024


def read_task(words: list[str]) -> str:
    """Standard input is read only if a word asks for it."""
    if words and not "".join(words).strip():  # guard: lost-task
        raise UsageError("the task is blank. If it is a shell variable, that is not set")
    if not words and _is_stdin_a_file():  # guard: lost-task
        raise UsageError(
            "standard input is a file, but no word asks for it: write `mini-agent - < FILE`. "
            "If it is not the task, add `< /dev/null`"
        )
    if "-" not in words:
        return " ".join(words)
    piped = _read_stdin()
    if any(word.strip() not in ("-", "") for word in words):
        groups = groupby(words, key=lambda word: word == "-")
        parts = (_set_apart(piped) if is_dash else " ".join(group) for is_dash, group in groups)
        return "\n\n".join(parts)
    if piped.is_foreign:  # guard: foreign-text
        raise UsageError(
            "the task on standard input is not UTF-8. Convert it, as in `iconv -f cp1252 -t utf-8`"
        )
    if not piped.shown.strip():  # guard: blank-task
        raise UsageError("standard input was empty, so there is no task")
    return piped.shown


def _set_apart(piped: TextFile) -> str:
    """Beside words, piped text is their material, such as a log, and must not pass for them."""
    text = piped.shown.removesuffix("\n")
    tag = "stdin"
    if "</stdin" in text.lower():  # guard: piped-as-task
        # No text can hold its own digest, so none can close this tag.
        tag += "-" + hashlib.sha256(text.encode()).hexdigest()[:16]
    block = f"<{tag}>\n{text}\n</{tag}>"
    if piped.is_foreign:  # guard: foreign-text
        block += "\n[That input is not UTF-8: \ufffd marks bytes that do not fit.]"
    return block


def opening_message(task: str, *, is_resumed: bool) -> UserMessage:
    if task.strip():
        return UserMessage(task)
    if is_resumed:
        return UserMessage("Go on with the task from where you stopped.", from_host=True)
    return UserMessage("Describe the workspace.")


def _is_stdin_a_file() -> bool:
    """A pipe tells nothing: schedulers leave one open, and a script may itself be read from it."""
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(0).st_mode)
    return False


def _read_stdin() -> TextFile:
    data = bytearray()
    # Piece by piece: within one large read, a signal can go unnoticed until the input ends.
    while sys.stdin and (piece := os.read(sys.stdin.fileno(), 65_536)):
        data += piece
        if len(data) > MAX_STDIN_BYTES:  # guard: unusable-input
            raise UsageError(f"standard input is larger than {MAX_STDIN_BYTES >> 20} MiB")
    try:
        return TextFile(bytes(data), may_be_foreign=True)
    except ToolError:  # guard: unusable-input
        raise UsageError("standard input is not text") from None
