"""Filling in what the command line left open: the environment, the user's file, the defaults.

Nothing here looks at the workspace.
"""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from mini_agent.agent import DEFAULT_MAX_TURNS
from mini_agent.command.options import DEFAULTS, build_parser
from mini_agent.errors import ToolError, UsageError
from mini_agent.folders import config_folder
from mini_agent.tools.boundary import home_folders
from mini_agent.tools.textfile import TextFile
from mini_agent.unattended.check import DEFAULT_MAX_TURNS as LONG_MAX_TURNS

MAX_STDIN_BYTES = 16 * 1024 * 1024


def api_key() -> str:
    return os.environ.get("ANTHROPIC_API_KEY", "").strip()


def complete_options(options: Namespace) -> None:
    """Lists add up. Otherwise the command line wins, then the environment, then the file."""
    options.model = options.model or os.environ.get("ANTHROPIC_MODEL", "").strip() or None
    saved = _read_settings(config_folder() / "config.toml")
    for name, default in DEFAULTS.items():
        given = [value for value in (getattr(options, name), saved.get(name)) if value is not None]
        if isinstance(default, list):
            setattr(options, name, [item for values in given for item in values])
        else:
            setattr(options, name, given[0] if given else default)
    if options.max_turns is None:
        options.max_turns = LONG_MAX_TURNS if options.check or options.chat else DEFAULT_MAX_TURNS

    is_named, options.workspace = (
        bool(options.workspace),
        os.path.realpath(options.workspace or "."),
    )
    is_vast = options.workspace in ("/", *home_folders())
    runs_tools = options.action in ("task", "chat", "replay")
    if is_vast and runs_tools and not is_named:  # guard: vast-workspace
        raise UsageError(
            f"{options.workspace} is your home folder or the root: change to a project's folder, "
            "or name it with --workspace if you mean it"
        )
    if options.read_only and options.writable:
        raise UsageError("--read-only cannot be used with --writable")
    runs_commands = options.allow_bash or options.check or options.chat
    if options.read_only and options.no_sandbox and runs_commands:  # guard: bad-usage
        raise UsageError("--read-only cannot be enforced on commands under --no-sandbox")
    if "ANTHROPIC_API_KEY" in options.env:  # guard: key-leak
        raise UsageError("--env cannot pass ANTHROPIC_API_KEY: commands never get the key")


def read_task(words: list[str]) -> str:
    """Standard input is read only if a word asks for it."""
    piped = _read_stdin() if "-" in words else ""
    return " ".join(piped if word == "-" else word for word in words)


def _read_stdin() -> str:
    data = bytearray()
    # Piece by piece: within one large read, a signal can go unnoticed until the input ends.
    while sys.stdin and (piece := os.read(sys.stdin.fileno(), 65_536)):
        data += piece
        if len(data) > MAX_STDIN_BYTES:  # guard: unusable-input
            raise UsageError(f"standard input is larger than {MAX_STDIN_BYTES >> 20} MiB")
    try:
        return TextFile(bytes(data)).shown.replace("\r\n", "\n")
    except ToolError:  # guard: unusable-input
        raise UsageError("standard input is not text") from None


def _read_settings(path: Path) -> dict[str, Any]:
    """The file's values go through the command line's parser, so they are checked once."""
    if not path.exists():
        return {}
    import tomllib

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        argv = [word for key, value in table.items() for word in _as_arguments(key, value)]
        return vars(build_parser().parse_args(argv))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: TOML must be saved as UTF-8") from None
    except (OSError, ValueError, UsageError) as error:  # guard: bad-settings
        raise UsageError(f"{path}: {error}") from None


def _as_arguments(key: str, value: object) -> list[str]:
    name = key.replace("-", "_")
    if name not in DEFAULTS:  # guard: bad-settings
        raise UsageError(f"{key} is not an option that can have a default")
    option, default = f"--{name.replace('_', '-')}", DEFAULTS[name]
    values = value if isinstance(value, list) and isinstance(default, list) else [value]
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise UsageError(f"{key} must be true or false")
        return [option] if value else []
    if any(type(item) not in (str, int, float) for item in values):
        raise UsageError(f"{key} must be text or a number")
    return [f"{option}={os.path.expanduser(str(item))}" for item in values]
