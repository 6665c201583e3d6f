"""The command: arguments and environment in, an exit code out.

Every way out but `--help` and `--version` passes through `Streams.finish`, once.
"""

import sys
from collections.abc import Sequence

from mini_agent.command.options import Arguments, intended_run, parse_arguments, wants_json
from mini_agent.command.process import Interrupted, Signals, exit_at_once
from mini_agent.command.startup import speed_up_imports
from mini_agent.errors import UsageError


def run() -> None:
    """The entry point. Switches that affect the whole process are set here, and only here."""
    speed_up_imports()
    exit_at_once(main())


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    with Signals() as signals:
        arguments: Arguments | UsageError
        try:
            arguments = parse_arguments(argv)
        except UsageError as error:
            arguments = error
        except SystemExit:
            return 0
        return _execute(argv, arguments, signals)


def _execute(argv: Sequence[str], arguments: Arguments | UsageError, signals: Signals) -> int:
    # Imported only now, so that --help does not wait for them.
    import asyncio

    from mini_agent.cli import describe_error
    from mini_agent.command.attempt import Attempt
    from mini_agent.command.configuration import settings_for
    from mini_agent.command.dispatch import execute
    from mini_agent.command.streams import Streams
    from mini_agent.host.environment import api_key
    from mini_agent.unattended import Outcome

    streams = Streams(signals, json=wants_json(argv))
    place = intended_run(argv)
    attempt = Attempt(*place or (None, None))
    try:
        try:
            if place:  # guard: undo-wrong-run
                words = arguments.words if isinstance(arguments, Arguments) else []
                attempt.record(" ".join(words))
            signals.start_raising()
            if isinstance(arguments, UsageError):
                raise arguments
            settings = settings_for(arguments)
            if place and settings.no_session:
                attempt.record_untracked()
            else:
                streams.on_run_start = attempt.withdraw
            streams.quiet = settings.quiet
            streams.has_schema = settings.schema is not None and arguments.action == "task"
            outcome = asyncio.run(execute(arguments, settings, streams, signals))
        finally:
            signals.hold()
    except Interrupted:  # guard: signal-at-start
        outcome = Outcome("aborted", 128 + signals.received)
    except Exception as error:
        outcome = Outcome()
        outcome.fail(error, describe_error(error, api_key()))
    if outcome.session:
        attempt.withdraw()
    return streams.finish(outcome)
