"""What `read_file` and `search` may read outside the workspace: /tmp, and installed libraries.

They get what a command would see there, which for /tmp and the caches is not the host's own file.
"""

import os
import re

from mini_agent.errors import RefusalError
from mini_agent.sandbox.mounts import IN_SIGHT, Plan
from mini_agent.sandbox.scratch import Scratch
from mini_agent.workspace.paths import within

_LIBRARIES = re.compile(
    r"/(site-packages|dist-packages|node_modules|lib(64)?/python3[^/]*|lib/ruby|gems|perl5?"
    r"|registry/src|git/checkouts|rustlib/src|pkg/mod|go[-.\d]*/src|include)/"
)


def locate(path: str, plan: Plan, scratch: Scratch | None) -> str | None:
    """The host's file for what commands see at the absolute `path`, if that may be read."""
    real = os.path.realpath(path)
    path = os.path.normpath(path)
    if (
        within(path, "/tmp")
        and plan.kind_at(path) == "scratch"
        and plan.kind_at(real) not in IN_SIGHT
    ):
        if scratch is None:
            return None
        if found := _below(scratch.files, path, "/tmp"):
            return found
        raise RefusalError(
            f"{path} escapes the workspace, and commands have made no such file in their own /tmp."
        )
    if not _LIBRARIES.search(f"{real}/"):  # guard: outside-read
        return None
    mount = plan.mount_at(real)
    match plan.kinds[mount]:
        case "scratch" if scratch:
            return _below(scratch.files, real, mount)
        case "cache" if scratch and not os.path.lexists(real):
            added, _ = scratch.layer(mount)
            return _below(added, real[len(mount) :], "")
        case "read" | "write" | "cache":
            return real
    return None


def _below(base: str, path: str, top: str) -> str | None:
    """A command's link means one thing in the sandbox and another here, so it must not lead out."""
    real = os.path.realpath(base + path)
    if not within(real, base + top) or os.path.realpath(real) != real:  # guard: outside-read
        return None
    return real if os.path.lexists(real) else None
