"""Around a command: noting where it could plant code for the agent, and sweeping afterwards."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mini_agent.sandbox.arguments import helper
from mini_agent.sandbox.helpers.sweep import SUFFIX, plugins_in, sweep
from mini_agent.sandbox.scratch import Scratch
from mini_agent.workspace.boundary import WHY_OWN_CODE, Boundary
from mini_agent.workspace.own_code import names_in


@contextmanager
def disarming(boundary: Boundary, scratch: Scratch, causes: list[str]) -> Iterator[list[str]]:
    """Adds to `causes` what it has disarmed. Yields the program that sweeps if we are killed."""
    own_code = boundary.own_code
    links = {link: os.readlink(link) for link in own_code.links if os.path.islink(link)}
    entrances = {
        folder: names.difference(names_in(folder))
        for folder, names in own_code.entrances.items()
        if os.path.realpath(folder) == folder and not os.path.isfile(folder)
    }
    if not links and not entrances:
        yield []
        return
    plugins = {folder: plugins_in(folder) for folder in own_code.import_folders}
    orders = Path(scratch.folder, "orders.json")
    given = {"entrances": entrances, "links": links, "plugins": plugins}
    orders.write_text(json.dumps(given, default=list))
    try:
        yield [*helper("sweep"), str(orders)]
    finally:
        for path in sweep(entrances, links, plugins):  # guard: own-code
            name = os.path.relpath(path, boundary.root)
            causes.append(f"{name} {WHY_OWN_CODE}. What you put there is now {name}{SUFFIX}")
