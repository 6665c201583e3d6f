import io

import pytest
from rich.console import Console, Group

from mini_agent import AssistantMessage, ToolCall, ToolMessage, UserMessage
from mini_agent.terminal import transcript
from mini_agent.terminal.markdown import MarkdownStream

REPLY = """Use `List<int>` in <path>, **now**.

1. one
2. two

```python
def f():

    return 1
```
After."""


def render(text, piece):
    stream, console, widest = MarkdownStream(), Console(file=io.StringIO(), width=60), 0
    for start in range(0, len(text), piece):
        stream.feed(text[start : start + piece])
        console.print(Group(*stream.settled()))
        if block := stream.open_block():
            widest = max(widest, len(console.render_lines(block)))
    console.print(Group(*stream.settled(final=True)))
    return console.file.getvalue(), widest


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_markdown_looks_the_same_in_any_pieces(piece):
    assert render(REPLY, piece)[0] == (
        "Use List<int> in <path>, now.\n\n 1 one\n 2 two\n\ndef f():\n\n    return 1\n\nAfter.\n"
    )


@pytest.mark.parametrize(
    ("opening", "unit"),
    [
        ("", "word "),
        ("", "word"),
        ("", "- word\n"),
        ("```\n", "word\n"),
        ("|a|b|\n|-|-|\n", "|word|x|\n"),
    ],
    ids=["paragraph", "no spaces", "list", "code", "table"],
)
def test_what_is_drawn_again_stays_bounded_and_nothing_is_lost(opening, unit):
    output, widest = render(opening + unit * 1500, 400)
    assert (output.replace("\n", "").count("word"), "|" in output) == (1500, False)
    assert widest < 50


@pytest.mark.threat("terminal-codes")
def test_an_entity_cannot_smuggle_a_control_character():
    assert render("a&#x202e;b\x1b[2J", 3)[0] == "a\\u202eb\\x1b[2J\n"


def test_a_session_without_tracking_shows_edits_as_they_were_asked_for():
    call = ToolCall("c", "edit_file", {"path": "a", "old_text": "x\ny", "new_text": "x\nz"})
    long = "\n".join(map(str, range(100)))
    lines = transcript([UserMessage("t"), AssistantMessage("", (call,)), ToolMessage("c", long)])
    text = "\n".join(line.text for line in lines)
    assert "    9\n    … 80 more lines\n    90\n" in text
    assert "     x\n    -y\n    +z\n" in text
