"""The chat's screen: the scrollback, the footer, and below them a line that can always be edited.

One prompt_toolkit prompt runs from the chat's start to its end, so no key ever falls between two
readers. The footer is the upper part of that prompt's message. To print, the prompt is erased,
the lines are written where it was, and it is drawn again below them.
"""

import asyncio
import sys
import termios
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TextIO, cast

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import Completer
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import DummyOutput, Output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.shortcuts import CompleteStyle
from rich.cells import cell_len, chop_cells
from rich.text import Text

from mini_agent.terminal.screen import open_console, render_lines, render_rows
from mini_agent.text import printable


class PromptScreen:
    """A `Screen`. `buffer` is the line being edited, and `keys` takes more bindings."""

    def __init__(self, stream: TextIO, completer: Completer, history: History | None) -> None:
        self.console = open_console(stream)
        self.keys = KeyBindings()
        self._footer: Sequence[Text] = ()
        self._notes: Sequence[Text] = ()
        self._label = ""
        self._message = ANSI("")
        self._plain_line = ""
        self._shell_modes = termios.tcgetattr(sys.stdin)
        self._session: PromptSession[str] = PromptSession(
            lambda: self._message,
            history=history,
            completer=completer,
            complete_while_typing=False,
            complete_style=CompleteStyle.READLINE_LIKE,
            key_bindings=self.keys,
            erase_when_done=True,
            output=self._open_output(),
        )
        self.buffer = self._session.default_buffer
        self._app = self._session.app
        if self.console.is_dumb_terminal:
            self._app.after_render += lambda app: self._draw_plainly(self._label + self.buffer.text)

    @asynccontextmanager
    async def opened(self, on_hangup: Callable[[], object]) -> AsyncIterator[None]:
        async def prompt() -> None:
            with suppress(EOFError):
                await self._session.prompt_async(handle_sigint=False, set_exception_handler=False)

        prompting = asyncio.create_task(prompt())
        prompting.add_done_callback(lambda task: task.cancelled() or on_hangup())
        # The prompt empties its line as it starts, so nothing may be put there before that.
        await asyncio.sleep(0)
        try:
            yield
        finally:
            prompting.cancel()  # guard: broken-terminal
            await asyncio.wait([prompting])
            self._erase(keep_paste_mode=False)
            if not prompting.cancelled():
                prompting.result()

    def print(self, lines: Sequence[Text]) -> None:
        if lines:
            text = render_lines(self.console, lines)
            self._erase(keep_paste_mode=self._app.is_running)
            self.console.file.write(text)
            self._app.invalidate()

    def set_footer(self, rows: Sequence[Text]) -> None:
        self._footer = rows
        self._compose()

    def set_prompt(self, notes: Sequence[Text], label: str) -> None:
        """The `notes` go below the footer, and the `label` in front of the line."""
        self._notes = notes
        self._label = label
        self._compose()

    @contextmanager
    def left_to_shell(self) -> Iterator[None]:
        self._erase(keep_paste_mode=False)
        our_modes = termios.tcgetattr(sys.stdin)
        _set_modes(self._shell_modes)  # guard: suspended-run
        try:
            yield
        finally:
            _set_modes(our_modes)
            self._app.invalidate()

    def _open_output(self) -> Output:
        if self.console.is_dumb_terminal:
            return DummyOutput()
        output = Vt100_Output.from_pty(cast(TextIO, self.console.file))
        # The terminal's reports of its cursor would arrive as input, also after we have left.
        output.enable_cpr = False
        return output

    def _compose(self) -> None:
        room = max(self.console.height - 2, 1)
        rows = [*self._footer, *self._notes][-room:]
        message = render_rows(self.console, rows) + self._label
        if message != self._message.value:
            self._message = ANSI(message)
            self._app.invalidate()

    def _erase(self, *, keep_paste_mode: bool) -> None:
        """Erasing ends the mode that marks pastes, without which each pasted line is entered."""
        if self._app.is_running:
            self._app.renderer.erase()
        self._draw_plainly("")
        output = self._app.output
        if keep_paste_mode:
            output.enable_bracketed_paste()
        else:
            output.disable_bracketed_paste()
        output.flush()

    def _draw_plainly(self, line: str) -> None:
        """A dumb terminal can only go back to the start of its row, so it gets no footer."""
        if line:
            line = chop_cells(printable(line).replace("\n", " "), self.console.width - 1)[-1]
        if line != self._plain_line:
            self.console.file.write(f"\r{' ' * cell_len(self._plain_line)}\r{line}")
            self._plain_line = line


def _set_modes(modes: list[Any]) -> None:
    with suppress(termios.error):
        termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
