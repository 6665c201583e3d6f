"""What each released version of the format stored still opens whole."""

import shutil
from pathlib import Path

import pytest

from mini_agent.history import Store
from mini_agent.session_format import VERSION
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
