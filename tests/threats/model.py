"""Reading the threat model, which is a Markdown file with one table row for each threat.

A row is a threat if its first cell is an id in backquotes. The second cell says what the threat
is. Any further cells say what is expected to happen, and keep the titles of their columns.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


@dataclass(frozen=True)
class Threat:
    """`section` is the heading above the row. All of the texts are Markdown."""

    id: str
    section: str
    description: str
    expected: dict[str, str]


def read_threats(document):
    tree = SyntaxTreeNode(MARKDOWN.parse(Path(document).read_text(encoding="utf-8-sig")))
    threats = []
    section = ""
    for block in tree.children:
        if block.type == "heading":
            section = _text_of(block)
        elif block.type == "table":
            threats += _threats_in(block, section)
    return threats


def _threats_in(table, section):
    rows = [node for node in table.walk() if node.type == "tr"]
    titles, *body = [[_text_of(cell) for cell in row.children] for row in rows]
    for cells in body:
        if len(cells) > 1 and (quoted := re.fullmatch(r"`([a-z][a-z0-9-]*)`", cells[0])):
            expected = dict(zip(titles[2:], cells[2:], strict=True))
            yield Threat(quoted[1], section, cells[1], expected)


def _text_of(node):
    return node.children[0].content
