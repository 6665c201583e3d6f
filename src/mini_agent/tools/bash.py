"""`bash`: one command, through whichever runner the host chose."""

from pydantic import Field

from mini_agent.errors import ToolError
from mini_agent.redaction import Redactor
from mini_agent.tools.base import ToolArguments, ValidatedTool
from mini_agent.types import Effect
from mini_agent.workspace.runner import CommandRunner, check_command


class BashArguments(ToolArguments):
    command: str = Field(min_length=1)
    timeout: float = Field(120, gt=0, le=86_400, description="Seconds")


class Bash(ValidatedTool[BashArguments]):
    name = "bash"
    description = (
        "Run a command in a new shell at the workspace root, with no stdin. Returns the head "
        "and tail of its output, and its exit status. Background processes end with the call."
    )
    arguments = BashArguments

    def __init__(self, runner: CommandRunner, redact: Redactor) -> None:
        self._runner = runner
        self._redact = redact
        self.effect = Effect("anything", is_confined=runner.is_confined)

    def vet(self, arguments: BashArguments) -> None:
        check_command(arguments.command)
        self._redact.check_placeholders("", arguments.command)

    async def run(self, arguments: BashArguments) -> str:
        result = await self._runner.run(arguments.command, arguments.timeout)
        if not result.succeeded:  # guard: failing-command
            raise ToolError(result.report())
        return result.report()
