"""A conversation: an ordinary session, with a prompt that stays open during its runs."""

import re
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from mini_agent.approval import allow_all, is_shell
from mini_agent.cancellation import unless_signalled
from mini_agent.cli import describe_error
from mini_agent.errors import MiniAgentError
from mini_agent.history.blobs import Blobs
from mini_agent.session import read_records
from mini_agent.terminal.keyboard import Keyboard
from mini_agent.terminal.lines import Line, block, count, describe_usage, diff_block, one_line
from mini_agent.terminal.live import LiveView
from mini_agent.terminal.narrator import Narrator
from mini_agent.terminal.prompt_screen import PromptScreen
from mini_agent.terminal.screen import as_texts
from mini_agent.terminal.tally import Tally
from mini_agent.terminal.typing_aids import ChatCompleter, PrivateHistory
from mini_agent.types import Approval, BeforeToolCall, Message, OnEvent, ToolCall
from mini_agent.unattended.limits import Stop
from mini_agent.unattended.report import Outcome
from mini_agent.workspace.boundary import Boundary

COMMANDS = {
    "/diff": "show what this session has changed",
    "/undo": "take back the last prompt's changes",
    "/redo": "bring back what /undo took",
    "/usage": "show the turns, tokens and cost so far",
    "/new": "start a new session",
    "/help": "show this",
    "/exit": "leave (or press Ctrl-D)",
}
_KEYS = {
    "Enter": "during a run, send the line to the model at its next turn",
    "Ctrl-C": "stop a run",
    "Ctrl-Z": "suspend, with any running command",
    "Alt-Enter": "start a new line",
    "Tab": "complete a command or path",
}
_SHORT_LINES = 10
_QUESTION = "Run it? [y]es, [n]o and a reason if you like, [a]ll in this chat: "


class Conversation(Protocol):
    """What the chat needs of a `Host`, which lies above it. All may raise `MiniAgentError`."""

    async def prepare(self) -> list[str]: ...

    async def run(
        self,
        task: str,
        *,
        on_event: OnEvent,
        before_tool_call: BeforeToolCall,
        signal: Stop,
        remarks: Callable[[], Iterable[str]],
    ) -> Outcome: ...

    async def diff(self, *, utf8_only: bool) -> Outcome: ...

    async def undo(self) -> Outcome: ...

    async def redo(self) -> Outcome: ...

    def start_over(self) -> None: ...

    @property
    def session_path(self) -> Path | None: ...

    @property
    def messages(self) -> Sequence[Message]: ...


class Chat:
    """The user is asked about each shell command, unless `allows_all`."""

    def __init__(
        self,
        conversation: Conversation,
        boundary: Boundary,
        *,
        allows_all: bool = False,
        blobs: Blobs | None = None,
        history: Path | None = None,
        redact: Callable[[str], str] = str,
    ) -> None:
        self._conversation = conversation
        self._allows_all = allows_all
        self._blobs = blobs
        self._model: str | None = None
        self._redact = redact
        self._screen = PromptScreen(
            sys.stdout,
            ChatCompleter(boundary, COMMANDS),
            PrivateHistory(history, redact) if history else None,
        )
        self._keyboard = Keyboard(self._screen, redact, self.on_signal)
        self._leaving = Stop()
        self._current = Stop()

    def on_signal(self, number: int) -> None:
        """SIGINT stops the current run; any other signal ends the chat too."""
        self._current.by_signal(number)
        self._keyboard.take_back()  # guard: lost-typing
        if number != signal.SIGINT:
            self._leaving.by_signal(number)

    def say(self, *lines: Line) -> None:
        self._screen.print(as_texts(lines, self._redact))

    async def run(self, first_task: str = "") -> int:
        """Talk until the user leaves, and return the exit code."""
        text: str | None = first_task
        async with self._keyboard.listening():
            while text is not None and text.strip() != "/exit":
                if _is_command(text):
                    await self._command(text.strip())
                elif text.strip():
                    await self._task(text)
                if self._leaving.signal.is_set():
                    break
                text = await unless_signalled(self._keyboard.read_line(), self._leaving.signal)
        return self._leaving.exit_code if self._leaving.signal.is_set() else 0

    async def _task(self, task: str) -> None:
        self._current = Stop()
        narrate = Narrator(output_lines=8, diff_lines=40, blobs=self._blobs)
        view = LiveView(self._screen, narrate, self._redact, show_text=True)
        async with view.showing():
            outcome = await self._conversation.run(
                task,
                on_event=view,
                before_tool_call=lambda call: self._approve(call, view),
                signal=self._current,
                remarks=lambda: self._keyboard.take_lines(until=_is_command),
            )
        # What was typed for a run that has failed, or reached a limit, must not start another.
        if outcome.stop_reason not in ("complete", "aborted"):  # guard: lost-typing
            self._keyboard.take_back()
        if outcome.stop_reason == "aborted":
            self.say(Line("Stopped.", "yellow"))
        self._model = outcome.model
        self._report(outcome)
        self.say(
            Line(describe_usage(outcome.turns, outcome.usage, outcome.cost_usd), "dim"), Line("")
        )

    async def _approve(self, call: ToolCall, view: LiveView) -> Approval:
        if not is_shell(call.name):
            return Approval(True)
        if self._allows_all:
            return await allow_all(call)
        with view.paused():
            answer = (await self._keyboard.ask(_show_command(call), _QUESTION)).strip()
        if answer.lower() in ("a", "all"):
            self._allows_all = True
        elif answer.lower() not in ("y", "yes"):  # guard: unclear-answer
            # "No tests may go" must keep its first word.
            reason = re.sub(r"(?i)^(n\b|no\s*([,.:;]|$))[\s,.:;]*", "", answer)
            return Approval(False, f"the user said no: {reason}" if reason else "the user said no")
        return Approval(True, f"the user answered {answer}")

    async def _command(self, name: str) -> None:
        try:
            match name:
                case "/diff":
                    outcome = await self._conversation.diff(utf8_only=False)
                    self.say(*diff_block(outcome.text, None, "") if outcome.text else ())
                    self._report(outcome)
                case "/undo" | "/redo":
                    act = self._conversation.undo if name == "/undo" else self._conversation.redo
                    outcome = await act()
                    self.say(Line(outcome.text.rstrip()))
                    self._report(outcome)
                case "/usage":
                    self.say(Line(self._usage()))
                case "/new":
                    self._conversation.start_over()
                    await self._conversation.prepare()
                    self.say(Line("This is a new session."))
                case "/help":
                    self.say(*(Line(f"{n:11}{s}") for n, s in (COMMANDS | _KEYS).items()))
                case _:
                    self.say(
                        Line(
                            f"Unknown command {name}. /help lists them; none takes arguments.",
                            "yellow",
                        )
                    )
        except (MiniAgentError, OSError) as error:
            self.say(Line(describe_error(error), "red"))
        self.say(Line(""))

    def _usage(self) -> str:
        path = self._conversation.session_path
        tally = Tally(self._model)
        for record in read_records(path) if path else self._conversation.messages:
            tally.add(record)
        return str(tally)

    def _report(self, outcome: Outcome) -> None:
        if outcome.error:
            self.say(Line(f"error: {outcome.error}", "red"))
        self.say(*(Line(notice, "yellow") for notice in outcome.notices))


def _is_command(text: str) -> bool:
    """A word that only looks like a command is one too, so that a slip never reaches the model."""
    text = text.strip()
    return bool(re.fullmatch(r"/[a-z]+", text)) or text.split(" ")[0] in COMMANDS


def _show_command(call: ToolCall) -> list[Line]:
    """All of it, with nothing invisible, and a warning if its start may have scrolled away."""
    arguments = dict(call.input) if isinstance(call.input, dict) else {}
    command = str(arguments.pop("command", ""))
    shown = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in command)
    lines = [Line("The model wants to run:", "bold"), *block(shown, None, "yellow", "  │ ")]
    lines += (Line(one_line(f"{name}: {value}"), "dim") for name, value in arguments.items())
    if len(lines) > _SHORT_LINES or len(shown) > 80 * _SHORT_LINES:
        size = f"{count(len(shown.splitlines()), 'line')}, {len(shown):,} characters"
        lines.append(Line(f"It is long ({size}) and starts: {one_line(shown, 40)}", "bold"))
    return lines
