"""Where a later start of the agent takes code from. A run must not write there.

Such code would run outside the sandbox, with the key. There are two sorts of place:

- The *installation*: the interpreter, its environment and our own package.
- *Entrances*: names in a search path that would be picked up if a file had them. For example, a
  project that is installed editable beside the agent puts its `src` on the import path. The
  project's own modules are harmless there, but Python would run a `src/sitecustomize.py`.

The search paths are Python's, the shell's and the dynamic linker's. Only those of their folders
that a run can write to are considered, and usually there are none.
"""

import os
import site
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.machinery import all_suffixes

from mini_agent.workspace.paths import ancestors, fold, links_on_the_way, within, within_any

_START_UP_HOOKS = ("sitecustomize", "usercustomize", "apport_python_hook")
# A test holds this to what a run really imports, or tries to.
IMPORTED_NAMES = frozenset(
    (
        *("mini_agent", *_START_UP_HOOKS),
        *("anthropic", "anyio", "certifi", "distro", "docstring_parser", "h11", "httpcore2"),
        *("httpx2", "idna", "jiter", "sniffio", "truststore", "typing_extensions"),
        *("pydantic", "pydantic_core", "annotated_types", "typing_inspection"),
        *("dulwich", "pathspec", "platformdirs", "rapidfuzz", "re2", "urllib3"),
        *("PIL", "socksio"),
        *(
            "genai_prices",
            "jsonschema",
            "jsonschema_specifications",
            "referencing",
            "rpds",
            "attrs",
        ),
        *("rich", "markdown_it", "mdurl", "pygments", "prompt_toolkit", "wcwidth"),
        # These are optional, and are used if they are found.
        *("brotli", "brotlicffi", "zstandard", "backports", "h2", "socksio", "click", "trio"),
        *("aiohttp", "httpx_aiohttp", "hyperscan", "numpy", "attr", "email_validator", "org"),
        *("dissolve", "opentelemetry", "fqdn", "webcolors", "jsonpointer", "uri_template"),
        *("rfc3987", "rfc3987_syntax", "rfc3986_validator", "rfc3339_validator", "isoduration"),
    )
)
_PROGRAMS = ("mini-agent", "bwrap")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class OwnCode:
    """`writable` are the folders that a run can change, with the workspace first."""

    def __init__(self, writable: Sequence[str]) -> None:
        self._writable = writable
        # These are read now, because a program may change them, or its folder, later.
        self._import_path = list(map(os.path.abspath, sys.path))
        main = getattr(sys.modules["__main__"], "__spec__", None)
        if main and main.name == "mini_agent.__main__":
            self._import_path.insert(0, os.getcwd())
        self._program_path = list(map(os.path.abspath, os.get_exec_path()))
        libraries = os.environ.get("LD_LIBRARY_PATH")
        self._library_path = list(map(os.path.abspath, libraries.split(":"))) if libraries else []

    def holds(self, path: str) -> bool:
        if within_any(path, self.existing):
            return True
        # A package's metadata can name a plug-in for pydantic, which would then import it.
        is_metadata = path.lower().endswith("-info/entry_points.txt")
        if is_metadata and os.path.dirname(os.path.dirname(path)) in self.import_folders:
            return True
        entrances = self.entrances
        return any(
            fold(os.path.basename(step)) in entrances.get(os.path.dirname(step), ())
            for step in (path, *ancestors(path))
        )

    @cached_property
    def existing(self) -> list[str]:
        """The installation, and the entrances that are in use. A package is taken whole."""
        paths = list(self.installation)
        for folder, names in self.entrances.items():
            for name in names.intersection(names_in(folder)):
                path = folder if name.startswith("__init__.") else os.path.join(folder, name)
                paths.append(os.path.realpath(path))
        return paths

    @cached_property
    def import_folders(self) -> list[str]:
        return list(filter(self._is_open, map(os.path.realpath, self._import_path)))

    @cached_property
    def links(self) -> dict[str, str]:
        """The links that lead to our code, and that a command could point somewhere else."""
        ways = [os.path.abspath(sys.argv[0]), sys.executable, _PACKAGE]
        ways += [*self._import_path, *self._program_path, *self._library_path]
        links = {link: text for way in ways for link, text in links_on_the_way(way).items()}
        return {link: text for link, text in links.items() if self._is_open(link)}

    @cached_property
    def installation(self) -> list[str]:
        parts = [_PACKAGE, sys.executable, f"{sys.prefix}/pyvenv.cfg", os.path.dirname(os.__file__)]
        parts += [*site.getsitepackages(), site.getusersitepackages()]
        # A workspace can lie inside a prefix, as /usr/src/app does. Then only the parts count.
        wholes = map(os.path.realpath, (sys.prefix, sys.base_prefix, f"{sys.prefix}/bin"))
        parts += [whole for whole in wholes if not within(self._writable[0], whole)]
        return list(dict.fromkeys(map(os.path.realpath, parts)))

    @cached_property
    def entrances(self) -> dict[str, set[str]]:
        """The names to guard, by the real path of their folder."""
        entrances: defaultdict[str, set[str]] = defaultdict(set)
        for folder in filter(self._is_open, map(os.path.realpath, self._program_path)):
            entrances[folder].update(_PROGRAMS)
        for folder in filter(self._is_open, map(os.path.realpath, self._library_path)):
            entrances[folder].update(["glibc-hwcaps"], _system_libraries())
        for place, folder in enumerate(map(os.path.realpath, self._import_path)):
            if not self._is_open(folder):
                continue
            earlier = [e for e in self._import_path[:place] if within_any(e, self.installation)]
            names = (self._module_names() - _modules_in(earlier)).union(_START_UP_HOOKS)
            _add_modules(entrances, folder, names)
            # A folder with no `__init__` is imported too, but only if nothing else has its name.
            entrances[folder].update(names - _modules_in(self._import_path[place + 1 :]))
        return dict(entrances)

    def _is_open(self, path: str) -> bool:
        return within_any(path, self._writable) and not within_any(path, self.installation)

    def _module_names(self) -> set[str]:
        """A `.pth` file can load any installed module as Python starts, so those count too."""
        names = {*IMPORTED_NAMES, *sys.stdlib_module_names}
        installed = _modules_in(site.getsitepackages())
        names.update(installed.intersection(sys.modules))
        return names.difference(sys.builtin_module_names)


def names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _add_modules(entrances: defaultdict[str, set[str]], folder: str, names: Iterable[str]) -> None:
    suffixes = all_suffixes()
    for name in names:
        entrances[folder].update(name + suffix for suffix in suffixes)
        entrances[os.path.join(folder, name)].update(f"__init__{suffix}" for suffix in suffixes)
        # Bytecode is used only beside its source, and then it can stand in for it.
        if os.path.exists(f"{folder}/{name}.py"):
            bytecode = f"{name}.{sys.implementation.cache_tag}.pyc"
            entrances[os.path.join(folder, "__pycache__")].add(bytecode)


def _modules_in(folders: Iterable[str]) -> set[str]:
    endings = ("", *all_suffixes())
    parts = (name.partition(".") for folder in folders for name in names_in(folder))
    return {stem for stem, dot, rest in parts if dot + rest in endings}


def _system_libraries() -> set[str]:
    """The names of the shared libraries that lie beside those which this process has loaded."""
    folders = set()
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        folders = {os.path.dirname(line[line.find("/") :]) for line in maps if ".so" in line}
    return {name for folder in folders for name in names_in(folder) if ".so." in name}
