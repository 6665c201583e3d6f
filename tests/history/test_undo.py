import json
import os
import random
import shutil
import stat
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from mini_agent import MiniAgentError, load_session
from mini_agent.history import Store, restore, scanner
from tests.history.conftest import History
from tests.support.files import commit_all, git, lay_out, tree
from tests.support.server import bash, edit, read, write

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/f", "sp ace", "é%41"]


def random_step(chance):
    one, other, text = chance.choice(NAMES), chance.choice(NAMES), f"line {chance.random()}\n"
    commands = [
        *(
            f"echo '{text}' >>'{one}'",
            f"rm -rf '{one}'",
            f"mkdir -p '{one}'",
            f"mv '{one}' '{other}'",
        ),
        *(f"chmod {chance.choice(['700', '755', '750'])} '{one}'", f"cp -R '{one}' '{other}'"),
        *(
            f"rm -rf '{one}'; ln -s '{os.path.basename(other)}' '{one}'",
            f"printf '\\0\\377' >'{one}'",
        ),
        *(
            f"rm -rf '{one}'; printf 'no newline' >'{one}'",
            f"rm -rf '{one}'; mkdir '{one}'; : >'{one}/a'",
        ),
    ]
    return chance.choice(
        [write(one, text), edit(one, "line", "row", replace_all=True), *map(bash, commands)]
    )


def as_git_sees(root):
    return {
        p: (mode & 0o170100, data)
        for p, (mode, data) in tree(root).items()
        if not stat.S_ISDIR(mode)
    }


@pytest.mark.parametrize("seed", range(30))
async def test_random_runs_give_a_true_diff_and_are_undone_exactly(
    history, workspace, tmp_path, seed
):
    chance = random.Random(seed)
    lay_out(workspace, {"a": "line\r\n", "d/a": "line\n" * 9, "d/e/f": ""})
    copy, states = shutil.copytree(workspace, tmp_path / "copy"), []
    for _ in range(3):
        states.append(tree(workspace))
        await history.run(*(random_step(chance) for _ in range(5)))
    if patch := history.diff().patch:
        git(copy, "apply", stdin=patch)
    assert as_git_sees(copy) == as_git_sees(workspace)
    while states:
        await history.undo()
        assert tree(workspace) == states.pop()
    assert history.diff().patch == b""
    with pytest.raises(MiniAgentError, match="nothing to undo"):
        await history.undo()


async def test_git_is_never_touched_and_its_attributes_do_not_matter(history, workspace):
    lay_out(workspace, {".gitattributes": "* text eol=lf\n", "a": "one\r\n"})
    commit_all(workspace)
    before = tree(workspace), tree(workspace / ".git")
    await history.run(bash("echo two >a"))
    await history.undo()
    assert (tree(workspace), tree(workspace / ".git")) == before


async def test_what_an_undo_removes_can_be_brought_back(history, workspace):
    await history.run(write("new/a", "text"), bash(r"printf '\0' >b"))
    after = tree(workspace)
    git(workspace, "apply", (await history.undo()).patch)
    assert tree(workspace) == after


@pytest.mark.threat("unnoticed-undo")
async def test_the_model_is_told(history):
    await history.run(write("a.txt", "text"))
    await history.undo()
    notice = load_session(history.path)[-1]
    assert (notice.from_host, "undid" in notice.content, "a.txt" in notice.content) == (True,) * 3


async def test_a_run_that_changes_nothing_keeps_nothing(history, workspace):
    lay_out(workspace, {"a": "text"})
    assert (await history.run(read("a")), list(Store().blobs)) == ([], [])


async def test_a_change_within_one_clock_tick_is_seen(history, workspace, monkeypatch):
    # A clock so coarse that it has not moved since the file was written.
    lay_out(workspace, {"a": "0"})
    written = (workspace / "a").stat().st_ctime_ns
    monkeypatch.setattr(scanner, "stamp_of", lambda status: status.st_ino)
    monkeypatch.setattr(scanner, "time", SimpleNamespace(time_ns=lambda: written))
    assert await history.run(bash("printf 1 >a")) == ["a"]


async def test_what_a_person_changes_between_calls_is_not_the_runs(history, workspace):
    theirs = {"theirs": "by hand", "made/theirs": "by hand"}
    changed = await history.run(
        bash("mkdir made; touch made/a"), lambda: lay_out(workspace, theirs), bash("touch b")
    )
    undone = await history.undo()
    assert (changed, set(tree(workspace))) == (["b", "made/a"], {"made", *theirs})
    assert undone.left_alone[0].startswith("made/")


class TestIgnoredFiles:
    async def test_a_file_tool_is_covered_even_so(self, history, workspace):
        lay_out(workspace, {".gitignore": "*.log", "a.log": "old"})
        changed = await history.run(write("a.log", "new"), bash("echo more >>a.log; touch b.log"))
        await history.undo()
        assert (changed, (workspace / "a.log").read_text()) == (["a.log"], "old")

    @pytest.mark.parametrize("command", ["rm .gitignore", "echo '*' >.gitignore"])
    async def test_changing_the_rules_neither_creates_nor_removes_files(
        self, history, workspace, command
    ):
        lay_out(workspace, {".gitignore": "venv", "venv/precious": "kept", "a": "kept"})
        before = tree(workspace)
        assert await history.run(bash(command), bash("true")) == [".gitignore"]
        await history.undo()
        assert tree(workspace) == before

    async def test_a_run_cannot_hide_its_changes_by_ignoring_them(self, history, workspace):
        lay_out(workspace, {"src/a": "kept"})
        before = tree(workspace)
        await history.run(write(".gitignore", "src/"), bash("rm -r src"))
        await history.undo()
        assert tree(workspace) == before

    @pytest.mark.threat("uncovered-change")
    async def test_what_was_moved_out_of_hiding_is_not_removed(self, history, workspace):
        lay_out(
            workspace,
            {".gitignore": "*.db\nvenv", "a.db": "only copy", "venv/b": "only copy", "c.db": ""},
        )
        time.sleep(0.02)
        await history.run(bash("mv a.db a.bak; mv venv old; touch old/made; rm c.db; touch new"))
        undone = await history.undo()
        assert [gap.partition(" (moved from")[0] for gap in undone.not_covered] == [
            "a.bak",
            "old/b",
        ]
        assert set(tree(workspace)) == {".gitignore", "a.bak", "old", "old/b"}

    async def test_a_cache_that_the_run_made_is_set_aside(self, history, workspace):
        await history.run(bash("mkdir c; cd c; echo '*' >.gitignore; touch CACHEDIR.TAG data"))
        kept = Path((await history.undo()).caches["c"], "data")
        assert (kept.exists(), tree(workspace)) == (True, {})
        Store().prune(0)
        assert not kept.exists()

    async def test_a_cache_that_it_only_moved_is_not(self, history, workspace):
        lay_out(workspace, {"c/.gitignore": "*", "c/CACHEDIR.TAG": ""})
        time.sleep(0.05)
        await history.run(bash("mv c old"))
        assert (await history.undo()).left_alone[0].startswith("old/")


async def test_a_file_in_a_read_only_folder_is_restored(history, workspace):
    lay_out(workspace, {"d/f": "old"})
    (workspace / "d").chmod(0o555)
    before = tree(workspace)
    await history.run(bash("echo new >d/f"))
    await history.undo()
    assert tree(workspace) == before
    (workspace / "d").chmod(0o755)


@pytest.mark.threat("undo-conflict")
class TestConflicts:
    @pytest.mark.parametrize(
        ("command", "since", "named"),
        [
            ("echo new >a", "echo mine >a", "a"),
            ("echo new >a", "chmod +x a", "a"),
            ("echo new >a", "rm a", "a"),
            ("rm a", "echo mine >a", "a"),
            ("rm a; mkdir a", "touch a/mine", "a/mine"),
            ("rm d/b", "rmdir d; ln -s .. d", "d"),
        ],
    )
    async def test_a_later_change_stops_the_whole_undo(
        self, history, workspace, tools, command, since, named
    ):
        lay_out(workspace, {"a": "old", "d/b": "old"})
        await history.run(bash(f"touch other; {command}"))
        await tools.ok(bash(since))
        before = tree(workspace)
        with pytest.raises(MiniAgentError, match=f"nothing was undone.*: {named}$"):
            await history.undo()
        assert tree(workspace) == before

    async def test_so_does_one_between_two_of_the_runs_own(self, history, workspace):
        await history.run(
            write("a", "1\n"), lambda: lay_out(workspace, {"a": "1\nmine\n"}), edit("a", "1", "2")
        )
        with pytest.raises(MiniAgentError, match=r": a$"):
            await history.undo()


@pytest.mark.parametrize("fail_at", range(8))
async def test_an_interrupted_undo_can_be_repeated(history, workspace, monkeypatch, fail_at):
    lay_out(workspace, {"file": "1", "folder/x": "2", "plain": "3"})
    before = tree(workspace)
    await history.run(
        bash("rm -r file folder; mkdir file; touch file/y folder; ln -sf x plain; chmod 500 file")
    )
    countdown, real = iter(range(fail_at, -99, -1)), restore.lies_beyond_link

    def fail_once(*place):
        if next(countdown) == 0:
            raise OSError("interrupted")
        return real(*place)

    monkeypatch.setattr(restore, "lies_beyond_link", fail_once)
    with pytest.raises(OSError, match="interrupted"):
        await history.undo()
    await history.undo()
    assert tree(workspace) == before


@pytest.mark.threat("lost-contents")
@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: path.write_text("bad")], ids=["gone", "altered"]
)
async def test_lost_contents_stop_an_undo_before_it_starts(history, workspace, damage):
    lay_out(workspace, {"z": "old"})
    await history.run(write("a", "new"), write("z", "new"))
    damage(next(path for path in Store().blobs if path.read_text() == "old"))
    with pytest.raises(MiniAgentError, match=r"missing from .*, or damaged"):
        await history.undo()
    assert set(tree(workspace)) == {"a", "z"}


@pytest.mark.threat("full-disk")
async def test_a_call_does_not_run_if_the_old_contents_cannot_be_kept(
    history, workspace, monkeypatch
):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    lay_out(workspace, {"a": "old"})
    monkeypatch.setattr(type(Store().blobs), "_copy", full)
    with pytest.raises(MiniAgentError, match="No space left"):
        await history.run(bash("echo new >a"))
    assert (workspace / "a").read_text() == "old"


@pytest.mark.threat("uncovered-change")
class TestWhatIsNotCovered:
    async def test_a_large_file_is_reported_unless_a_file_tool_changed_it(
        self, history, workspace, monkeypatch
    ):
        monkeypatch.setattr(scanner, "MAX_FILE_BYTES", 10)
        lay_out(workspace, dict.fromkeys(["by-shell", "by-tool", "untouched"], "x" * 20))
        await history.run(bash("echo small >by-shell; mkfifo pipe"), write("by-tool", "small"))
        expected = ["by-shell (larger than 0 MiB)", "pipe (a pipe, socket or device)"]
        assert history.diff().not_covered == (await history.undo()).not_covered == expected
        assert (workspace / "by-tool").read_text() == "x" * 20

    @pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_TREE_BYTES"])
    @pytest.mark.parametrize(
        "files", [{}, {"a": "xx", "b": "", "c": ""}], ids=["grows", "starts large"]
    )
    async def test_a_large_tree_is_reported(self, history, workspace, monkeypatch, limit, files):
        monkeypatch.setattr(scanner, limit, 1)
        lay_out(workspace, files)
        await history.run(bash("echo x | tee d e"), write("f", ""))
        undone = await history.undo()
        assert (undone.paths, "shell changes were not tracked" in undone.not_covered[0]) == (
            ["f"],
            True,
        )

    async def test_files_in_a_folder_that_becomes_readable_are_not_new(
        self, history, workspace, monkeypatch
    ):
        lay_out(workspace, {"locked/precious": "kept"})
        scandir = os.scandir

        def refuse(path):
            if str(path).endswith("locked") and not (workspace / "unlocked").exists():
                raise PermissionError
            return scandir(path)

        monkeypatch.setattr(os, "scandir", refuse)
        await history.run(bash("touch unlocked"))
        assert (await history.undo()).not_covered == ["locked (an unreadable folder)"]
        assert (workspace / "locked/precious").exists()


@pytest.mark.threat("hidden-file")
async def test_a_hidden_file_is_never_copied_to_the_store(history, workspace):
    lay_out(workspace, {".env": "SECRET"})
    await history.run(bash("echo more >>.env"))
    assert history.diff().not_covered == [".env (hidden)"]
    assert not any(b"SECRET" in path.read_bytes() for path in Store().blobs)


@pytest.mark.threat("wrong-workspace")
async def test_undo_follows_a_moved_workspace_but_not_a_second_one(history, workspace, tmp_path):
    await history.run(write("a", "text"))
    elsewhere = History(shutil.copytree(workspace, tmp_path / "copy"), history.path)
    with pytest.raises(MiniAgentError, match=f"worked in {workspace}"):
        await elsewhere.undo()
    shutil.rmtree(workspace)
    assert (await elsewhere.undo()).paths == ["a"]


@pytest.mark.threat("forged-session")
class TestForgedSessions:
    @pytest.fixture
    async def forge(self, history, workspace, tmp_path):
        lay_out(tmp_path, {"outside/victim": "text"})
        (workspace / "link").symlink_to(tmp_path / "outside")
        await history.run(write("a", "text"))
        records = [json.loads(line) for line in history.path.read_text().splitlines()]
        record = next(record for record in records if record["type"] == "changes")
        self.file = record["changes"][0]["after"]

        def forge(*changes):
            record["changes"] = [
                dict(zip(("path", "before", "after"), c, strict=True)) for c in changes
            ]
            history.path.write_text("".join(json.dumps(record) + "\n" for record in records))

        return forge

    @pytest.mark.parametrize(
        "path",
        [
            "../outside/new",
            "{}/outside/new",
            "a/../../x",
            "%2E%2E/x",
            "link/new",
            ".git/hooks/x",
            ".env",
            "kept/x",
        ],
    )
    async def test_no_path_leads_past_the_boundary(self, history, forge, tmp_path, workspace, path):
        forge((path.format(tmp_path), self.file, None))
        with pytest.raises(MiniAgentError, match=r"not a plain path|nothing was undone"):
            await history.undo(protect=["kept"])
        assert (set(tree(tmp_path / "outside")), set(os.listdir(workspace))) == (
            {"victim"},
            {"a", "link"},
        )

    async def test_a_file_beyond_a_link_is_not_removed(self, history, forge, tmp_path):
        forge(("link/victim", None, self.file))
        assert (await history.undo()).run == 1
        assert (tmp_path / "outside/victim").exists()

    async def test_a_link_that_undo_makes_is_not_written_through(self, history, forge, tmp_path):
        forge(
            ("n", {"kind": "link", "mode": 0, "content": "../outside"}, None),
            ("n/x", self.file, None),
        )
        with pytest.raises(MiniAgentError, match="nothing was undone"):
            await history.undo()

    @pytest.mark.parametrize("lie", [{"content": "../../x"}, {"mode": -1}, {"mode": 420.0}])
    async def test_a_malformed_entry_names_its_line(self, history, forge, lie):
        forge(("b", self.file | lie, None))
        with pytest.raises(MiniAgentError, match=r"line \d+ is corrupt"):
            await history.undo()

    async def test_no_file_becomes_setuid(self, history, forge, workspace):
        forge(("b", self.file | {"mode": 0o6755}, None))
        await history.undo()
        assert stat.S_IMODE((workspace / "b").stat().st_mode) == 0o755
