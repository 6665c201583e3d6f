"""What commands see of the host besides the project: the system, toolchains and caches.

A toolchain is found in one of three ways. It lies in a well-known place in the home folder. Or
PATH or a variable such as JAVA_HOME names it. Or a link in a folder on PATH leads to it.

A program often needs more than its own folder, so `bin` brings its parent along if that looks like
an installation. A wide folder, such as the home folder, is never taken.

A run can change the links in its workspace, and so choose where they lead. Those are followed only
to a Python environment or interpreter.
"""

import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from glob import glob

from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.home import (
    chosen_home,
    home_folders,
    moved_folders,
    named_homes,
    places_of,
)
from mini_agent.workspace.names import is_env_name, looks_secret
from mini_agent.workspace.paths import KERNEL_FOLDERS, links_on_the_way, within, within_any
from mini_agent.workspace.runner import CERTIFICATE_VARIABLES
from mini_agent.workspace.textfile import read_start
from mini_agent.workspace.walk import walk

TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
_SYSTEM = (
    *("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/sys"),
    *("/var/lib/gems", "/var/lib/texmf", "/var/lib/ca-certificates"),
    *("/nix", "/gnu", "/snap", "/home/linuxbrew/.linuxbrew"),
)
_IN_HOME = (
    *(".pyenv", ".virtualenvs", ".conda/envs", ".local/lib", ".local/share/virtualenvs"),
    *(".local/share/uv/python", ".local/share/pypoetry"),
    *(".nvm", ".fnm", ".local/share/fnm", ".volta", ".cargo/bin", ".rustup", "go/bin"),
    *(".asdf", ".tool-versions", ".local/share/mise", ".rbenv", ".rvm", ".sdkman", ".jdks"),
    *(".ghcup", ".opam", ".cache/ms-playwright"),
)
# The first group's tools also work on a cache that they can only read.
READABLE_CACHES = (
    *(".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository", ".m2/wrapper"),
    *(".cache/pypoetry/virtualenvs", ".cache/node/corepack", ".nuget/packages"),
    ".local/share/uv/tools",
)
OTHER_CACHES = (
    *(".npm/_cacache", ".local/share/pnpm", ".cache/pnpm", ".cache/yarn", ".yarn/berry"),
    *(".bun/install/cache", ".cache/pip", ".cache/uv", ".cache/pypoetry/artifacts"),
    *(".cache/pypoetry/cache", ".cache/go-build", ".cache/ccache", ".cache/coursier"),
    *(".gradle/caches", ".gradle/wrapper", ".gradle/jdks", ".ivy2/cache"),
)
_JAVAS = (".m2", ".gradle", ".ivy2")
"""Java looks in the account's home folder, whatever HOME says. Other projects do not need it."""
_JAVA_BUILDS = ("pom.xml", "*.gradle*", "*.sbt", "*/pom.xml", "*/*.gradle*")
_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", *CERTIFICATE_VARIABLES)
_LIST_VARIABLES = ("LD_LIBRARY_PATH", "PKG_CONFIG_PATH")
_SHARED_BY_TOOLS = (".local", ".local/share", ".config", ".cache", "go", ".cargo", ".gradle")


class Toolchains:
    """`programs` are more files to treat as if they were on PATH.

    `shown` has real paths to mount read-only, and `links` the links on the way to them.
    `secrets` lie in what is shown, and have to be covered.
    """

    def __init__(self, boundary: Boundary, programs: Iterable[str] = ()) -> None:
        self.shown: list[str] = []
        self.links: dict[str, str] = {}
        self.secrets: list[str] = []
        self._well_known = places_of(_IN_HOME)
        self._searched: set[str] = set()
        self._boundary = boundary
        self._narrower = [os.path.dirname(boundary.root), *home_folders(), *TEMPORARY_FOLDERS]
        self._narrower += map(os.path.realpath, places_of(_SHARED_BY_TOOLS))
        for path in (
            *_SYSTEM,
            *places_of(_IN_HOME, in_every_home=False),
            sys.prefix,
            sys.base_prefix,
        ):
            self._show(path)
        self.secrets += _private_files_in_etc()  # guard: sandbox-view
        for variable in _VARIABLES:
            self._show_named(os.environ.get(variable, ""))
        for variable in _LIST_VARIABLES:
            for folder in os.environ.get(variable, "").split(os.pathsep):
                self._show_named(folder)
        for folder in dict.fromkeys(os.get_exec_path()):
            self._show_programs_in(folder)
        for program in (sys.executable, *programs):
            self._show_program(program)
        for _, entry in walk(boundary.root, enter=lambda folder: False):
            if not entry.is_file(follow_symlinks=False):
                self._show_environment(entry.path)
        uses_java = any(glob(build, root_dir=boundary.root) for build in _JAVA_BUILDS)
        self.caches = {
            self.follow(place): name in READABLE_CACHES
            for name in (*READABLE_CACHES, *OTHER_CACHES)
            for place in places_of([name], in_every_home=uses_java and name.startswith(_JAVAS))
            if os.path.isdir(place) and not self._is_too_wide(os.path.realpath(place))
        }
        """Each cache, and whether it is of any use when it cannot be written."""
        homes = named_homes() if uses_java else {chosen_home()}
        self.homes = [self.follow(place) for place in (*homes, *moved_folders().values()) if place]
        """Where tools expect to write: the home folder, and what variables have moved out of it."""

    def follow(self, path: str) -> str:
        """The real path. Commands will be able to reach it by `path` too."""
        self.links |= links_on_the_way(path)
        return os.path.realpath(path)

    def _show(self, path: str) -> None:
        if not os.path.exists(path):
            return
        real = self.follow(path)
        if within_any(real, self.shown) or self._boundary.holds(real):
            return
        if path in _SYSTEM or not self._is_too_wide(real):  # guard: sandbox-view
            self.shown.append(real)
            listing = walk(real, enter=lambda folder: False)
            self.secrets += (entry.path for _, entry in listing if _is_stray_secret(entry))

    def _show_named(self, path: str) -> None:
        if not os.path.isabs(path):
            return
        if not self._boundary.can_redirect(path):
            self._show(path)
        self._show_environment(path)

    def _show_programs_in(self, folder: str) -> None:
        if not os.path.isabs(folder) or not os.path.isdir(folder):
            return
        if self._boundary.can_redirect(folder):  # guard: sandbox-view
            self._show_environment(os.path.dirname(folder))
            return
        real = self.follow(folder)
        self._show(self._installation_around(real) or real)
        self._show_environment(os.path.dirname(real))
        if real in self._searched or not within_any(real, self.shown):
            return
        self._searched.add(real)
        for _, entry in walk(real, enter=lambda folder: False):
            if entry.is_symlink() and _may_lead_away(entry.path):
                self._show_program(entry.path)

    def _show_program(self, path: str) -> None:
        real = os.path.realpath(path)
        is_program = os.path.isfile(real) and os.access(real, os.X_OK)
        if not is_program or self._boundary.can_redirect(path):  # guard: sandbox-view
            return
        self.follow(path)
        # An environment's `python` is a link out of it, so both ends may be installations.
        for folder in dict.fromkeys(map(os.path.dirname, (path, real))):
            if installation := self._installation_around(os.path.realpath(folder)):
                self._show(installation)
                self._show_environment(installation)
        self._show(real)

    def _show_environment(self, folder: str) -> None:
        """A Python environment and its interpreter, if that is what `folder` is."""
        settings = read_start(f"{folder}/pyvenv.cfg")
        if not settings:
            return
        self._show(folder)
        programs = [f"{folder}/bin/python"]
        programs += (
            f"{home}/python3" for home in re.findall(r"(?m)^home *= *(/[^\0\n]*)", settings)
        )
        for program in programs:
            prefix = os.path.dirname(os.path.dirname(os.path.realpath(program)))
            if not glob("lib*/python3*/os.py", root_dir=prefix):  # guard: sandbox-view
                continue
            self.follow(program)
            self._show(prefix)

    def _installation_around(self, folder: str) -> str | None:
        above, _, name = folder.rpartition("/")
        for known in self._well_known:
            if within(folder, known):
                return known
        if "/node_modules/" in folder:
            return folder[: folder.index("/node_modules/")] + "/node_modules"
        if not above or self._is_too_wide(above):
            return None

        def has(*names: str) -> bool:
            return any(os.path.exists(f"{above}/{name}") for name in names)

        has_libraries = name in ("bin", "sbin") and has("lib", "libexec", "pkg")
        is_installation = has("pyvenv.cfg", "conda-meta") or (has_libraries and not has(".git"))
        return above if is_installation else None

    def _is_too_wide(self, folder: str) -> bool:
        return folder in KERNEL_FOLDERS or any(within(path, folder) for path in self._narrower)


def _may_lead_away(link: str) -> bool:
    """Most links in /usr/bin stay in the system. It would take long to follow them all."""
    text = os.readlink(link)
    if text.startswith("/etc/alternatives/") and os.path.islink(text):
        text = os.readlink(text)
    is_systems = link.startswith(("/usr/bin/", "/usr/sbin/"))
    return not is_systems or text.startswith(("/opt/", "/home/", "/var/", "/srv/", "../../"))


def _is_stray_secret(entry: os.DirEntry[str]) -> bool:
    is_named_so = is_env_name(entry.name) or looks_secret(entry.path)
    return is_named_so and entry.is_file(follow_symlinks=False)


def _private_files_in_etc() -> list[str]:
    """What commands could read, but other users cannot. For root, that has the password hashes."""
    private = []
    user, groups = os.getuid(), {os.getgid(), *os.getgroups()}

    def is_public(name: str) -> bool:
        with suppress(OSError):
            path = f"/etc/{name}"
            status = os.lstat(path)
            if status.st_mode & stat.S_IROTH:
                return True
            is_groups = status.st_gid in groups and status.st_mode & stat.S_IRGRP
            is_empty = not (os.listdir(path) if stat.S_ISDIR(status.st_mode) else status.st_size)
            if not is_empty and (status.st_uid == user or is_groups):
                private.append(path)
        return False

    for name, entry in walk("/etc", enter=is_public):
        if entry.is_file(follow_symlinks=False):
            is_public(name)
    return private
