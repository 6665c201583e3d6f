import os
import resource
import stat

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mini_agent.tools import edit_file, files, write_file
from tests.support.files import tree
from tests.support.server import edit, read, write
from tests.tools.test_read_file import SAVED_AS, TEXT


@pytest.fixture
def file(workspace):
    return workspace / "a"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc", "1\n2\n3", b"1\r\n2\n3\r\nd\n"),
        (b"a\nb\r\nc\n", "b\n", "b\nnew\n", b"a\nb\r\nnew\r\nc\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a", "a", "a\nb", b"a\nb"),
        (b"a\r\nb\n", "\r\n", "\n", b"a\nb\n"),
        (b"a\r\nb\n", "\r", "", b"a\nb\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"a\ncaf\xe9 \x81\n", "a\n", "b\n", b"b\ncaf\xe9 \x81\n"),
        ("a\r\n😀\r\n".encode("utf-16"), "a\n", "é\nb\n", "é\r\nb\r\n😀\r\n".encode("utf-16")),
        (
            "x = 1 # 日本語\n".encode("shift_jis"),
            "x = 1",
            "x = 2",
            "x = 2 # 日本語\n".encode("shift_jis"),
        ),
        (b"\xc3\xa9 \xe9 a", " a", " b", b"\xc3\xa9 \xe9 b"),
    ],
)
async def test_only_the_matched_bytes_change(tools, file, before, old, new, after):
    file.write_bytes(before)
    await tools.ok(edit("a", old, new))
    assert file.read_bytes() == after


async def test_replace_all_gives_each_match_its_local_line_end(tools, file):
    file.write_bytes(b"x x\r\nx\n")
    assert "3 places" in await tools.ok(edit("a", "x", "1\n2", replace_all=True))
    assert file.read_bytes() == b"1\r\n2 1\r\n2\r\n1\n2\n"


@given(st.lists(st.sampled_from([b"a", b"b", b"\n", b"\r\n", b"\xe9"]), min_size=1), st.data())
async def test_an_edit_is_a_plain_replace_on_what_was_read(tools, file, pieces, data):
    file.write_bytes(b"<\xe9" + b"".join(pieces))
    shown = await tools.ok(read("a", encoding="cp1252"))
    start = data.draw(st.integers(2, len(shown) - 1))
    old, new = shown[start : start + data.draw(st.integers(1, 5))], data.draw(st.text("abé\n"))
    assume(old != new and not shown.startswith(old, 1))
    await tools.ok(edit("a", old, new, replace_all=True, encoding="cp1252"))
    assert await tools.ok(read("a", encoding="cp1252")) == shown.replace(old, new)
    assert file.read_bytes().startswith(b"<\xe9" + b"".join(pieces[: shown.index(old) - 2]))


@pytest.mark.threat("edit-mismatch")
@pytest.mark.parametrize(
    ("old", "problem"),
    [
        ("all:\n    cc -o x x.c", "3: '\\tcc -o x x.c'"),
        ('say "hi"', "4: 'say “hi”  '"),
        ("x", "occurs 2 times"),
        ("##", "occurs 2 times"),
    ],
)
async def test_a_miss_or_a_second_match_changes_nothing(tools, file, old, problem):
    file.write_text(text := "###\nall:\n\tcc -o x x.c\nsay “hi”  \n")
    assert problem in await tools.error(edit("a", old, "new"))
    assert file.read_text() == text


async def test_an_edit_that_changes_nothing_is_an_error(tools, file):
    file.write_text("a")
    assert "the same" in await tools.error(edit("a", "a", "a"))


async def test_broken_utf16_is_not_edited(tools, file):
    file.write_bytes("ab".encode("utf-16") + b"c")
    assert "is not valid" in await tools.error(edit("a", "a", "x"))


@pytest.mark.threat("foreign-encoding")
@pytest.mark.parametrize("form", SAVED_AS)
async def test_writing_back_what_was_read_gives_the_same_bytes(tools, file, form):
    file.write_bytes(SAVED_AS[form])
    await tools.ok(write("a", await tools.ok(read("a"))))
    assert file.read_bytes() == SAVED_AS[form]


@pytest.mark.parametrize("old", [SAVED_AS["UTF-16 LE"], b"\0binary", b"x" * 200])
async def test_a_file_that_was_not_read_gets_exactly_the_content(tools, file, monkeypatch, old):
    monkeypatch.setattr(write_file, "MAX_EDIT_BYTES", 100)
    file.write_bytes(old)
    await tools.ok(write("a", TEXT))
    assert file.read_bytes() == TEXT.encode()


@pytest.mark.threat("huge-file")
@pytest.mark.parametrize(("size", "new"), [(101, ""), (50, "xyz")])
async def test_an_edit_past_the_limit_is_refused(tools, file, monkeypatch, size, new):
    monkeypatch.setattr(edit_file, "MAX_EDIT_BYTES", 100)
    file.write_text("a" * size)
    assert "such as sed" in await tools.error(edit("a", "a", new, replace_all=True))


@pytest.mark.threat("lost-metadata")
@pytest.mark.parametrize("mode", [0o755, 0o640])
@pytest.mark.parametrize(
    "change", [write("link", "new"), edit("link", "old", "new")], ids=["write", "edit"]
)
async def test_mode_attributes_and_links_survive(tools, workspace, file, mode, change):
    file.write_text("old")
    file.chmod(mode)
    os.utime(file, (0, 0))
    (workspace / "link").symlink_to("a")
    try:
        os.setxattr(file, "user.note", b"kept")
    except (AttributeError, OSError):
        has_attributes = False
    else:
        has_attributes = True
    await tools.ok(change)
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", mode)
    assert (workspace / "link").is_symlink()
    assert file.stat().st_mtime > 0
    assert not has_attributes or os.getxattr(file, "user.note") == b"kept"


async def test_a_new_file_follows_the_umask(tools, file):
    previous = os.umask(0o027)
    try:
        await tools.ok(write("a", ""))
    finally:
        os.umask(previous)
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert "names a folder" in await tools.error(write("b/", "x"))


@pytest.mark.threat("protected-file")
async def test_a_read_only_file_is_not_replaced_through_its_folder(tools, file, monkeypatch):
    file.write_text("old")
    # root may write to anything, so the system's answer is supplied.
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert "read-only on disk" in await tools.error(write("a", "new"))


@pytest.mark.threat("failed-write")
async def test_a_failed_write_leaves_the_original_and_nothing_else(tools, workspace, file):
    file.write_text("old")
    before, limits = tree(workspace), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        result = await tools(write("a", "x" * 100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.is_error, tree(workspace)) == (True, before)


@pytest.mark.threat("stale-write")
@pytest.mark.parametrize("hashed_bytes", [0, 1000])
async def test_a_change_made_since_the_read_is_not_overwritten(
    tools, file, monkeypatch, hashed_bytes
):
    monkeypatch.setattr(files, "_MAX_HASHED_BYTES", hashed_bytes)
    file.write_text("one")
    await tools.ok(read("a"))
    await tools.ok(edit("a", "one", "two"))
    await tools.ok(write("a", "three"))
    file.write_text("three, and a person's words")
    await tools.ok(edit("a", "three", "four"))
    assert "changed on disk" in await tools.error(write("a", "five"))
    await tools.ok(read("a"))
    await tools.ok(write("a", "five"))


async def test_a_mark_is_not_doubled(tools, file):
    file.write_bytes(SAVED_AS["UTF-8 with a mark"])
    await tools.ok(write("a", "\ufeff" + await tools.ok(read("a"))))
    assert file.read_bytes() == SAVED_AS["UTF-8 with a mark"]
