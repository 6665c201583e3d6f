"""How to run: one frozen value, checked as it is made."""

import os
from collections.abc import Sequence  # noqa: F401 - the fields' annotations name it
from dataclasses import dataclass
from pathlib import Path

from mini_agent.agent import DEFAULT_MAX_TURNS
from mini_agent.errors import UsageError
from mini_agent.host.options import OPTIONS, Options
from mini_agent.redaction import KEY_VARIABLES
from mini_agent.unattended.limits import LONG_MAX_TURNS


class SavedPath(str):
    """A path from the settings file. It is meant for every project, so this one may lack it."""


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """A field for each option of a run, by the option's name. `--continue` is `continue_`.

    Raises `UsageError` for a value that the command would refuse too.
    """

    # A dataclass takes its fields from its own annotations, and their defaults from its base.
    __annotations__ = Options.__annotations__

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if value is not option.default:
                try:
                    object.__setattr__(self, name, option.convert(value))
                except ValueError as error:  # guard: bad-usage
                    raise UsageError(f"{name}: {error}") from None
        self._check_combinations()

    @property
    def root(self) -> str:
        """The workspace's real path."""
        return os.path.realpath(self.workspace or ".")

    @property
    def session_file(self) -> Path | None:
        return Path(self.session).absolute() if self.session else None

    @property
    def turn_limit(self) -> int:
        if self.max_turns is not None:
            return self.max_turns
        return LONG_MAX_TURNS if self.runs_commands else DEFAULT_MAX_TURNS

    @property
    def offers_shell(self) -> bool:
        """In a chat, the user may approve commands one by one."""
        return self.allow_bash or self.chat

    @property
    def runs_commands(self) -> bool:
        return self.offers_shell or self.check is not None

    def idle_options(self) -> dict[str, str]:
        """The options that are set but can do nothing in this run, each with the reason."""
        idle: dict[str, str] = {}
        if not self.runs_commands:
            for_commands = ("allow_network", "allow_host", "env", "no_sandbox")
            idle |= dict.fromkeys(for_commands, "commands are off (see --allow-bash)")
        if self.check is None:
            idle["check_timeout"] = "there is no --check"
        return {n: why for n, why in idle.items() if getattr(self, n) != OPTIONS[n].default}

    def check_protected_paths(self) -> None:
        """A misspelt `--protect` would leave the real tests open, and the pass would look safe."""
        named = [os.fspath(path) for path in self.protect if not isinstance(path, SavedPath)]
        any_exists = any(os.path.lexists(os.path.join(self.root, path)) for path in named)
        if self.check and named and not any_exists:  # guard: misspelt-protect
            raise UsageError(f"--protect: there is no {' or '.join(named)} in {self.root}")

    def _check_combinations(self) -> None:
        for exclusive in (("continue_", "session", "no_session"), ("read_only", "writable")):
            given = [OPTIONS[name].switch for name in exclusive if getattr(self, name)]
            if len(given) > 1:  # guard: bad-usage
                raise UsageError(f"{given[0]} cannot be used with {given[1]}")
        if self.read_only and self.no_sandbox and self.runs_commands:  # guard: bad-usage
            raise UsageError("--read-only cannot be enforced on commands under --no-sandbox")
        for name in set(KEY_VARIABLES).intersection(self.env):  # guard: key-leak
            raise UsageError(f"--env cannot pass {name}: commands never get the key")
