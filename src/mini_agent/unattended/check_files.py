"""Which files decide how a check runs.

The check is read as a shell would split it, without running anything. That gives two things:

- What it runs directly: a script, a Makefile, or a script in `package.json`.
- Its *text*: the command, and the text of all that. A runner whose name is in the text is taken to
  be in use, and then its files from the table in `runners.py` count too.

For example, `make test` brings in the Makefile. If that mentions pytest, it also brings in every
`conftest.py`, present or not, and the `[tool.pytest]` section of every `pyproject.toml`.

A script that is only mentioned in another may well be the code under test. So it counts only if it
names a runner itself.
"""

import hashlib
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from mini_agent.errors import ToolError
from mini_agent.unattended.runners import RUNNERS, Runner
from mini_agent.unattended.sections import sections_of
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.names import PACKAGE_FOLDERS
from mini_agent.workspace.paths import within
from mini_agent.workspace.textfile import read_start
from mini_agent.workspace.walk import Found, walk

NOT_THE_PROJECTS = (".git", ".tox", ".nox", *PACKAGE_FOLDERS)
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_LAUNCHERS = {
    "just": ("justfile", "Justfile", ".justfile"),
    "make": _MAKEFILES,
    "gmake": _MAKEFILES,
}
_RUNNERS_SCRIPTS = ("tox.ini", "tox.toml", "noxfile.py")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_SHELLS = ("sh", "bash", "dash", "zsh")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|node|tsx|ts-node|deno|ruby|perl|php|source|\.")
_RUNS_NO_FILE = ("-m", "-c", "-e", "-p", "-l", "--eval", "--check")
# These come before the real program, as do assignments, options and numbers.
_PREAMBLE = re.compile(
    r"env|exec|time|timeout|nice|nohup|command|xvfb-run|uv|poetry|pipenv|pdm|hatch|coverage|npx"
    r"|run|if|then|else|do|!|\{|\w+=.*|-.*|[\d.]+[smh]?",
    re.DOTALL,
)
_MAX_SCRIPTS = 200
_MAX_SHARED_BYTES = 32 * 1024 * 1024


class CheckFiles:
    """Paths start at `root`, the workspace."""

    def __init__(self, command: str, root: str) -> None:
        self._root = root
        self._folders = {""}
        self._scripts: set[str] = set()
        self._package_scripts: defaultdict[str, set[str]] = defaultdict(set)
        self._texts: list[str] = []
        self._read_command(command, "")
        runners = self._runners_in_use()
        self._own = self._pattern([name for runner in runners for name in runner.files])
        self._shared = [
            (self._pattern([name]), sections)
            for runner in runners
            for name, sections in runner.sections.items()
        ]
        self._any = self._pattern([name for r in runners for name in (*r.files, *r.sections)])
        self._is_idle = not (runners or self._scripts or self._package_scripts)

    def holds_whole(self, path: str) -> bool:
        return path in self._scripts or self._matches(self._own, path)

    def existing(self) -> Iterator[Found]:
        """Each file that counts, as a whole or in part. A link to a folder may lead to more."""
        if not self._is_idle:
            found = walk(
                self._root, enter=lambda folder: os.path.basename(folder) not in NOT_THE_PROJECTS
            )
            for path, entry in found:
                is_plain_folder = entry.is_dir(follow_symlinks=False)
                is_package_link = entry.is_symlink() and self.holds_whole(f"{path}/__init__.py")
                if is_package_link or (not is_plain_folder and self.covers(path)):
                    yield (f"{path}/__init__.py" if is_package_link else path), entry

    def digest_of_sections(self, path: str) -> str:
        """Nothing if the file has none of the sections that count."""
        text = ""
        with suppress(OSError, ToolError), open_regular(os.path.realpath(self._full(path))) as file:
            text = file.read(_MAX_SHARED_BYTES).decode("utf-8-sig", "replace")
            if file.read(1):
                return f"larger than {_MAX_SHARED_BYTES}"
        parts = sections_of(path, text, self._sections_in(path))
        return hashlib.sha256(parts.encode()).hexdigest() if parts else ""

    def _full(self, path: str) -> str:
        return os.path.join(self._root, path)

    def _sections_in(self, path: str) -> list[str]:
        wanted = sorted(self._package_scripts.get(path, ()))
        for pattern, sections in self._shared:
            wanted += sections if self._matches(pattern, path) else ()
        return wanted

    def covers(self, path: str) -> bool:
        """Whether the file counts, as a whole or in part."""
        is_run = path in self._scripts or path in self._package_scripts
        return is_run or self._matches(self._any, path)

    def _matches(self, pattern: re.Pattern[str], path: str) -> bool:
        return bool(pattern.search(f"/{path}")) and set(path.split("/")).isdisjoint(
            NOT_THE_PROJECTS
        )

    def _pattern(self, names: list[str]) -> re.Pattern[str]:
        folders = "|".join(re.escape(os.path.join("/", folder, "")) for folder in self._folders)
        parts = ["(?!)"]  # This matches nothing, for when there are no names.
        for name in names:
            start = f"^({folders})" if name.startswith("./") else "/"
            parts.append(start + re.escape(name.removeprefix("./")).replace(r"\*", "[^/]*") + "$")
        return re.compile("|".join(parts))

    def _runners_in_use(self) -> list[Runner]:
        # tox and nox run other runners in their turn.
        if re.search(r"\b[tn]ox\b", "\n".join(self._texts)):
            for folder in self._folders:
                names = (*_RUNNERS_SCRIPTS, "pyproject.toml", "setup.cfg")
                self._texts += (self._text_of(os.path.join(folder, name)) for name in names)
        return list(_runners_in("\n".join(self._texts)))

    def _read_command(self, command: str, folder: str) -> None:
        self._texts.append(command)
        for words in _simple_commands(command):
            while len(words) > 1 and _PREAMBLE.fullmatch(words[0]):
                words = words[1:]
            if words[0] == "cd" and words[1:]:
                folder = self._enter(folder, words[-1])
            else:
                self._read_program(words, folder)

    def _read_program(self, words: list[str], folder: str) -> None:
        program = os.path.basename(words[0])
        operands = [word for word in words[1:] if not word.startswith("-")]
        if program in _LAUNCHERS:
            self._read_launcher(program, words, folder)
        elif program in _PACKAGE_MANAGERS:
            named = _value_of(words, "--prefix", "-C", "--dir", "--cwd")
            self._read_package_scripts(operands, self._enter(folder, named or "."))
        elif program in _SHELLS and any(re.fullmatch(r"-[a-z]*c", word) for word in words):
            self._read_command(" ".join(operands), folder)
        elif program in _SHELLS or _INTERPRETER.fullmatch(program):
            options = takewhile(lambda word: word.startswith("-"), words[1:])
            runs_no_file = ("-n",) if program in _SHELLS else _RUNS_NO_FILE
            if set(options).isdisjoint(runs_no_file):
                files = (self._file(folder, word) for word in operands)
                self._add_script(next(filter(None, files), None))
        elif "/" in words[0] or words[0].endswith(".py"):
            self._add_script(self._file(folder, words[0]))
        if next(_runners_in(" ".join(words)), None):
            self._add_script(self._file(folder, _value_of(words, "-c", "--config", "--noxfile")))

    def _read_launcher(self, program: str, words: list[str], folder: str) -> None:
        folder = self._enter(folder, _value_of(words, "-C", "--directory") or ".")
        named = _value_of(words, "-f", "--file", "--makefile", "--justfile")
        names = [named] if named else _LAUNCHERS[program]
        present = [path for name in names if (path := self._file(folder, name))]
        for path in present:
            self._add_script(path)
            for line in re.findall(r"(?m)^\s*[-s]?include\s+(.*)", self._text_of(path)):
                # The compiler writes a `.d` file, and so the check itself changes it.
                included = (word for word in line.split() if not word.endswith(".d"))
                for word in included:
                    self._add_script(self._file(folder, word))
        # An absent name that comes earlier would take over.
        if present and not named:
            self._scripts.update(os.path.join(folder, name) for name in names)

    def _read_package_scripts(self, operands: list[str], folder: str) -> None:
        manifest = os.path.join(folder, "package.json")
        scripts = {}
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            scripts = dict(json.loads(self._text_of(manifest))["scripts"])
        asked = ["test" if word in ("t", "tst") else word for word in operands]
        for name in [name for name in asked if name in scripts][:1]:
            for step in (f"pre{name}", name, f"post{name}"):
                if f"scripts.{step}" not in self._package_scripts[manifest]:
                    self._package_scripts[manifest].add(f"scripts.{step}")
                    self._read_command(str(scripts.get(step, "")), folder)

    def _add_script(self, path: str | None) -> None:
        text = self._text_of(path) if path else ""
        if not path or not text or path in self._scripts or len(self._scripts) > _MAX_SCRIPTS:
            return
        self._scripts.add(path)
        self._texts.append(text)
        for word in re.findall(r"[\w./-]+\.(?:sh|bash|mk)\b", text):
            for folder in (os.path.dirname(path), *self._folders):
                inner = self._file(folder, word.lstrip("/"))
                if inner and next(_runners_in(self._text_of(inner)), None):
                    self._add_script(inner)
        for name in re.findall(r"\b(?:npm|pnpm|yarn|bun) +(?:run +)?([\w:.-]+)", text):
            self._read_package_scripts([name], "")
        if re.search(r"(?m)^\s*(exec )?make\b", text):
            self._read_launcher("make", [], "")

    def _enter(self, folder: str, name: str) -> str:
        real = os.path.realpath(os.path.join(self._root, folder, name))
        if not within(real, self._root):
            return folder
        folder = real[len(self._root) :].lstrip("/")
        self._folders.add(folder)
        return folder

    def _file(self, folder: str, name: str | None) -> str | None:
        """A file of the project's own. A runner's program in an environment is none."""
        full = os.path.normpath(os.path.join(self._root, folder, name or ""))
        is_installed = os.path.exists(f"{os.path.dirname(os.path.dirname(full))}/pyvenv.cfg")
        if not within(full, self._root) or not os.path.isfile(full) or is_installed:
            return None
        path = full[len(self._root) :].lstrip("/")
        return path if set(path.split("/")).isdisjoint(NOT_THE_PROJECTS) else None

    def _text_of(self, path: str) -> str:
        """Nothing for a binary file, which the check may well build anew each time."""
        return read_start(os.path.realpath(os.path.join(self._root, path)))


def _runners_in(text: str) -> Iterator[Runner]:
    return (each for each in RUNNERS if re.search(rf"(?i)(?<![a-z])({each.words})\b", text))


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


def _value_of(words: list[str], *switches: str) -> str | None:
    for word, following in zip(words, [*words[1:], None], strict=False):
        switch, has_value, value = word.partition("=")
        if switch in switches:
            return value if has_value else following
    return None
