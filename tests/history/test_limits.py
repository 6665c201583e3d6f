"""What is too large to keep, what the store costs, and a disk that fills up."""

import os
import random
import resource
import shlex
from contextlib import contextmanager

import pytest

from mini_agent import MiniAgentError
from mini_agent.history import Store, limits, mirror, store
from mini_agent.history.pending import RESERVE_BYTES
from mini_agent.tools import edit_file
from mini_agent.workspace import index
from tests.history.conftest import History
from tests.support.command import COMMAND
from tests.support.files import lay_out, tree
from tests.support.server import bash, call, edit, write

MIB = 1024 * 1024
MINI_AGENT = shlex.join(COMMAND)


def with_small_disk(folder):
    return ["bwrap", "--dev-bind", "/", "/", "--size", "8000000", "--tmpfs", str(folder)]


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.threat("unkept-file")
class TestTooLargeToKeep:
    @pytest.fixture(autouse=True)
    def large(self, workspace, monkeypatch):
        monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
        monkeypatch.setattr(limits, "MAX_TREE_BYTES", 500)
        lay_out(workspace, {"d/big": "x" * 200, "small": "old"})

    async def test_a_file_tool_is_refused(self, history, workspace):
        await history.run(write("d/big", "new"))
        assert history.results[0].status == "refused"
        assert "--writable" in history.results[0].content

    @pytest.mark.sandbox
    async def test_so_is_a_command_also_after_the_folder_has_moved(self, history, workspace):
        before = tree(workspace)
        await history.run(bash("rm d/big"), bash("mv d e"), bash(": >e/big"), no_sandbox=False)
        assert "d/big is read-only, because it is too large" in history.results[0].content
        assert "e/big is read-only" in history.results[2].content
        await history.undo()
        assert tree(workspace) == before

    @pytest.mark.sandbox
    async def test_past_the_total_the_heaviest_folder_is_read_only(self, history, workspace):
        lay_out(workspace, {f"src/data/{n}": "x" * 90 for n in range(9)} | {"src/a": "old"})
        before = tree(workspace)
        await history.run(bash("rm -r src"), write("src/data/1", ""), no_sandbox=False)
        assert [result.is_error for result in history.results] == [True, True]
        await history.undo()
        assert tree(workspace) == before

    @pytest.mark.parametrize(
        "lifted",
        [{}, pytest.param({"no_sandbox": False, "writable": "d/big"}, marks=pytest.mark.sandbox)],
        ids=["unconfined", "writable"],
    )
    async def test_where_that_is_lifted_a_change_is_not_covered(self, history, workspace, lifted):
        await history.run(bash("sed -i s/x/y/ d/big; echo new >small"), **lifted)
        assert (await history.undo()).not_covered == ["d/big (too large to keep)"]
        assert (workspace / "d/big").read_text().startswith("yx")
        assert (workspace / "small").read_text() == "old"

    @pytest.mark.sandbox
    async def test_what_the_run_made_large_stays_writable_and_goes(self, history, workspace):
        before = tree(workspace)
        grow = "seq 99 | tee -a small >>new"
        await history.run(bash(grow), bash(grow), no_sandbox=False)
        assert [result.is_error for result in history.results] == [False, False]
        assert (await history.undo()).not_covered == []
        assert tree(workspace) == before


@pytest.mark.threat("endless-tree")
class TestTooManyPaths:
    async def test_no_command_runs(self, history, workspace, monkeypatch):
        monkeypatch.setattr(index, "MAX_PATHS", 2)
        lay_out(workspace, {"a/b/c": ""})
        await history.run(bash("touch ran"))
        assert "more than 2 paths" in history.outcome.error
        assert not (workspace / "ran").exists()

    async def test_nor_with_too_many_to_make_read_only(self, history, workspace, monkeypatch):
        monkeypatch.setattr(limits, "MAX_TREE_BYTES", 1)
        monkeypatch.setattr(limits, "MAX_READ_ONLY_PATHS", 1)
        lay_out(workspace, dict.fromkeys("abc", "xx"))
        await history.run(bash("touch ran"))
        assert "--no-session" in history.outcome.error

    async def test_a_command_that_makes_them_is_not_covered(self, history, monkeypatch):
        monkeypatch.setattr(index, "MAX_PATHS", 2)
        await history.run(bash("touch a b c"))
        assert "changes are not known" in (await history.undo()).not_covered[0]


class TestTheStoresSize:
    async def test_appending_to_a_large_file_costs_its_last_block(self, history, workspace):
        lay_out(workspace, {"log": (data := random.Random(0).randbytes(5 * MIB))})
        await history.run(*(bash("echo more >>log") for _ in range(8)))
        assert Store().size() < 11 * MIB
        Store().prune(1)
        assert Store().size() < 6 * MIB
        await history.undo()
        assert (workspace / "log").read_bytes() == data

    async def test_the_next_run_adds_only_what_it_changed(self, history, workspace):
        lay_out(workspace, {f"d/{n}": f"{n}" * 3000 for n in range(100)})
        await history.run(bash("true"))
        size = Store().size()
        await history.run(bash("touch d/*; echo more >>d/1"))
        assert Store().size() - size < 100_000

    @pytest.mark.parametrize(
        "refused",
        [edit("a", "x", "y"), write("d", ""), write(".env", ""), call("bash"), bash("\0")],
        ids=lambda step: str(step.input),
    )
    async def test_a_refused_call_stores_nothing(self, history, workspace, monkeypatch, refused):
        monkeypatch.setattr(edit_file, "MAX_EDIT_BYTES", 100)
        lay_out(workspace, {"a": "x" * 20_000, "d/b": "x"})
        await history.run(refused)
        assert history.results[0].is_error
        assert Store().size() < 1000

    @pytest.mark.threat("endless-cache")
    async def test_other_workspaces_copies_are_a_bounded_cache(self, tmp_path, monkeypatch):
        monkeypatch.setattr(store, "MAX_COPIES_BYTES", 500_000)
        histories = [History(tmp_path / name, tmp_path / f"{name}.jsonl") for name in "abcde"]
        for history in histories:
            lay_out(history.workspace, {"kept": "x" * 100_000, "a": "old"})
            run = history.run_until_killed if history is histories[0] else history.run
            await run(bash("echo new >a"))
        # The newest, the one before it, and the one whose killed call still needs it.
        assert len(list(Store().folder.glob("copies/*/pack"))) == 3
        for history in histories:
            await history.undo()
            assert (history.workspace / "a").read_text() == "old"

    @pytest.mark.threat("lost-copy")
    async def test_a_copy_that_is_mostly_out_of_date_is_made_again(
        self, history, workspace, monkeypatch
    ):
        monkeypatch.setattr(mirror, "_SLACK_BYTES", 0)
        for version in range(9):
            lay_out(workspace, {"a": f"{version}" * 100_000})
            await history.run(bash("true"))
        assert Store().size() < 350_000 + RESERVE_BYTES


@pytest.mark.threat("lost-copy")
class TestADamagedCopy:
    @pytest.fixture
    def copy(self, workspace):
        lay_out(workspace, {"a": "old"})
        return Store().copy_folder(str(workspace))

    @pytest.mark.parametrize("name", [mirror.PACK, mirror.TABLE])
    async def test_between_runs_it_is_made_again(self, history, workspace, copy, name):
        await history.run(bash("true"))
        os.truncate(copy / name, (copy / name).stat().st_size - 2)
        await history.run(bash("rm a"))
        await history.undo()
        assert (workspace / "a").read_text() == "old"

    async def test_during_a_call_the_loss_is_named(self, history, copy):
        await history.run(bash(f"echo bad >{copy / mirror.PACK}; rm a"))
        assert (await history.undo()).not_covered == ["a (its copy was lost or damaged)"]

    async def test_after_a_kill_no_file_is_taken_to_be_new(self, history, workspace, copy):
        await history.run_until_killed(bash("true"))
        (copy / mirror.TABLE).unlink()
        assert "was lost" in (await history.undo()).not_covered[0]
        assert (workspace / "a").exists()


@pytest.mark.threat("prune-in-use")
async def test_pruning_spares_what_killed_calls_and_redo_need(history, workspace):
    lay_out(workspace, {"a": "one", "big": random.Random(0).randbytes(2 * MIB)})
    states = [tree(workspace)]
    for command in ("echo two >a; rm big", "echo three >a; mkdir node_modules"):
        await history.run_until_killed(bash(command))
        states.append(tree(workspace))
        Store().prune(0)
    for act, state in [(history.undo, 1), (history.undo, 0), (history.redo, 1), (history.redo, 2)]:
        await act()
        Store().prune(0)
        assert tree(workspace) == states[state]


@pytest.mark.threat("full-disk")
class TestAFullDisk:
    @pytest.mark.parametrize(
        "step", [bash("echo new >a"), write("a", "new")], ids=["bash", "write"]
    )
    async def test_a_call_does_not_run_if_the_old_contents_cannot_be_kept(
        self, history, workspace, step
    ):
        lay_out(workspace, {"a": "x" * 900_000})
        with files_limited_to(800_000):
            await history.run(step)
        assert "cannot keep what undo needs" in history.outcome.error
        assert (workspace / "a").stat().st_size == 900_000
        assert Store().size() == 0

    async def test_nor_if_there_is_no_room_to_record_it(self, history, workspace):
        with files_limited_to(RESERVE_BYTES // 2):
            await history.run(bash("touch ran"))
        assert "No space left" in history.outcome.error
        assert tree(workspace) == {}

    async def test_what_there_was_no_room_for_cannot_be_redone(
        self, history, workspace, monkeypatch
    ):
        monkeypatch.setattr(type(Store().blobs), "has_room_for", lambda blobs, size: size < 300_000)
        await history.run(bash("echo small >a; seq 99999 >out"))
        assert (await history.undo()).not_covered == []
        assert tree(workspace) == {}
        assert (await history.redo()).not_covered[0].startswith("out (")
        with pytest.raises(MiniAgentError, match="nothing to redo"):
            await history.redo()

    @pytest.mark.sandbox
    @pytest.mark.parametrize(
        ("filling", "said"),
        [
            ("head -c 5M /dev/urandom >out.bin", "complete: 2 turns"),
            ("head -c 50M /dev/urandom >out.bin", "complete: 2 turns"),
            ("head -c 50M /dev/urandom >out.bin; kill -9 $PPID", "Undid"),
            ("echo >big; head -c 50M /dev/urandom >>a", "or use --undo"),
            ("echo >big; mkdir node_modules; head -c 50M /dev/zero >node_modules/a", "Undid"),
            ("rm big; mkdir d; for n in $(seq 2500); do echo $n >d/$n; done", "Undid"),
        ],
    )
    def test_undo_works_on_a_disk_of_8_mb(self, agent, server, home, filling, said):
        server.script(bash(f"echo broken >a; {filling}"), "ok")
        script = f"""
            mkdir ~/work; cd ~/work; echo good >a; seq 150000 >big
            {MINI_AGENT} --allow-bash --no-sandbox task >/dev/null
            {MINI_AGENT} --undo >&2 && cat a && wc -l <big && ls -A
            head -c 500K /dev/zero >~/more && echo room
        """
        done = agent.process("sh", "-c", script, command=with_small_disk(home))
        assert done.out.split() == ["good", "150000", "a", "big", "room"], done.err
        assert said in done.err

    @pytest.mark.sandbox
    def test_and_with_only_the_store_on_it(self, agent, server, home, workspace):
        server.script(bash("mkdir node_modules; head -c 12M /dev/urandom >node_modules/a"), "ok")
        script = f"{MINI_AGENT} --allow-bash --no-sandbox task && {MINI_AGENT} --undo"
        done = agent.process("sh", "-c", script, command=with_small_disk(home))
        assert (done.code, tree(workspace)) == (0, {})
        assert "for want of room: node_modules" in done.err
