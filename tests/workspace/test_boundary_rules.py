"""The boundary's rules one by one, where another rule would often cover for a missing one."""

import os
import site
import stat
import sys

import pytest

from mini_agent import MiniAgentError
from mini_agent.history import Store
from mini_agent.tools import Boundary
from mini_agent.workspace import disk
from mini_agent.workspace.own_code import OwnCode
from mini_agent.workspace.paths import links_on_the_way
from tests.support.files import lay_out
from tests.support.server import read, write


def test_a_chosen_store_is_hidden_and_so_is_the_default_one(workspace):
    boundary = Boundary(workspace, store="store")
    assert boundary.is_hidden(f"{workspace}/store/session")
    assert boundary.is_hidden(f"{Store().folder}/session")


@pytest.mark.parametrize(
    ("exposed", "path", "is_hidden"),
    [
        ("home/other", "home/other/.env", True),
        ("home", "home/.ssh/config", True),
        ("home/other", "home/other/id_rsa", False),
        ("home/other/.env", "home/other/.env", False),
        ("home/.ssh/public", "home/.ssh/public/a", False),
        ("work/app", "work/app/.env", False),
    ],
)
def test_what_expose_lifts(workspace, exposed, path, is_hidden):
    top = workspace.parent
    lay_out(top, {path: ""})
    assert Boundary(workspace, expose=[top / exposed]).is_hidden(str(top / path)) == is_hidden


@pytest.mark.threat("workspace-secret")
@pytest.mark.parametrize(
    ("target", "path"),
    [(".bare", ".bare/config"), (".bare/worktrees/a", ".bare/config"), ("", "sub/.git/config")],
)
async def test_gits_settings_are_hidden_wherever_they_lie(shell, workspace, target, path):
    lay_out(workspace, {".git": f"gitdir: {target}", ".bare/HEAD": "", ".bare/objects/a": ""})
    lay_out(workspace, {path: "SECRET"})
    assert "hidden" in await shell().error(read(path))


@pytest.mark.parametrize("lookalike", ["src/HEAD", "src/objects/a"])
def test_half_a_git_folder_is_none(workspace, lookalike):
    lay_out(workspace, {".git": "gitdir: src", lookalike: ""})
    assert Boundary(workspace).git_folders == [str(workspace / ".git")]


class TestALinkIsJudgedByItsOwnNameToo:
    @pytest.mark.threat("protected-file")
    async def test_in_a_protected_folder(self, shell, workspace):
        lay_out(workspace, {"tests/a": ""})
        (workspace / "tests/expected").symlink_to("../new")
        assert "is protected" in await shell(protect=["tests"]).error(write("tests/expected", ""))

    @pytest.mark.threat("hidden-file")
    async def test_where_nobody_looks_for_links(self, shell, workspace):
        lay_out(workspace, {"node_modules/values": "SECRET"})
        (workspace / "node_modules/.env").symlink_to("values")
        assert "hidden" in await shell().error(read("node_modules/.env"))
        assert await shell(expose=["node_modules/.env"]).ok(read("node_modules/.env")) == "SECRET"

    def test_but_not_if_it_only_leads_to_the_workspace(self, workspace, tmp_path):
        (tmp_path / "alias").symlink_to(workspace)
        assert Boundary(workspace).resolve(f"{tmp_path}/alias/a") == f"{workspace}/a"


class TestWhatARunCanRedirect:
    def test_a_way_that_passes_through_the_workspace(self, workspace, home):
        (home / "bin").symlink_to(workspace / "link")
        (workspace / "link").symlink_to("/usr/bin")
        assert Boundary(workspace).can_redirect(f"{home}/bin/bwrap")

    def test_not_everything_if_the_root_is_writable(self, workspace):
        assert not Boundary(workspace, writable=["/"]).can_redirect("/usr/bin/bwrap")

    def test_a_loop_of_links_is_not_followed_for_ever(self, workspace):
        (workspace / "loop").symlink_to("loop")
        assert links_on_the_way(f"{workspace}/loop/a") == {f"{workspace}/loop": "loop"}


def test_writable_does_not_open_the_workspaces_own_repository(workspace):
    boundary = Boundary(workspace, writable=[workspace.parent])
    assert not boundary.is_open_repository(f"{workspace}/.git", inode=0)


def test_a_folder_counts_as_writable_if_something_in_it_is(workspace):
    assert Boundary(workspace, writable=["cache/a"]).is_made_writable(f"{workspace}/cache")


class TestSecrets:
    def test_a_workspace_in_a_folder_called_env_is_in_view(self, tmp_path):
        lay_out(tmp_path, {".env.d/work/a": ""})
        assert Boundary(tmp_path / ".env.d/work").resolve("a")

    @pytest.mark.parametrize(("link", "target"), [(".env", "."), ("credentials", "src")])
    def test_a_link_does_not_hide_the_project(self, workspace, link, target):
        lay_out(workspace, {"src/a": ""})
        (workspace / link).symlink_to(target)
        assert Boundary(workspace).resolve("src/a")

    def test_a_link_to_a_folder_hides_it_only_if_it_is_called_env(self, workspace):
        lay_out(workspace, {"values/a": ""})
        (workspace / ".env").symlink_to("values")
        with pytest.raises(MiniAgentError, match="hidden"):
            Boundary(workspace).resolve("values/a")

    def test_a_link_that_the_user_makes_between_two_runs_counts(self, workspace):
        lay_out(workspace, {"values": "SECRET"})
        secrets = Boundary(workspace).secrets
        assert not secrets.hides(f"{workspace}/values")
        (workspace / ".env").symlink_to("values")
        secrets.look_again()
        assert secrets.hides(f"{workspace}/values")

    def test_what_is_kept_hidden_is_hidden_at_once(self, workspace):
        secrets = Boundary(workspace).secrets
        assert not secrets.hides(f"{workspace}/values")
        secrets.keep_hidden(f"{workspace}/values")
        assert secrets.hides(f"{workspace}/values")

    async def test_a_key_that_the_user_fills_in_between_two_runs(self, run, workspace):
        await run(write("prod.env", "stub"), allow_bash=False)
        lay_out(workspace, {"prod.env": "SECRET"})
        assert "hidden" in (await run(read("prod.env"), allow_bash=False)).results[0]


class TestOwnCode:
    @pytest.mark.parametrize(
        "name",
        ["python", "pyvenv.cfg", "bin/a", "standard/a", "site/a.pth", "user/a.pth", "base/a"],
    )
    def test_each_part_of_an_installation_in_the_workspace(self, workspace, monkeypatch, name):
        monkeypatch.setattr(sys, "prefix", str(workspace))
        monkeypatch.setattr(sys, "base_prefix", f"{workspace}/base")
        monkeypatch.setattr(sys, "executable", f"{workspace}/python")
        monkeypatch.setattr(os, "__file__", f"{workspace}/standard/os.py")
        monkeypatch.setattr(site, "getsitepackages", lambda: [f"{workspace}/site"])
        monkeypatch.setattr(site, "getusersitepackages", lambda: f"{workspace}/user")
        own_code = OwnCode([str(workspace)])
        assert own_code.holds(f"{workspace}/{name}")
        assert not own_code.holds(f"{workspace}/app.py")

    @pytest.mark.parametrize("way", ["PATH", "LD_LIBRARY_PATH", "path", "executable"])
    def test_a_link_on_each_way_to_it(self, workspace, monkeypatch, way):
        link = workspace / "link"
        link.symlink_to("elsewhere")
        if way.isupper():
            monkeypatch.setenv(way, str(link))
        else:
            monkeypatch.setattr(sys, way, [str(link)] if way == "path" else f"{link}/python")
        assert OwnCode([str(workspace)]).links == {str(link): "elsewhere"}

    @pytest.mark.parametrize(
        "name",
        [
            "rich/console.py",  # The package is there, so all of it counts.
            "brotli/a.py",  # Nothing else has this name, so a bare folder would be imported.
            "pytest.py",  # It is installed and loaded, as if by a `.pth` file.
            "apport_python_hook.py",
        ],
    )
    def test_what_python_would_import(self, workspace, monkeypatch, name):
        lay_out(workspace, {"lib/rich/__init__.py": "", "later/rich.py": ""})
        monkeypatch.setattr(sys, "path", [f"{workspace}/lib", f"{workspace}/later"])
        assert OwnCode([str(workspace)]).holds(f"{workspace}/lib/{name}")

    def test_a_module_that_a_run_could_remove_shields_no_later_folder(self, workspace, monkeypatch):
        lay_out(workspace, {"first/rich/a": ""})
        monkeypatch.setattr(sys, "path", [f"{workspace}/first", f"{workspace}/second"])
        assert OwnCode([str(workspace)]).holds(f"{workspace}/second/rich.py")


class TestReplacingAFile:
    def test_what_a_kill_has_left_half_written_is_not_in_the_way(self, workspace):
        lay_out(workspace, {disk.staging_path("a"): "half"})
        disk.write_bytes(f"{workspace}/a", b"new")
        assert os.listdir(workspace) == ["a"]

    @pytest.mark.parametrize(("name", "mode"), [("private", None), ("new", 0o600)])
    def test_nobody_else_can_read_it_meanwhile(self, workspace, name, mode):
        (workspace / "private").touch(0o600)
        with disk.replacing(f"{workspace}/{name}", mode) as file:
            assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600

    def test_a_file_in_place_of_a_link_takes_nothing_from_its_target(self, workspace):
        (workspace / "program").touch(0o700)
        (workspace / "link").symlink_to("program")
        with disk.replacing(f"{workspace}/link"):
            pass
        assert not os.access(workspace / "link", os.X_OK)

    @pytest.mark.threat("lost-metadata")
    def test_its_owner_is_put_back(self, workspace, monkeypatch):
        lay_out(workspace, {"a": "old"})
        old, owners = (workspace / "a").stat(), []
        monkeypatch.setattr(os, "chown", lambda file, *owner: owners.append(owner))
        disk.write_bytes(f"{workspace}/a", b"new")
        assert owners == [(old.st_uid, old.st_gid)]
