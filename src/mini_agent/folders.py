"""Our own folders. Both are hidden from the model, wherever the workspace is."""

from pathlib import Path

import platformdirs


def config_folder() -> Path:
    return platformdirs.user_config_path("mini-agent")


def state_folder() -> Path:
    return platformdirs.user_state_path("mini-agent")
