"""Rules of the mounts that ordinary layouts never put to the test."""

import os
import resource

import pytest

from mini_agent.sandbox import launch, shared
from mini_agent.sandbox.mounts import Plan, Planner, is_wide
from mini_agent.sandbox.toolchains import Toolchains
from mini_agent.tools import Boundary
from mini_agent.workspace.paths import within_any
from tests.sandbox.test_view import program
from tests.support.files import lay_out
from tests.support.server import bash, read


def view_of(workspace, **options):
    boundary = Boundary(workspace, **options)
    planner = Planner(boundary, Toolchains(boundary), network=False)
    return planner.view(has_overlays=True, keep_old_caches=True)


@pytest.mark.threat("sandbox-writes")
def test_protecting_a_folder_also_closes_the_mounts_inside_it():
    plan = Plan({"/": "blank", "/a/in": "write", "/a/hidden": "hidden", "/b": "write"}, {})
    plan.protect(["/a"])
    assert plan.kinds == {"/": "blank", "/a/in": "read", "/a/hidden": "hidden", "/b": "write"}


@pytest.mark.threat("sandbox-sockets")
def test_exposing_everything_leaves_out_the_daemons_and_the_hosts_tmp(workspace):
    plan = view_of(workspace, expose=["/"])
    assert plan.kind_at("/run/a") == "blank"
    assert plan.kind_at("/tmp/a") == "scratch"


def test_a_toolchain_in_a_writable_folder_is_writable(workspace, home):
    lay_out(home, {".cargo/bin/tool": ""})
    assert view_of(workspace, writable=[home / ".cargo"]).kind_at(f"{home}/.cargo/bin") == "write"


def test_a_repository_in_tmp_is_not_brought_into_sight():
    assert is_wide("/var/tmp")


@pytest.mark.threat("sandbox-view")
class TestToolchainsBringNothingElse:
    @pytest.fixture
    def sees(self, workspace):
        return lambda path: within_any(str(path), Toolchains(Boundary(workspace)).shown)

    @pytest.mark.parametrize("folder", ["/proc", "/tmp", "/var/tmp", "{home}"])
    def test_by_a_variable_that_names_a_wide_folder(self, tmp_path, monkeypatch, folder):
        home = tmp_path.resolve() / "home"
        monkeypatch.setenv("JAVA_HOME", folder.format(home=home))
        assert folder.format(home=home) not in Toolchains(Boundary("/usr/share")).shown

    def test_by_a_variable_that_a_run_can_redirect(self, sees, workspace, home, monkeypatch):
        lay_out(home, {"documents/a": ""})
        (workspace / "jdk").symlink_to(home / "documents")
        monkeypatch.setenv("JAVA_HOME", str(workspace / "jdk"))
        assert not sees(home / "documents/a")

    def test_by_a_program_that_a_run_can_redirect(self, sees, workspace, home, monkeypatch):
        program(home / "private/script", "SECRET")
        (workspace / "tool").symlink_to(home / "private/script")
        (home / "bin").mkdir()
        (home / "bin/tool").symlink_to(workspace / "tool")
        monkeypatch.setenv("PATH", str(home / "bin"))
        assert not sees(home / "private/script")

    @pytest.mark.parametrize("target", ["documents", "documents/a"])
    def test_by_a_link_on_path_to_what_is_no_program(self, sees, home, monkeypatch, target):
        lay_out(home, {"documents/a": "", "bin/tool": ""})
        (home / "bin/link").symlink_to(home / target)
        monkeypatch.setenv("PATH", str(home / "bin"))
        assert not sees(home / "documents/a")

    @pytest.mark.parametrize(("folder", "beside"), [("bin", "notes"), ("scripts", "lib/a")])
    def test_beside_a_folder_that_is_no_installation(self, sees, home, monkeypatch, folder, beside):
        lay_out(home / "other", {f"{folder}/tool": "", beside: ""})
        monkeypatch.setenv("PATH", str(home / "other" / folder))
        assert not sees(home / "other" / beside)

    def test_by_a_cache_that_links_to_the_home_folder(self, workspace, home):
        (home / ".cache").mkdir()
        (home / ".cache/pip").symlink_to(home)
        assert str(home) not in Toolchains(Boundary(workspace)).caches

    def test_by_an_env_file_beside_a_program(self, workspace, home, monkeypatch):
        lay_out(home, {"bin/.env.local": ""})
        monkeypatch.setenv("PATH", str(home / "bin"))
        assert f"{home}/bin/.env.local" in Toolchains(Boundary(workspace)).secrets

    @pytest.mark.skipif(not os.path.exists("/etc/shadow"), reason="there is no /etc/shadow")
    @pytest.mark.parametrize("right", ["owner", "group"])
    def test_by_a_right_to_private_files_in_etc(self, workspace, monkeypatch, right):
        boundary, shadow = Boundary(workspace), os.stat("/etc/shadow")
        if right == "group" and not shadow.st_mode & 0o040:
            pytest.skip("no group may read /etc/shadow")
        monkeypatch.setattr(os, "getuid", lambda: shadow.st_uid if right == "owner" else 54321)
        monkeypatch.setattr(os, "getgroups", lambda: [shadow.st_gid] * (right == "group"))
        secrets = Toolchains(boundary).secrets
        assert "/etc/shadow" in secrets
        assert "/etc/passwd" not in secrets


@pytest.mark.sandbox
class TestCommands:
    @pytest.mark.parametrize("end", ["false", "true", 'echo "bwrap: Can\'t open a"'])
    @pytest.mark.threat("vanished-mount")
    async def test_one_that_has_run_is_never_run_again(self, shell, workspace, end):
        await shell()(bash(f"echo once >>log; {end}"))
        assert (workspace / "log").read_text() == "once\n"

    @pytest.mark.threat("sandbox-secrets")
    async def test_a_writable_folder_keeps_its_env_hidden(self, shell, home):
        lay_out(home, {"other/.env": "SECRET"})
        assert "SECRET" not in await shell(writable=[home / "other"]).ok(bash("cat ~/other/.env"))

    @pytest.mark.threat("renamed-parent")
    async def test_the_folder_above_a_links_target_stays_where_it_is(self, shell, workspace):
        lay_out(workspace, {"config/values": "SECRET"})
        (workspace / ".env").symlink_to("config/values")
        await shell().error(bash("mv config moved"))

    async def test_paths_that_are_absent_stop_nothing(self, shell, workspace, home):
        lay_out(workspace, {".env.d/a": ""})
        tools = shell(protect=["absent"], expose=[home / "absent", ".env.d/absent"])
        await tools.ok(bash("true"))

    async def test_the_users_tmpdir_is_not_passed_on_unasked(self, shell, home, monkeypatch):
        monkeypatch.setenv("TMPDIR", str(home))
        assert (await shell().ok(bash("echo $TMPDIR"))).startswith("/tmp\n")

    async def test_a_lower_limit_on_processes_is_not_raised(self, shell, monkeypatch):
        monkeypatch.setattr(resource, "getrlimit", lambda kind: (100, 100))
        monkeypatch.setattr(launch, "MAX_PROCESSES", 321)
        assert not (await shell().ok(bash("ulimit -u"))).startswith("321\n")

    @pytest.mark.threat("fork-bomb")
    async def test_no_limit_on_processes_counts_as_a_high_one(self, shell, monkeypatch):
        monkeypatch.setattr(resource, "getrlimit", lambda kind: (resource.RLIM_INFINITY,) * 2)
        monkeypatch.setattr(launch, "MAX_PROCESSES", 321)
        assert (await shell().ok(bash("ulimit -u"))).startswith("321\n")

    @pytest.mark.threat("outside-read")
    async def test_a_loop_of_links_in_tmp_leads_no_tool_out(self, shell, home):
        lay_out(home, {"notes": "SECRET"})
        tools = shell()
        await tools.ok(bash(f"cd /tmp; ln -s loop loop; ln -s {home} out; ln -s loop/../out way"))
        assert "SECRET" not in await tools.error(read("/tmp/way/notes"))


class TestSharedFiles:
    @pytest.fixture
    def link(self, workspace, home):
        lay_out(home, {"cached": "old"})

        def link(name):
            (workspace / name).parent.mkdir(exist_ok=True)
            os.link(home / "cached", workspace / name)
            return workspace / name

        return link

    @pytest.mark.parametrize("name", ["node_modules/.env", "node_modules/protected"])
    async def test_what_is_hidden_or_protected_is_never_replaced(self, workspace, link, name):
        file = link(name)
        await shared.SharedFiles(Boundary(workspace, protect=["node_modules/protected"])).settle()
        assert file.stat().st_nlink == 2

    @pytest.mark.threat("sandbox-writes")
    async def test_nor_is_anything_under_read_only(self, workspace, link):
        file = link("node_modules/a")
        await shared.SharedFiles(Boundary(workspace, read_only=True)).settle()
        assert file.stat().st_nlink == 2

    @pytest.mark.parametrize("is_link", [True, False], ids=["now a link", "removed"])
    async def test_one_that_has_changed_since_is_passed_over(self, workspace, home, link, is_link):
        file, files = link("a"), shared.SharedFiles(Boundary(workspace))
        link("b")
        await files.settle()
        file.unlink()
        if is_link:
            file.symlink_to(home / "cached")
        files.want([str(file)])
        await files.settle()
        assert files.stuck == {}
        assert file.is_symlink() == is_link
