"""The command line. Every word is the task, so other actions are options, not subcommands.

`--help` loads this module, so it imports nothing heavy.
"""

from __future__ import annotations

import argparse
import os

from mini_agent import __version__
from mini_agent.errors import UsageError
from mini_agent.host.options import OPTIONS, RUN, SESSIONS, number, text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, NoReturn

_KEYLESS_FLAGS = {
    "sessions": "list this workspace's sessions",
    "show": "print the latest session",
    "diff": "print its net change as a patch",
    "undo": "take back the newest run",
    "redo": "take back the newest undo",
}
_ACTIONS = ("chat", *_KEYLESS_FLAGS, "report", "replay", "prune")

_DESCRIPTION = """\
A coding agent that you can leave alone in a script, and audit afterwards.
The words are the task; "-" among them stands for standard input.
Needs ANTHROPIC_API_KEY, and ANTHROPIC_MODEL or --model."""
_EPILOG = """\
examples:
  mini-agent explain how the settings are loaded
  mini-agent --allow-bash --check pytest --protect tests fix the failing test
  mini-agent --diff; mini-agent --undo

exit codes: 0 complete, 1 failed, 2 a limit was reached,
  3 a check, schema, protection or replay does not hold, 128+N ended by signal N"""


class Arguments:
    """What the command line says. `given` has the fields of `Settings` that it sets."""

    def __init__(self, parsed: Mapping[str, Any]) -> None:
        actions = [name for name in _ACTIONS if name in parsed]
        _at_most_one(actions)
        _at_most_one([name for name in ("chat", "json") if name in parsed])
        self.action: str = actions[0] if actions else "task"
        self.words: list[str] = parsed["words"]
        self.replay_file: str = parsed.get("replay", "")
        self.report_file: str = parsed.get("report", "")
        self.prune_days: float = parsed.get("prune", 0)
        self.given = {name: parsed[name] for name in OPTIONS if name in parsed}
        self.names_session = "session" in parsed or "continue_" in parsed
        if self.names_session and self.action in ("prune", "sessions"):  # guard: bad-usage
            raise UsageError(f"--{self.action} is not about one session")
        if self.words and self.action not in ("task", "chat"):
            raise UsageError(
                f"--{self.action} takes no task; to name a session, use --session FILE"
            )

    def how_to_resume(self, session: str) -> str:
        """The same options again: without its check, a run would pass on the model's word."""
        import shlex

        return f"resume: {shlex.join(['mini-agent', *self._restated(), '--session', session])}"

    def _restated(self) -> list[str]:
        """The options that were given, less those that choose a session."""
        words = []
        for name, value in self.given.items():
            option = OPTIONS[name]
            if option.group == SESSIONS:
                continue
            if value is True:
                words.append(option.switch)
            elif value is False or value is None:
                words.append(option.opposite)
            else:
                for item in value if option.is_list else [value]:
                    words += [option.switch, str(item)]
        return words


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would exit with 2, which means that a limit was reached.
        raise UsageError(f"{message} (see --help)")  # guard: bad-usage


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mini-agent",
        usage="mini-agent [options] [WORD ...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=_formatter,
        argument_default=argparse.SUPPRESS,
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("words", nargs="*", default=[], help=argparse.SUPPRESS)
    titles = dict.fromkeys(option.group for option in OPTIONS.values())
    groups = {title: parser.add_argument_group(title) for title in titles}
    for name, option in OPTIONS.items():
        if option.metavar:
            groups[option.group].add_argument(
                option.switch,
                dest=name,
                help=option.summary,
                metavar=option.metavar,
                type=_argument_type(option.convert),
                action="extend" if option.is_list else "store",
            )
        else:
            groups[option.group].add_argument(
                option.switch, dest=name, help=option.summary, action="store_true"
            )
        if option.has_opposite:
            parser.add_argument(
                option.opposite,
                dest=name,
                help=argparse.SUPPRESS,
                action="store_const",
                const=option.default,
            )
    groups[RUN].add_argument(
        "--json", action="store_true", help="JSON Lines on stdout, ending in a result"
    )

    keyless = parser.add_argument_group("without a key")
    for name, summary in _KEYLESS_FLAGS.items():
        keyless.add_argument(f"--{name}", action="store_true", help=summary)
    keyless.add_argument(
        "--report",
        metavar="FILE",
        type=_argument_type(text),
        help="write the latest session as an HTML page",
    )
    keyless.add_argument(
        "--replay",
        metavar="FILE",
        type=_argument_type(text),
        help="run a session again and compare",
    )
    keyless.add_argument(
        "--prune",
        metavar="DAYS",
        type=_argument_type(number(float, zero=True)),
        help="remove all workspaces' older sessions",
    )
    keyless.add_argument(
        "--version", action="version", version=f"mini-agent {__version__}", help="print the version"
    )
    keyless.add_argument("-h", "--help", action="help", help="print this")
    return parser


def _formatter(prog: str) -> argparse.HelpFormatter:
    # Left to find the width by itself, argparse would import shutil and three compressors.
    columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
    width = (columns or 80) - 2
    return argparse.RawDescriptionHelpFormatter(prog, max_help_position=26, width=width)


def _argument_type(convert: Callable[[object], object]) -> Callable[[str], object]:
    def parse(word: str) -> object:
        try:
            return convert(word)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def parse_arguments(argv: Sequence[str]) -> Arguments:
    split = _end_of_options(argv)
    parsed = vars(build_parser().parse_intermixed_args(argv[:split]))
    parsed["words"] = [*parsed.get("words", ()), *argv[split + 1 :]]
    return Arguments(parsed)


def intended_run(argv: Sequence[str]) -> tuple[str | None, str | None] | None:
    """The workspace and session of the run that `argv` asks for, even if it does not parse."""
    options = argv[: _end_of_options(argv)]
    not_runs = {f"--{name}" for name in _ACTIONS if name != "replay"}
    if not_runs.intersection(word.partition("=")[0] for word in options):
        return None

    def value_of(switch: str) -> str | None:
        value = None
        for word, following in zip(options, [*options[1:], None], strict=False):
            if word == switch:
                value = following
            elif word.startswith(f"{switch}="):
                value = word.partition("=")[2]
        return value

    return value_of("--workspace"), value_of("--session")


def wants_json(argv: Sequence[str]) -> bool:
    """Known even if the arguments do not parse, so that a usage error is reported as JSON too."""
    return "--json" in argv[: _end_of_options(argv)]


def _end_of_options(argv: Sequence[str]) -> int:
    return argv.index("--") if "--" in argv else len(argv)


def _at_most_one(names: list[str]) -> None:
    if len(names) > 1:  # guard: bad-usage
        raise UsageError(f"--{names[0]} cannot be used with --{names[1]}")
