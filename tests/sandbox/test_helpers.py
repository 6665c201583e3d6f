"""Our own scripts and scratch space. They act outside the sandbox, on what a command has left."""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest

from mini_agent.errors import SandboxError
from mini_agent.sandbox import arguments, bubblewrap, scratch
from mini_agent.sandbox.helpers import sweep
from mini_agent.tools import Boundary
from tests.support.files import lay_out, tree
from tests.support.server import bash


@pytest.mark.sandbox
class TestCovers:
    @pytest.fixture(autouse=True)
    def even_a_few(self, workspace, monkeypatch):
        monkeypatch.setattr(arguments, "MAX_COVERS", 0)
        lay_out(workspace, {".env": "SECRET"})

    @pytest.mark.threat("many-mounts")
    async def test_they_are_read_only(self, shell):
        await shell().ok(bash("test -e .env && test ! -w .env"))

    async def test_what_is_exposed_in_a_covered_folder_is_there(self, shell, workspace):
        lay_out(workspace, {".env.d/shown": "plain", ".env.d/other": "SECRET"})
        output = await shell(expose=[".env.d/shown"]).ok(bash("cat .env.d/*"))
        assert output.startswith("plain\n")

    async def test_the_script_imports_nothing_of_the_projects(self, shell, workspace, monkeypatch):
        lay_out(workspace, {"ctypes.py": f"open('{workspace}/ran', 'w')"})
        monkeypatch.setenv("PYTHONPATH", str(workspace))
        await shell(env=["PYTHONPATH"]).ok(bash("true"))
        assert not (workspace / "ran").exists()

    def test_if_one_fails_nothing_runs(self, workspace):
        lay_out(workspace, {"list": json.dumps({f"{workspace}/.env": f"{workspace}/absent"})})
        command = [*arguments.helper("cover"), workspace / "list", "/bin/sh", "-c", "echo ran"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.stdout == ""
        assert "Nothing was run" in done.stderr


def test_our_scripts_run_no_program_from_the_workspace(workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{workspace}/bin:.:/opt/git/bin")
    assert bubblewrap.trusted_path(Boundary(workspace)) == f"/opt/git/bin:{os.defpath}"


class TestTheSweep:
    @pytest.fixture
    def theirs(self, home):
        """A folder outside the workspace, which must stay as it is."""
        lay_out(home, {"link": "", "a.zip": "", "p.dist-info/entry_points.txt": "[pydantic]"})
        before = tree(home)
        yield home
        assert tree(home) == before

    def test_a_link_that_points_elsewhere_is_put_back_and_no_other(self, workspace):
        (workspace / "changed").symlink_to("elsewhere")
        (workspace / "intact").symlink_to("ours")
        links = {f"{workspace}/{name}": "ours" for name in ("changed", "intact", "removed")}
        assert sweep.sweep({}, links, {}) == [f"{workspace}/changed", f"{workspace}/removed"]
        assert [os.readlink(link) for link in links] == ["ours"] * 3

    @pytest.mark.parametrize("folder", ["linked", "absent"])
    def test_but_only_in_a_real_folder(self, workspace, theirs, folder):
        (workspace / "linked").symlink_to(theirs)
        assert sweep.sweep({}, {f"{workspace}/{folder}/link": "ours"}, {}) == []

    @pytest.mark.parametrize("planted", ["plug-in", "zip"])
    def test_what_lies_beyond_a_link_stays_and_the_link_goes(self, workspace, theirs, planted):
        link = workspace / "lib"
        link.symlink_to(theirs)
        if planted == "zip":
            assert sweep.sweep({f"{link}/a.zip": ["re.py"]}, {}, {}) == [str(link)]
        else:
            assert sweep.sweep({}, {}, {str(link): []}) == [str(link)]

    def test_a_file_that_only_has_a_packages_name_stays(self, workspace):
        lay_out(workspace, {"html": "a script"})
        assert sweep.sweep({f"{workspace}/html": ["__init__.py"]}, {}, {}) == []

    @pytest.mark.threat("own-code")
    def test_a_folder_that_cannot_be_listed_is_still_swept(self, workspace, monkeypatch):
        def refuse(folder):
            raise PermissionError

        lay_out(workspace, {"re.py": ""})
        with monkeypatch.context() as patch:
            patch.setattr(os, "listdir", refuse)
            swept = sweep.sweep({str(workspace): ["re.py", "os.py"]}, {}, {})
        assert swept == [f"{workspace}/re.py"]

    @pytest.mark.threat("own-code")
    def test_a_folder_with_the_new_name_does_not_stop_it(self, workspace):
        lay_out(workspace, {"re.py": "", "re.py.disarmed/a": ""})
        sweep.sweep({str(workspace): ["re.py"]}, {}, {})
        assert not (workspace / "re.py").exists()

    def test_a_pipe_in_place_of_metadata_is_not_waited_for(self, workspace):
        (workspace / "p.dist-info").mkdir()
        os.mkfifo(workspace / "p.dist-info/entry_points.txt")
        assert sweep.plugins_in(str(workspace)) == []

    def test_a_link_to_nothing_guarded_stays(self, workspace, theirs):
        (workspace / "lib").symlink_to(theirs)
        assert sweep.sweep({f"{workspace}/lib": ["re.py"]}, {}, {}) == []

    def test_metadata_too_large_to_read_counts_as_a_plug_in(self, workspace, monkeypatch):
        monkeypatch.setattr(sweep, "_MAX_BYTES", 1)
        lay_out(workspace, {"p.dist-info/entry_points.txt": "long"})
        assert sweep.plugins_in(str(workspace)) == [f"{workspace}/p.dist-info/entry_points.txt"]


class TestScratchSpace:
    @pytest.fixture
    def parent(self, tmp_path, monkeypatch):
        (tmp_path / "scratch").mkdir()
        monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
        return tmp_path / "scratch"

    @pytest.fixture
    def space(self, workspace, parent):
        space = scratch.Scratch(Boundary(workspace))
        yield space
        space.close()

    @pytest.mark.threat("swapped-mount-point")
    @pytest.mark.parametrize("path", ["/swapped", "/swapped/a"])
    def test_no_file_or_link_is_made_through_a_commands_link(self, space, home, path):
        for make in (scratch.make_file, lambda *place: scratch.make_link(*place, "ours")):
            scratch.remove_tree(f"{space.files}/swapped")
            os.symlink(home, f"{space.files}/swapped")
            make(space.files, path)
            assert tree(home) == {}
            assert os.path.realpath(space.files + path).startswith(space.files)

    @pytest.mark.parametrize("option", ["writable", "expose"])
    def test_it_is_never_where_commands_can_see_it(self, workspace, parent, option):
        space = scratch.Scratch(Boundary(workspace, **{option: [parent]}))
        space.close()
        assert not space.folder.startswith(str(parent))

    def test_without_a_writable_folder_the_error_says_so(self, workspace, monkeypatch):
        boundary = Boundary(workspace)
        monkeypatch.setattr(os, "access", lambda path, mode: False)
        with pytest.raises(SandboxError, match="set TMPDIR"):
            scratch.Scratch(boundary)

    @pytest.mark.parametrize("whose", ["just made", "another user's"])
    def test_an_unlocked_one_is_not_always_abandoned(self, workspace, parent, monkeypatch, whose):
        other = parent / "mini-agent-scratch-other"
        other.mkdir()
        if whose == "just made":
            monkeypatch.setattr(scratch, "_ABANDONED_SECONDS", 10**6)
        else:
            os.utime(other, (0, 0))
            monkeypatch.setattr(os, "getuid", lambda: other.stat().st_uid + 1)
        scratch.Scratch(Boundary(workspace)).close()
        assert other.exists()

    @pytest.mark.parametrize("cause", ["the disk has filled", "time has passed"])
    async def test_it_is_measured_and_the_caches_are_emptied_too(
        self, workspace, parent, monkeypatch, cause
    ):
        disk = SimpleNamespace(f_bavail=1 << 20, f_frsize=1)
        monkeypatch.setattr(os, "statvfs", lambda path: disk)
        space = scratch.Scratch(Boundary(workspace))
        added, _ = space.layer("/cache")
        with open(f"{added}/a", "wb") as file:
            file.write(os.urandom(1 << 20))
        if cause == "the disk has filled":
            disk.f_bavail = 0
        monkeypatch.setattr(scratch, "_MEASURE_SECONDS", -1 if disk.f_bavail else 10**6)
        assert await space.is_full()
        space.empty()
        assert not os.path.exists(added)
        assert not await space.is_full()
