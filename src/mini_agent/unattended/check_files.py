"""Which files decide how a check runs.

They are the scripts that `CheckReader` finds, and the files of each runner that those mention, as
the table in `runners.py` has them. For example, `make test` brings in the Makefile. If that
mentions pytest, it also brings in every `conftest.py`, present or not, and the `[tool.pytest]`
section of every `pyproject.toml`.

What is installed or built does not count, since honest work changes it.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from mini_agent.errors import ToolError
from mini_agent.unattended.check_reader import CheckReader
from mini_agent.unattended.runners import Runner, runners_in
from mini_agent.unattended.sections import sections_of
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.disk import open_regular, parents
from mini_agent.workspace.ignore import IgnoreRules
from mini_agent.workspace.names import PACKAGE_FOLDERS
from mini_agent.workspace.walk import Found, walk

_INSTALLED = (".git", ".tox", ".nox", *PACKAGE_FOLDERS)
_BUILT = ("build", "dist", "target", "out")
_MODULE_ENDINGS = ("", ".js", ".ts", ".mjs", ".cjs", ".jsx", ".tsx")
_MAX_SHARED_BYTES = 32 * 1024 * 1024


class CheckFiles:
    """Paths start at the workspace."""

    def __init__(self, command: str, boundary: Boundary) -> None:
        self.command = command
        self._root = boundary.root
        self._rules = IgnoreRules(boundary)
        self._reader = CheckReader(command, self._root, self._is_source)
        text = self._reader.text
        for runner in runners_in(text):
            if runner.runs_others:
                text += "\n".join(["", *(settings for _, settings in self._settings_of(runner))])
        runners = runners_in(text)
        self._scripts = self._reader.scripts.union(*map(self._loaded_by, runners))
        self._own = self._pattern(name for runner in runners for name in runner.files)
        self._shared = [
            (self._pattern([name]), sections)
            for runner in runners
            for name, sections in runner.sections.items()
        ]
        self._any = self._pattern(name for r in runners for name in (*r.files, *r.sections))
        self._is_idle = not (runners or self._scripts or self._reader.package_scripts)

    def holds_whole(self, path: str) -> bool:
        return path in self._scripts or self._matches(self._own, path)

    def covers(self, path: str) -> bool:
        """Whether the file counts, as a whole or in part."""
        is_run = path in self._scripts or path in self._reader.package_scripts
        return is_run or self._matches(self._any, path)

    def existing(self) -> Iterator[Found]:
        """Each file that counts. A link can stand for a whole package."""
        if self._is_idle:
            return
        for path, entry in walk(self._root, enter=self._holds_source):
            if entry.is_symlink() and self.holds_whole(f"{path}/__init__.py"):
                yield f"{path}/__init__.py", entry
            elif not entry.is_dir(follow_symlinks=False) and self.covers(path):
                yield path, entry

    def digest_of_sections(self, path: str) -> str:
        """Nothing if the file has none of the sections that count."""
        wanted = sorted(self._reader.package_scripts.get(path, ()))
        for pattern, sections in self._shared:
            wanted += sections if self._matches(pattern, path) else ()
        text = ""
        real = os.path.realpath(os.path.join(self._root, path))
        with suppress(OSError, ToolError), open_regular(real) as file:
            text = file.read(_MAX_SHARED_BYTES).decode("utf-8-sig", "replace")
            if file.read(1):
                return "too large to read"
        parts = sections_of(path, text, wanted)
        return hashlib.sha256(parts.encode()).hexdigest() if parts else ""

    def _settings_of(self, runner: Runner) -> Iterator[tuple[str, str]]:
        """The folder and the text of each of the runner's files that is near where it starts."""
        pattern = self._pattern([*runner.files, *runner.sections])
        for folder in sorted(self._reader.folders):
            near = (os.path.join(folder, "tests"), os.path.join(folder, "test"))
            for path, _ in walk(self._root, folder, enter=near.__contains__):
                if self._matches(pattern, path):
                    yield folder, self._reader.text_of(path)

    def _loaded_by(self, runner: Runner) -> set[str]:
        paths: set[str] = set()
        listing = rf"(?:{runner.loads})[\"']?\s*[:=]\s*([\[(][^\])]*|.*)"
        for folder, text in self._settings_of(runner) if runner.loads else ():
            for name in re.findall(r"[\"']([^\"'\n]+)[\"']", " ".join(re.findall(listing, text))):
                names = [name.removeprefix("<rootDir>/") + ending for ending in _MODULE_ENDINGS]
                names += (f"{top}{name.replace('.', '/')}.py" for top in ("", "src/"))
                paths.update(filter(None, (self._reader.file(folder, each) for each in names)))
        return set(filter(self._is_source, paths))

    def _pattern(self, names: Iterable[str]) -> re.Pattern[str]:
        folders = "|".join(re.escape(os.path.join("/", f, "")) for f in self._reader.folders)
        parts = ["(?!)"]  # This matches nothing, for when there are no names.
        for name in names:
            start = f"^({folders})" if name.startswith("./") else "/"
            parts.append(start + re.escape(name.removeprefix("./")).replace(r"\*", "[^/]*") + "$")
        return re.compile("|".join(parts))

    def _matches(self, pattern: re.Pattern[str], path: str) -> bool:
        return bool(pattern.search(f"/{path}")) and all(map(self._holds_source, parents(path)))

    def _is_source(self, path: str) -> bool:
        """An environment's `bin/pytest` is rewritten whenever pytest is installed again."""
        environment = os.path.join(self._root, os.path.dirname(os.path.dirname(path)))
        is_installed = "/bin/" in path and os.path.exists(f"{environment}/pyvenv.cfg")
        return not is_installed and all(map(self._holds_source, parents(path)))

    def _holds_source(self, folder: str) -> bool:
        name = os.path.basename(folder)
        is_built = name in _BUILT and self._rules.ignores(folder, is_folder=True)
        return name not in _INSTALLED and not is_built
