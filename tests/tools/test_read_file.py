import os
import re
import socket
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent.tools import read_file
from mini_agent.workspace import textfile
from tests.support.files import lay_out
from tests.support.server import call, edit, read, write

TEXT = "café “one”\n\ttwo\n"
SAVED_AS = {
    "UTF-8": TEXT.encode(),
    "UTF-8 with a mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "UTF-16 LE": ("\ufeff" + TEXT.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 BE": ("\ufeff" + TEXT).encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "CR": TEXT.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("block", [4, 5, 1000])
async def test_every_way_of_saving_reads_and_searches_the_same(
    tools, workspace, monkeypatch, form, block
):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", block)
    (workspace / "a").write_bytes(SAVED_AS[form])
    assert await tools.ok(read("a")) == TEXT
    assert await tools.ok(call("search", pattern="^café.*”$")) == "a:1:café “one”"


async def test_a_folder_gives_its_listing(tools, workspace):
    lay_out(workspace, {"b/x": "", "a.txt": ""})
    (workspace / "empty").mkdir()
    assert await tools.ok(read(".", limit=None)) == "a.txt\nb/\nempty/\n"
    assert [await tools.ok(read(path)) for path in ("empty", "a.txt")] == [
        "(empty folder)",
        "(empty file)",
    ]


@pytest.mark.threat("huge-file")
@pytest.mark.parametrize(("width", "lines"), [(5, 2000), (100, 500)])
async def test_a_page_is_capped_and_says_how_to_go_on(tools, workspace, width, lines):
    (workspace / "a").write_text("".join(f"{n:0{width - 1}}\n" for n in range(1, 5001)))
    page = await tools.ok(read("a", limit=9999))
    assert page.endswith(f"{lines}\n\n[Lines 1-{lines}. Go on with offset={lines + 1}.]")
    assert int(await tools.ok(read("a", offset=5000))) == 5000


@given(st.lists(st.text("ab é", max_size=9), min_size=1, max_size=12), st.integers(1, 5))
async def test_the_pages_add_up_to_the_file(tools, workspace, monkeypatch, lines, limit):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", 7)
    text = "".join(f"{line}\n" for line in lines)
    (workspace / "a").write_text(text)
    pages = [
        await tools.ok(read("a", offset=n, limit=limit)) for n in range(1, len(lines) + 1, limit)
    ]
    assert "".join(re.sub(r"\n\[Lines .*", "", page) for page in pages) == text


async def test_a_place_past_the_end_is_an_error(tools, workspace):
    (workspace / "a").write_text("one\ntwo\n")
    assert "offset=3 is past the end" in await tools.error(read("a", offset=3))
    assert "past the end" in await tools.error(read("a", offset=10**30))
    assert "column=9 is past the end of line 1" in await tools.error(read("a", column=9))


@pytest.mark.threat("huge-file")
async def test_a_huge_line_is_cut_in_flat_memory_and_can_be_read_on(tools, workspace, monkeypatch):
    (workspace / "a").write_text("x" * 10_000_000 + "needle" + "y" * 10_000_000 + "\nlast\n")
    tracemalloc.start()
    page, hit = await tools.ok(read("a")), await tools.ok(call("search", pattern="needle"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000
    assert (
        page
        == "x" * 10_000
        + "\n[This line is cut. Read the rest of it with offset=1 column=10001.]\nlast\n"
    )
    assert hit.startswith("a:1:" + "x" * 100 + "needleyyy")
    column = int(re.search(r"column=(\d+)", hit)[1])
    assert (await tools.ok(read("a", column=column))).startswith("x" * 100 + "needle")
    monkeypatch.setattr(read_file, "_MAX_SKIPPED_CHARS", 1000)
    assert (await tools.ok(read("a"))).endswith("Go on with offset=2.]")


@pytest.mark.threat("binary-file")
@pytest.mark.parametrize("data", [b"PK\x03\x04\0\0text", "text".encode("utf-16-le")])
async def test_a_binary_file_gets_a_short_notice(tools, workspace, data):
    (workspace / "a").write_bytes(data)
    assert "binary file" in await tools.error(read("a"))
    assert "binary file" in await tools.error(edit("a", "t", "x"))
    assert await tools.found(call("search", pattern="t")) == "No matches."


@pytest.mark.threat("special-file")
async def test_a_pipe_or_folder_is_answered_at_once(tools, workspace):
    os.mkfifo(workspace / "pipe")
    for attempt in (read("pipe"), write("pipe", "x"), edit("pipe", "a", "b"), write(".", "x")):
        assert "not a regular file" in await tools.error(attempt)
    assert await tools.found(call("search", pattern=".")) == "No matches."


@pytest.mark.threat("failing-file")
async def test_what_the_system_refuses_is_an_error_result(tools, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    assert "read_file failed" in await tools.error(read("socket"))
    assert "File name too long" in await tools.error(write("n" * 300, "x"))


@pytest.mark.parametrize(
    ("real", "asked"), [("a\u202fb.txt", "a b.txt"), ("cafe\u0301.txt", "caf\xe9.txt")]
)
async def test_a_look_alike_name_is_suggested_and_never_used(tools, workspace, real, asked):
    (workspace / real).write_text("text")
    if (workspace / asked).exists():
        pytest.skip("this file system takes both spellings for one")
    assert await tools.ok(read(real)) == "text"
    assert f"Did you mean {real!a}" in await tools.error(edit(asked, "text", "x"))
    assert await tools.error(read("no/thing")) == "no/thing does not exist."
