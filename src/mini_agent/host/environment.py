"""What a run takes from the environment when it is given no client: the key and the model."""

import os

from mini_agent.errors import UsageError
from mini_agent.redaction import KEY_VARIABLES

MODEL_VARIABLE = "ANTHROPIC_MODEL"


def api_key() -> str:
    keys = (os.environ.get(name, "").strip() for name in KEY_VARIABLES)
    return next(filter(None, keys), "")


def default_model() -> str:
    return os.environ.get(MODEL_VARIABLE, "").strip()


def key_and_model(model: str | None) -> tuple[str, str]:
    """Raises `UsageError`, naming whichever is missing."""
    model = model or default_model()
    needed = {KEY_VARIABLES[0]: api_key(), f"{MODEL_VARIABLE} (or --model)": model}
    missing = [name for name, value in needed.items() if not value]
    if missing:  # guard: missing-setting
        raise UsageError(f"{' and '.join(missing)} must be set")
    return api_key(), model
