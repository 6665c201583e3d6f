"""The boundary, restated as mounts.

How the plan is made
--------------------
A plan gives some paths one kind of mount each, and the deepest mount above a file decides what a
command may do with it. The plan is built in this order, and a later step overrides an earlier one:

1. The root is `blank`: nothing of the host is there unless a later step brings it.
2. /tmp and the home folder are `scratch`: empty, writable, and gone after the run.
3. The system, the toolchains and the workspace's repository are `read`.
4. The user's caches are `cache`: they can be read and written, but the writes go to scratch space.
5. What the user has named comes next. `--expose` is `read`. The workspace and `--writable` are
   `write`.
6. Protected paths, the agent's own code, files too large for undo and files that are shared with
   other folders go back to `read`. This follows step 5, so that a `write` mount cannot lift that.
7. Each of the user's repositories gets a `private` copy in place of its git folder.
8. Secrets and sockets are `hidden`. This comes last, so that nothing uncovers them.

For example, with `--protect tests` in /app the plan holds `/usr` read, `/app` write, `/app/tests`
read, `/app/.git` private and `/app/.env` hidden. A command can then write `/app/a.py`, but not
`/app/tests/a.py`.

A mount moves with the folder around it, so `mv /app/pkg /app/old` would free the name
`/app/pkg/tests`. Where a path is guarded by its name, the folders above it are therefore *pinned*,
and cannot be renamed.

Steps 6 to 8 depend on what is on disk, so a new plan is made for each command.
"""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from glob import glob
from typing import Literal

from mini_agent.errors import SandboxError
from mini_agent.sandbox.toolchains import TEMPORARY_FOLDERS, Toolchains
from mini_agent.workspace.boundary import Boundary
from mini_agent.workspace.home import home_folders
from mini_agent.workspace.names import is_public
from mini_agent.workspace.paths import ancestors, within, within_any

Kind = Literal["blank", "scratch", "read", "cache", "write", "private", "hidden"]
IN_SIGHT = ("read", "write")
OWN_FOLDER = "/run/mini-agent"
"""Where commands find the files that we give them."""


@dataclass
class Plan:
    """`sources` has the host's path for each mount that does not show its own path."""

    kinds: dict[str, Kind]
    links: dict[str, str]
    sources: dict[str, str] = field(default_factory=dict)
    pinned: set[str] = field(default_factory=set)

    def copy(self) -> "Plan":
        return Plan(dict(self.kinds), dict(self.links), dict(self.sources), set(self.pinned))

    def mount_at(self, path: str) -> str:
        while path not in self.kinds:
            path = path.rpartition("/")[0] or "/"
        return path

    def kind_at(self, path: str) -> Kind:
        return self.kinds[self.mount_at(path)]

    def add(self, path: str, kind: Kind, source: str | None = None) -> None:
        if source:
            self.sources[path] = source
        if source or self.kind_at(path) != kind:
            self.kinds[path] = kind

    def protect(self, paths: Iterable[str]) -> None:
        for path in paths:
            for mounted, kind in self.kinds.items():
                if kind == "write" and within(mounted, path):  # guard: sandbox-writes
                    self.kinds[mounted] = "read"
            if self.kind_at(path) == "write" and os.path.exists(path):
                self.kinds[path] = "read"

    def pin_above(self, paths: Iterable[str]) -> None:
        for path in filter(os.path.lexists, paths):
            self.pinned.update(
                folder
                for folder in ancestors(path)
                if folder not in self.kinds and self.kind_at(folder) == "write"
            )


class Planner:
    def __init__(self, boundary: Boundary, toolchains: Toolchains, *, network: bool) -> None:
        self._boundary = boundary
        self._toolchains = toolchains
        self._network = network

    def view(self, *, has_overlays: bool, keep_old_caches: bool) -> Plan:
        """Steps 1 to 5.

        Without overlays, a cache is either read-only or empty. `keep_old_caches` means read-only.
        """
        boundary, toolchains = self._boundary, self._toolchains
        plan = Plan({"/": "blank"}, {})
        for folder in sorted(("/tmp", *toolchains.homes)):
            is_systems = folder == "/" or within_any(folder, ("/dev", "/proc"))
            if not is_systems and not within_any(folder, toolchains.shown):
                plan.kinds[folder] = "scratch"
        shown = [*toolchains.shown, *filter(None, [repository_in_sight(boundary)])]
        if self._network and os.path.exists("/etc/resolv.conf"):
            shown.append(toolchains.follow("/etc/resolv.conf"))
        for path in sorted(shown):
            plan.add(path, "read")

        for path in map(toolchains.follow, boundary.exposed_as_named):
            if os.path.exists(path) and not boundary.holds(path):
                self._show_all_of(plan, path, "read")
        for cache, is_readable in toolchains.caches.items():
            if (
                boundary.holds(cache)
                or within(boundary.root, cache)
                or boundary.is_made_writable(cache)
            ):
                continue
            if has_overlays:
                self._show_all_of(plan, cache, "cache")
            elif is_readable and keep_old_caches:
                plan.add(cache, "read")
            else:
                # Poetry keeps its environments in its cache, and no download replaces those.
                for marker in glob("*/pyvenv.cfg", root_dir=cache):
                    plan.add(os.path.realpath(f"{cache}/{os.path.dirname(marker)}"), "read")
        self._show_all_of(plan, boundary.root, "read" if boundary.read_only else "write")
        for path in sorted(map(toolchains.follow, boundary.writable_as_named)):
            self._show_all_of(plan, path, "write")  # guard: sandbox-writes
        plan.links |= toolchains.links
        # The host's daemons keep their sockets there.
        plan.add("/run", "blank")  # guard: sandbox-sockets
        # A link is quicker than a mount, but cannot be made if something is to be shown below it.
        if any(within(path, "/var/tmp") for path in (*plan.kinds, *plan.links)):
            plan.kinds.setdefault("/var/tmp", "scratch")
        else:
            plan.links["/var/tmp"] = "/tmp"
        return plan

    def protect(self, plan: Plan, shared: Collection[str]) -> None:
        """Step 6. The places in `shared` have hard links to files outside."""
        boundary = self._boundary
        plan.protect(boundary.protected)  # guard: sandbox-writes
        plan.protect(boundary.own_code.existing)  # guard: own-code
        plan.protect(boundary.unkept)  # guard: unkept-file
        plan.protect(shared)  # guard: shared-file
        by_name = [*boundary.protected, *boundary.own_code.existing, *shared]
        plan.pin_above(by_name)  # guard: renamed-parent

    def hide(self, plan: Plan, found: Iterable[str]) -> None:
        """Step 8. `found` is what the survey has found."""
        boundary = self._boundary
        self._hide(plan, [*boundary.hidden, *found])  # guard: sandbox-secrets
        self._hide(plan, self._toolchains.secrets)  # guard: sandbox-view
        self._hide(plan, _host_sockets())  # guard: sandbox-sockets
        by_place = [*boundary.hidden, *boundary.secrets.targets()]
        covered = [path for path in by_place if plan.kind_at(path) == "hidden"]
        plan.pin_above(covered)  # guard: renamed-parent

    def _show_all_of(self, plan: Plan, path: str, kind: Kind) -> None:
        """What was planned below `path` gives way, but for the temporary folders."""
        for mounted in list(plan.kinds):
            if within(mounted, path) and mounted not in ("/", *TEMPORARY_FOLDERS):
                del plan.kinds[mounted]
        plan.add(path, kind)

    def _hide(self, plan: Plan, paths: Iterable[str]) -> None:
        boundary = self._boundary
        for path in sorted(paths):
            if within(boundary.root, path):
                if not boundary.is_exposed(boundary.root):  # guard: hidden-workspace
                    raise SandboxError(
                        f"the workspace lies in {path}, which is hidden; see --expose"
                    )
                continue
            around = plan.kind_at(path)
            if around not in IN_SIGHT or boundary.is_exposed(path):
                continue
            if path in boundary.own_folders and around == "write":
                # Otherwise a command could create our settings, and with them its own rights.
                os.makedirs(path, mode=0o700, exist_ok=True)
            if not os.path.exists(path):
                continue
            for exposed in boundary.exposed:
                if within(exposed, path) and os.path.exists(exposed):
                    plan.kinds.setdefault(exposed, around)
            plan.kinds[path] = "hidden"


def repository_in_sight(boundary: Boundary) -> str | None:
    """The repository around the workspace, unless it is one that holds the whole home folder."""
    top = boundary.repository
    if is_wide(top):  # guard: sandbox-view
        return None
    return None if top == boundary.root else top


def is_wide(folder: str) -> bool:
    return any(within(path, folder) for path in (*home_folders(), *TEMPORARY_FOLDERS))


def _host_sockets() -> set[str]:
    """A read-only mount does not stop a connection, so every listening path is covered."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(b"/" + line.rstrip(b"\n").partition(b" /")[2]) for line in table}
        return {
            os.path.realpath(name) for name in names if _is_socket(name) and not is_public(name)
        }
    return set()


def _is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    return False
