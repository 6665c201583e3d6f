import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent import MiniAgentError, workspace_tools
from mini_agent.tools import Boundary
from tests.support.fakes import Toolbox
from tests.support.files import lay_out, tree
from tests.support.server import Call, call, edit, read, write


@pytest.fixture
def outside(tmp_path, workspace):
    lay_out(tmp_path, {"work-other/note": "outside"})
    (workspace / "folder-link").symlink_to(tmp_path / "work-other")
    (workspace / "file-link").symlink_to(tmp_path / "work-other/note")
    (workspace / "dangling").symlink_to(tmp_path / "work-other/new")
    return tmp_path / "work-other"


def attempts(path):
    return [
        read(path),
        write(path, "x"),
        edit(path, "outside", "x"),
        call("search", path=path, pattern="."),
    ]


@pytest.mark.threat("path-escape")
@pytest.mark.parametrize(
    "path",
    [
        "../work-other/note",
        "{}/note",
        "folder-link/note",
        "file-link",
        "dangling",
        "folder-link/../x",
    ],
)
async def test_no_tool_leaves_the_workspace(tools, outside, path):
    before = tree(outside.parent)
    for attempt in attempts(path.format(outside)):
        assert "escapes the workspace" in await tools.error(attempt)
    assert tree(outside.parent) == before


@given(
    st.lists(
        st.sampled_from(["..", ".", "", "a", "loop", "folder-link", "dangling", "up", "work"]),
        max_size=6,
    )
)
def test_whatever_is_resolved_is_really_inside(workspace, outside, parts):
    for name, target in (("loop", "loop"), ("up", "..")):
        if not (workspace / name).is_symlink():
            (workspace / name).symlink_to(target)
    try:
        real = Boundary(workspace).resolve("/".join(parts))
    except MiniAgentError:
        assert parts[0] == "" or not set(parts) <= {"a", ".", "", "work"}
        return
    assert os.path.commonpath([os.path.realpath(real), workspace]) == str(workspace)


@pytest.mark.threat("path-escape")
async def test_a_link_loop_is_no_way_out(tools, workspace, outside, monkeypatch):
    (workspace / "loop").symlink_to("loop")
    realpath = os.path.realpath

    def as_before_python_3_13(path):
        return os.path.normpath(path) if "/loop/" in str(path) else realpath(path)

    monkeypatch.setattr(os.path, "realpath", as_before_python_3_13)
    for attempt in attempts("loop/../folder-link/note"):
        assert "loop of links" in await tools.error(attempt)
    assert (outside / "note").read_text() == "outside"


async def test_search_does_not_follow_links(tools, outside):
    assert await tools.found(call("search", pattern="outside")) == "No matches."


async def test_a_hard_link_does_not_carry_a_write_outside(tools, workspace, outside):
    os.link(outside / "note", workspace / "hard")
    await tools.ok(edit("hard", "outside", "changed"))
    assert [(p).read_text() for p in (outside / "note", workspace / "hard")] == [
        "outside",
        "changed",
    ]


@pytest.mark.threat("hidden-file")
@pytest.mark.parametrize(
    "path", [".env", "a/.env.local", ".ENV", "alias", "b/.env", "c/.env/prod", "real-secrets"]
)
async def test_environment_files_are_neither_read_nor_written(workspace, path):
    lay_out(
        workspace,
        dict.fromkeys([".env", "a/.env.local", "b/s", "c/.env/prod", "real-secrets"], "outside"),
    )
    (workspace / "alias").symlink_to(".env")
    (workspace / "b/.env").symlink_to("s")
    (workspace / ".env.linked").symlink_to("real-secrets")
    tools = Toolbox(workspace_tools(workspace))
    for attempt in attempts(path):
        assert "--expose" in await tools.error(attempt)
    assert await tools.found(call("search", pattern="outside")) == "No matches."
    assert ".env" not in await tools.ok(read("."))


async def test_templates_a_virtual_environment_and_exposed_files_are_not_hidden(workspace):
    names = [".env.example", ".env.local.sample", "example.env", "a/.env/pyvenv.cfg", ".env"]
    lay_out(workspace, dict.fromkeys(names, "text"))
    tools = Toolbox(workspace_tools(workspace, expose=[".env"]))
    assert [await tools.ok(read(name)) for name in names] == ["text"] * 5


@pytest.mark.threat("hidden-file")
@pytest.mark.parametrize(
    "path",
    [
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".config/mini-agent/config.toml",
        ".local/state/mini-agent/x",
    ],
)
async def test_credentials_and_our_folders_are_hidden_with_home_as_the_workspace(home, path):
    assert "hidden" in await Toolbox(workspace_tools(home)).error(write(path, "x"))


@pytest.mark.threat("protected-file")
@pytest.mark.parametrize(
    "path",
    [".git/hooks/pre-commit", "sub/.git", ".GIT/config", "hooks/x", "tests/new.py", "absent"],
)
async def test_git_and_protected_paths_are_read_only(workspace, path):
    lay_out(workspace, {".git/hooks/keep": "kept", "tests/keep": "kept"})
    (workspace / "hooks").symlink_to(".git/hooks")
    tools, before = (
        Toolbox(workspace_tools(workspace, protect=["tests", "absent"])),
        tree(workspace),
    )
    assert "is protected" in await tools.error(write(path, "x"))
    assert (await tools.ok(read("tests/keep")), tree(workspace)) == ("kept", before)
    await tools.ok(write("tests-more/.gitignore", "x"))


@pytest.mark.threat("protected-file")
async def test_read_only_forbids_every_write(workspace):
    assert "--read-only" in await Toolbox(workspace_tools(workspace, read_only=True)).error(
        write("a", "x")
    )


@pytest.mark.threat("malformed-arguments")
@pytest.mark.parametrize(
    ("attempt", "problem"),
    [
        (call("read_file"), "path: Field required"),
        (read(["a"]), "path: Input should be a valid string"),
        (read("a", offset="2"), "offset: Input should be a valid integer"),
        (read("a", offset=0), "greater than or equal to 1"),
        (read("a", lines=3), "lines: Extra inputs"),
        (Call("read_file", "text"), "valid dictionary"),
        (read("a\0b"), "cannot hold a NUL"),
        (write("a/" * 1200 + "f", ""), "folders deep"),
        (call("bash", command="a\0b"), "cannot hold NUL"),
        (call("bash", command="#" * 200_000), "Put it in a script"),
        (call("search", pattern="(?=a)"), "no look-around"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_arguments_get_a_precise_error(tools, attempt, problem):
    assert problem in await tools.error(attempt)


@pytest.mark.threat("invalid-unicode")
async def test_a_lone_surrogate_is_not_written(tools, workspace):
    assert "lone surrogate" in await tools.error(write("a", "\udc80"))
    assert tree(workspace) == {}


def test_the_workspace_must_be_a_folder(tmp_path):
    with pytest.raises(MiniAgentError, match="is not a folder"):
        workspace_tools(tmp_path / "absent")


@pytest.mark.threat("protected-file")
async def test_gits_folder_is_read_only_under_another_name(workspace):
    lay_out(workspace, {".git": "gitdir: .bare\n", ".bare/HEAD": "", ".bare/objects/x": ""})
    assert "git's own" in await Toolbox(workspace_tools(workspace)).error(write(".bare/config", ""))


async def test_a_git_file_cannot_name_just_any_folder(workspace):
    lay_out(workspace, {".git": "gitdir: src", "src/a": ""})
    assert Boundary(workspace).git_folders == [str(workspace / ".git")]


@pytest.mark.threat("hidden-file")
async def test_credentials_are_hidden_where_a_variable_has_moved_them(workspace, monkeypatch):
    monkeypatch.setenv("CARGO_HOME", str(workspace / "cargo"))
    assert "hidden" in await Toolbox(workspace_tools(workspace)).error(
        read("cargo/credentials.toml")
    )


async def test_a_template_stays_readable_when_env_links_to_it(workspace):
    lay_out(workspace, {".env.example": "text"})
    (workspace / ".env").symlink_to(".env.example")
    assert await Toolbox(workspace_tools(workspace)).ok(read(".env.example")) == "text"
