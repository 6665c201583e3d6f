"""From the arguments to an outcome: call the host, and show what it reports."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from mini_agent.command.options import Arguments
from mini_agent.command.process import Signals
from mini_agent.command.startup import imports_are_done, make_sdk_lazy
from mini_agent.command.streams import Streams
from mini_agent.command.task import opening_message, read_task
from mini_agent.errors import ToolError, UsageError
from mini_agent.host.environment import key_and_model
from mini_agent.host.settings import Settings
from mini_agent.terminal.lines import diff_block, is_terminal
from mini_agent.unattended.report import Outcome
from mini_agent.workspace.disk import open_private, open_regular

if TYPE_CHECKING:
    from mini_agent.host.host import Host


async def execute(
    arguments: Arguments, settings: Settings, streams: Streams, signals: Signals
) -> Outcome:
    if arguments.action in ("task", "chat"):
        return await _with_model(arguments, settings, streams, signals)
    if arguments.action in ("sessions", "show", "prune"):
        return _about_the_store(arguments, settings, streams)
    from mini_agent.host.host import Host

    imports_are_done()
    async with Host(settings) as host:
        match arguments.action:
            case "diff":
                return await _print_diff(host, streams)
            case "report":
                return await _write_report(host, arguments.report_file)
            case "undo":
                return await host.undo()
            case "redo":
                return await host.redo()
        async with streams.watching(arguments) as (stop, observe):
            return await host.replay(arguments.replay_file, on_event=observe, signal=stop)


def _about_the_store(arguments: Arguments, settings: Settings, streams: Streams) -> Outcome:
    from mini_agent.command import listings

    imports_are_done()
    if arguments.action == "sessions":
        return listings.list_sessions(settings, streams)
    if arguments.action == "show":
        return listings.show(settings, streams)
    return listings.prune(arguments.prune_days)


async def _with_model(
    arguments: Arguments, settings: Settings, streams: Streams, signals: Signals
) -> Outcome:
    from mini_agent.host.host import Host

    has_terminal = is_terminal(sys.stdin) and is_terminal(sys.stdout)
    if settings.chat and not has_terminal:  # guard: chat-without-terminal
        raise UsageError("--chat needs a terminal on standard input and output")
    # Checked now, so that nobody types a task only to hear that there is no key.
    key_and_model(settings.model)
    task = read_task(arguments.words)
    make_sdk_lazy()
    async with Host(settings) as host:
        warnings = await host.prepare()
        imports_are_done()
        if settings.chat:
            from mini_agent.command.chatting import chat

            return await chat(host, arguments, task, warnings, signals)
        streams.warn(warnings)
        opening = opening_message(task, is_resumed=bool(host.messages))
        async with streams.watching(arguments) as (stop, observe):
            return await host.run(opening, on_event=observe, signal=stop)


async def _print_diff(host: "Host", streams: Streams) -> Outcome:
    outcome = await host.diff(utf8_only=bool(streams.json))
    if streams.json:
        return outcome
    patch, outcome.text = outcome.text, ""
    # A terminal gets what is safe to look at; anything else gets the bytes that git needs.
    if is_terminal(sys.stdout):  # guard: terminal-codes
        streams.print(diff_block(patch, None, "") if patch else ())
    else:
        streams.write(patch.encode(errors="surrogateescape"))
    return outcome


async def _write_report(host: "Host", path: str) -> Outcome:
    outcome = await host.report()
    if _is_session(path):  # guard: bad-usage
        raise UsageError("--report names the page to write; --session names the session to read")
    try:
        with open_private(path, "wb") as file:
            file.write(outcome.text.encode())
    except OSError as error:
        raise UsageError(f"--report: cannot write {path}: {error.strerror}") from None
    return replace(outcome, text="", notices=[f"wrote {path}"])


def _is_session(path: str) -> bool:
    """`--replay FILE` reads a session, so it is an easy slip to give one to `--report`."""
    with suppress(OSError, ToolError), open_regular(os.path.realpath(path)) as file:
        return b'"mini-agent-session"' in file.read(100)
    return False
