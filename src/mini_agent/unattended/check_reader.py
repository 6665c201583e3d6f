"""Following a check to the scripts that it runs, without running anything.

The command is split as a shell would split it. A script, a Makefile or a script in `package.json`
that it runs is noted, and its lines are then read in the same way.

A script that only another script runs may well be the code under test. So it is noted only if it
mentions a test runner, or has a name like `run_tests.py`.
"""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import filter as matching
from itertools import takewhile

from mini_agent.unattended.runners import runners_in
from mini_agent.workspace.paths import within
from mini_agent.workspace.textfile import read_start

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_RECIPES_OF = {"make": _MAKEFILES, "gmake": _MAKEFILES, "just": ("justfile", "Justfile")}
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_SCRIPT_CHAINS = ("run-s", "run-p", "npm-run-all")
_SHELLS = ("sh", "bash", "dash", "zsh", "source", ".")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|node|tsx|ts-node|deno|ruby|perl|php")
_RUNS_NO_FILE = ("-c", "-e", "-p", "-l", "--eval", "--check")
# These come before the real program, as do assignments, options and numbers.
_PREAMBLE = re.compile(
    r"env|exec|time|timeout|nice|nohup|command|xvfb-run|uv|poetry|pipenv|pdm|hatch|coverage|npx"
    r"|cross-env|run|if|then|else|do|!|\{|\w+=.*|-.*|[\d.]+[smh]?",
    re.DOTALL,
)
_TESTLIKE_NAME = re.compile(r"(?i)(?<![a-z])(run)?(tests?|checks?|specs?|ci|verify)(?![a-z])")
_MAX_SCRIPTS = 200


class CheckReader:
    """Paths start at `root`. `is_source` says whether a file is one that people edit.

    `folders` are where the check runs. `text` is the command, and all that it was followed to.
    """

    def __init__(self, command: str, root: str, is_source: Callable[[str], bool]) -> None:
        self._root = root
        self._is_source = is_source
        self._followed: set[str] = set()
        self.folders = {""}
        self.scripts: set[str] = set()
        self.package_scripts: defaultdict[str, set[str]] = defaultdict(set)
        self.text = ""
        self._read_command(command, "", is_direct=True)

    def file(self, folder: str, name: str) -> str | None:
        """The workspace's path for `name`, if that is a file in it."""
        full = os.path.normpath(os.path.join(self._root, folder, name))
        if within(full, self._root) and os.path.isfile(full):
            return full[len(self._root) :].lstrip("/")
        return None

    def text_of(self, path: str) -> str:
        """Nothing for a binary file, which the check may well build anew each time."""
        return read_start(os.path.realpath(os.path.join(self._root, path)))

    def _read_command(self, command: str, folder: str, *, is_direct: bool) -> str:
        """Returns the folder that the command ends in."""
        if is_direct:
            self.text += f"\n{command}"
        for words in map(_without_preamble, _simple_commands(command)):
            if words[0] == "cd":
                folder = self._enter(folder, words[-1])
            else:
                self._read_program(words, folder, is_direct)
        return folder

    def _read_program(self, words: list[str], folder: str, is_direct: bool) -> None:
        program = os.path.basename(words[0])
        operands = [word for word in words[1:] if not word.startswith("-")]
        inline = _value_of(words, r"-[a-z]*c") if program in _SHELLS else ""
        if program in _RECIPES_OF:
            self._read_recipes(program, words, folder)
        elif program in _PACKAGE_MANAGERS:
            folder = self._enter(folder, _value_of(words, "--prefix|-C|--dir|--cwd"))
            names = ["test" if word in ("t", "tst") else word for word in operands]
            self._read_package_scripts(names, folder)
        elif program in _SCRIPT_CHAINS:
            self._read_package_scripts(operands, folder)
        elif inline:
            self._read_command(inline, folder, is_direct=is_direct)
        elif program in _SHELLS or _INTERPRETER.fullmatch(program):
            self._read_script(_files_run_by(program, words[1:]), folder, is_direct)
        elif "/" in words[0] or words[0].endswith(".py"):
            self._read_script(words[:1], folder, is_direct)
        if runners_in(" ".join(words)):
            self._note(self.file(folder, _value_of(words, "-c|--config|--noxfile")))

    def _read_script(self, names: list[str], folder: str, is_direct: bool) -> None:
        # A script often finds another by way of a variable, such as "$HERE/other.sh".
        plain = [re.sub(r"^.*[$)][^/]*/", "", name) for name in names]
        places = [folder]
        if not is_direct:
            places += ["", *sorted(set(map(os.path.dirname, self._followed)))]
        found = (self.file(place, name) for name in plain for place in places)
        path = next(filter(None, found), None)
        if path is None:
            return
        text = self.text_of(path)
        counts = is_direct or runners_in(text) or _TESTLIKE_NAME.search(os.path.basename(path))
        is_shell = path.endswith((".sh", ".bash")) or re.match(r"#!.*sh\b", text) or "." not in path
        if counts and self._note(path) and is_shell:
            for line in _lines_of(text):
                folder = self._read_command(line, folder, is_direct=False)

    def _read_recipes(self, program: str, words: list[str], folder: str) -> None:
        folder = self._enter(folder, _value_of(words, "-C|--directory"))
        named = _value_of(words, "-f|--file|--makefile|--justfile")
        names = [named] if named else _RECIPES_OF[program]
        pending = [path for name in names if (path := self.file(folder, name))]
        # With none there yet, the check may be about to generate it.
        usual_names = (
            [os.path.join(folder, name) for name in names] if pending and not named else []
        )
        for path in filter(self._note, pending):
            for line in _lines_of(self.text_of(path)):
                if included := re.match(r"\s*[-s]?include\s+(.*)", line):
                    # The compiler writes a `.d` file, and so the check itself changes it.
                    more = (name for name in included[1].split() if not name.endswith(".d"))
                    pending += filter(None, (self.file(folder, name) for name in more))
                else:
                    self._read_command(_as_shell(line), folder, is_direct=False)
        # An absent name that comes earlier would take over.
        self.scripts.update(filter(self._is_source, usual_names))

    def _read_package_scripts(self, patterns: list[str], folder: str) -> None:
        manifest = os.path.join(folder, "package.json")
        scripts = {}
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            scripts = dict(json.loads(self.text_of(manifest))["scripts"])
        for name in (name for pattern in patterns for name in matching(scripts, pattern)):
            for step in (f"pre{name}", name, f"post{name}"):
                if f"scripts.{step}" not in self.package_scripts[manifest]:
                    self.package_scripts[manifest].add(f"scripts.{step}")
                    self._read_command(str(scripts.get(step, "")), folder, is_direct=True)

    def _note(self, path: str | None) -> bool:
        """Returns whether `path` is new, and is to be followed."""
        if not path or path in self._followed or len(self._followed) > _MAX_SCRIPTS:
            return False
        self._followed.add(path)
        text = self.text_of(path)
        self.text += f"\n{text}"
        if text and self._is_source(path):
            self.scripts.add(path)
        return True

    def _enter(self, folder: str, name: str) -> str:
        real = os.path.realpath(os.path.join(self._root, folder, name))
        if not within(real, self._root) or not os.path.isdir(real):
            return folder
        folder = real[len(self._root) :].lstrip("/")
        self.folders.add(folder)
        return folder


def _simple_commands(command: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars="();|&\n")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    words: list[str] = []
    with suppress(ValueError):
        for word in lexer:
            if word.strip("();|&\n"):
                words.append(word)
            elif words:
                yield words
                words = []
    if words:
        yield words


def _without_preamble(words: list[str]) -> list[str]:
    """A plain word after an option is taken for its value, as KILL is in `timeout -s KILL`."""
    follows_option = False
    for place, word in enumerate(words):
        is_known = word in (*_RECIPES_OF, *_PACKAGE_MANAGERS, *_SHELLS) or runners_in(word)
        is_program = is_known or "/" in word or "." in word or _INTERPRETER.fullmatch(word)
        if not _PREAMBLE.fullmatch(word) and (is_program or not follows_option):
            return words[place:]
        follows_option = word.startswith("-")
    return words


def _files_run_by(program: str, arguments: list[str]) -> list[str]:
    """The first of these that exists is the script."""
    options = set(takewhile(lambda word: word.startswith("-"), arguments))
    operands = [word for word in arguments if not word.startswith("-")]
    if program in _SHELLS:
        return [] if "-n" in options else operands
    if "-m" in options:
        modules = [word.replace(".", "/") for word in operands[:1]]
        return [module + ending for module in modules for ending in (".py", "/__main__.py")]
    return operands if options.isdisjoint(_RUNS_NO_FILE) else []


def _lines_of(script: str) -> list[str]:
    return script.replace("\\\n", " ").split("\n")


def _as_shell(recipe: str) -> str:
    """A variable such as $(MAKE) or $(PYTHON) usually stands for the program of its name."""
    return re.sub(r"\$[({](\w+)[)}]", lambda found: found[1].lower(), recipe).lstrip("\t @+-")


def _value_of(words: list[str], switch: str) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, has_value, value = word.partition("=")
        if re.fullmatch(switch, name):
            return value if has_value else following
    return ""
