import base64
import json
import random
import re

import pytest

from mini_agent import workspace_tools
from mini_agent.tools import read_file
from mini_agent.workspace import textfile
from tests.support.fakes import Toolbox
from tests.support.server import edit, read, write

IMAGE = random.Random(0).randbytes(30_000)
DATA = base64.b64encode(IMAGE).decode()
MARKER = r"\[[\d,]+ characters of base64 elided; offset=(\d+) column=(\d+) reads them\]"


@pytest.fixture
def notebook(workspace):
    path = workspace / "a"
    path.write_text(json.dumps({"source": "plot(x)", "image/png": DATA, "end": 1}, indent=1))
    return path


@pytest.mark.threat("embedded-data")
@pytest.mark.parametrize("block", [777, 100_000])
@pytest.mark.parametrize(
    "data", [DATA, base64.encodebytes(IMAGE).decode()], ids=["flat", "wrapped"]
)
async def test_each_run_is_elided_and_can_be_read(tools, workspace, monkeypatch, block, data):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", block)
    line = json.dumps([data.strip(), "between", data.strip()])
    (workspace / "a").write_text(f"first\n{line}\nlast\n")
    page = await tools.ok(read("a"))
    stub = DATA[:32]
    assert re.sub(MARKER, "~", page) == f'first\n["{stub}~", "between", "{stub}~"]\nlast\n'
    for offset, column in re.findall(MARKER, page):
        start = int(column) - 1
        rest = await tools.ok(read("a", offset=int(offset), column=int(column)))
        assert line[:start].endswith(stub)
        assert rest.startswith(line[start : start + 10_000] + "\n[This line is cut.")


@pytest.mark.parametrize("text", ["ACGT" * 500, IMAGE[:1000].hex(), DATA[:999], "Ab1 " * 500])
async def test_other_long_text_is_shown(tools, workspace, text):
    (workspace / "a").write_text(text)
    assert await tools.ok(read("a")) == text


async def test_a_line_of_many_runs_is_still_cut(tools, workspace):
    (workspace / "a").write_text(f"{DATA[:1000]} " * 200)
    assert "[This line is cut." in await tools.ok(read("a"))


async def test_an_endless_run_is_not_followed_to_its_end(tools, workspace, monkeypatch):
    monkeypatch.setattr(read_file, "_MAX_SKIPPED_CHARS", 1000)
    (workspace / "a").write_text(DATA * 10)
    assert (await tools.ok(read("a"))).endswith("[Lines 1-1. Go on with offset=2.]")


@pytest.mark.threat("elision-written")
async def test_what_was_shown_is_never_written_in_its_place(tools, workspace, notebook):
    before = notebook.read_text()
    shown = await tools.ok(read("a"))
    resumed = Toolbox(workspace_tools(workspace, sandbox=False))
    for attempt in (
        write("a", shown),
        write("a", re.sub(MARKER, "...", shown)),
        write("copy", shown),
        edit("a", "plot(x)", shown),
    ):
        assert "real data would be lost" in await resumed.error(attempt)
    assert "is not in the file" in await tools.error(edit("a", shown, shown + " "))
    assert notebook.read_text() == before


@pytest.mark.threat("elision-written")
async def test_the_text_around_a_run_can_be_edited_and_a_run_dropped(tools, notebook):
    await tools.ok(edit("a", "plot(x)", "plot(y)"))
    assert json.loads(notebook.read_text()) == {"source": "plot(y)", "image/png": DATA, "end": 1}
    assert "gone" not in await tools.ok(write("a", notebook.read_text()))
    assert "1 long run(s) of base64 that it held are gone" in await tools.ok(write("a", "{}"))
