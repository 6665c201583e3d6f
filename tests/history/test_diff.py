import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent.entries import decode_name, encode_name
from mini_agent.history import linediff
from tests.support.files import git, lay_out, tree
from tests.support.server import bash, edit, write


async def test_the_net_change_reads_as_git_would_write_it(history, workspace):
    lay_out(workspace, {"a": "1\n2\n3\n", "same": "x"})
    await history.run(edit("a", "2", "two"), bash("echo y >same; touch gone"))
    await history.run(edit("a", "two", "II"), bash("printf x >same; rm gone; chmod +x a"))
    assert history.diff().patch.decode() == (
        "diff --git a/a b/a\nold mode 100644\nnew mode 100755\n"
        "--- a/a\n+++ b/a\n@@ -1,3 +1,3 @@\n 1\n-2\n+II\n 3\n"
    )


@pytest.mark.parametrize("utf8_only", [False, True])
async def test_odd_names_and_contents_apply_both_ways(history, workspace, tmp_path, utf8_only):
    lay_out(
        workspace, {"latin": b"caf\xe9\r\nx\r\n", "binary": os.urandom(500) + b"\0", "empty": ""}
    )
    copy, before = shutil.copytree(workspace, tmp_path / "copy"), tree(workspace)
    await history.run(
        edit("latin", "x", "y"),
        bash(
            r"""printf '\0' >>binary; rm empty; echo x >'q"\'; """
            r"""echo x >$'t\tn\n'; : >'e m'; echo x >$'\xff' || :"""
        ),
    )
    patch = history.diff(utf8_only=utf8_only).patch
    assert patch.isascii() == utf8_only
    git(copy, "apply", stdin=patch)
    assert tree(copy) == tree(workspace)
    git(copy, "apply", "--reverse", stdin=patch)
    assert tree(copy) == before


async def test_a_persons_edit_to_the_same_file_is_left_out_or_pointed_out(history, workspace):
    lay_out(workspace, {"a": "1\n2\n3\n"})
    await history.run(
        edit("a", "1", "one"),
        lambda: lay_out(workspace, {"a": "one\nmine\n2\n3\n"}),
        edit("a", "3", "three"),
    )
    assert history.diff().patch.endswith(b"@@ -1,3 +1,3 @@\n-1\n+one\n 2\n-3\n+three\n")
    await history.run(edit("a", "mine", "ours"))
    await history.run(lambda: lay_out(workspace, {"a": "x\n"}), write("a", "y\n"))
    assert set(history.diff().mixed) == {"a"}


def test_past_the_work_limit_a_file_is_replaced_whole(monkeypatch):
    monkeypatch.setattr(linediff, "_MAX_WORK", 1)
    assert (
        b"".join(linediff.hunks([b"a\n", b"b\n"], [b"a\n", b"c\n"]))
        == b"@@ -1,2 +1,2 @@\n-a\n-b\n+a\n+c\n"
    )


@given(st.binary() | st.text("%4a1é").map(str.encode))
def test_any_name_survives_the_record(raw):
    name = os.fsdecode(raw)
    assert decode_name(encode_name(name).encode().decode()) == name


async def test_an_edit_that_was_reverted_and_made_again_shows_once(history, workspace):
    for _ in range(2):
        lay_out(workspace, {"a": "1\n2\n"})
        await history.run(edit("a", "1\n", "1\nnew\n"))
    assert history.diff().patch.endswith(b" 1\n+new\n 2\n")


def test_an_insertion_beside_someone_elses_line_is_not_carried_over():
    one, two, new = [b"1\n"], [b"2\n"], [b"new\n"]
    assert linediff.carry_over(one + two, one + new + two, one + new + two) is None
