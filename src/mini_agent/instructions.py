"""The project's instructions: one file from each folder, from the repository's top down.

A folder's file is `AGENTS.md`, or `CLAUDE.md` if it has only that. The files are untrusted, so a
link in the workspace must stay in the workspace, one above it must stay in the repository, and
none may lead to a secret. They share one limit on size, and the nearest is served first.
"""

import os
from dataclasses import dataclass, field

from mini_agent.errors import RefusalError, ToolError
from mini_agent.redaction import Redactor
from mini_agent.workspace.boundary import WHY_HIDDEN, Boundary
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.paths import ancestors, within
from mini_agent.workspace.textfile import TextReader

MAX_INSTRUCTION_CHARS = 32_000
_NAMES = ("AGENTS.md", "CLAUDE.md")


@dataclass
class Instructions:
    texts: dict[str, str] = field(default_factory=dict)
    """Each file's text by its path from the workspace, with the repository's top first."""
    warnings: list[str] = field(default_factory=list)


def read_instructions(boundary: Boundary, redact: Redactor) -> Instructions:
    found = Instructions()
    room = MAX_INSTRUCTION_CHARS
    for path in _files_nearest_first(boundary):
        name = os.path.relpath(path, boundary.root)
        try:
            with open_regular(_resolve(boundary, path, name)) as file:
                reader = TextReader(file, redact)
                text = next(reader.blocks(), "")
        except (OSError, ToolError) as error:
            found.warnings.append(f"{name} is not used. {error}")
            continue
        length = len(text)
        if length > room:  # guard: workspace-config
            line = text.count("\n", 0, room) + 1
            # The tools cannot reach a file above the workspace.
            way_on = f" Read on with read_file offset={line}." if boundary.holds(path) else ""
            text = f"{text[:room]}\n[Cut.{way_on}]"
            found.warnings.append(
                f"{name} is cut at line {line}: a project's instructions can have "
                f"{MAX_INSTRUCTION_CHARS:,} characters in all"
            )
        room = max(room - length, 0)
        if reader.is_foreign:  # guard: foreign-text
            text += "\n[This file is not UTF-8: \ufffd marks bytes that do not fit.]"
            found.warnings.append(
                f"{name} is not UTF-8, so the model gets only its ASCII text right"
            )
        if text.strip():
            found.texts = {name: text.strip(), **found.texts}
    return found


def _files_nearest_first(boundary: Boundary) -> list[str]:
    """A file that is a link to one further up is left out, since that one is read anyway."""
    by_target: dict[str, str] = {}
    for folder in reversed([boundary.root, *ancestors(boundary.root)]):
        if within(folder, boundary.repository):
            paths = (os.path.join(folder, name) for name in _NAMES)
            if path := next(filter(os.path.lexists, paths), None):
                by_target.setdefault(os.path.realpath(path), path)
    return list(reversed(by_target.values()))


def _resolve(boundary: Boundary, path: str, name: str) -> str:
    if boundary.holds(path):
        return boundary.resolve(name)
    real = os.path.realpath(path)
    # Judging a link means a search of the whole repository for secret links, so only links pay.
    if real != path:  # guard: workspace-config
        real = Boundary(boundary.repository).resolve(path)
    if boundary.is_hidden(real):  # guard: workspace-config
        raise RefusalError(f"{name} {WHY_HIDDEN}.")
    return real
