"""Reading the files that options name. They are the user's, so no boundary applies."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mini_agent.errors import ToolError, UsageError
from mini_agent.host.settings import Settings
from mini_agent.workspace.paths import StrPath
from mini_agent.workspace.textfile import TextFile

if TYPE_CHECKING:
    from mini_agent.unattended.schema import Schema

MAX_BYTES = 1024 * 1024


@dataclass(frozen=True)
class GivenFiles:
    """Read once, before any run, so that a run cannot change what it is held to."""

    instructions: str = ""
    schema: "Schema | None" = None

    @staticmethod
    def of(settings: Settings) -> "GivenFiles":
        instructions, schema = "", None
        if settings.instructions:
            instructions = _read(settings.instructions, "--instructions")
        if settings.schema:
            from mini_agent.unattended.schema import Schema

            schema = Schema(_read(settings.schema, "--schema"))
        return GivenFiles(instructions, schema)


def _read(path: StrPath, switch: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:  # guard: unusable-input
            raise UsageError(f"{switch}: {path} is larger than {MAX_BYTES >> 20} MiB")
        text = TextFile(data).shown.replace("\r\n", "\n").strip()
    except OSError as error:  # guard: unusable-input
        raise UsageError(f"{switch}: cannot read {path}: {error.strerror}") from None
    except ToolError:  # guard: unusable-input
        raise UsageError(f"{switch}: {path} is not UTF-8 text") from None
    if not text:  # guard: unusable-input
        raise UsageError(f"{switch}: {path} is empty")
    return text
