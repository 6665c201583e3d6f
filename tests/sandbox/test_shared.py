"""No command writes through a hard link to a file outside the workspace."""

import os
import shutil
from types import SimpleNamespace

import pytest

from mini_agent.sandbox import shared
from tests.support.files import lay_out
from tests.support.server import bash, write

pytestmark = pytest.mark.sandbox

GUARDED = pytest.mark.threat("shared-file")
PACKAGE = "node_modules/.pnpm/a"
NODES_ERROR = f"ENOENT: no such file or directory, mkdir '{PACKAGE}/new'"
NODES_MKDIR = f'mkdir {PACKAGE}/new 2>&- || ! echo "{NODES_ERROR}"'
APPEND = bash(f"echo new >>{PACKAGE}/x")


@pytest.fixture
def link(workspace, home):
    def link(name):
        cached = home / "store" / name
        lay_out(home / "store", {name: "old\n"})
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(cached, workspace / name)
        return cached

    return link


@pytest.fixture
def cached(link):
    link(f"{PACKAGE}/y")
    return link(f"{PACKAGE}/x")


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(shared, "SMALL_FILES", 1)


@pytest.mark.parametrize("options", [{}, {"session": None, "no_session": True}])
async def test_a_small_installation_is_writable_at_once(run, workspace, cached, options):
    outcome = await run(APPEND, **options)
    assert outcome.failures == []
    assert (workspace / PACKAGE / "x").read_text() == "old\nnew\n"
    assert cached.read_text() == "old\n"
    assert outcome.notices[0].startswith(f"{PACKAGE} shared 2 file(s)")


async def test_the_copies_are_not_taken_for_changes(run, workspace, cached):
    cached.chmod(0o555)
    before = cached.stat()
    outcome = await run(bash("true"))
    after = (workspace / PACKAGE / "x").stat()
    assert (after.st_nlink, after.st_mode, after.st_mtime_ns) == (1, 0o100555, before.st_mtime_ns)
    assert (outcome.files_changed, outcome.not_covered) == ([], [])


async def test_a_large_one_stays_linked_unless_a_command_writes_there(run, cached, large):
    outcome = await run(bash(f"cat {PACKAGE}/x && mkdir node_modules/.vite"))
    assert outcome.failures == []
    assert cached.stat().st_nlink == 2


@GUARDED
@pytest.mark.parametrize(
    "command",
    [f"echo new >>{PACKAGE}/x", f"cd {PACKAGE} && chmod 600 x", "mv node_modules old", NODES_MKDIR],
)
async def test_and_is_writable_after_one_refusal(run, cached, large, command):
    before = cached.stat()
    outcome = await run(bash(command), bash(command))
    assert outcome.failures == outcome.results[:1]
    assert "run the command again" in outcome.results[0]
    assert (cached.read_text(), cached.stat().st_mode) == ("old\n", before.st_mode)


@GUARDED
async def test_a_link_of_the_users_own_lasts_until_that_file_is_written(run, link):
    written, other = link("a.conf"), link("b.conf")
    outcome = await run(*[bash("touch c && echo new >>a.conf")] * 2)
    assert len(outcome.failures) == 1
    assert written.read_text() == "old\n"
    assert other.stat().st_nlink == 2


@GUARDED
async def test_a_whole_tree_of_links(run, link):
    first, *_ = [link(f"src/{number}") for number in range(shared.MAX_PLACES + 1)]
    outcome = await run(*[bash("echo new >>src/0")] * 2)
    assert len(outcome.failures) == 1
    assert (first.read_text(), outcome.files_changed) == ("old\n", ["src/0"])


@GUARDED
async def test_without_room_for_copies_it_stays_read_only(run, cached, monkeypatch):
    full = SimpleNamespace(disk_usage=lambda path: SimpleNamespace(free=0), copy2=shutil.copy2)
    monkeypatch.setattr(shared, "shutil", full)
    outcome = await run(APPEND, APPEND)
    assert ["free disk" in failure for failure in outcome.failures] == [True, True]
    assert cached.read_text() == "old\n"


async def test_links_within_the_workspace_are_left_alone(run, workspace):
    lay_out(workspace, {"node_modules/a": "old"})
    os.link(workspace / "node_modules/a", workspace / "b")
    outcome = await run(bash("echo new >b"))
    assert (workspace / "node_modules/a").read_text() == "new\n"
    assert outcome.notices == []


async def test_a_file_that_a_tool_has_replaced_is_no_longer_shared(run, link):
    other = link("a.conf")
    outcome = await run(bash("true"), write("a.conf", "new\n"), bash("echo more >>a.conf"))
    assert (outcome.failures, other.read_text()) == ([], "old\n")
