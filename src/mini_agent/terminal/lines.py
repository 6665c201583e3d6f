"""Styled lines, and the small pieces of wording that progress, transcript and chat share."""

import json
import os
import re
from typing import IO, NamedTuple

from mini_agent.redaction import Redactor
from mini_agent.text import printable
from mini_agent.types import ToolCall, Usage

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_MAX_NAMED = 10
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Line(NamedTuple):
    """`text` is untrusted until it is painted. `style` is a key of `_CODES`, or empty."""

    text: str
    style: str = ""

    def paint(self, colour: bool) -> str:
        text = printable(self.text)
        return f"\x1b[{_CODES[self.style]}m{text}\x1b[0m" if colour and self.style else text


def is_terminal(stream: IO[str] | None) -> bool:
    return stream is not None and stream.isatty()


def wants_colour(stream: IO[str] | None) -> bool:
    return (
        is_terminal(stream) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


def discard_output(stream: IO[str]) -> None:
    """For a stream that has failed. Python would try it again at exit, and change the exit code."""
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())


def one_line(text: str, width: int = 160) -> str:
    flat = re.sub(r"\s*\n\s*", " ↵ ", text[: width * 4].strip())
    return flat if len(flat) <= width and len(text) <= width * 4 else flat[: width - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def block(text: str, limit: int | None, style: str = "", indent: str = "    ") -> list[Line]:
    """Indented, so that nothing in `text` can pass for a line of ours."""
    rows = text.rstrip("\n").split("\n")
    if limit is None:
        return [Line(indent + row, style) for row in rows]
    lines = [
        Line(indent + (row if len(row) <= 400 else f"{row[:400]}…"), style) for row in rows[:limit]
    ]
    if len(rows) > limit:
        lines.append(Line(f"{indent}… {count(len(rows) - limit, 'more line')}", "dim"))
    return lines


def diff_block(patch: str, limit: int | None, indent: str = "    ") -> list[Line]:
    lines = block(patch.replace("\r\n", "\n"), limit, indent=indent)
    return [
        Line(text, style or _DIFF_STYLES.get(text[len(indent) : len(indent) + 1], ""))
        for text, style in lines
    ]


def describe_call(call: ToolCall) -> str:
    """The tool's name and the arguments that say what it acts on."""
    given = call.input if isinstance(call.input, dict) else {"input": call.input}
    shown = {
        name: value if isinstance(value, str) else json.dumps(value, default=repr)
        for name, value in given.items()
        if name not in ("content", "old_text", "new_text")
    }
    subject = next(
        (shown.pop(name) for name in ("command", "pattern", "path") if name in shown), ""
    )
    return " ".join(filter(None, [call.name, subject, *(f"{n}={v}" for n, v in shown.items())]))


def describe_usage(turns: int, usage: Usage, cost: float | None = None) -> str:
    cached = usage.cache_read_tokens / (usage.prompt_tokens or 1)
    return (
        f"{count(turns, 'turn')}, {usage.prompt_tokens:,} tokens in ({cached:.0%} from cache), "
        f"{usage.output_tokens:,} out"
    ) + ("" if cost is None else f", about {describe_cost(cost)}")


def describe_cost(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 0.1 else f"${dollars:.4f}"


def first_of(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    redact = Redactor()
    return ", ".join(one_line(redact(path), 100) for path in paths[:_MAX_NAMED]) + more
