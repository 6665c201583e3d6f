"""The private copy, and the search of its history, in repositories that are out of the ordinary."""

import os

import pytest

from mini_agent.history import Store
from mini_agent.sandbox.git_copy import copy_state
from mini_agent.workspace.git import Repository
from tests.sandbox.test_git import COMMIT, follow_advice, subjects
from tests.sandbox.test_withheld import DUMP, commit
from tests.support.files import commit_all, git, lay_out
from tests.support.server import bash

pytestmark = pytest.mark.sandbox


@pytest.fixture
def project(workspace):
    lay_out(workspace, {"a": "plain\n"})
    commit_all(workspace)
    return workspace


def test_the_copy_has_no_link_or_lock_and_its_index_keeps_its_time(project, home, tmp_path):
    lay_out(home, {"notes": "SECRET"})
    lay_out(project, {".git/refs/heads/busy.lock": ""})
    (project / ".git/refs/link").symlink_to(home / "notes")
    os.utime(project / ".git/index", (1000, 1000))
    copy = tmp_path / "copy"
    copy_state(Repository(str(project)), f"{project}/.git", str(copy), "/objects")
    assert not os.path.lexists(copy / "refs/link")
    assert not (copy / "refs/heads/busy.lock").exists()
    assert (copy / "index").stat().st_mtime == 1000


class TestNothingElseComesIntoSight:
    async def test_by_a_link_in_place_of_the_large_files(self, shell, project, home):
        lay_out(home, {"documents/objects/a": "SECRET"})
        (project / ".git/lfs").symlink_to(home / "documents")
        assert "SECRET" not in await shell().ok(bash("grep -r SECRET /run; true"))

    @pytest.mark.threat("foreign-repository")
    async def test_and_no_source_folder_is_taken_for_gits(self, shell, workspace):
        lay_out(workspace, {"sub/.git": "gitdir: ../src", "src/a": "plain"})
        lay_out(
            workspace, {"outer/in/.git": "gitdir: ..", "outer/objects/a": "", "outer/a": "plain"}
        )
        assert (await shell().ok(bash("cat src/a outer/a"))).startswith("plainplain")


class TestTheHistory:
    @pytest.mark.threat("secret-in-history")
    async def test_what_was_clean_is_searched_again_for_a_new_name(self, run, project):
        commit(project, {"prod.env": "SECRET old"})
        git(project, "rm", "-q", "prod.env")
        git(project, "commit", "-qm", "removed")
        lay_out(project, {".env": "SECRET"})
        await run(bash("true"))
        lay_out(project, {"prod.env": "SECRET new"})
        assert "SECRET" not in (await run(DUMP)).results[0]

    @pytest.mark.threat("secret-in-history")
    async def test_what_held_a_secret_is_not_remembered_as_clean(self, run, project):
        commit(project, {".env": "SECRET 1"})
        commit(project, {".env": "SECRET 2"})
        await run(bash("true"))
        assert "SECRET" not in (await run(DUMP)).results[0]

    @pytest.mark.threat("secret-in-history")
    async def test_a_second_secret_name_is_not_a_harmless_one(self, run, project):
        commit(project, {".env": "SECRET", ".env.old": "SECRET"})
        git(project, "rm", "-q", ".env.old")
        git(project, "commit", "-qm", "removed")
        assert "SECRET" not in (await run(DUMP)).results[0]

    @pytest.mark.threat("secret-in-history")
    async def test_an_unstaged_secret_in_a_sha256_repository(self, run, workspace):
        git(workspace, "init", "-q", "--object-format=sha256")
        commit(workspace, {"a": "plain"})
        lay_out(workspace, {".env": "SECRET"})
        git(workspace, "add", ".env")
        git(workspace, "reset", "-q")
        dump = bash("git cat-file --batch-all-objects --batch | grep -ao 'SECRET\\|plain'")
        assert (await run(dump)).results == ["plain\n[exit status 0]"]

    async def test_the_rest_of_the_users_stash_is_there(self, run, project):
        lay_out(project, {"notes": "mine", ".env": "SECRET"})
        git(project, "stash", "-qu")
        assert (await run(bash("git show stash^3:notes"))).results[0].startswith("mine")


class TestTheHandover:
    async def test_a_copy_in_use_again_no_longer_counts_as_handed_over(self, run, project):
        marks = []
        await run(COMMIT)
        await run(bash("true"), lambda: marks.extend(Store().folder.glob("git/*/*/handed-over")))
        assert marks == []

    async def test_a_commit_in_a_checkout_that_the_last_command_moves(self, run, project):
        lay_out(project, {"nested/a": "one\n"})
        commit_all(project / "nested")
        outcome = await run(bash(f"(cd nested; {COMMIT.input['command']}); mv nested moved"))
        assert follow_advice(outcome) == [0]
        assert subjects(project / "moved") == ["second", "start"]

    async def test_a_commit_on_no_branch_can_be_fetched(self, run, project):
        git(project, "commit", "-q", "--allow-empty", "-m", "newer")
        assert follow_advice(await run(bash("git switch -q --detach HEAD^"), COMMIT)) == [0]
        assert subjects(project, "mini-agent/detached") == ["second", "start"]

    @pytest.mark.parametrize("mark", ["rebase-apply", "rebase-merge"])
    async def test_the_branch_is_not_moved_during_the_users_own_rebase(self, run, project, mark):
        lay_out(project, {f".git/{mark}/next": "1"})
        follow_advice(await run(COMMIT))
        assert subjects(project) == ["start"]

    @pytest.mark.parametrize("mark", ["CHERRY_PICK_HEAD", "REVERT_HEAD"])
    async def test_a_pick_that_the_run_has_finished_is_over(self, run, project, mark):
        lay_out(project, {"a": "picked\n", f".git/{mark}": git(project, "rev-parse", "HEAD")})
        git(project, "add", "a")
        assert follow_advice(await run(bash("git commit -qm picked"))) == [0]
        assert not (project / ".git" / mark).exists()
