"""The quick way to learn what has changed gives what the sure way does, or gives way to it."""

import errno
import mmap
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mini_agent.workspace import index, watcher
from mini_agent.workspace.index import Index
from mini_agent.workspace.walk import walk
from tests.support.files import lay_out

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


@pytest.fixture
async def watched(workspace, monkeypatch):
    monkeypatch.setattr(index, "MIN_PATHS_TO_WATCH", 0)
    lay_out(workspace, {"a": "old", "d/b": "old", "d/e/c": "old"})
    watched = Index(str(workspace))
    yield watched
    watched.close()


async def assert_agrees_with_a_listing(watched, **options):
    await watched.refresh(**options)
    listed = Index(watched.root)
    listed.close()
    await listed.refresh()
    assert watched.stamps.keys() == listed.stamps.keys()
    files = [path for path in listed.stamps if os.path.isfile(f"{watched.root}/{path}")]
    assert [path for path in files if watched.stamps[path] != listed.stamps[path]] == []
    assert watched.version("") == listed.version("")


async def test_changes_to_files_need_no_listing(watched, workspace, monkeypatch):
    await watched.refresh()
    watched.version("")
    changed = watched.follow()
    changed.clear()
    subprocess.run("sed -i s/old/new/ d/b; mv a d/e; ln -s x l", shell=True, cwd=workspace)
    with open(workspace / "d/e/c", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = 0
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", None)
        await watched.refresh()
    assert changed == {"a", "d/b", "d/e/a", "d/e/c", "l"}
    await assert_agrees_with_a_listing(watched)


@pytest.mark.threat("missed-change")
@pytest.mark.parametrize(
    "command",
    [
        "mkdir -p n/m; echo x >n/m/f",
        "mv d ../away",
        "mv d moved; echo more >>moved/e/c",
        "rm -r d; touch d",
        "ln a d/link; echo more >>d/link",
        "ln a link; echo more >>link; rm link",
        "ln a link; echo more >>link; touch t; mv t link",
        "mkdir n; ln a n/link; echo more >>n/link; rm n/link",
    ],
)
async def test_what_events_do_not_tell_is_found_by_listing(watched, workspace, command):
    await watched.refresh()
    subprocess.run(command, shell=True, cwd=workspace, check=True)
    await assert_agrees_with_a_listing(watched)
    for path in workspace.rglob("*"):
        if path.is_file():
            path.write_text("still watched")
    await assert_agrees_with_a_listing(watched)


@pytest.mark.threat("missed-change")
async def test_a_queue_that_overflows(watched, workspace):
    await watched.refresh()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        os.chmod(workspace / "a", 0o600)
        os.chmod(workspace / "d/b", 0o600)
    lay_out(workspace, {"d/e/c": "after the overflow"})
    await assert_agrees_with_a_listing(watched)


@pytest.mark.threat("missed-change")
async def test_watches_that_run_out(watched, workspace, monkeypatch):
    watch = watcher.Watcher.watch

    def watch_only_the_top(self, folder):
        if folder:
            raise OSError(errno.ENOSPC, "no more watches")
        watch(self, folder)

    monkeypatch.setattr(watcher.Watcher, "watch", watch_only_the_top)
    await watched.refresh()
    lay_out(workspace, {"d/b": "changed"})
    await assert_agrees_with_a_listing(watched)


@pytest.mark.parametrize("point", ["", "/d"], ids=["around", "inside"])
async def test_a_remote_file_system_is_not_watched(watched, workspace, monkeypatch, point):
    mounts = workspace.parent / "mounts"
    mounts.write_text(f"/dev/a / ext4 rw 0 0\nserver:/ {workspace}{point} nfs4 rw 0 0\n")
    monkeypatch.setattr(watcher, "_MOUNTS", mounts)
    with pytest.raises(OSError, match="cannot be watched"):
        watcher.Watcher(str(workspace))
    await assert_agrees_with_a_listing(watched)


async def test_a_path_that_vanishes_as_it_is_listed_is_left_out(watched, workspace, monkeypatch):
    def walk_and_remove(*arguments, **options):
        for path, entry in walk(*arguments, **options):
            if path == "a" and "on_error" in options:
                os.unlink(entry.path)
            yield path, entry

    monkeypatch.setattr(index, "walk", walk_and_remove)
    await watched.refresh()
    assert "a" not in watched.stamps
    assert watched.unreadable == set()


async def test_an_index_of_dotfiles_leaves_out_other_files(watched, workspace):
    dotfiles = Index(str(workspace), only=lambda path: "/." in path)
    await dotfiles.refresh()
    lay_out(workspace, {"d/.env": "", "d/plain": ""})
    await dotfiles.refresh()
    dotfiles.close()
    assert dotfiles.stamps.keys() == {"d", "d/e", "d/.env"}


def test_the_kernels_refusal_is_raised(workspace):
    closed = watcher.Watcher(str(workspace))
    closed.close()
    with pytest.raises(OSError, match="Bad file descriptor"):
        closed.watch("")
