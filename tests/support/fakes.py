"""Rounds for `FakeClient`, a tool made of a function, and calling a tool directly."""

from mini_agent import (
    DoneEvent,
    ModelRequest,
    TextEvent,
    ToolCall,
    ToolCallEvent,
    ToolResult,
    ToolSpec,
)
from mini_agent.model_client.request import RequestEncoder
from tests.support.rules import check_request


def turn(*parts):
    """Text and the server module's calls, as one finished round."""
    events = [
        TextEvent(part)
        if isinstance(part, str)
        else ToolCallEvent(ToolCall(part.id, part.name, part.input))
        for part in parts
    ]
    return [*events, DoneEvent()]


class Scripted:
    """A step is a call, or a function that stands for a person at work between two calls."""

    def __init__(self, steps):
        self._steps = iter([*steps, "done"])

    async def stream(self, request):
        while callable(step := next(self._steps)):
            step()
        for event in turn(step):
            yield event


class FunctionTool:
    def __init__(self, name="act", action=None):
        self.spec = ToolSpec(name, "A tool for tests.", {"type": "object"})
        self.action, self.calls = action, []

    async def execute(self, call):
        self.calls.append(call)
        return ToolResult(await self.action(call) if self.action else "acted")


class Toolbox:
    def __init__(self, tools):
        self.tools = {tool.spec.name: tool for tool in tools}

    async def __call__(self, call):
        return await self.tools[call.name].execute(ToolCall(call.id, call.name, call.input))

    async def ok(self, call):
        result = await self(call)
        assert not result.is_error, result.content
        return result.content

    async def found(self, call):
        """A search's result, without the notes on what it skipped."""
        return (await self.ok(call)).split("\n[Skipped")[0]

    async def error(self, call):
        result = await self(call)
        assert result.is_error, result.content
        return result.content


def results(messages):
    return [message for message in messages if message.role == "tool"]


def assert_sendable(messages):
    check_request(RequestEncoder("model").encode(ModelRequest("", messages), 1)[0])
