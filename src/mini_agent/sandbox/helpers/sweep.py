"""Disarm what a command has left where the agent itself would run it.

A mount can only guard a path that exists. So a new file with a guarded name is renamed once the
command has ended, and a link that leads to the agent's code is put back. If the agent is killed
first, its watcher runs this file as a script: sweep.py ORDERS
"""

import json
import os
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

SUFFIX = ".disarmed"
_PLUGIN = b"[pydantic]"
_MAX_BYTES = 1024 * 1024


def sweep(
    entrances: Mapping[str, Collection[str]],
    links: Mapping[str, str],
    plugins: Mapping[str, Collection[str]],
) -> list[str]:
    """Returns the paths that were wrong.

    By folder, `entrances` has the names that must stay absent, and `plugins` those that were there.
    """
    wrong = []
    for link, text in links.items():
        is_intact = os.path.islink(link) and os.readlink(link) == text
        if not is_intact and _is_plain(os.path.dirname(link)):
            _set_aside(link)
            os.symlink(text, link)
            wrong.append(link)
    for folder, names in entrances.items():
        for path in _planted(folder, names):
            _set_aside(path)
            wrong.append(path)
    for folder, known in plugins.items():
        for path in set(plugins_in(folder)).difference(known):
            wrong.append(_first_link(path) or path)
            _set_aside(wrong[-1])
    return wrong


def plugins_in(folder: str) -> list[str]:
    """The packages' metadata that asks pydantic, which the agent uses, to load a plug-in."""
    found = []
    for path in Path(folder).glob("*-[iI][nN][fF][oO]/entry_points.txt"):
        with suppress(OSError):
            if path.is_file() and (
                path.stat().st_size > _MAX_BYTES or _PLUGIN in path.read_bytes()
            ):
                found.append(str(path))
    return found


def _planted(folder: str, names: Collection[str]) -> list[str]:
    # Python imports from a zip file as it does from a folder.
    if os.path.isfile(folder) and not any(name.startswith("__init__.") for name in names):
        return [_first_link(folder) or folder]
    try:
        found = [name for name in os.listdir(folder) if name in names]
    except PermissionError:  # guard: own-code
        found = [name for name in names if os.path.lexists(f"{folder}/{name}")]
    except OSError:
        return []
    # Through a link, these files may be anybody's. Then it is the link that has to go.
    if found and (link := _first_link(folder)):
        return [link]
    return [f"{folder}/{name}" for name in found]


def _is_plain(folder: str) -> bool:
    return os.path.isdir(folder) and _first_link(folder) is None


def _first_link(path: str) -> str | None:
    steps = [*reversed(Path(path).parents), Path(path)]
    return next((str(step) for step in steps if step.is_symlink()), None)


def _set_aside(path: str) -> None:
    if not os.path.lexists(path):
        return
    folder = os.path.dirname(path)
    if not os.access(folder, os.W_OK):
        os.chmod(folder, os.stat(folder).st_mode | 0o700)
    target = path + SUFFIX
    if os.path.lexists(target):  # guard: own-code
        target = f"{path}.{os.urandom(4).hex()}{SUFFIX}"
    os.rename(path, target)


if __name__ == "__main__":
    orders = json.loads(Path(sys.argv[1]).read_text())
    # The command has been killed, but its last processes may take a moment to go.
    for delay in (0, 0.5):
        time.sleep(delay)
        with suppress(OSError):
            sweep(**orders)
