import os
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent import workspace_tools
from mini_agent.tools import search, search_lines
from mini_agent.workspace import textfile
from mini_agent.workspace.walk import walk
from tests.support.fakes import Toolbox
from tests.support.files import git, lay_out
from tests.support.server import call


def find(**arguments):
    return call("search", **arguments)


@pytest.fixture
def project(workspace):
    lay_out(
        workspace,
        {
            ".gitignore": "build/\r\n*.log\r\n",
            ".git/config": "hit",
            "b.py": "miss\nhit hit\n\nhit",
            "a/z.py": "hit\n",
            "a/deep/y.ts": "HIT\n",
            "a/x.log": "hit\n",
            "build/out.log": "hit\n",
        },
    )


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "hit"}, "a/z.py:1:hit b.py:2:hit_hit b.py:4:hit"),
        ({"pattern": "(?i)^hit$", "path": "a"}, "a/deep/y.ts:1:HIT a/z.py:1:hit"),
        ({"pattern": "^$", "path": "b.py"}, "b.py:3:"),
        ({"pattern": r"miss\s+hit"}, "No_matches."),
        ({"pattern": r"miss\nhit"}, "No_matches._A_match_cannot_span_lines."),
        ({"pattern": "hit", "path": "build"}, "build/out.log:1:hit"),
        ({}, ".gitignore a/deep/y.ts a/z.py b.py"),
        ({"path": "b.py"}, "b.py"),
        ({"glob": "*.py"}, "a/z.py b.py"),
        ({"glob": "./*.{py,ts}"}, "b.py"),
        ({"glob": "**/*.{py,ts}"}, "a/deep/y.ts a/z.py b.py"),
        ({"glob": "!*.py"}, ".gitignore a/deep/y.ts"),
        ({"glob": "deep"}, "a/deep/y.ts"),
        ({"glob": "a/*.py", "path": "a"}, "a/z.py"),
        ({"glob": "deep/*", "path": "a"}, "a/deep/y.ts"),
        ({"glob": "build"}, "build/out.log"),
        ({"glob": "build/**"}, "build/out.log"),
        ({"glob": "**/build/*.log"}, "build/out.log"),
        ({"glob": "{build,a}/*.{log,py}"}, "a/z.py build/out.log"),
        ({"glob": "x.log"}, "a/x.log"),
        ({"glob": "!build"}, ".gitignore a/deep/y.ts a/z.py b.py"),
        ({"glob": "*.log", "ignored": True}, "a/x.log build/out.log"),
    ],
    ids=str,
)
async def test_what_is_found(tools, arguments, expected):
    assert (await tools.found(find(**arguments))).replace(" ", "_").split("\n") == expected.split()


@given(
    st.lists(st.text("ab", max_size=30), max_size=12),
    st.sampled_from(["ab", "^b", "a$", "^$", "bbab"]),
)
async def test_hits_are_the_same_wherever_blocks_end(tools, workspace, monkeypatch, lines, pattern):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", 9)
    monkeypatch.setattr(search_lines, "_OVERLAP", 6)
    (workspace / "a").write_text("".join(f"{line}\n" for line in lines))
    expected = [number for number, line in enumerate(lines, 1) if re.search(pattern, line)]
    assert (
        list(map(int, re.findall(r"a:(\d+):", await tools.ok(find(pattern=pattern))))) == expected
    )


@pytest.mark.threat("endless-search")
class TestBounds:
    @pytest.mark.parametrize(("width", "shown"), [(1, 500), (290, 101)])
    async def test_output_is_capped(self, tools, workspace, width, shown):
        (workspace / "a").write_text(("x" * width + "\n") * 1000)
        assert f"\n[Cut after {shown} results. Narrow" in await tools.ok(find(pattern="x"))

    async def test_running_out_of_time_is_an_error(self, tools, project, monkeypatch):
        monkeypatch.setattr(search, "MAX_SECONDS", -1)
        assert "Stopped after" in await tools.error(find(pattern="hit"))

    async def test_oversized_patterns_are_refused(self, tools):
        assert "too complex" in await tools.error(find(pattern="a.{999}" * 9))
        assert "alternatives" in await tools.error(find(glob="{a,b}" * 8))


async def test_patterns_that_backtrack_elsewhere_end(tools, workspace):
    lay_out(workspace, {"a" * 200: "a" * 5000 + "!", ".gitignore": "*a" * 40 + "b"})
    assert await tools.ok(find(pattern="^(a+)+$")) == "No matches."
    assert "the glob selects no file" in await tools.ok(find(glob="*a" * 40 + "c"))


async def test_a_name_that_is_not_utf8_does_no_harm(tools, workspace):
    try:
        lay_out(workspace, {os.fsdecode(b"n\xff.py"): "hit", ".gitignore": "*.log"})
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert await tools.ok(find(pattern="hit", glob="*.py")) == "n\ufffd.py:1:hit"


def test_a_folder_that_vanishes_is_noted(workspace):
    (workspace / "gone").mkdir()
    unreadable = []
    for path, _ in walk(str(workspace), on_error=lambda path, error: unreadable.append(path)):
        (workspace / path).rmdir()
    assert unreadable == ["gone"]


RULES = [
    *("*", "!*/", "!*.py", "a", "a/", "/a", "a/*", "a/**", "!a", "!a/", "!a/b", "!b/", "*.log"),
    *("!*.log", "**/b", "a/**/c.py", "b/*.log", "!c.py", "/*", "**/", "*/", "!/b", "[ab]", "*/b"),
    *("!a/**", "[z-a]", "\\", "!", "#a", "**", "a/**/", "[[:alpha:]]"),
]


@pytest.mark.parametrize("seed", range(8))
async def test_the_listing_agrees_with_git(tools, workspace, seed):
    chance = random.Random(seed)

    def fill(folder, depth):
        folder.mkdir()
        if chance.random() < 0.6:
            (folder / ".gitignore").write_text("\n".join(chance.sample(RULES, 3)))
        for name in ("a", "b", "c.py", "d.log"):
            if len(name) == 1 and depth < 2 and chance.random() < 0.7:
                fill(folder / name, depth + 1)
            else:
                (folder / name).touch()

    for number in range(15):
        fill(workspace / str(number), 0)
    git(workspace, "init", "-q")
    expected = git(workspace, "ls-files", "--others", "--exclude-standard").decode().split()
    found = (await tools.found(find())).split()
    assert sorted(found) == sorted(expected)


async def test_a_gitignore_that_is_a_link_is_not_read(tools, workspace, tmp_path):
    lay_out(tmp_path, {"rules": "*", "work/a": ""})
    (workspace / ".gitignore").symlink_to("../rules")
    assert await tools.ok(find()) == ".gitignore\na"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [("node_modules", "a"), ("*", "a node_modules/b"), ("*\n!*/", "a node_modules/b")],
)
async def test_the_repositorys_rules_reach_a_workspace_below_its_top(workspace, rules, expected):
    lay_out(
        workspace, {".git/HEAD": "", ".gitignore": rules, "app/a": "", "app/node_modules/b": ""}
    )
    assert (
        await Toolbox(workspace_tools(workspace / "app")).found(find())
    ).split() == expected.split()
