"""Git shows no version of a hidden file, and still does its work."""

import pytest

from tests.sandbox.test_git import follow_advice
from tests.support.files import commit_all, git, lay_out, tree
from tests.support.server import bash

pytestmark = pytest.mark.sandbox

GUARDED = pytest.mark.threat("secret-in-history")
EVERY_OBJECT = (
    "for store in $(find /run/mini-agent/git -name objects); do"
    " GIT_OBJECT_DIRECTORY=$store git cat-file --batch-all-objects --batch; done"
)
DUMP = bash(f"{EVERY_OBJECT} 2>&1 | grep -ao 'SECRET\\|plain' | sort -u")


def commit(root, files):
    lay_out(root, files)
    git(root, "add", "-f", *files)
    git(root, "commit", "-qm", "more")


@pytest.fixture
def project(workspace):
    lay_out(workspace, {"a": "plain\n"})
    commit_all(workspace)
    return workspace


def committed(root):
    commit(root, {".env": "SECRET 1"})
    commit(root, {".env": "SECRET 2"})


def packed(root):
    committed(root)
    git(root, "gc", "-q")


def removed_from_git(root):
    commit(root, {"api/prod.env": "SECRET 1"})
    git(root, "rm", "-q", "--cached", "api/prod.env")
    git(root, "commit", "-qm", "oops")
    lay_out(root, {"api/prod.env": "SECRET 2"})


def amended_away(root):
    commit(root, {".env": "SECRET 1"})
    git(root, "reset", "-q", "HEAD^")
    lay_out(root, {".env": "SECRET 2"})


def staged(root):
    lay_out(root, {".env": "SECRET 1"})
    git(root, "add", ".env")
    lay_out(root, {".env": "SECRET 2"})


def unstaged(root):
    lay_out(root, {".env": "SECRET"})
    git(root, "add", ".env")
    git(root, "reset", "-q")


def stashed(root):
    for name in ("keys/id_rsa", ".env"):
        lay_out(root, {name: f"SECRET {name}"})
        git(root, "stash", "-qu")


def moved(root):
    commit(root, {"old/.env": "SECRET"})
    (root / "old/.env").unlink()


def deleted(root):
    commit(root, {"api/.env.production": "SECRET"})
    git(root, "rm", "-q", "api/.env.production")
    git(root, "commit", "-qm", "oops")


@GUARDED
@pytest.mark.parametrize(
    "hide",
    [committed, packed, removed_from_git, amended_away, staged, unstaged, stashed, moved, deleted],
)
async def test_no_object_holds_the_secret(run, project, hide):
    hide(project)
    before = tree(project / ".git")
    for _ in ("from the history", "from memory"):
        assert (await run(DUMP)).results == ["plain\n[exit status 0]"]
    assert tree(project / ".git") == before


@GUARDED
async def test_in_a_worktree_or_a_submodule(run, project, tmp_path):
    lay_out(tmp_path / "library", {".env": "SECRET of the library"})
    commit_all(tmp_path / "library")
    allow = ("-c", "protocol.file.allow=always")
    git(project, *allow, "submodule", "-q", "add", tmp_path / "library")
    committed(project)
    git(project, "worktree", "add", "-q", "other")
    commit(project / "other", {".env.local": "SECRET of the worktree"})
    assert (await run(DUMP)).results == ["plain\n[exit status 0]"]


@GUARDED
async def test_what_was_clean_at_the_last_run_may_not_be_now(run, project):
    lay_out(project, {".env": "SECRET 0"})
    await run(DUMP)
    amended_away(project)
    assert "SECRET" not in (await run(DUMP)).results[0]


@GUARDED
async def test_a_command_cannot_steer_the_search(run, project, monkeypatch):
    amended_away(project)
    monkeypatch.setenv("PATH", f"{project}/bin", prepend=":")
    await run(bash("rm -r .git/logs; mkdir bin; echo >bin/sed; chmod +x bin/sed"))
    lay_out(project, {"bin/git": "#!/bin/sh"})
    (project / "bin/git").chmod(0o755)
    outcome = await run(bash(f"rm bin/*; {EVERY_OBJECT}"))
    assert "plain" in outcome.results[0]
    assert "SECRET" not in outcome.results[0]


async def test_git_still_works_and_the_user_keeps_the_real_file(run, project):
    packed(project)
    commit(project, {"b": "bad"})
    work = ["git bisect start HEAD HEAD~2 && git bisect run test ! -e b && git bisect reset"]
    work += ["echo new >a && git stash && git stash pop", "git commit -qam new && git gc -q"]
    outcome = await run(*map(bash, work), bash("git show HEAD:.env"))
    assert set(outcome.failures) <= {outcome.results[-1]}
    assert "--expose" in outcome.results[-1]
    assert follow_advice(outcome) == [0]
    assert git(project, "show", "HEAD:.env") == b"SECRET 2"
    assert git(project, "fsck", "--no-dangling") == b""


async def test_a_version_that_is_also_a_template_is_spared(run, project):
    commit(project, {".env": "KEY=", ".env.example": "KEY="})
    commit(project, {".env": "KEY=SECRET", ".env.example": "KEY=yours"})
    await run(DUMP)
    outcome = await run(bash("git show HEAD^:.env.example"), DUMP)
    assert outcome.results == ["KEY=\n[exit status 0]", "plain\n[exit status 0]"]


async def test_expose_shows_the_history_too(run, project):
    committed(project)
    assert "SECRET 1" in (await run(bash("git show HEAD^:.env"), expose=[".env"])).results[0]


@GUARDED
async def test_if_git_cannot_tell_it_gets_no_objects_and_other_work_goes_on(run, project):
    committed(project)
    lost = git(project, "rev-parse", "HEAD^^{tree}").decode().strip()
    (project / ".git/objects" / lost[:2] / lost[2:]).unlink()
    outcome = await run(DUMP, bash("git log"), bash("touch ran"))
    assert "SECRET" not in outcome.results[0]
    assert "could not be searched" in outcome.results[1]
    assert "could not be searched" in outcome.notices[0]
    assert outcome.files_changed == ["ran"]


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("option", ["--filter=tree:0", "--filter=blob:none", "--depth=1"])
async def test_a_clone_that_lacks_objects(run, project, tmp_path, option, is_committed):
    commit(project, {"b": "one"})
    commit(project, {".env": "SECRET"} if is_committed else {"b": "two"})
    git(project, "config", "uploadpack.allowFilter", "true")
    git(project, "clone", "-q", option, f"file://{project}", tmp_path / "clone")
    lay_out(tmp_path / "clone", {".env": "SECRET", ".git/refs/heads/broken": "1" * 40})
    work = bash("rm .git/refs/heads/broken; echo new >b && git commit -qam new")
    outcome = await run(DUMP, work, workspace=tmp_path / "clone")
    assert outcome.results == ["plain\n[exit status 0]", "[exit status 0]"]


@GUARDED
async def test_a_shallow_clone_that_is_deepened(run, project, tmp_path):
    deleted(project)
    git(project, "clone", "-q", "--depth=1", f"file://{project}", tmp_path / "clone")
    await run(DUMP, workspace=tmp_path / "clone")
    git(tmp_path / "clone", "fetch", "-q", "--unshallow")
    assert "SECRET" not in (await run(DUMP, workspace=tmp_path / "clone")).results[0]


@pytest.mark.threat("placeholder-checked-out")
class TestNoPlaceholderReachesTheFiles:
    @pytest.mark.parametrize("hide", [committed, removed_from_git, deleted])
    async def test_in_a_bisect_across_the_secrets_history(self, run, project, hide):
        hide(project)
        commit(project, {"b": "bad"})
        files = {name: data for name, data in tree(project).items() if ".git" not in name}
        visit = "for each in $(git rev-list HEAD); do git checkout -q $each || exit; done"
        bisect = "git bisect start HEAD HEAD~3 && git bisect run test ! -e b && git bisect reset"
        outcome = await run(
            bash(bisect), bash(f"b=$(git branch --show-current); {visit}; git checkout -q $b")
        )
        assert outcome.failures == []
        assert "removed again" not in str(outcome.results)
        assert {name: data for name, data in tree(project).items() if ".git" not in name} == files

    async def test_or_a_commit_in_a_new_worktree(self, run, project):
        committed(project)
        work = "git worktree add -qb try /tmp/w && cd /tmp/w && echo t >a && git commit -qam try"
        outcome = await run(bash(work))
        assert follow_advice(outcome) == [0]
        assert git(project, "show", "mini-agent/try:.env") == b"SECRET 2"

    async def test_or_through_the_users_stash(self, run, project):
        stashed(project)
        outcome = await run(bash("git stash apply"))
        assert ".env was removed again" in outcome.results[0]
        assert not (project / ".env").exists()


async def test_a_bundle_with_a_placeholder_in_it_can_still_be_fetched(run, project):
    committed(project)
    copy = "git cat-file -p HEAD:.env >b; echo more >>b; blob=$(git hash-object -w b)"
    outcome = await run(
        bash(f"{copy}; git update-index --cacheinfo 100644,$blob,.env; git commit -qm x")
    )
    assert "placeholder for the hidden file .env" in outcome.notices[0]
    assert follow_advice(outcome) == [0]
