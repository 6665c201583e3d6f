"""What each released version of the format stored still opens whole."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest

from mini_agent.history import Store
from mini_agent.session_format import VERSION
from mini_agent.types import now
from tests.support.files import lay_out, tree


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_session_is_shown_diffed_undone_resumed_and_replayed(
    agent, server, workspace, tmp_path, version
):
    stored = Path(__file__).with_name("released") / str(version)
    shutil.copytree(stored / "blobs", Store().folder / "blobs")
    session = shutil.copy(stored / "session.jsonl", tmp_path)
    lay_out(workspace, {"a.txt": "two\n", "d/b.txt": "made\n"})
    for name, mode in [("a.txt", 0o644), ("d/b.txt", 0o644), ("d", 0o755)]:
        (workspace / name).chmod(mode)
    # The run made this file, so it must not be older than the record, whatever today's date is.
    os.utime(workspace / "d/b.txt", (2**32, 2**32))

    shown = agent("--show", "--session", session).out
    assert ("First task" in shown, "+made" in shown, "run 2 was undone" in shown) == (True,) * 3
    assert agent("--diff", "--json", "--session", session).result["files_changed"] == [
        "a.txt",
        "d/b.txt",
    ]
    assert agent("--undo", "--session", session).code == 0
    assert tree(workspace) == {"a.txt": (0o100644, b"one\n")}
    assert agent("--replay", session, "--allow-bash", "--no-sandbox").code == 0
    server.script("ok")
    assert agent("--session", session, "--model", "another", "go on").code == 0
    assert len(server.results()) == 3


@pytest.mark.threat("killed-mid-change")
@pytest.mark.parametrize("has_baseline", [True, False])
def test_a_call_that_was_killed_under_format_1_is_undone(agent, workspace, tmp_path, has_baseline):
    """It ran `echo two >a.txt; mv x.log moved; rm .gitignore; touch new`, after making a cache."""
    stored = Path(__file__).with_name("released") / "1-killed"
    lay_out(workspace, {".env": "dummy\n", "moved": "ignored\n", "other.log": "ignored"})
    time.sleep(0.05)
    # The record's times have to be those of the files, which are laid out anew.
    text = (stored / "session.jsonl").read_text().replace("/no/such/project", str(workspace))
    text = re.sub(r'"started":\d+', f'"started":{time.time_ns() - 20_000_000}', text)
    text = re.sub(r'"time":"[^"]+"', f'"time":"{now()}"', text)
    (tmp_path / "s").write_text(text)
    lay_out(workspace, {"a.txt": "two\n", "new": "", "cache/.gitignore": "*\n"})
    lay_out(workspace, {"cache/CACHEDIR.TAG": ""})
    (workspace / "cache").chmod(0o755)
    shutil.copytree(stored / "alive", Store().folder / "alive", copy_function=shutil.copy)
    if not has_baseline:
        assert "changes are not known" in agent("--diff", "--session", tmp_path / "s").err
        return
    shutil.copytree(stored / "blobs", Store().folder / "blobs")
    Store().adopt(str(workspace), tmp_path / "s")
    Store().prune(1)

    result = agent("--undo", "--json").result
    assert result["not_covered"] == ["moved (moved from a path that is not tracked)"]
    assert set(tree(workspace)) == {".env", ".gitignore", "a.txt", "moved", "other.log"}
    assert (workspace / "a.txt").read_text() == "one\n"
    assert agent("--redo").code == 0
    assert (workspace / "cache/CACHEDIR.TAG").exists()


@pytest.mark.threat("uncovered-change")
def test_a_file_that_a_format_1_run_moved_into_view_is_not_removed(agent, workspace, tmp_path):
    stored = Path(__file__).with_name("released") / "1"
    shutil.copytree(stored / "blobs", Store().folder / "blobs")
    session = shutil.copy(stored / "session.jsonl", tmp_path)
    lay_out(workspace, {"a.txt": "two\n", "d/b.txt": "made\n"})
    for name, mode in [("a.txt", 0o644), ("d/b.txt", 0o644), ("d", 0o755)]:
        (workspace / name).chmod(mode)
    os.utime(workspace / "d/b.txt", (0, 0))
    after = tree(workspace)

    undone = agent("--undo", "--json", "--session", session)
    assert undone.code == 1
    assert undone.result["not_covered"] == ["d/b.txt (moved from a path that is not tracked)"]
    assert (workspace / "d/b.txt").read_text() == "made\n"
    assert (workspace / "a.txt").read_text() == "one\n"
    assert agent("--redo", "--session", session).code == 0
    assert tree(workspace) == after
