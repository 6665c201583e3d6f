"""From a plan to bubblewrap's options, with every mount point made ready on disk."""

import json
import os
import sys
from pathlib import Path

from mini_agent.errors import SandboxError
from mini_agent.sandbox.mounts import Plan
from mini_agent.sandbox.scratch import Scratch, make_file, make_folder, make_link

_FOLDER = Path(__file__).parent
# Bubblewrap reads the whole mount table after each mount, and takes at most 9,000 arguments.
MAX_COVERS = 100
_MAX_ARGUMENTS = 8900


def helper(name: str) -> list[str]:
    """The command for one of our scripts. It gets nothing from the environment or the project."""
    return [sys.executable, "-I", "-S", str(_FOLDER / "helpers" / f"{name}.py")]


def wrap(bubblewrap: list[str], plan: Plan, scratch: Scratch) -> list[str]:
    """The start of a command line that runs the rest of itself under `plan`."""
    mounts = sorted(plan.kinds)
    holders = {plan.mount_at(os.path.dirname(path)) for path in mounts}
    covers = [p for p in mounts if plan.kinds[p] == "hidden" and p not in holders]
    line = []
    if len(covers) > MAX_COVERS:  # guard: many-mounts
        listing = Path(scratch.folder, "covers.json")
        listing.write_text(json.dumps({path: _source(plan, path, scratch) for path in covers}))
        line += [*helper("cover"), str(listing)]
        mounts = sorted(set(mounts).difference(covers))
    line += bubblewrap
    # Sorting puts each folder before what is inside it.
    for path in mounts:
        line += _options_for(plan, path, scratch)
    for link, text in plan.links.items():
        if base := _base_of(plan, link, scratch):
            scratch.prepare(make_link, base, link, text)
    if len(line) > _MAX_ARGUMENTS:  # guard: many-mounts
        raise SandboxError(
            "the workspace has too many repositories and protected paths for one sandbox; "
            "use a smaller --workspace"
        )
    return line


def _options_for(plan: Plan, path: str, scratch: Scratch) -> list[str]:
    kind = plan.kinds[path]
    if kind == "scratch" and _base_of(plan, path, scratch) == scratch.files:
        # The mount above shows this folder already.
        make_folder(scratch.files, path)
        return []
    if kind == "cache":
        source = path
        options = ["--overlay-src", path, "--overlay", *scratch.layer(path), path]
    else:
        source = _source(plan, path, scratch)
        is_writable = kind in ("write", "scratch", "private")
        options = ["--bind" if is_writable else "--ro-bind", source, path]
    if base := _base_of(plan, path, scratch):
        scratch.prepare(make_folder if os.path.isdir(source) else make_file, base, path)
    pinned = [folder for folder in plan.pinned if plan.mount_at(folder) == path]
    if pinned:
        # A mount point cannot be renamed, even when it is out of sight. Covering the pins with the
        # same folder again keeps it one file system, so that files can still be renamed across it.
        pins = [word for folder in sorted(pinned, reverse=True) for word in ("--tmpfs", folder)]
        options = [*options, *pins, *options]
    if path == "/":
        options += ["--dev", "/dev", "--proc", "/proc"]
        scratch.prepare(make_folder, scratch.frame, "/dev")
        scratch.prepare(make_folder, scratch.frame, "/proc")
    return options


def _source(plan: Plan, path: str, scratch: Scratch) -> str:
    match plan.kinds[path]:
        case "scratch":
            return make_folder(scratch.files, path)
        case "blank":
            return make_folder(scratch.frame, path)
        case "hidden" if os.path.isdir(path):
            return make_folder(scratch.frame, path)
        case "hidden":
            return _placeholder(path)
    return plan.sources.get(path, path)


def _base_of(plan: Plan, path: str, scratch: Scratch) -> str | None:
    """The part of scratch space that supplies the folder around `path`, if any does."""
    if path == "/":
        return None
    bases = {"scratch": scratch.files, "blank": scratch.frame, "hidden": scratch.frame}
    return bases.get(plan.kind_at(os.path.dirname(path)))


def _placeholder(path: str) -> str:
    """One that the hidden file's own program can parse."""
    suffix = Path(path).suffix if path.endswith((".json", ".xml")) else ""
    return f"{_FOLDER}/placeholder{suffix}"
