"""A search finds what a person would expect it to, and says what it did not look at."""

import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mini_agent.tools import search_lines
from mini_agent.workspace import textfile
from mini_agent.workspace.line_pattern import LinePattern
from tests.support.files import commit_all, git, lay_out
from tests.tools.test_search import find


@pytest.mark.threat("silent-skip", "hidden-file")
async def test_each_kind_of_skip_is_named(tools, workspace):
    files = dict.fromkeys(["a", "x.log", "build/b", ".env", ".git/c"], "hit")
    lay_out(workspace, files | {".gitignore": "build\n*.log", "logo.png": "\0hit"})
    (workspace / "link").symlink_to("a")
    (workspace / "out").symlink_to("build")
    os.mkfifo(workspace / "pipe")
    assert (await tools.ok(find(pattern="hit"))).split("\n") == [
        "a:1:hit",
        "[Skipped, ignored by git: build/, x.log. Name one as path, or set ignored.]",
        "[Skipped, links: out/, link. Name one as path.]",
        "[Skipped, binary: logo.png.]",
        "[Skipped, unreadable: pipe.]",
        "[Skipped, hidden as possible secrets: 1 path(s). The user can --expose them.]",
    ]
    assert await tools.ok(find(pattern="hit", path="out")) == "build/b:1:hit"
    assert await tools.ok(find(pattern="hit", glob="/a")) == "a:1:hit"
    assert "unless one was skipped" in await tools.ok(find(glob="*.log"))


@pytest.mark.parametrize(("function", "named"), [("scandir", "locked/"), ("open", "locked/a")])
async def test_what_the_system_refuses_is_named(tools, workspace, monkeypatch, function, named):
    lay_out(workspace, {"locked/a": "hit"})
    real = getattr(os, function)

    # root may read anything, so the system's answer is supplied.
    def refuse(path, *more):
        if str(path).endswith(named.rstrip("/")):
            raise PermissionError
        return real(path, *more)

    monkeypatch.setattr(os, function, refuse)
    assert await tools.ok(find(pattern="hit")) == f"No matches.\n[Skipped, unreadable: {named}.]"


async def test_the_note_stays_short(tools, workspace):
    caches = {f"p{number}/__pycache__/a": "" for number in range(50)}
    lay_out(workspace, caches | {"z/y/dist/a": "", ".gitignore": "__pycache__\ndist"})
    assert "git: p0/__pycache__/, z/y/dist/ and 49 more." in await tools.ok(find(pattern="hit"))


@pytest.mark.parametrize("how", [{"path": "out"}, {"glob": "out/**"}, {"glob": "out"}], ids=str)
@pytest.mark.parametrize(
    "rules", [{".gitignore": "out/"}, {".gitignore": "out/*"}, {"out/.gitignore": "*"}], ids=str
)
async def test_a_named_folder_is_searched_however_it_is_ignored(tools, workspace, how, rules):
    lay_out(workspace, rules | {"out/lib/a": "hit", "out/.keep": "", "out/.env": "hit", "b": ""})
    commit_all(workspace)
    git(workspace, "add", "-f", "out/.keep")
    assert await tools.found(find(pattern="hit", **how)) == "out/lib/a:1:hit"


PATHS = [
    *("app/[id]/page.tsx", "app/(auth)/login.tsx", "app/[...slug]/page.tsx", "#x", "a{b,c}.txt"),
    *("app/[[...all]]/page.tsx", "{{name}}/a b.py", "routes/$id+.tsx", "@scope/größe.py"),
]


@pytest.mark.parametrize("path", PATHS)
async def test_a_real_path_is_a_glob_for_itself(tools, workspace, path):
    lay_out(workspace, dict.fromkeys(PATHS, ""))
    folder = os.path.dirname(path)
    globs = [path, f"./{path}", f"**/{path}", f"{workspace}/{path}"]
    if folder:
        globs += [f"{folder}/", f"{folder}/*", os.path.basename(folder)]
    for glob in globs:
        assert await tools.ok(find(glob=glob)) == path


async def test_brackets_are_still_sets(tools, workspace):
    lay_out(workspace, dict.fromkeys(["[id]/a.js", "[id]/a.ts", "[id]/a.cs"], ""))
    for glob in ("[id]/*.[jt]s", r"\[id\]/*.[jt]s"):
        assert await tools.ok(find(glob=glob)) == "[id]/a.js\n[id]/a.ts"
    assert len((await tools.ok(find(glob=str(workspace)))).split()) == 3


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"def \w+\(", [1, 2, 5]),
        (r"\bgröße\b", [2]),
        (r"\büber\b", [3]),
        (r"\bber\b|\bgr\b", []),
        (r"(?i)\bÜBER\s\d+$", [3]),
        (r"^\W+$", [4]),
        (r"def [^\W\d]{5}\(", [1, 2, 5]),
        (r"\Qgröße(\E\W", [2]),
        (r"^(?P<word>\p{Ll}+)\s[[:^ascii:]\d]\x{663}?", [3]),
    ],
)
async def test_words_digits_and_spaces_are_unicode(tools, workspace, pattern, expected):
    text = "def plain():\ndef größe():\nüber\u00a0٤٢\n— €\ndef cafe\u0301():\n"
    lay_out(workspace, {"a": text})
    found = await tools.ok(find(pattern=pattern))
    assert [int(number) for number in re.findall(r"a:(\d+):", found)] == expected


ATOMS = [
    *(r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", ".", "a", "é", "-", r"\.", r"(a|\d)"),
    *(r"[\w-]", r"[^\w-]", r"[^\W\d]", r"[+\d^]", r"[]\s]", "[a-é]"),
]
PIECES = st.one_of(
    st.builds(str.__add__, st.sampled_from(ATOMS), st.sampled_from(["", "", "+", "*?", "{2}"])),
    st.sampled_from([r"\b", r"a\B", "^", "$"]),
)


@settings(max_examples=500)
@given(
    st.lists(PIECES, min_size=1, max_size=4).map("".join),
    st.lists(st.text("aé語1٤ \u3000-.—^]", min_size=1, max_size=6), min_size=1, max_size=5),
)
def test_matches_agree_with_pythons_own(pattern, lines):
    expected = []
    start = 0
    for line in lines:
        if match := re.search(pattern, line):
            expected.append(tuple(start + len(line[:place].encode()) for place in match.span()))
        start += len(line.encode()) + 1
    assert list(LinePattern(pattern).spans("\n".join(lines).encode(), 0)) == expected


def test_an_ascii_line_between_others_is_matched_once():
    assert list(LinePattern(r"\bx").spans("é\nx\né x".encode(), 0)) == [(3, 4), (8, 9)]


async def test_a_word_in_a_long_line_is_placed_exactly(tools, workspace, monkeypatch):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", 10_000)
    lay_out(workspace, {"a": "é" * 30_000 + " größe " + "é" * 500})
    found = await tools.ok(find(pattern=r"\bgr\w+"))
    assert found.startswith("a:1:" + "é" * 50 + " größe")
    assert "column=29951 " in found
    assert await tools.ok(find(pattern=r"^\w+ g")) == "No matches."


async def test_context_is_shown_as_grep_shows_it(tools, workspace):
    lay_out(workspace, {"a": "hit\n2\nhit\n\n5\n6\nhit\n", "b": "1\nhit"})
    expected = "a:1:hit a-2-2 a:3:hit a-4- -- a-6-6 a:7:hit -- b-1-1 b:2:hit"
    assert (await tools.ok(find(pattern="hit", context=1))).split() == expected.split()


@given(st.lists(st.text("ab", max_size=30), max_size=12), st.integers(1, 3))
async def test_context_is_the_same_wherever_blocks_end(
    tools, workspace, monkeypatch, lines, context
):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", 9)
    monkeypatch.setattr(search_lines, "_OVERLAP", 6)
    (workspace / "a").write_text("".join(f"{line}\n" for line in lines))
    hits = [number for number, line in enumerate(lines, 1) if "bab" in line]
    expected = [
        (":" if number in hits else "-", str(number))
        for number in range(1, len(lines) + 1)
        if any(abs(number - hit) <= context for hit in hits)
    ]
    found = await tools.ok(find(pattern="bab", context=context))
    assert re.findall(r"(?m)^a([:-])(\d+)", found) == expected


async def test_context_counts_towards_the_cap(tools, workspace):
    lay_out(workspace, {"a": "hit\nmiss\n" * 1000})
    assert "\n[Cut after 500 lines." in await tools.ok(find(pattern="hit", context=1))
