"""Git works in the sandbox, and the user's repository stays as it is."""

import os
import shutil
import subprocess

import pytest

from mini_agent import Host, Settings
from mini_agent.history import Store
from mini_agent.sandbox import commits
from tests.support.files import commit_all, git, lay_out, tree
from tests.support.server import bash, read

pytestmark = pytest.mark.sandbox

FOREIGN = pytest.mark.threat("foreign-repository")
COMMIT = bash("echo two >a && git commit -qam second")


@pytest.fixture
def project(workspace):
    lay_out(workspace, {"a": "one\n", "b": "one\n", "package/c": "one\n"})
    commit_all(workspace)
    git(workspace, "branch", "-M", "main")
    return workspace


@pytest.fixture
def diverged(project):
    git(project, "branch", "topic")
    for branch in ("topic", "main"):
        git(project, "switch", "-q", branch)
        lay_out(project, {"a": f"{branch}\n"})
        git(project, "commit", "-qam", branch)
    return project


def subjects(root, revision="HEAD"):
    return git(root, "log", "--format=%s", revision).decode().split()


def follow_advice(outcome):
    """Run each command that the notices give, as the user would."""
    commands = [n[n.index("git -C") :] for n in outcome.notices if "git -C" in n]
    return [subprocess.run(["sh", "-c", c], check=False).returncode for c in commands]


@pytest.mark.threat("private-git")
class TestTheUsersRepositoryIsUntouched:
    async def test_by_everyday_commands(self, run, project):
        lay_out(project, {".git/hooks/pre-commit": "#!/bin/sh\ntouch hooked", "b": "mine\n"})
        (project / ".git/hooks/pre-commit").chmod(0o755)
        before = tree(project / ".git")
        commands = ["git stash", "git stash pop", "echo x >a; git restore a", "git switch -c topic"]
        commands += ["echo x >new; git add new; git commit -m third", "git gc", "git fsck"]
        outcome = await run(*map(bash, commands), bash("git log --format=%s"))
        assert outcome.failures == []
        assert outcome.results[-1].startswith("third\nstart\n")
        assert tree(project / ".git") == before
        assert (outcome.files_changed, outcome.not_covered) == (["new"], [])

    async def test_or_by_what_a_command_puts_in_the_copys_settings(self, run, project):
        lay_out(project, {"b": "mine\n"})
        trap = f"git config filter.trap.clean 'touch {project}/trapped; cat'"
        trap += "; mkdir -p .git/info .git/hooks; echo '* filter=trap' >.git/info/attributes"
        hook = "echo false >.git/hooks/reference-transaction; chmod +x .git/hooks/*"
        outcome = await run(bash(f"git stash; {trap}; {hook}"), max_turns=2)
        assert "stash" in outcome.notices[0]
        assert not (project / "trapped").exists()

    async def test_a_command_that_wrecks_the_copy(self, run, project):
        before = tree(project / ".git")
        await run(bash("rm -rf .git"))
        assert tree(project / ".git") == before
        assert (await run(bash("git log"))).failures == []


async def test_commits_reach_the_users_branch_with_the_printed_command(run, project):
    lay_out(project, {"b": "mine\n"})
    outcome = await run(bash("echo two >a && git commit -qm second a"))
    assert subjects(project) == ["start"]
    assert os.path.isfile(outcome.commits)
    assert follow_advice(outcome) == [0]
    assert subjects(project, "main") == ["second", "start"]
    assert git(project, "status", "--short") == b" M b\n"


async def test_the_printed_command_spares_a_later_commit_of_the_users(run, project):
    outcome = await run(COMMIT)
    git(project, "commit", "-q", "--allow-empty", "-m", "mine")
    assert follow_advice(outcome) != [0]
    assert subjects(project) == ["mine", "start"]


async def test_commits_on_another_branch_do_not_move_the_users(run, project):
    git(project, "branch", "old")
    git(project, "commit", "-q", "--allow-empty", "-m", "newer")
    outcome = await run(bash("git switch -q old"), COMMIT, bash("git switch -q --detach"))
    assert follow_advice(outcome) == [0]
    assert subjects(project) == ["newer", "start"]
    assert subjects(project, "mini-agent/old") == ["second", "start"]


async def test_a_first_commit_with_the_users_name(run, workspace, home):
    lay_out(home, {".gitconfig": '[user]\nname = "A \\"B\\" C"\nemail = a@example.invalid'})
    git(workspace, "init", "-q")
    outcome = await run(bash("touch a; git add a; git commit -m first"))
    assert follow_advice(outcome) == [0]
    assert git(workspace, "log", "--format=%an %s") == b'A "B" C first\n'


def test_the_command_reports_the_bundle(agent, server, project):
    server.script(bash("git status"), "Done.", COMMIT, "Done.")
    assert agent("--allow-bash", "--json", "task").result["commits"] is None
    assert list(Store().folder.glob("git/*")) == []
    assert "private copy" in str(server.requests[0]["system"])
    done = agent("--allow-bash", "--json", "task")
    assert "1 commit(s) on your branch: git -C" in done.err
    assert done.result["commits"] in agent("--show").out
    agent("--prune", "1")
    assert os.path.exists(done.result["commits"])
    agent("--prune", "0")
    assert not os.path.exists(done.result["commits"])


async def test_commits_are_kept_without_a_session(run, project, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert follow_advice(await run(COMMIT, session=None, no_session=True)) == [0]
    assert subjects(project) == ["second", "start"]


@pytest.mark.threat("lost-commits")
class TestLostCommits:
    async def test_a_bundle_that_cannot_be_made_fails_the_run(self, run, project, monkeypatch):
        monkeypatch.setattr(commits, "_OUTPUT", "/read-only")
        outcome = await run(COMMIT)
        assert outcome.exit_code == 1
        assert "commits could not be kept" in outcome.error

    async def test_git_is_read_only_where_nothing_would_keep_them(self, shell, project):
        lay_out(project, {"b": "mine\n"})
        assert "git is read-only here" in await shell().error(bash("git commit -am x"))
        await shell().error(bash("git stash"))
        assert (project / "b").read_text() == "mine\n"

    async def test_a_wrecked_copy_is_named(self, run, project):
        assert "are lost" in (await run(COMMIT, bash("rm .git/HEAD"))).notices[0]


async def test_the_copy_lasts_for_the_session(run, project):
    await run(COMMIT)
    outcome = await run(bash("git log --format=%s"))
    assert outcome.results == ["second\nstart\n[exit status 0]"]
    assert outcome.commits


@pytest.mark.threat("stale-git")
@pytest.mark.parametrize("cause", ["a commit", "an undo"])
async def test_the_copy_starts_afresh_after(run, project, tmp_path, cause):
    first = await run(COMMIT)
    if cause == "a commit":
        git(project, "commit", "-qam", "mine")
    else:
        async with Host(Settings(workspace=project, session=tmp_path / "session.jsonl")) as host:
            await host.undo()
    outcome = await run(bash("git log --format=%s; git status --short"))
    listing, _, hint = outcome.results[0].partition("[exit status 0]")
    assert listing.split() == subjects(project)
    assert "started afresh" in hint
    assert os.path.exists(first.commits)


async def test_an_unchanged_repository_does_not_start_it_afresh(run, project):
    await run(COMMIT)
    git(project, "status")
    assert "second" in (await run(bash("git log"))).results[0]


@pytest.mark.threat("loose-git")
class TestLooseEnds:
    @pytest.mark.parametrize(
        ("start", "mend"),
        [
            ("git stash", "git stash pop"),
            ("git stash -u", "git stash apply"),
            ("git bisect start", "git bisect reset"),
        ],
    )
    async def test_the_model_is_sent_back(self, run, project, start, mend):
        lay_out(project, {"b": "mine\n", "untracked": "mine\n"})
        outcome = await run(bash(start), "Done.", bash(mend))
        assert (outcome.exit_code, outcome.turns, outcome.notices) == (0, 4, [])
        assert outcome.files_changed == []

    async def test_only_once_and_then_the_user_is_told(self, run, project):
        lay_out(project, {"b": "mine\n"})
        outcome = await run(bash("git stash; git bisect start"), "Done.")
        assert (outcome.exit_code, outcome.turns, outcome.commits) == (0, 3, None)
        assert "middle of a git bisect" in outcome.notices[0]
        assert follow_advice(outcome) == [0]
        assert (project / "b").read_text() == "mine\n"

    @pytest.mark.parametrize("work", ["rebase", "merge"])
    async def test_an_autostash_counts(self, run, diverged, work):
        lay_out(diverged, {"b": "mine\n"})
        outcome = await run(bash(f"git {work} --autostash topic"), "Done.")
        assert outcome.turns == 3
        assert follow_advice(outcome) == [0]
        assert (diverged / "b").read_text() == "mine\n"

    @pytest.mark.parametrize(("move", "then"), [("merge", "topic"), ("checkout", "start")])
    async def test_files_left_at_another_commit(self, run, project, move, then):
        git(project, "switch", "-qc", "topic")
        lay_out(project, {"a": "topic\n"})
        git(project, "commit", "-qam", "topic")
        git(project, "switch", "-q", "main")
        outcome = await run(bash(f"git {move} topic"))
        assert "not your HEAD" in outcome.notices[0]
        follow_advice(outcome)
        assert subjects(project)[0] == then

    async def test_a_worktree_of_the_private_copy(self, run, project):
        outcome = await run(bash("git worktree add -q side"))
        assert f"made {project}/side as a worktree" in outcome.notices[0]


async def test_the_users_own_stash_or_bisect_is_no_loose_end(run, project):
    lay_out(project, {"b": "mine\n"})
    git(project, "stash")
    git(project, "bisect", "start")
    outcome = await run(bash("git stash list; git tag new"))
    assert "stash@{0}" in outcome.results[0]
    assert (outcome.turns, outcome.notices) == (2, [])


@pytest.mark.threat("hidden-in-git")
async def test_hidden_files_are_neither_modified_nor_committed(run, project):
    lay_out(project, {".env": "SECRET"})
    commit_all(project)
    lay_out(project, {"keys/id_rsa": "SECRET", "b": "mine\n"})
    commands = ["git stash -u", "git stash pop", "git add -A; git commit -qm all; git show --stat"]
    outcome = await run(*map(bash, commands))
    assert outcome.failures == []
    assert "1 file changed" in outcome.results[-1]


@pytest.mark.threat("git-secrets")
async def test_no_token_is_in_sight(run, project, home):
    url = "https://user:SECRET@example.invalid/r"
    git(project, "remote", "add", "origin", f"{url}?token=SECRET")
    git(project, "config", "http.extraheader", "Authorization: SECRET")
    git(project, "config", f"url.{url}.insteadOf", "r")
    git(project, "config", "filter.crypt.clean", "crypt SECRET")
    git(project, "update-ref", "-m", f"pull {url}", "refs/heads/other", "HEAD")
    lay_out(project / ".git", dict.fromkeys(["FETCH_HEAD", "hooks/a", "crypt/key"], "SECRET"))
    lay_out(home, {".gitconfig": "[github]\ntoken = SECRET"})
    outcome = await run(bash("grep -r SECRET . ~ /run; git config --list"), read(".git/config"))
    assert "SECRET" not in str(outcome.results)
    assert "remote.origin.url=https://example.invalid/r\n" in outcome.results[0]


@pytest.mark.parametrize(
    "how",
    [
        *(pytest.param(how, marks=FOREIGN) for how in ("file", "link", "commondir")),
        *("objects", "excludes"),
    ],
)
async def test_a_planted_git_brings_nothing_into_sight(run, project, tmp_path, how):
    other = tmp_path / "other"
    lay_out(other, {"a": "SECRET\n"})
    commit_all(other)
    lay_out(other, {".git/objects/note": "SECRET"})
    planted = project / "package/.git"
    if how == "file":
        planted.write_text(f"gitdir: {other}/.git")
    elif how == "link":
        planted.symlink_to(other / ".git")
    else:
        git(planted.parent, "init", "-q")
    if how == "commondir":
        lay_out(planted, {"commondir": f"{other}/.git", "gitdir": str(planted)})
    elif how == "objects":
        shutil.rmtree(planted / "objects")
        (planted / "objects").symlink_to(other / ".git/objects")
    elif how == "excludes":
        git(project, "config", "core.excludesFile", other / "a")
    outcome = await run(bash("grep -r SECRET /run; git -C package log -p --all"))
    assert "SECRET" not in outcome.results[0]


class TestLayouts:
    async def test_a_worktree(self, run, project, tmp_path):
        side = tmp_path / "side"
        git(project, "worktree", "add", "-q", side)
        before = tree(project / ".git")
        outcome = await run(COMMIT, bash(f"test ! -e {project}/a"), workspace=side)
        assert (outcome.failures, tree(project / ".git")) == ([], before)
        assert follow_advice(outcome) == [0]
        assert (subjects(project, "side"), subjects(project)) == (["second", "start"], ["start"])

    async def test_a_folder_of_a_repository(self, run, project):
        lay_out(project, {"other/prod.env": "SECRET", ".env": "SECRET"})
        change = bash(
            "echo two >c; git commit -qam second; grep -r -e one -e SECRET .. --exclude-dir=.git"
        )
        outcome = await run(change, bash("touch ../a"), workspace=project / "package")
        assert "../a:one" in outcome.results[0]
        assert "SECRET" not in outcome.results[0]
        assert len(outcome.failures) == 1
        assert follow_advice(outcome) == [0]
        assert subjects(project) == ["second", "start"]

    @pytest.mark.parametrize("inside", [False, True])
    async def test_a_submodule(self, run, project, tmp_path, inside):
        lay_out(tmp_path / "library", {"a": "one\n"})
        commit_all(tmp_path / "library")
        add = ["-c", "protocol.file.allow=always", "submodule", "add", "-q"]
        git(project, *add, tmp_path / "library", "vendor/library")
        git(project, "commit", "-qm", "vendored")
        library, before = project / "vendor/library", tree(project / ".git")
        if inside:
            outcome = await run(COMMIT, workspace=library)
        else:
            inner = bash(f"cd vendor/library; {COMMIT.input['command']}")
            outcome = await run(inner, bash("git commit -qam bumped; git submodule status"))
        assert (outcome.failures, tree(project / ".git")) == ([], before)
        assert follow_advice(outcome) == [0] * (1 if inside else 2)
        assert subjects(library) == ["second", "start"]
        assert inside or git(project, "status", "--short") == b""

    async def test_a_merge_in_progress(self, run, project, diverged):
        with pytest.raises(AssertionError):
            git(project, "merge", "topic")
        outcome = await run(
            bash("git status"), bash("echo both >a; git add a; git commit --no-edit")
        )
        assert "both modified" in outcome.results[0]
        assert follow_advice(outcome) == [0]
        assert len(git(project, "log", "-1", "--format=%p").split()) == 2
        assert b"nothing to commit" in git(project, "status")
        assert not (project / ".git/MERGE_HEAD").exists()

    @pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
    async def test_large_files(self, run, project):
        git(project, "lfs", "install", "--local")
        git(project, "lfs", "track", "*.bin")
        for content in ("first", "second"):
            lay_out(project, {"a.bin": content})
            commit_all(project)
        before = tree(project / ".git")
        commands = ["git checkout -q HEAD~ && cat a.bin && git checkout -q main"]
        commands += ["echo third >a.bin; git commit -qam third; git show HEAD:a.bin"]
        outcome = await run(*map(bash, commands))
        assert outcome.results[0].startswith("first\n[exit status 0]")
        assert "oid sha256" in outcome.results[1]
        assert tree(project / ".git") == before
        assert follow_advice(outcome) == [0]
        assert git(project, "status", "--short") == b""

    async def test_a_split_index_and_a_nested_repository_that_moves(self, run, project):
        git(project, "update-index", "--split-index")
        lay_out(project, {"nested/a": "one\n"})
        commit_all(project / "nested")
        inner = bash(f"cd nested; {COMMIT.input['command']}")
        outcome = await run(inner, bash("mv nested moved"), bash("git -C moved log; git status"))
        assert outcome.failures == []
        assert follow_advice(outcome) == [0]
        assert subjects(project / "moved") == ["second", "start"]


async def test_a_repository_that_the_run_makes_is_real_and_undo_removes_it(
    run, workspace, tmp_path
):
    outcome = await run(
        bash("git init -q new"), bash("cd new; touch a; git add a; git commit -m a")
    )
    assert (outcome.failures, outcome.commits) == ([], None)
    assert subjects(workspace / "new") == ["a"]
    async with Host(Settings(workspace=workspace, session=tmp_path / "session.jsonl")) as host:
        assert (await host.undo()).exit_code == 0
    assert tree(workspace, with_git=True) == {}


@pytest.mark.parametrize("place", ["work/clones", "clones"])
async def test_a_clone_in_a_writable_folder_is_real(run, project, tmp_path, place):
    clone = tmp_path / place / "clone"
    git(project, "clone", "-q", ".", clone)
    outcome = await run(bash(f"cd {clone}; {COMMIT.input['command']}"), writable=[clone.parent])
    assert subjects(clone) == ["second", "start"]
    assert bool(outcome.not_covered) == place.startswith("work")


async def test_the_printed_command_keeps_what_the_user_has_staged(run, project):
    lay_out(project, {"b": "staged\n"})
    git(project, "add", "b")
    lay_out(project, {"b": "working\n"})
    assert follow_advice(await run(bash("echo two >a; git commit -qm second a; git tag v2"))) == [0]
    assert git(project, "status", "--short") == b"MM b\n"
    assert subjects(project, "v2") == ["second", "start"]


async def test_a_commit_on_a_branch_that_is_ahead_does_not_move_the_users(run, project):
    git(project, "switch", "-qc", "ahead")
    git(project, "commit", "-q", "--allow-empty", "-m", "unfinished")
    git(project, "switch", "-q", "main")
    follow_advice(await run(bash("git switch -q ahead"), COMMIT))
    assert subjects(project) == ["start"]


async def test_a_rebase_with_a_conflict_can_be_finished(run, diverged):
    steps = [bash("git rebase topic"), bash("echo both >a; git add a; git rebase --continue")]
    assert follow_advice(await run(*steps)) == [0]
    assert subjects(diverged) == ["main", "topic", "start"]


async def test_only_the_hidden_files_themselves_are_ignored(run, project):
    lay_out(project, {"credentials": "SECRET", "o[d]d */id_rsa": "SECRET"})
    make = "mkdir credentials.d src; mkdir src/credentials; touch src/credentials/a"
    outcome = await run(
        bash(f"{make}; git add -A :/; git status --short :/"), workspace=project / "package"
    )
    assert outcome.results == ["A  src/credentials/a\n[exit status 0]"]


@pytest.mark.threat("hidden-in-git")
async def test_a_placeholder_that_is_committed_by_force_uncovers_nothing(run, project):
    lay_out(project, {"prod.env": "SECRET"})
    outcome = await run(bash("git add -f prod.env; git commit -qm forced"))
    assert "placeholder for the hidden file prod.env" in outcome.notices[0]
    assert follow_advice(outcome) == [0]
    assert "SECRET" not in str((await run(bash("cat prod.env"), read("prod.env"))).results)


async def test_a_filtered_file_is_never_committed_as_plain_text(run, project):
    for key, value in [("clean", "base64"), ("smudge", "base64 -d"), ("required", "true")]:
        git(project, "config", f"filter.crypt.{key}", value)
    lay_out(project, {".gitattributes": "*.vault filter=crypt", "a.vault": "PLAIN"})
    commit_all(project)
    outcome = await run(bash("touch a.vault"), COMMIT, bash("echo PLAIN >b.vault; git add b.vault"))
    assert len(outcome.failures) == 1
    assert follow_advice(outcome) == [0]
    assert b"PLAIN" not in git(project, "show", "HEAD:a.vault")


async def test_the_user_hears_when_a_killed_runs_copy_is_dropped(run, project):
    await run(COMMIT)
    (mark,) = Store().folder.glob("git/*/*/handed-over")
    mark.unlink()
    git(project, "branch", "mine")
    assert "was killed" in (await run(bash("true"))).notices[0]


async def test_borrowed_objects_need_expose_and_the_hint_says_so(
    run, project, tmp_path, monkeypatch
):
    monkeypatch.setattr("mini_agent.sandbox.hints.TEMPORARY_FOLDERS", ())
    git(project, "clone", "-q", "--shared", ".", tmp_path / "clone")
    options = {"workspace": tmp_path / "clone", "session": None}
    assert "--expose" in (await run(bash("git log"), **options)).results[0]
    assert (await run(bash("git log"), expose=[project / ".git/objects"], **options)).failures == []
