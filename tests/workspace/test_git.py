"""What is ignored is what git itself would ignore, and git is never run to find out."""

import os

import pytest

from mini_agent import workspace_tools
from mini_agent.workspace.git import Repository
from tests.support.fakes import Toolbox
from tests.support.files import commit_all, git, lay_out
from tests.support.server import call


async def listing(root):
    return (await Toolbox(workspace_tools(root)).found(call("search"))).split("\n")


def listing_by_git(root):
    names = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return sorted(names.decode().split("\0")[:-1])


@pytest.mark.parametrize(
    "form",
    [["--index-version=2"], ["--index-version=4"], ["--split-index"], ["--skip-worktree", "a"]],
    ids=str,
)
@pytest.mark.parametrize("ids", ["sha1", "sha256"])
def test_every_form_of_index_is_read(workspace, form, ids):
    names = ["a", "a.b/c", "a-b", f"{'long' * 50}/é", *(f"d/{'x' * n}" for n in range(1, 9))]
    lay_out(workspace, dict.fromkeys(names, ""))
    git(workspace, "init", "-q", f"--object-format={ids}")
    git(workspace, "add", "-A")
    git(workspace, "update-index", *form)
    index = Repository(str(workspace)).index
    assert [name for name in [*names, "d", "a.b"] if not index.has(name)] == []
    assert [name for name in ["b", "d/y", "a.", "z"] if index.has(name)] == []


@pytest.mark.parametrize("data", [b"", b"JUNK" * 9, b"DIRC\0\0\0\4\xff\xff\xff\xff" + b"\xff" * 99])
def test_a_damaged_index_tracks_nothing(workspace, data):
    lay_out(workspace, {".git/index": data})
    assert Repository(str(workspace)).index.names == []


@pytest.mark.parametrize(
    "settings",
    [
        {".config/git/ignore": "*.own"},
        {".gitconfig": "[core]\n\texcludesFile = ~/mine", "mine": "*.own"},
        {".gitconfig": "[include]\npath = more", "more": "[core]\nexcludesfile=~/m", "m": "*.own"},
        {
            ".gitconfig": '[includeIf "gitdir:work/"]\npath=a\n[includeIf "gitdir:/x/"]\npath=b',
            "a": "[core]\nexcludesfile=~/m",
            "b": "[core]\nexcludesfile=~/other",
            "m": "\ufeff*.own\r\n",
        },
        {".gitconfig": "[include]\npath = absent", ".config/git/ignore": "*.own"},
    ],
    ids=["default", "named", "included", "conditional", "not named"],
)
async def test_every_source_of_rules_counts_in_gits_order(workspace, home, settings):
    lay_out(workspace, dict.fromkeys(["tracked.own", "out/tracked"], ""))
    commit_all(workspace)
    lay_out(home, settings)
    names = ["a.own", "info.own", "a.info", "kept.info", "out/other", "plain"]
    lay_out(workspace, dict.fromkeys(names, ""))
    lay_out(workspace, {".git/info/exclude": "*.info\n!info.own", ".gitignore": "out\n!kept.info"})
    assert await listing(workspace) == listing_by_git(workspace)
    assert "a.own" not in await listing(workspace)


async def test_a_nested_repository_has_its_own_rules(workspace):
    lay_out(workspace, {".gitignore": "*.db\nvendor", "sub/a.db": "", "vendor/lib/a": ""})
    lay_out(workspace, {"sub/.gitignore": "*.log", "sub/a.log": ""})
    for folder in (".", "sub", "vendor/lib"):
        git(workspace / folder, "init", "-q")
    assert await listing(workspace) == [".gitignore", "sub/.gitignore", "sub/a.db"]


async def test_a_repositorys_settings_run_nothing_and_block_nothing(workspace):
    lay_out(workspace, {"a": ""})
    commit_all(workspace)
    os.mkfifo(workspace / ".git/pipe")
    git(workspace, "config", "core.fsmonitor", "touch ran")
    git(workspace, "config", "include.path", "pipe")
    assert await listing(workspace) == ["a"]


async def test_the_global_settings_can_be_moved(workspace, home, monkeypatch):
    lay_out(workspace, {".git/HEAD": "", "a": "", "b": ""})
    lay_out(home, {"moved": "[core]\nexcludesFile = ~/rules", "rules": "a"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / "moved"))
    assert await listing(workspace) == ["b"]
