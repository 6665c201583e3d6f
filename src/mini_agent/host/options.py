"""Every option of a run, declared once.

The command line, `--help`, the settings file, the audit record and the resume line are all
derived from the fields of `Options`. A new option is one field here, and its use.

`--help` loads this module, so it imports nothing heavy. Even `dataclasses` would add a quarter to
its time, which is why `settings.py`, not this file, turns the fields into a frozen dataclass.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from dataclasses import dataclass as dataclass_fields
    from typing import Any
else:

    def dataclass_fields(**ignored):
        return lambda fields: fields


RUN = "the run"
PERMISSIONS = "permissions (paths start at the workspace)"
LIMITS = "limits"
SESSIONS = "sessions"
EFFORTS = ("low", "medium", "high", "xhigh", "max")


# Each converter takes a value from Python, TOML or the command line, or raises `ValueError`.
def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false")
    return value


def text(value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str):
        raise ValueError("must be text")
    # An unset shell variable must not become a check that always passes.
    if not value.strip():  # guard: bad-usage
        raise ValueError("must not be empty")
    return value


def _level(value: object) -> str:
    if value not in EFFORTS:
        raise ValueError(f"{value!r} is not one of {', '.join(EFFORTS)}")
    return str(value)


def texts(value: object) -> tuple[str, ...]:
    """One path is a list of one, and never a list of its letters."""
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(text, value))
    return (text(value),)


def number(kind: type[int] | type[float], *, zero: bool = False) -> Callable[[object], float]:
    def convert(value: object) -> float:
        try:
            converted = kind(str(value))
        except ValueError:
            converted = -1
        if not (0 < converted < 1e15 or (zero and converted == 0)):
            noun = "a whole number" if kind is int else "a number"
            raise ValueError(f"{value!r} is not {noun} {'from' if zero else 'above'} 0")
        return converted

    return convert


class Option:
    """`summary` is the line in `--help`. With `can_be_saved`, the settings file may hold it."""

    def __init__(
        self,
        default: object,
        convert: Callable[[object], object],
        group: str,
        metavar: str,
        summary: str,
        *,
        can_be_saved: bool = True,
        has_opposite: bool = False,
    ) -> None:
        self.default = default
        self.convert = convert
        self.group = group
        self.metavar = metavar
        self.summary = summary.format(default)
        self.can_be_saved = can_be_saved
        self.has_opposite = has_opposite
        self.is_list = convert is texts

    def __set_name__(self, owner: type, name: str) -> None:
        """Python calls this as the class is made. The field is left with its plain default."""
        self.switch = f"--{name.rstrip('_').replace('_', '-')}"
        OPTIONS[name] = self
        setattr(owner, name, self.default)

    @property
    def opposite(self) -> str:
        """The switch that turns off, for one run, what the settings file turns on."""
        if self.switch.startswith("--no-"):
            return self.switch.replace("--no-", "--")
        return self.switch.replace("--", "--no-")


OPTIONS: dict[str, Option] = {}


def _value(
    default: object,
    convert: Callable[[object], object],
    group: str,
    metavar: str,
    summary: str,
    **more: bool,
) -> Any:
    return Option(default, convert, group, metavar, summary, **more)


def _flag(group: str, summary: str, **more: bool) -> Any:
    return Option(False, flag, group, "", summary, **more)


_whole = number(int)
_seconds = number(float)


@dataclass_fields(frozen=True, kw_only=True)
class Options:
    workspace: str | os.PathLike[str] | None = _value(
        None, text, RUN, "DIR", "where to work (the current folder)", can_be_saved=False
    )
    model: str | None = _value(None, text, RUN, "NAME", "the model (ANTHROPIC_MODEL)")
    effort: str | None = _value(None, _level, RUN, "LEVEL", ", ".join(EFFORTS))
    instructions: str | os.PathLike[str] | None = _value(
        None, text, RUN, "FILE", "add this to the system prompt"
    )
    schema: str | os.PathLike[str] | None = _value(
        None, text, RUN, "FILE", "answer in JSON that fits this schema", can_be_saved=False
    )
    check: str | None = _value(
        None, text, RUN, "COMMAND", "done only once this command passes", has_opposite=True
    )
    chat: bool = _flag(RUN, "talk on the terminal", can_be_saved=False)
    quiet: bool = _flag(RUN, "no progress on stderr", has_opposite=True)

    allow_bash: bool = _flag(PERMISSIONS, "allow shell commands, in a sandbox", has_opposite=True)
    allow_network: bool = _flag(PERMISSIONS, "let commands reach every host", has_opposite=True)
    allow_host: Sequence[str] = _value(
        (), texts, PERMISSIONS, "HOST", "let commands reach HOST[:PORT] or *.HOST"
    )
    writable: Sequence[str | os.PathLike[str]] = _value(
        (), texts, PERMISSIONS, "PATH", "let commands write here too"
    )
    env: Sequence[str] = _value((), texts, PERMISSIONS, "NAME", "pass this variable to commands")
    no_sandbox: bool = _flag(PERMISSIONS, "run commands unconfined", has_opposite=True)
    protect: Sequence[str | os.PathLike[str]] = _value(
        (), texts, PERMISSIONS, "PATH", "make this read-only"
    )
    expose: Sequence[str | os.PathLike[str]] = _value(
        (), texts, PERMISSIONS, "PATH", "show a hidden file, or a folder outside"
    )
    read_only: bool = _flag(PERMISSIONS, "forbid all writes", has_opposite=True)

    max_turns: int | None = _value(
        None, _whole, LIMITS, "N", "model replies (8; 50 if commands can run)"
    )
    max_output_tokens: int = _value(64_000, _whole, LIMITS, "N", "tokens in one reply ({})")
    context_chars: int = _value(400_000, _whole, LIMITS, "N", "history sent in one request ({})")
    token_budget: int | None = _value(None, _whole, LIMITS, "N", "all tokens, in and out")
    cost_limit: float | None = _value(None, number(float), LIMITS, "USD", "the estimated cost")
    time_limit: float | None = _value(None, _seconds, LIMITS, "SECONDS", "the whole run")
    check_timeout: float = _value(600.0, _seconds, LIMITS, "SECONDS", "one check ({:g})")
    retries: int | None = _value(
        None, number(int, zero=True), LIMITS, "N", "of a request that fails (for 4 minutes)"
    )

    continue_: bool = _flag(SESSIONS, "resume this workspace's latest session", can_be_saved=False)
    session: str | os.PathLike[str] | None = _value(
        None, text, SESSIONS, "FILE", "record to, resume or act on this file", can_be_saved=False
    )
    no_session: bool = _flag(SESSIONS, "record nothing")
