import asyncio
import itertools
import json
import os
import shutil
import stat
from types import SimpleNamespace

import pytest

from mini_agent import MiniAgentError, load_session
from mini_agent.history import Store, limits, restore, scanner
from mini_agent.tools import Boundary
from mini_agent.workspace import index
from mini_agent.workspace.fingerprint import stamp_of
from tests.history.conftest import History
from tests.support.files import commit_all, git, lay_out, tree, wait_for_start
from tests.support.server import bash, edit, read, write


async def test_git_is_never_touched_and_its_attributes_do_not_matter(history, workspace):
    lay_out(workspace, {".gitattributes": "* text eol=lf\n", "a": "one\r\n"})
    commit_all(workspace)
    before = tree(workspace), tree(workspace / ".git")
    await history.run(bash("echo two >a"))
    await history.undo()
    assert (tree(workspace), tree(workspace / ".git")) == before


@pytest.mark.threat("unnoticed-undo")
async def test_the_model_is_told(history):
    await history.run(write("a.txt", "text"))
    await history.undo()
    notice = load_session(history.path)[-1]
    assert (notice.from_host, "undid" in notice.content, "a.txt" in notice.content) == (True,) * 3


async def test_a_run_that_changes_nothing_keeps_nothing(history, workspace):
    lay_out(workspace, {"a": "text"})
    assert (await history.run(read("a")), list(Store().blobs)) == ([], [])


@pytest.mark.threat("missed-change")
@pytest.mark.usefixtures("either_way")
async def test_a_change_within_one_clock_tick_is_seen(history, workspace, monkeypatch):
    # A clock so coarse that it has not moved since the file was written.
    lay_out(workspace, {"a": "0"})
    written = (workspace / "a").stat()
    stopped_clock = SimpleNamespace(time_ns=lambda: written.st_ctime_ns)
    monkeypatch.setattr(index, "stamp_of", lambda status: stamp_of(written))
    monkeypatch.setattr(index, "time", stopped_clock)
    monkeypatch.setattr(scanner, "time", stopped_clock)
    assert await history.run(bash("printf 1 >a")) == ["a"]


@pytest.mark.threat("missed-change")
@pytest.mark.usefixtures("either_way")
async def test_a_write_through_a_link_outside_the_workspace_is_seen(history, workspace):
    lay_out(workspace, {"a": "old"})
    os.link(workspace / "a", workspace.parent / "outside")
    assert await history.run(bash("echo new >../outside")) == ["a"]
    await history.undo()
    assert (workspace / "a").read_text() == "old"


async def test_what_a_person_changes_between_calls_is_not_the_runs(history, workspace):
    theirs = {"theirs": "by hand", "made/theirs": "by hand"}
    changed = await history.run(
        bash("mkdir made; touch made/a"), lambda: lay_out(workspace, theirs), bash("touch b")
    )
    undone = await history.undo()
    assert (changed, set(tree(workspace))) == (["b", "made/a"], {"made", *theirs})
    assert undone.left_alone[0].startswith("made/")


class TestWhatThePatchCarries:
    async def test_ignored_changes_are_named_and_whole_folders_once(self, history, workspace):
        lay_out(workspace, {".gitignore": "*.log\nout/", "a.log": "old", "node_modules/a": ""})
        command = "mkdir -p out/a new; touch out/a/b out/c new/x new/x.log node_modules/b .env"
        assert await history.run(write("a.log", "new"), bash(command)) == ["new/x"]
        expected = [".env", "a.log", "new/x.log", "node_modules/", "out/"]
        assert history.outcome.ignored_changed == expected
        assert history.diff().ignored == expected
        assert history.outcome.not_covered == []

    @pytest.mark.parametrize("command", ["rm .gitignore", "echo '*' >.gitignore"])
    async def test_changing_the_rules_neither_creates_nor_removes_files(
        self, history, workspace, command
    ):
        lay_out(workspace, {".gitignore": "venv", "venv/precious": "kept", "a": "kept"})
        before = tree(workspace)
        assert await history.run(bash(command), bash("true")) == [".gitignore"]
        await history.undo()
        assert tree(workspace) == before

    @pytest.mark.threat("untracked-change")
    @pytest.mark.parametrize("disguise", [write(".gitignore", "src/"), bash(": >src/CACHEDIR.TAG")])
    async def test_a_run_cannot_hide_its_changes(self, history, workspace, disguise):
        lay_out(workspace, {"src/a": "kept"})
        before = tree(workspace)
        assert "src/a" in await history.run(disguise, bash("echo new >src/a"))
        assert b"-kept\n\\ No newline at end of file\n+new\n" in history.diff().patch
        await history.undo()
        assert tree(workspace) == before

    async def test_what_is_built_first_and_ignored_later_is_left_out(self, history):
        changed = await history.run(bash("mkdir out; date +%N >out/a"), write(".gitignore", "out"))
        assert (changed, history.outcome.ignored_changed) == ([".gitignore"], ["out/"])

    async def test_a_file_too_large_for_a_patch_is_still_undone(
        self, history, workspace, monkeypatch
    ):
        monkeypatch.setattr(limits, "MAX_PATCHED_BYTES", 10)
        lay_out(workspace, {"a": "x" * 20})
        assert await history.run(bash("rm a")) == []
        assert (await history.undo()).ignored == ["a"]
        assert (workspace / "a").read_text() == "x" * 20


@pytest.mark.threat("undo-conflict")
class TestOutsideThePatch:
    @pytest.mark.parametrize("name", ["a.log", "new.log", ".env"])
    async def test_a_file_that_has_changed_since_is_left_and_named(self, history, workspace, name):
        lay_out(workspace, {".gitignore": "*.log", "a.log": "old", "a": "old"})
        await history.run(bash(f"echo run | tee a >>{name}"))
        lay_out(workspace, {name: "mine"})
        undone = await history.undo()
        assert undone.left_alone == [f"{name} (it has changed since)"]
        assert (workspace / "a").read_text() == "old"
        await history.redo()
        assert (workspace / name).read_text() == "mine"

    async def test_a_new_repository_stays_once_the_user_has_committed(self, history, workspace):
        await history.run(bash("git init -q"))
        git(workspace, "commit", "--allow-empty", "-m", "mine")
        assert (await history.undo()).left_alone == [".git (it has changed since)"]

    async def test_what_the_user_filled_in_between_calls_stays(self, history, workspace):
        await history.run(
            bash("mkdir svc; echo KEY= >svc/.env"),
            lambda: lay_out(workspace, {"svc/.env": "KEY=the user's"}),
            bash("mv svc service"),
        )
        await history.undo()
        assert (workspace / "service/.env").read_text() == "KEY=the user's"

    async def test_a_secret_is_not_moved_back_over_a_newer_one(self, history, workspace):
        lay_out(workspace, {"app/.env": "old"})
        await history.run(bash("mv app server"))
        lay_out(workspace, {"app/.env": "newer"})
        await history.undo()
        assert (workspace / "app/.env").read_text() == "newer"
        assert (workspace / "server/.env").read_text() == "old"

    async def test_a_redo_is_refused_like_an_undo(self, history, workspace):
        await history.run(write("a", "run"), write("b", "run"))
        await history.undo()
        lay_out(workspace, {"a": "mine"})
        with pytest.raises(MiniAgentError, match=r"nothing was redone.*: a$"):
            await history.redo()
        assert set(tree(workspace)) == {"a"}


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


@pytest.mark.usefixtures("either_disk")
@pytest.mark.parametrize("action", ["undo", "redo"])
async def test_an_interrupted_restore_can_be_repeated(history, workspace, monkeypatch, action):
    lay_out(workspace, {"file": "1", "folder/x": "2", "plain": "3", "a/.env": "a", "b/.env": "b"})
    states = {"undo": tree(workspace)}
    await history.run(
        bash("rm -r file folder; mkdir file; touch file/y folder; ln -sf x plain; chmod 500 file"),
        bash("mv a t; mv b a; mv t b; mkdir __pycache__; touch __pycache__/c"),
    )
    states["redo"] = tree(workspace)
    do, reverse = (history.undo, history.redo) if action == "undo" else (history.redo, history.undo)
    if action == "redo":
        await history.undo()

    def failing_in_time(real):
        def act(*arguments):
            if next(countdown) == 0:
                raise OSError("interrupted")
            return real(*arguments)

        return act

    for name in ("lies_beyond_link", "remove_tree", "_move"):
        monkeypatch.setattr(restore, name, failing_in_time(getattr(restore, name)))
    for fail_at in itertools.count():
        countdown = itertools.count(fail_at, -1)
        try:
            await do()
            break
        except MiniAgentError as error:
            cause = error.__cause__
        assert str(cause) == "interrupted"
        secrets = [path for path in workspace.iterdir() if "mini-agent-moving" in path.name]
        assert all(Boundary(workspace).is_hidden(str(path)) for path in secrets)
        assert (await do()).left_alone == []
        assert tree(workspace) == states[action]
        await reverse()
    assert fail_at > 20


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


@pytest.mark.threat("uncovered-change")
class TestWhatIsNotCovered:
    # A worktree shares other branches and its settings with checkouts that are not ours.
    @pytest.mark.parametrize(
        ("place", "command"),
        [
            *itertools.product(
                [".", "sub", "../linked"], ["git commit --allow-empty -mx", "git add new"]
            ),
            *itertools.product([".", "sub"], ["git branch logs", "git config a.b c"]),
        ],
    )
    async def test_a_change_to_git_made_unconfined(self, history, workspace, place, command):
        lay_out(workspace, {"sub/a": ""})
        commit_all(workspace)
        git(workspace, "config", "user.name", "test")
        git(workspace, "config", "user.email", "test@example.invalid")
        git(workspace, "worktree", "add", "-q", "../linked")
        history.workspace = workspace / place
        lay_out(history.workspace, {"new": ""})
        await history.run(bash("touch a; git status; git diff; git stash -u; git stash pop"))
        assert history.outcome.not_covered == []
        await history.run(bash(command))
        assert len((await history.undo()).not_covered) == 1

    @pytest.mark.parametrize(
        "command",
        [
            "git stash drop -q stash@{1}",
            "rm -r .git/objects/??",
            "ln -s ../../a .git/hooks/pre-commit",
            "cp -p .env t; echo y >t; touch -r .env t; mv t .env",
        ],
    )
    async def test_a_quiet_loss(self, history, workspace, command):
        lay_out(workspace, {"a": ""})
        commit_all(workspace)
        for text in "12":
            lay_out(workspace, {"a": text})
            git(workspace, "stash")
        lay_out(workspace, {".env": "x\n"})
        await history.run(bash(command))
        assert len((await history.undo()).not_covered) == 1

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
        assert (await history.undo()).not_covered == ["locked (unreadable)"]
        assert (workspace / "locked/precious").exists()


@pytest.mark.sandbox
async def test_the_users_own_commit_during_a_confined_call_is_not_the_runs(history, workspace):
    git(workspace, "init", "-q")

    def commit_meanwhile():
        wait_for_start(workspace)
        git(workspace, "commit", "--allow-empty", "-m", "mine")
        (workspace / "started").unlink()

    waits = bash("touch started; while [ -e started ]; do sleep 0.01; done")
    await asyncio.gather(history.run(waits, no_sandbox=False), asyncio.to_thread(commit_meanwhile))
    assert history.outcome.not_covered + history.outcome.ignored_changed == []


@pytest.mark.threat("hidden-file")
async def test_a_hidden_file_is_never_copied_to_the_store(history, workspace):
    lay_out(workspace, {".env": "SECRET", ".env.a": "SECRET", ".env.d/key": "SECRET"})
    await history.run(bash("echo more >>.env; mv .env.a plain"))
    assert history.diff().not_covered == [".env (hidden)"]
    kept = [path for path in Store().folder.rglob("*") if path.is_file()]
    assert [path for path in kept if b"SECRET" in path.read_bytes()] == []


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

    async def test_nothing_is_removed_from_a_repository(self, history, forge, workspace):
        lay_out(workspace, {".git/config": "text"})
        forge((".git/config", None, self.file))
        with pytest.raises(MiniAgentError, match="nothing was undone"):
            await history.undo()

    async def test_a_file_beyond_a_link_is_not_removed(self, history, forge, tmp_path):
        forge(("link/victim", None, self.file))
        assert (await history.undo()).run.number == 1
        assert (tmp_path / "outside/victim").exists()

    async def test_a_link_that_undo_makes_is_not_written_through(self, history, forge, tmp_path):
        forge(
            ("n", {"kind": "link", "mode": 0, "content": "../outside"}, None),
            ("n/x", self.file, None),
        )
        with pytest.raises(MiniAgentError, match="nothing was undone"):
            await history.undo()

    @pytest.mark.parametrize("lie", [{"content": "../../x"}, {"mode": -1}, {"mode": 0o10000}])
    async def test_a_malformed_entry_names_its_line(self, history, forge, lie):
        forge(("b", self.file | lie, None))
        with pytest.raises(MiniAgentError, match=r"line \d+ is corrupt"):
            await history.undo()

    async def test_no_file_becomes_setuid(self, history, forge, workspace):
        forge(("b", self.file | {"mode": 0o6755}, None))
        await history.undo()
        assert stat.S_IMODE((workspace / "b").stat().st_mode) == 0o755
