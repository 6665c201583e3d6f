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


ODD_NAMES = [
    *("a b", " lead", "trail ", "a  b", "a b/c", "x b/x", 'q"', '"q"', "back\\slash", "tab\there"),
    *("new\nline", "cr\r", "é", "é é", 'sp "q', "-", "*", "#", "@@ -1", "a\x7f", "dev/null", " "),
    *("d /f", "2020-01-01 00:00:00", "a 2020-01-01 00:00:00.000000000 +0000", "é ", "\x01 \\"),
]
ODD_CHANGES = {
    "made": (None, b"x\n"),
    "made empty": (None, b""),
    "made binary": (None, b"\0"),
    "removed": (b"x\n", None),
    "removed empty": (b"", None),
    "edited": (b"x\n", b"y\n"),
    "edited binary": (b"\0", b"\0\1"),
    "made executable": (b"x\n", "executable"),
    "made a link": (b"x\n", "link"),
}


@pytest.mark.parametrize(("old", "new"), ODD_CHANGES.values(), ids=ODD_CHANGES)
async def test_every_kind_of_header_applies_for_any_name(history, workspace, tmp_path, old, new):
    names = {f"{number}/{name}" for number, name in enumerate(ODD_NAMES)}
    names |= {name for name in ODD_NAMES if "/" not in name}
    lay_out(workspace, {} if old is None else dict.fromkeys(names, old))
    copy = shutil.copytree(workspace, tmp_path / "copy")
    target = shutil.copytree(workspace, tmp_path / "target")
    for path in (target / name for name in names):
        if new == "executable":
            path.chmod(0o755)
        elif isinstance(new, bytes):
            lay_out(target, {path: new})
        else:
            path.unlink()
            if new == "link":
                path.symlink_to("x")
    await history.run(bash("find . -mindepth 1 -delete; cp -a ../target/. ."))
    git(copy, "apply", stdin=history.diff().patch)
    files = [
        {p: s for p, s in tree(root).items() if s[1] is not None} for root in (copy, workspace)
    ]
    assert files[0] == files[1]
