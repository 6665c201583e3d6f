"""The part of a shared file, such as `pyproject.toml`, that belongs to a test runner."""

import json
import re
import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

_INI_FILES = (".ini", ".cfg", "entry_points.txt")
_HEADING = re.compile(r"\s*\[(.*?)\]\s*([#;].*)?")


def sections_of(name: str, text: str, wanted: Sequence[str]) -> str:
    """The `wanted` parts in a plain form, or nothing if there are none.

    If the file cannot be parsed, nobody knows where they end, so all of it counts.
    """
    if name.endswith(_INI_FILES):
        return "\n".join(_ini_lines(text, wanted))
    if not name.endswith((".toml", ".json")):
        return "\n".join(found[0].strip() for each in wanted for found in re.finditer(each, text))
    try:
        document = tomllib.loads(text) if name.endswith(".toml") else json.loads(text)
    except (ValueError, RecursionError):
        return text
    # A script's name can hold dots, so only the first one divides a key of `package.json`.
    splits = -1 if name.endswith(".toml") else 1
    parts = {key: _values_at(document, key.split(".", splits)) for key in wanted}
    present = {key: values for key, values in parts.items() if values}
    return json.dumps(present, sort_keys=True, default=str) if present else ""


def _values_at(document: Any, keys: list[str]) -> list[Any]:
    """A list of tables, such as cargo's `[[bin]]`, gives a value for each that has the key."""
    values = [document]
    for key in keys:
        tables = [each for v in values for each in (v if isinstance(v, list) else [v])]
        values = [table[key] for table in tables if isinstance(table, dict) and key in table]
    return values


def _ini_lines(text: str, wanted: Sequence[str]) -> list[str]:
    lines = []
    is_inside = False
    for line in text.splitlines():
        if heading := _HEADING.fullmatch(line):
            is_wanted = any(fnmatchcase(heading[1].strip(), name) for name in wanted)
            # Parsers differ on an indented heading, so it can start a section but never end one.
            is_inside = is_wanted or (is_inside and line[0].isspace())
        if is_inside and line.strip() and not line.startswith(("#", ";")):
            lines.append(line.rstrip())
    return lines
