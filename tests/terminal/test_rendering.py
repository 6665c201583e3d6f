import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from mini_agent import AssistantMessage, ToolCall, ToolMessage, UserMessage
from mini_agent.terminal import transcript
from mini_agent.terminal.markdown import MarkdownStream

REPLY = """## Plan
Use `List<int>` in <path>, **now** or *never*.

1. one, which is long enough to need a second line at this width
1. two

    - **nested**
> quoted

| type | meaning |
|---|---|
| `int | None` | optional |

```python
def f():

    return 1
```
After."""
SHOWN = """Plan
Use List<int> in <path>, now or never.

1. one, which is long enough to need a second line at this
   width
1. two

    • nested
▌ quoted

 type         meaning
───────────────────────
 int | None   optional

def f():

    return 1
After."""


def render(text, piece):
    stream, lines, tallest = MarkdownStream(Console(width=60)), [], 0
    for start in range(0, len(text), piece):
        stream.feed(text[start : start + piece])
        lines += stream.settled()
        tallest = max(tallest, len(stream.open_lines()))
    lines += stream.settled(final=True)
    return "\n".join(line.plain.rstrip() for line in lines), tallest


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_markdown_looks_the_same_in_any_pieces(piece):
    assert render(REPLY, piece)[0] == SHOWN


@pytest.mark.parametrize(
    "text",
    [
        r"__init__.py src/*/*.py 2*3*4 \d+\.\d+ *args, **kwargs",
        "42.",
        "[1]: x &amp; ![a](b)",
        "one\ntwo",
        "    # as root\n    - old",
        ">>> 1\n>= 3",
        r"\*x\*",
        "  | a\n  | ^ here",
    ],
)
def test_what_only_looks_like_markup_stays(text):
    assert render(text, 5)[0] == text


@given(
    st.lists(st.sampled_from([*"|`*#>- \n~", "```", "**", "1. ", "\n|", "Q"]), max_size=60),
    st.integers(1, 99),
)
def test_no_word_is_ever_lost(parts, piece):
    text = "".join(parts).replace("Q", "é")
    assert render(text, piece)[0].count("é") >= len(
        re.findall("é", re.sub(r"(```|~~~).*", "", text))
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
    output, tallest = render(opening + unit * 1500, 400)
    assert (output.replace("\n", "").count("word"), "|" in output) == (1500, False)
    assert tallest < 50


@pytest.mark.threat("terminal-codes")
def test_a_control_code_split_across_pieces_is_spelled_out():
    assert render("a\u202eb\x1b[2J", 1)[0] == "a\\u202eb\\x1b[2J"


def test_a_session_without_tracking_shows_edits_as_they_were_asked_for():
    call = ToolCall("c", "edit_file", {"path": "a", "old_text": "x\ny", "new_text": "x\nz"})
    long = "\n".join(map(str, range(100)))
    lines = transcript([UserMessage("t"), AssistantMessage("", (call,)), ToolMessage("c", long)])
    text = "\n".join(line.text for line in lines)
    assert "    9\n    … 80 more lines\n    90\n" in text
    assert "     x\n    -y\n    +z\n" in text
