"""What belongs to the whole process: its signals, and its exit."""

import atexit
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress


class Interrupted(KeyboardInterrupt):
    """A signal came while there was nothing to clean up."""


class Signals:
    """What the ending signals do. At first they are held; `received` is the first one."""

    def __init__(self) -> None:
        self._handler: Callable[[int], object] = lambda number: None
        self.received = 0

    def __enter__(self) -> "Signals":
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *exc_info: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def hold(self) -> None:
        self._handler = lambda number: None

    def start_raising(self) -> None:
        """For as long as there is nothing that needs the event loop to clean up."""
        self._switch_to(self._raise)

    def send_to_loop(self, callback: Callable[[int], object]) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        self._switch_to(lambda n: loop.is_closed() or loop.call_soon_threadsafe(callback, n))

    def _switch_to(self, handler: Callable[[int], object]) -> None:
        self._handler = handler
        if self.received:
            handler(self.received)

    def _raise(self, number: int) -> None:
        self.hold()
        raise Interrupted

    def _handle(self, number: int, frame: object) -> None:
        self.received = self.received or number
        self._handler(number)


def exit_at_once(code: int) -> None:
    """All that we opened is closed by now. Freeing every module one by one would only take time."""
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(code)
