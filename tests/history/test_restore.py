"""Undo and redo when the disk is not as the plan expects."""

import errno
import os
import re
import shutil
from types import SimpleNamespace

import pytest

from mini_agent import MiniAgentError, load_session
from mini_agent.history import Store, limits, undo
from mini_agent.history.pending import RESERVE_BYTES
from tests.history.conftest import History
from tests.support.files import lay_out, tree
from tests.support.server import bash


@pytest.fixture
def after_the_check(monkeypatch):
    """Has something happen once the plan is checked, and before it is carried out."""

    def arrange(action):
        restore = undo.restore

        def restore_late(*arguments):
            action()
            return restore(*arguments)

        monkeypatch.setattr(undo, "restore", restore_late)

    return arrange


@pytest.mark.threat("changed-during-undo")
@pytest.mark.parametrize("command", ["echo new >d/old", "echo new >d/new", "mv d/.env .env"])
async def test_a_folder_that_has_become_a_link_is_not_followed(
    history, workspace, tmp_path, after_the_check, command
):
    lay_out(workspace, {"d/old": "old", "d/.env": "secret"})
    await history.run(bash(command))
    lay_out(tmp_path / "outside", {"old": "theirs", "new": "theirs"})
    before = tree(tmp_path / "outside")

    def swap():
        (workspace / "d").rename(workspace / "aside")
        (workspace / "d").symlink_to(tmp_path / "outside")

    after_the_check(swap)
    with pytest.raises(MiniAgentError, match="now lies beyond a link"):
        await history.undo()
    assert tree(tmp_path / "outside") == before


@pytest.mark.threat("changed-during-undo")
async def test_what_has_appeared_in_a_secrets_old_place_costs_neither(
    history, workspace, after_the_check
):
    lay_out(workspace, {"a/.env": "old"})
    await history.run(bash("mv a b"))
    after_the_check(lambda: lay_out(workspace, {"a/.env": "newer"}))
    with pytest.raises(MiniAgentError, match=r"a/\.env is in the way"):
        await history.undo()
    assert {b"old", b"newer"} <= {content for _, content in tree(workspace).values()}


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.threat("failed-restore")
async def test_a_folder_that_cannot_be_removed_is_a_failure(history, monkeypatch, after_the_check):
    await history.run(bash("mkdir made"))
    after_the_check(lambda: monkeypatch.setattr(os, "rmdir", failing(errno.EIO)))
    with pytest.raises(MiniAgentError, match="stopped half-way"):
        await history.undo()


@pytest.mark.parametrize("either_disk", ["two disks"], indirect=True)
class TestTheShelfOnAnotherDisk:
    @pytest.fixture(autouse=True)
    async def made(self, history, either_disk):
        await history.run(bash("mkdir -p node_modules/p; echo x >node_modules/p/a"))

    @pytest.mark.threat("full-disk")
    @pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
    async def test_without_room_undo_goes_on_and_leaves_no_half_copy(
        self, history, workspace, monkeypatch, number
    ):
        monkeypatch.setattr(shutil, "copyfile", failing(number))
        assert (await history.undo()).gone_for_good == ["node_modules"]
        assert tree(workspace) == {}
        assert list(Store().folder.glob("removed/*/*")) == []

    @pytest.mark.threat("failed-restore")
    async def test_a_copy_that_fails_for_another_reason_loses_nothing(
        self, history, workspace, monkeypatch
    ):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfile", failing(errno.EIO))
            with pytest.raises(MiniAgentError, match="stopped half-way"):
                await history.undo()
        await history.undo()
        await history.redo()
        assert (workspace / "node_modules/p/a").read_text() == "x\n"

    @pytest.mark.threat("failed-restore")
    async def test_a_folder_that_cannot_be_listed_is_not_copied_as_empty(
        self, history, monkeypatch, after_the_check
    ):
        scandir = os.scandir

        def refuse(path):
            return failing(errno.EACCES)() if re.search("moving.*/p$", str(path)) else scandir(path)

        after_the_check(lambda: monkeypatch.setattr(os, "scandir", refuse))
        with pytest.raises(MiniAgentError, match="Permission denied"):
            await history.undo()

    @pytest.mark.threat("failed-restore")
    async def test_half_a_copy_that_a_kill_has_left_is_replaced(
        self, history, workspace, monkeypatch
    ):
        after = tree(workspace)
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfile", failing(errno.EIO))
            with pytest.raises(MiniAgentError):
                await history.undo()
        (shelf,) = Store().folder.glob("removed/*")
        lay_out(shelf, {"0.tmp/stale": ""})
        await history.undo()
        await history.redo()
        assert tree(workspace) == after


@pytest.mark.parametrize("free", [0, RESERVE_BYTES + 1])
@pytest.mark.threat("full-disk")
async def test_on_a_full_disk_only_what_is_bulky_is_given_up(history, workspace, monkeypatch, free):
    lay_out(workspace, {"a": "needs room"})
    await history.run(bash("rm a; echo new >.env; mkdir node_modules"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert (await history.undo()).gone_for_good == ["node_modules"]
    assert set(tree(workspace)) == {"a"}
    redone = await history.redo()
    assert redone.not_covered == ["node_modules (the undo could not keep it)"]
    assert redone.left_alone == []
    assert set(tree(workspace)) == {".env"}


class TestSinceTheRun:
    @pytest.mark.parametrize("when", ["between calls", "afterwards"])
    async def test_use_does_not_keep_a_new_cache_or_a_moved_secret(self, history, workspace, when):
        def use():
            lay_out(workspace, {"node_modules/used": when, "b/.env": "edited"})

        lay_out(workspace, {"a/.env": "old"})
        steps = [bash("mv a b; mkdir node_modules")]
        if when == "between calls":
            await history.run(*steps, use, bash("touch node_modules/more; mv b c"))
        else:
            await history.run(*steps)
            use()
        await history.undo()
        assert set(tree(workspace)) == {"a", "a/.env"}
        assert (workspace / "a/.env").read_text() == "edited"

    async def test_a_secrets_old_folder_is_made_again(self, history, workspace):
        lay_out(workspace, {"d/.env": "old"})
        await history.run(bash("mv d/.env .env"))
        (workspace / "d").rmdir()
        await history.undo()
        assert (workspace / "d/.env").read_text() == "old"

    async def test_a_secret_stays_if_a_file_has_that_folders_name(self, history, workspace):
        lay_out(workspace, {"d/.env": "old"})
        await history.run(bash("mv d/.env .env"))
        (workspace / "d").rmdir()
        lay_out(workspace, {"d": "mine"})
        assert ".env (it has changed since)" in (await history.undo()).left_alone
        assert (workspace / ".env").read_text() == "old"

    async def test_what_the_user_has_removed_already_is_no_remark(self, history, workspace):
        await history.run(bash("echo new >.env"))
        (workspace / ".env").unlink()
        assert (await history.undo()).left_alone == []

    async def test_a_moved_secret_that_is_gone_is_named(self, history, workspace):
        lay_out(workspace, {"a/.env": "old"})
        await history.run(bash("mv a b"))
        (workspace / "b/.env").unlink()
        assert (await history.undo()).left_alone == ["b/.env (it has changed since)"]

    async def test_a_file_in_place_of_an_installed_folder_stays(self, history, workspace):
        await history.run(bash("mkdir node_modules"))
        (workspace / "node_modules").rmdir()
        lay_out(workspace, {"node_modules": "mine"})
        await history.undo()
        assert (workspace / "node_modules").read_text() == "mine"

    @pytest.mark.threat("undo-conflict")
    async def test_a_file_that_blocks_only_an_ignored_one_stops_no_undo(self, history, workspace):
        lay_out(workspace, {".gitignore": "*.log", "d/a.log": "old", "a": "old"})
        await history.run(bash("rm d/a.log a"))
        (workspace / "d").rmdir()
        lay_out(workspace, {"d": "mine"})
        undone = await history.undo()
        assert undone.left_alone == ["d/a.log (it has changed since)"]
        assert undone.ignored == []
        assert (workspace / "a").read_text() == "old"

    async def test_a_gap_that_the_user_has_made_is_not_taken_for_an_interrupted_undo(
        self, history, workspace
    ):
        lay_out(workspace, {"a": "old"})
        await history.run(bash("rm a; mkdir a"))
        (workspace / "a").rmdir()
        with pytest.raises(MiniAgentError, match="nothing was undone"):
            await history.undo()

    async def test_a_secret_that_stays_keeps_another_from_its_place(self, history, workspace):
        lay_out(workspace, {"a/.env": "a", "b/.env": "b"})
        await history.run(bash("mv b c; mv a b"))
        lay_out(workspace, {"a/.env": "newer"})
        await history.undo()
        texts = [(workspace / name / ".env").read_text() for name in "abc"]
        assert texts == ["newer", "a", "b"]


@pytest.mark.threat("forged-session")
class TestASessionGrantsNothing:
    async def test_under_read_only_nothing_is_removed(self, history, workspace):
        await history.run(bash("touch a"))
        with pytest.raises(MiniAgentError, match="nothing was undone"):
            await history.undo(read_only=True)
        assert (workspace / "a").exists()

    @pytest.mark.parametrize("options", [{"records": ["d"]}, {"store": "d"}], ids=str)
    @pytest.mark.parametrize("name", ["a", ".env"])
    async def test_nor_is_a_file_of_our_own(self, history, workspace, options, name):
        (workspace / "d").mkdir()
        await history.run(bash(f"touch d/{name}"))
        with pytest.raises(MiniAgentError, match="nothing was undone"):
            await history.undo(**options)
        assert (workspace / "d" / name).exists()

    async def test_and_nothing_is_moved_in_among_ours(self, history, workspace):
        lay_out(workspace, {"d/.env": ""})
        await history.run(bash("mv d/.env .env"))
        with pytest.raises(MiniAgentError, match="nothing was undone"):
            await history.undo(records=["d"])


@pytest.mark.threat("wrong-workspace")
async def test_a_redo_is_refused_in_a_second_workspace(history, workspace, tmp_path):
    await history.run(bash("touch a"))
    await history.undo()
    (tmp_path / "other").mkdir()
    with pytest.raises(MiniAgentError, match=f"worked in {workspace}"):
        await History(tmp_path / "other", history.path).redo()


async def test_the_model_is_told_of_a_redo(history):
    await history.run(bash("touch a"))
    await history.undo()
    await history.redo()
    assert "redid run 1" in load_session(history.path)[-1].content


async def test_other_users_cannot_look_on_the_shelf(history):
    await history.run(bash("echo new >.env"))
    await history.undo()
    assert (Store().folder / "removed").stat().st_mode & 0o077 == 0


@pytest.mark.usefixtures("either_disk")
async def test_links_in_an_installed_folder_come_back_as_links(history, workspace):
    await history.run(bash("mkdir node_modules; ln -s nowhere node_modules/link"))
    await history.undo()
    await history.redo()
    assert os.readlink(workspace / "node_modules/link") == "nowhere"


async def test_a_folder_that_has_to_stay_keeps_its_mode(history, workspace):
    await history.run(bash("mkdir -m 555 made"))
    (workspace / "made").chmod(0o755)
    lay_out(workspace, {"made/mine": ""})
    (workspace / "made").chmod(0o555)
    await history.undo()
    assert (workspace / "made").stat().st_mode & 0o777 == 0o555


async def test_a_file_that_the_user_has_put_in_a_secrets_place_is_not_moved(history, workspace):
    lay_out(workspace, {"a/.env": "old", "mine": "the user's own"})
    await history.run(bash("mv a b"))
    (workspace / "mine").rename(workspace / "b/.env")
    await history.undo()
    assert (workspace / "b/.env").read_text() == "the user's own"


@pytest.mark.threat("uncovered-change")
async def test_what_has_replaced_something_irreplaceable_stays(history, workspace, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    lay_out(workspace, {"big": "x" * 200})
    await history.run(bash("rm big; echo summary >big"))
    assert (await history.undo()).not_covered == ["big (too large to keep)"]
    assert (workspace / "big").read_text() == "summary\n"


@pytest.mark.threat("undo-conflict")
async def test_a_resumed_undo_still_spares_later_work(history, workspace, monkeypatch):
    lay_out(workspace, {"a": "old", "b": "old"})
    await history.run(bash("rm a b; mkdir b"))
    with monkeypatch.context() as patch:
        patch.setattr(undo, "restore", failing(errno.EIO))
        with pytest.raises(MiniAgentError, match="stopped half-way"):
            await history.undo()
    (workspace / "a").mkdir()
    (workspace / "b").rmdir()
    lay_out(workspace, {"b": "mine"})
    with pytest.raises(MiniAgentError, match=r"nothing was undone.*: a, b$"):
        await history.undo()


@pytest.mark.threat("undo-conflict")
async def test_a_redo_leaves_out_what_the_undo_left_out(history, workspace):
    lay_out(workspace, {".gitignore": "*.log", "a.log": "old"})
    await history.run(bash("echo run >a.log"))
    lay_out(workspace, {"a.log": "mine"})
    await history.undo()
    lay_out(workspace, {"a.log": "old"})
    await history.redo()
    assert (workspace / "a.log").read_text() == "old"
