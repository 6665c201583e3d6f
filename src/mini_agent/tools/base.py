"""What the tools share: one model both describes a tool's arguments and checks them."""

from abc import ABC, abstractmethod
from functools import cache, cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from mini_agent.errors import RefusalError, ToolError
from mini_agent.session_format import describe_invalid
from mini_agent.text import map_json, valid_text
from mini_agent.types import Effect, ToolCall, ToolResult, ToolSpec
from mini_agent.workspace.boundary import Boundary


class ToolArguments(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


Arguments = TypeVar("Arguments", bound=ToolArguments)


def error_result(error: ToolError) -> ToolResult:
    if isinstance(error, RefusalError):  # guard: replay-permission
        return ToolResult(str(error), is_error=True, status="refused")
    return ToolResult(str(error), is_error=True)


def declared_paths(effect: Effect, call: ToolCall, boundary: Boundary) -> dict[str, str]:
    """The real path for each of the effect's arguments that `call` has. Raises `ToolError`."""
    given = call.input if isinstance(call.input, dict) else {}
    return {
        name: boundary.resolve(valid_text(given[name]), write=True)
        for name in effect.path_arguments
        if isinstance(given.get(name), str)
    }


class ValidatedTool(ABC, Generic[Arguments]):
    """A `Tool` made of a name, a description, a model of its arguments and `run`."""

    name: str
    description: str
    arguments: type[Arguments]
    effect: Effect = Effect("anything")

    @abstractmethod
    async def run(self, arguments: Arguments) -> str | ToolResult:
        """Return the result or its text. `ToolError` and `OSError` become error results."""

    def vet(self, arguments: Arguments) -> None:
        """Raise `ToolError` if the call is plainly not going to work. This must change nothing."""

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, _schema_of(self.arguments))

    def checked(self, call: ToolCall) -> Arguments:
        """Raises `ToolError`. A tracker asks this first, and so copies nothing for a bad call."""
        arguments = self._validate(call.input)
        self.vet(arguments)
        return arguments

    async def execute(self, call: ToolCall) -> ToolResult:
        try:
            result = await self.run(self.checked(call))
            return ToolResult(result) if isinstance(result, str) else result
        except ToolError as error:
            return error_result(error)
        except OSError as error:  # guard: failing-file
            return ToolResult(f"{self.name} failed: {error.strerror or error}", is_error=True)

    def _validate(self, given: object) -> Arguments:
        if map_json(given, valid_text) != given:  # guard: invalid-unicode
            raise ToolError("Invalid arguments: they hold a lone surrogate or a non-JSON value.")
        if isinstance(given, dict):
            # Models write null for an argument that they mean to leave out.
            given = {name: value for name, value in given.items() if value is not None}
        try:
            return self.arguments.model_validate(given)
        except ValidationError as error:  # guard: malformed-arguments
            raise ToolError(f"Invalid arguments: {describe_invalid(error)}") from None


@cache
def _schema_of(arguments: Any) -> dict[str, Any]:
    schema: dict[str, Any] = arguments.model_json_schema()
    # Titles repeat the names, and would be paid for in every request.
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    return schema
