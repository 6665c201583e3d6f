"""The command's `Settings`: its arguments, then the environment, then the user's file.

Nothing here looks at the workspace.
"""

import os
from pathlib import Path
from typing import Any

from mini_agent.command.options import Arguments
from mini_agent.errors import UsageError
from mini_agent.folders import config_folder
from mini_agent.host.environment import default_model
from mini_agent.host.options import OPTIONS
from mini_agent.host.settings import SavedPath, Settings


def settings_for(arguments: Arguments) -> Settings:
    """Lists add up. Otherwise the command line wins, then the environment, then the file."""
    values = _read_saved(config_folder() / "config.toml")
    values["protect"] = tuple(map(SavedPath, values.get("protect", ())))
    if model := default_model():
        values["model"] = model
    if arguments.names_session:
        values.pop("no_session", None)
    if arguments.given.get("no_sandbox") or arguments.given.get("allow_network"):
        values.pop("allow_host", None)
    for name, given in arguments.given.items():
        values[name] = (*given, *values.get(name, ())) if OPTIONS[name].is_list else given
    # A saved default that this run has no use for is not worth a warning.
    for name in Settings(**values).idle_options().keys() - arguments.given.keys():
        del values[name]
    return Settings(**values)


def _read_saved(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    import tomllib

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return dict(_saved_field(key, value) for key, value in table.items())
    except UnicodeDecodeError:
        raise UsageError(f"{path}: TOML must be saved as UTF-8") from None
    except (OSError, ValueError) as error:  # guard: bad-settings
        raise UsageError(f"{path}: {error}") from None


def _saved_field(key: str, value: object) -> tuple[str, object]:
    name = key.replace("-", "_")
    if name not in OPTIONS or not OPTIONS[name].can_be_saved:  # guard: bad-settings
        raise ValueError(f"{key} is not an option that can have a default")
    try:
        return name, OPTIONS[name].convert(_with_home(value))
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _with_home(value: object) -> object:
    """On the command line, the shell expands `~`."""
    if isinstance(value, list):
        return [_with_home(item) for item in value]
    return os.path.expanduser(value) if isinstance(value, str) else value
