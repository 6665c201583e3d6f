"""The boundary, restated as mounts.

How the plan is made
--------------------
A plan gives some paths one kind of mount each: `read`, `write`, `private` (an empty scratch
folder) or `hidden` (a placeholder). The deepest mount above a file decides what a command may do
with it. The plan is built in this order, and a later step overrides an earlier one:

1. The whole host is `read`, so that toolchains work.
2. /tmp and /run are `private`, because the host's daemons keep their sockets there.
3. What a command needs from those folders comes back as `read`: toolchains on PATH, the
   workspace's repository, and exposed paths.
4. The workspace and the `--writable` folders are `write`.
5. Protected paths, every `.git`, and files too large for undo go back to `read`. This follows
   step 4, so that a `write` mount cannot lift a protection.
6. Secrets and sockets are `hidden`. This comes last, so that nothing uncovers them. The writable
   folders above a credential become mount points too, which keeps them from being renamed.

For example, with `--protect tests` in /app the plan holds `/` read, `/app` write, `/app/tests` and
`/app/.git` read, and `/app/.env` hidden. A command can then write `/app/a.py`, but not
`/app/tests/a.py`.

Steps 5 and 6 depend on what is on disk, so a new plan is made for each command.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from mini_agent.errors import SandboxError
from mini_agent.sandbox.finder import Finder, is_socket
from mini_agent.workspace.boundary import (
    Boundary,
    home_folders,
    is_env_name,
    is_git_name,
    may_be_secret,
    within,
)
from mini_agent.workspace.index import Index
from mini_agent.workspace.walk import walk

Kind = Literal["read", "write", "private", "hidden"]

# Scratch space, and where the host keeps its sockets.
PRIVATE_FOLDERS = ("/tmp", "/var/tmp", "/run", "/var/run")


class Mounts:
    def __init__(self, boundary: Boundary, writable: Sequence[str], network: bool) -> None:
        self._boundary = boundary
        # A mount inside the workspace would add nothing, and would keep its file from being moved.
        outside = [path for path in writable if not boundary.holds(path)]
        self._writable = [] if boundary.read_only else [boundary.root, *outside]
        indexes = [Index(path, dotfiles_only=True) for path in outside if os.path.isdir(path)]
        own = boundary.index or Index(boundary.root, boundary.own_folders, dotfiles_only=True)
        self._finders = [Finder(index) for index in (own, *indexes)]
        self._private = {os.path.realpath(p) for p in PRIVATE_FOLDERS if os.path.isdir(p)}
        self._needed = [*_toolchains(), boundary.repository]
        # `.git` is the workspace's to choose, so it must not bring just any folder into sight.
        self._needed += (path for path in boundary.git_folders if os.path.isfile(f"{path}/HEAD"))
        if network:
            self._needed.append(os.path.realpath("/etc/resolv.conf"))
        above = {str(folder) for folder in Path(boundary.root).parents}
        self._surroundings = sorted(above | home_folders())

    async def plan(self) -> dict[str, Kind]:
        boundary = self._boundary
        plan: dict[str, Kind] = {"/": "read"}
        plan |= dict.fromkeys(self._private, "private")  # guard: sandbox-sockets
        for path in (*self._needed, *boundary.exposed):
            if _kind_at(plan, path) == "private" and path not in plan and os.path.exists(path):
                plan[path] = "read"
        plan[boundary.root] = "read"
        plan |= dict.fromkeys(self._writable, "write")  # guard: sandbox-writes

        found = [path for finder in self._finders for path in await finder.special_paths()]
        git_folders = [path for path in found if is_git_name(os.path.basename(path))]
        self._protect(plan, boundary.protected)  # guard: sandbox-writes
        self._protect(plan, map(os.path.realpath, git_folders))  # guard: sandbox-writes
        self._protect(plan, boundary.unkept)  # guard: unkept-file
        for folder in self._surroundings:
            if _kind_at(plan, folder) != "private":
                listing = walk(folder, enter=lambda below: False)
                found += (entry.path for name, entry in listing if is_env_name(name))
        targets = (os.path.realpath(path) for path in found if self._is_secret(path))
        secrets = [
            path for path in targets if may_be_secret(path) and not within(boundary.root, path)
        ]
        self._hide(plan, boundary.hidden + secrets)  # guard: sandbox-secrets
        self._hide(plan, _host_sockets())  # guard: sandbox-sockets
        return plan

    def _is_secret(self, path: str) -> bool:
        if _is_env_path(path):
            return self._boundary.is_hidden(path)
        return not is_git_name(os.path.basename(path))

    def _protect(self, plan: dict[str, Kind], paths: Iterable[str]) -> None:
        for path in paths:
            for mounted, kind in plan.items():
                if kind == "write" and within(mounted, path):
                    plan[mounted] = "read"
            if _kind_at(plan, path) == "write" and os.path.exists(path):
                plan[path] = "read"

    def _hide(self, plan: dict[str, Kind], paths: Iterable[str]) -> None:
        boundary = self._boundary
        for path in sorted(paths):
            around = _kind_at(plan, path)
            is_out_of_sight = around in ("private", "hidden") and not within(boundary.root, path)
            if is_out_of_sight or boundary.is_exposed(path):
                continue
            if path in boundary.own_folders and around == "write":
                # Otherwise a command could create our settings, and with them its own rights.
                os.makedirs(path, mode=0o700, exist_ok=True)
            if not os.path.exists(path):
                continue
            hides_workspace = within(boundary.root, path) and not boundary.is_exposed(boundary.root)
            if hides_workspace:  # guard: hidden-workspace
                raise SandboxError(f"the workspace lies in {path}, which is hidden; see --expose")
            if path in boundary.hidden:
                # Mount points cannot be renamed, so the secret cannot be moved to another name.
                parents = [str(parent) for parent in Path(path).parents]
                plan |= {p: "write" for p in parents if _kind_at(plan, p) == "write"}
            for exposed in boundary.exposed:
                if within(exposed, path) and os.path.exists(exposed):
                    plan.setdefault(exposed, "write" if around == "write" else "read")
            plan[path] = "hidden"


def to_arguments(plan: dict[str, Kind]) -> list[str]:
    """Bubblewrap's options for `plan`. Sorting puts each folder before what is inside it."""
    arguments: list[str] = []
    sealing: list[str] = []
    for path, kind in sorted(plan.items()):
        if kind in ("read", "write"):
            arguments += ["--bind" if kind == "write" else "--ro-bind", path, path]
        elif os.path.isdir(path):
            arguments += ["--tmpfs", path]
            if kind == "hidden":
                sealing += ["--remount-ro", path]
        else:
            arguments += ["--ro-bind", _placeholder(path), path]
        if path == "/":
            arguments += ["--dev", "/dev", "--proc", "/proc"]
    return arguments + sealing


def _placeholder(path: str) -> str:
    """One that the hidden file's own program can parse."""
    suffix = Path(path).suffix if path.endswith((".json", ".xml")) else ""
    return str(Path(__file__).with_name(f"placeholder{suffix}"))


def search_path() -> str:
    """PATH, less the links in private folders that some version managers put on it."""
    private = tuple(f"{folder}/" for folder in PRIVATE_FOLDERS)
    return os.pathsep.join(
        os.path.realpath(e) if e.startswith(private) else e for e in os.get_exec_path()
    )


def _kind_at(plan: dict[str, Kind], path: str) -> Kind:
    while path not in plan:
        path = path.rpartition("/")[0] or "/"
    return plan[path]


def _is_env_path(path: str) -> bool:
    return is_env_name(os.path.basename(path))


def _toolchains() -> Iterator[str]:
    """What PATH names has to work even if it is installed in a private folder."""
    for entry in filter(os.path.isabs, os.get_exec_path()):
        folder = Path(os.path.realpath(entry))
        is_environment = any(
            os.path.exists(folder.parent / n) for n in ("pyvenv.cfg", "conda-meta")
        )
        yield str(folder.parent if is_environment else folder)


def _host_sockets() -> set[str]:
    """A read-only mount does not stop a connection, so every listening path is covered."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(b"/" + line.rstrip(b"\n").partition(b" /")[2]) for line in table}
        return {os.path.realpath(name) for name in names if is_socket(name) and may_be_secret(name)}
    return set()
