"""The command: arguments and environment in, an exit code out.

Every way out but `--help` and `--version` passes through `Streams.finish`, once.
"""

import sys
from argparse import Namespace
from collections.abc import Sequence

from mini_agent.command.options import parse_arguments, wants_json
from mini_agent.command.process import Interrupted, Signals, speed_up_imports
from mini_agent.errors import UsageError


def run() -> None:
    """The entry point. Switches that affect the whole process are set here, and only here."""
    speed_up_imports()
    sys.exit(main())


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    with Signals() as signals:
        options: Namespace | UsageError
        try:
            options = parse_arguments(argv)
        except UsageError as error:
            options = error
        except SystemExit:
            return 0
        return _execute(options, signals, json=wants_json(argv))


def _execute(options: Namespace | UsageError, signals: Signals, *, json: bool) -> int:
    # Imported only now, so that --help does not wait for them.
    import asyncio

    from mini_agent.cli import describe_error
    from mini_agent.command.dispatch import Command
    from mini_agent.command.settings import api_key, complete_options
    from mini_agent.command.streams import Streams
    from mini_agent.unattended import Outcome

    streams = Streams(api_key(), signals, json=json)
    try:
        try:
            signals.start_raising()
            if isinstance(options, UsageError):
                raise options
            complete_options(options)
            streams.quiet = options.quiet
            outcome = asyncio.run(Command(options, streams, signals).execute())
        finally:
            signals.hold()
    except Interrupted:  # guard: signal-at-start
        outcome = Outcome("aborted", 128 + signals.received)
    except Exception as error:
        outcome = Outcome(error=describe_error(error, api_key()))
    return streams.finish(outcome)
