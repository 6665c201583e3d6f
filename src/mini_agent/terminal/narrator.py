"""From a run's events to lines. The model's own text is left to whoever shows it."""

from collections.abc import Iterator
from contextlib import suppress

from mini_agent.entries import Change
from mini_agent.errors import HistoryError
from mini_agent.history.blobs import Blobs
from mini_agent.notes import CheckResult, FilesChanged, HostContacted, ReplyDiscarded
from mini_agent.redaction import Redactor
from mini_agent.terminal.lines import Line, block, count, describe_call, diff_block, one_line
from mini_agent.text import valid_text
from mini_agent.types import (
    ApprovalDecided,
    AssistantMessage,
    CallStarted,
    CheckStarted,
    EffectKind,
    MessageRecorded,
    Retrying,
    ToolCall,
    ToolMessage,
    Waiting,
)

_MAX_FILES_SHOWN = 10


class Narrator:
    """Shows up to `output_lines` of a result and `diff_lines` of each changed file.

    With neither, it gives a line for each call, failure, denial, retry and check.
    """

    def __init__(
        self,
        *,
        output_lines: int = 0,
        diff_lines: int = 0,
        blobs: Blobs | None = None,
        whole_calls: bool = False,
    ) -> None:
        self._output_lines = output_lines
        self._diff_lines = diff_lines
        self._blobs = blobs
        self._whole_calls = whole_calls
        self._calls: dict[str, ToolCall] = {}
        self._announced = ""
        self._effect: EffectKind | None = None
        self._changes: list[Change] = []

    def __call__(self, event: object) -> Iterator[Line]:
        match event:
            case MessageRecorded(AssistantMessage() as reply):
                self._calls = {call.id: call for call in reply.tool_calls}
            case ApprovalDecided(call, approval) if not approval.allowed:
                yield from self._announce(call)
                yield Line(f"    denied: {one_line(approval.reason)}", "yellow")
            case CallStarted(call, effect):
                self._effect = effect
                yield from self._announce(call)
            case FilesChanged(_, changes, not_covered):
                self._changes = changes
                if not_covered:
                    yield Line(f"    not covered: {one_line(not_covered)}", "yellow")
            case MessageRecorded(ToolMessage() as result) if result.status != "denied":
                yield from self._result(self._calls[result.tool_call_id], result)
                self._effect = None
            case Retrying(error, attempt, retries, delay):
                number = f"{attempt} of {retries}" if retries else attempt
                yield Line(f"retry {number} in {delay:.1f} s: {one_line(error)}", "yellow")
            case ReplyDiscarded(error):
                yield Line(f"reply discarded: {one_line(error)}", "yellow")
            case HostContacted(host, port, allowed):
                verb, style = ("allowed", "dim") if allowed else ("refused", "yellow")
                yield Line(f"    {verb} {one_line(host)}, port {port}", style)
            case Waiting():
                yield Line(
                    "    waiting for another run in this workspace to finish a call", "yellow"
                )
            case CheckStarted(command):
                yield Line(f"• check: {one_line(command)}", "cyan")
            case CheckResult():
                yield from self._check(event)

    def _announce(self, call: ToolCall) -> Iterator[Line]:
        if self._announced != call.id:
            self._announced, text = call.id, describe_call(call)
            text = text.replace("\n", "\n  │ ") if self._whole_calls else one_line(text)
            yield Line(f"• {text}", "cyan")

    def _result(self, call: ToolCall, result: ToolMessage) -> Iterator[Line]:
        yield from self._announce(call)
        # A call that may do anything, such as a command, is known only by what it prints.
        is_open_ended = self._effect == "anything"
        is_brief = not self._whole_calls and not is_open_ended and not result.is_error
        if self._output_lines and not is_brief:
            yield from self._output(result.content, "red" if result.is_error else "dim")
        elif result.is_error:
            # A command's status and the sandbox's hint come last; any other error starts with why.
            rows = result.content.strip().split("\n")
            yield Line(f"    {one_line(rows[-1 if is_open_ended else 0], 240)}", "red")
        if self._diff_lines:
            changed = self._changed() if self._changes else []
            yield from changed or ([] if result.is_error else self._proposed(call))

    def _check(self, result: CheckResult) -> Iterator[Line]:
        if self._output_lines and not result.passed:
            yield from self._output(result.output, "dim")
        verdict, style = ("passed", "green") if result.passed else ("failed", "red")
        status = one_line(" ".join([result.status, *result.tampered]))
        yield Line(f"    check {verdict}: {status}", style)
        if self._diff_lines:
            yield from self._changed()

    def _output(self, text: str, style: str) -> list[Line]:
        """Both ends, since a test run's verdict is at the bottom."""
        lines, half = block(text, text.count("\n") + 1, style), self._output_lines // 2
        if len(lines) > self._output_lines + 1:
            lines[half:-half] = [Line(f"    … {count(len(lines) - 2 * half, 'more line')}", "dim")]
        return lines

    def _changed(self) -> list[Line]:
        """The real bytes, as the tracker kept them."""
        from mini_agent.history.patch import make_patch

        changes = [c for c in self._changes if not c.is_folder_only and c.before != c.after]
        changes.sort(key=lambda change: not change.in_patch)
        self._changes = []
        lines: list[Line] = []
        for change in changes[:_MAX_FILES_SHOWN]:
            verb = "created" if not change.before else "changed" if change.after else "removed"
            lines.append(Line(f"    {verb} {one_line(change.path)}", "bold"))
            with suppress(HistoryError):
                patch = make_patch([change], self._blobs).data if self._blobs else b""
                lines += self._hunks(b"".join(patch.partition(b"@@ -")[1:]))
        if len(changes) > _MAX_FILES_SHOWN:
            lines.append(
                Line(f"    … {count(len(changes) - _MAX_FILES_SHOWN, 'more file')}", "dim")
            )
        return lines

    def _proposed(self, call: ToolCall) -> list[Line]:
        """For a session without change tracking: the edit as the model asked for it."""
        if self._effect not in ("writes", None) or not isinstance(call.input, dict):
            return []
        from mini_agent.history.linediff import hunks

        texts = (
            call.input.get("old_text", ""),
            call.input.get("new_text", call.input.get("content", "")),
        )
        old, new = ([f"{row}\n".encode() for row in valid_text(str(t)).splitlines()] for t in texts)
        return self._hunks(b"".join(hunks(old, new)))

    def _hunks(self, patch: bytes) -> list[Line]:
        text = Redactor()(patch.decode(errors="replace"))  # guard: key-at-cut
        return diff_block(text, self._diff_lines) if text else []
