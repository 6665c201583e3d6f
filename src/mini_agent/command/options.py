"""The command line. Every word is the task, so other actions are options, not subcommands.

`--help` loads this module, so it imports nothing heavy.
"""

import argparse
import math
from collections.abc import Callable, Sequence

from mini_agent import __version__
from mini_agent.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

ACTIONS = ("chat", "sessions", "show", "diff", "undo", "replay", "prune")
# What the settings file may hold, and what applies where it says nothing.
DEFAULTS: dict[str, object] = {
    "model": None,
    "max_turns": None,
    "max_output_tokens": 32_000,
    "context_chars": 400_000,
    "token_budget": None,
    "time_limit": None,
    "retries": 2,
    "check": None,
    "check_timeout": 600.0,
    "allow_bash": False,
    "allow_network": False,
    "no_sandbox": False,
    "read_only": False,
    "no_session": False,
    "quiet": False,
    "protect": [],
    "expose": [],
    "writable": [],
    "env": [],
}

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
  3 the check failed or the replay diverged, 128+N ended by signal N"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> "NoReturn":
        # argparse would exit with 2, which means that a limit was reached.
        raise UsageError(f"{message} (see --help)")  # guard: bad-usage


def _number(kind: Callable[[str], float], *, zero: bool = False) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (0 < value < 1e15 or (zero and value == 0)):
            noun = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(
                f"{text!r} is not {noun} {'from' if zero else 'above'} 0"
            )
        return value

    return convert


def _text(value: str) -> str:
    # An unset shell variable must not become a check that always passes.
    if not value.strip():  # guard: bad-usage
        raise argparse.ArgumentTypeError("must not be empty")
    return value


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mini-agent",
        usage="mini-agent [options] [WORD ...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
            prog, max_help_position=26
        ),
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    whole, seconds = _number(int), _number(float)

    def value(name: str, metavar: str, summary: str, kind: Callable[[str], object] = _text) -> None:
        action = "append" if DEFAULTS.get(_dest(name)) == [] else "store"
        summary = summary.format(DEFAULTS.get(_dest(name)))
        group.add_argument(name, metavar=metavar, help=summary, type=kind, action=action)

    def flag(name: str, summary: str) -> None:
        group.add_argument(name, help=summary, action="store_const", const=True)

    group = parser.add_argument_group("the run")
    value("--workspace", "DIR", "where to work (the current folder)")
    value("--model", "NAME", "the model (ANTHROPIC_MODEL)")
    value("--check", "COMMAND", "done only once this command passes")
    flag("--chat", "talk on the terminal")
    flag("--json", "JSON Lines on stdout, ending in a result")
    flag("--quiet", "no progress on stderr")

    group = parser.add_argument_group("permissions (paths start at the workspace)")
    flag("--allow-bash", "allow shell commands, in a sandbox")
    flag("--allow-network", "give the sandbox the network")
    value("--writable", "DIR", "let commands write here too")
    value("--env", "NAME", "pass this variable to commands")
    flag("--no-sandbox", "run commands unconfined")
    value("--protect", "PATH", "make this read-only")
    value("--expose", "PATH", "show a hidden file, such as .env")
    flag("--read-only", "forbid all writes")

    group = parser.add_argument_group("limits")
    value("--max-turns", "N", "model replies (8; 50 with --check or --chat)", whole)
    value("--max-output-tokens", "N", "tokens in one reply ({})", whole)
    value("--context-chars", "N", "history sent in one request ({})", whole)
    value("--token-budget", "N", "all tokens, in and out", whole)
    value("--time-limit", "SECONDS", "the whole run", seconds)
    value("--check-timeout", "SECONDS", "one check ({:g})", seconds)
    value("--retries", "N", "of a request that fails for the moment ({})", _number(int, zero=True))

    group = parser.add_argument_group("sessions")
    flag("--continue", "resume this workspace's latest session")
    value("--session", "FILE", "record to, resume or act on this file")
    flag("--no-session", "record nothing")

    group = parser.add_argument_group("without a key")
    flag("--sessions", "list this workspace's sessions")
    flag("--show", "print the latest session")
    flag("--diff", "print its net change as a patch")
    flag("--undo", "take back its last run")
    value("--replay", "FILE", "run a session again and compare")
    value("--prune", "DAYS", "remove all workspaces' older sessions", _number(float, zero=True))
    group.add_argument(
        "--version", action="version", version=f"mini-agent {__version__}", help="print the version"
    )
    group.add_argument("-h", "--help", action="help", help="print this")

    # What the settings file turns on can be turned off for one run.
    for name in (
        "--allow-bash",
        "--allow-network",
        "--read-only",
        "--quiet",
        "--no-sandbox",
        "--check",
    ):
        parser.add_argument(
            _opposite(name),
            dest=_dest(name),
            action="store_const",
            const=False,
            help=argparse.SUPPRESS,
        )
    return parser


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """What was not given is None, for the settings to fill in."""
    split = _end_of_options(argv)
    options = build_parser().parse_intermixed_args(argv[:split])
    options.words += argv[split + 1 :]
    options.resume = vars(options).pop("continue")
    actions = [name for name in ACTIONS if getattr(options, name) is not None]
    options.action = actions[0] if actions else "task"
    sessions = {
        "continue": options.resume,
        "session": options.session,
        "no-session": options.no_session,
    }
    _at_most_one(actions)
    _at_most_one([name for name, given in sessions.items() if given])
    _at_most_one([name for name in ("chat", "json") if getattr(options, name)])
    names_one = options.session or options.resume
    if names_one and options.action in ("prune", "sessions"):  # guard: bad-usage
        raise UsageError(f"--{options.action} is not about one session")
    options.restated = _restate(options)
    if options.words and options.action not in ("task", "chat"):
        raise UsageError(f"--{options.action} takes no task; to name a session, use --session FILE")
    return options


def _restate(options: argparse.Namespace) -> list[str]:
    """The options that were given and that a resumed run would want again."""
    words = []
    for name in ("workspace", "chat", *DEFAULTS):
        given, option = getattr(options, name), f"--{name.replace('_', '-')}"
        if given is True:
            words.append(option)
        elif given is False:
            words.append(_opposite(option))
        elif given is not None:
            words += (
                word
                for item in (given if isinstance(given, list) else [given])
                for word in (option, str(item))
            )
    return words


def _opposite(option: str) -> str:
    return option.replace("--no-", "--") if option.startswith("--no-") else f"--no-{option[2:]}"


def wants_json(argv: Sequence[str]) -> bool:
    """Known even if the arguments do not parse, so that a usage error is reported as JSON too."""
    return "--json" in argv[: _end_of_options(argv)]


def _end_of_options(argv: Sequence[str]) -> int:
    return argv.index("--") if "--" in argv else len(argv)


def _at_most_one(names: list[str]) -> None:
    if len(names) > 1:  # guard: bad-usage
        raise UsageError(f"--{names[0]} cannot be used with --{names[1]}")


def _dest(name: str) -> str:
    return name.removeprefix("--").replace("-", "_")
