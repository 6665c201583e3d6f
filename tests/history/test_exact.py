"""Whole trees come back exactly: ignored files, secrets, nested repositories and all."""

import os
import random
import shutil
import stat

import pytest

from mini_agent import MiniAgentError
from tests.support.files import commit_all, git, lay_out, tree
from tests.support.server import bash, edit, write

IGNORED = "*.db\n*.tmp\ndata/\n"
PROJECT = {
    ".gitignore": IGNORED,
    "a": "line\r\n",
    "app.py": "line\n",
    "d/a": "line\n" * 9,
    "d/e/f": "",
    "d/x.db": "ignored",
    "data/raw.csv": "only copy",
    "app/main.py": "line\n",
    "app/dev.db": "only copy",
    "app/.env": "SECRET",
    "app/node_modules/p/index.js": "installed",
}
NAMES = [
    "a",
    "b",
    "d",
    "d/a",
    "d/e",
    "d/e/f",
    "sp ace",
    "é%41",
    "d/x.db",
    "n.tmp",
    "data",
    "data/r",
]
HOMES = ["app", "server", "deep/er"]


def whole(root):
    return tree(root, with_git=True)


@pytest.fixture
def project(workspace):
    lay_out(workspace, PROJECT)
    git(workspace, "init", "-q", "--template=")
    git(workspace, "add", "a", "app.py", "d", ".gitignore", "app/main.py")
    git(workspace / "app", "init", "-q", "--template=")
    return whole(workspace)


def random_step(chance):
    """Anything but destroying what has no copy: the `.env`, `.git` and `node_modules` in `app`."""
    one, other, text = chance.choice(NAMES), chance.choice(NAMES), f"line {chance.random()}\n"
    new = f"new{chance.randrange(10**9)}"
    commands = [
        f"echo '{text}' >>'{one}'",
        f"rm -rf '{one}'",
        f"mkdir -p '{one}'",
        f"mv '{one}' '{other}'",
        f"chmod {chance.choice(['700', '755', '750'])} '{one}'",
        f"cp -R '{one}' '{other}'",
        f"rm -rf '{one}'; ln -s '{os.path.basename(other)}' '{one}'",
        f"printf '\\0\\377' >'{one}'",
        f"rm -rf '{one}'; printf 'no newline' >'{one}'",
        f"rm -rf '{one}'; mkdir '{one}'; : >'{one}/a'",
        f"echo '{text}' >n.tmp; mv n.tmp '{one}'",
        f"echo {chance.choice(['b', 'd/', 'a', '!*.db'])} >>.gitignore",
        f"mkdir -p {new}/lib; touch {new}/pyvenv.cfg {new}/lib/x",
        f"git init -q --template= {new}; echo s >{new}/.env; mkfifo {new}/pipe",
        "for db in */dev.db; do [ -f $db ] && : >$db; done",
        *["mkdir -p deep; mv -T {} {}".format(*chance.sample(HOMES, 2)) for _ in range(4)],
    ]
    tools = [write(one, text), edit(one, "line", "row", replace_all=True)]
    return chance.choice([*tools, *map(bash, commands)])


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("seed", range(20))
async def test_random_runs_are_undone_and_redone_exactly(history, workspace, project, seed):
    chance = random.Random(seed)
    states = [project]
    for _ in range(3):
        run = history.run_until_killed if chance.random() < 0.3 else history.run
        await run(*(random_step(chance) for _ in range(5)))
        states.append(whole(workspace))
    for state in reversed(states[:-1]):
        undone = await history.undo()
        assert whole(workspace) == state
        assert undone.not_covered + undone.left_alone + undone.installed == []
    with pytest.raises(MiniAgentError, match="nothing to undo"):
        await history.undo()
    assert history.diff().patch == b""
    for state in states[1:]:
        await history.redo()
        assert whole(workspace) == state


def as_git_sees(root):
    files = {path: state for path, state in tree(root).items() if not stat.S_ISDIR(state[0])}
    return {path: (mode & 0o170100, data) for path, (mode, data) in files.items()}


@pytest.mark.parametrize("seed", range(15))
async def test_random_runs_give_a_true_diff(history, workspace, tmp_path, seed):
    chance = random.Random(seed)
    lay_out(workspace, {"a": "line\r\n", "d/a": "line\n" * 9, "d/e/f": ""})
    copy = shutil.copytree(workspace, tmp_path / "copy")
    for _ in range(3):
        steps = [random_step(chance) for _ in range(7)]
        await history.run(*(s for s in steps if "new" not in str(s) and "ignore" not in str(s)))
    git(copy, "apply", "--allow-empty", stdin=history.diff().patch)
    assert as_git_sees(copy) == as_git_sees(workspace)


@pytest.mark.usefixtures("either_disk")
@pytest.mark.parametrize("is_killed", [False, True], ids=["finished", "killed"])
@pytest.mark.parametrize("is_confined", [False, pytest.param(True, marks=pytest.mark.sandbox)])
@pytest.mark.parametrize(
    "command",
    [
        "git clean -fdx -e .env -e node_modules",
        ": >app/dev.db; rm -r data",
        "mv data/raw.csv .",
        "mv app server",
        "mv app t; mv d app; mv t d",
        "mv app/node_modules old; echo new >new.tmp; mv new.tmp app.py",
        "mkdir -p v/bin c; touch v/pyvenv.cfg c/CACHEDIR.TAG; git init -q sub; echo s >.env.new",
        "mkdir -p .env.d/a __pycache__; mkfifo pipe; chmod 500 __pycache__",
    ],
)
async def test_the_tree_comes_back(history, workspace, project, command, is_confined, is_killed):
    history.settings = {"no_sandbox": not is_confined}
    await (history.run_until_killed if is_killed else history.run)(bash(command))
    after = whole(workspace)
    assert after != project
    undone = await history.undo()
    assert whole(workspace) == project
    assert undone.not_covered + undone.left_alone + undone.installed == []
    await history.redo()
    assert whole(workspace) == after
    await history.undo()
    assert whole(workspace) == project


@pytest.mark.sandbox
async def test_removing_a_folder_loses_only_what_was_installed(history, workspace, project):
    await history.run(bash("rm -rf app"), no_sandbox=False)
    undone = await history.undo()
    assert (undone.installed, undone.not_covered) == (["app/node_modules/"], [])
    assert whole(workspace) == {p: s for p, s in project.items() if "node_modules" not in p}


@pytest.mark.usefixtures("either_way")
async def test_a_write_whose_time_is_set_back_is_named(history, project):
    file = "app/node_modules/p/index.js"
    await history.run(
        bash(f"sleep 0.05; printf tampered. >new; touch -r {file} new; cp -p new {file}")
    )
    assert (await history.undo()).installed == ["app/node_modules/"]


async def test_a_cache_that_is_moved_and_then_used_still_goes_back(history, workspace, project):
    await history.run(bash("mv app server"), bash("touch server/node_modules/more"))
    assert (await history.undo()).installed == ["app/node_modules/"]
    assert whole(workspace).keys() - project.keys() == {"app/node_modules/more"}


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "commands",
    [
        ["mkdir c; touch c/CACHEDIR.TAG; mv app c"],
        ["mkdir c; touch c/CACHEDIR.TAG", "mv app c", "touch c/more c/app/more", "mv c e"],
        ["mv data data.bak", "mkdir data; touch data/pyvenv.cfg data/raw.csv"],
        ["rm -r d", "mv app/node_modules d"],
        ["chmod 500 . d"],
    ],
    ids=str,
)
async def test_things_that_take_each_others_places(history, workspace, project, commands):
    workspace.chmod(0o755)
    await history.run(*map(bash, commands))
    after = whole(workspace)
    undone = await history.undo()
    assert undone.left_alone == []
    assert stat.S_IMODE(workspace.stat().st_mode) == 0o755
    expected = {p: s for p, s in project.items() if not (undone.installed and "node_modules" in p)}
    assert whole(workspace) == expected
    await history.redo()
    assert whole(workspace) == after
    workspace.chmod(0o755)


async def test_a_secret_moved_into_an_installed_folder_comes_back(history, workspace, project):
    lay_out(workspace, {"node_modules/a": ""})
    await history.run(bash("mv app node_modules"))
    assert (await history.undo()).not_covered == []
    assert (workspace / "app/.env").read_text() == "SECRET"


@pytest.mark.parametrize(
    "steps",
    [
        [bash("mv app server"), write("server/node_modules/x", "")],
        [bash("true"), write("app/node_modules/x", ""), bash("mv app server")],
        [bash("mv app server; touch server/node_modules/x")],
    ],
    ids=["moved first", "written first", "at once"],
)
async def test_a_moved_cache_that_was_written_to_is_named(history, workspace, project, steps):
    await history.run(*steps)
    assert (await history.undo()).installed == ["app/node_modules/"]
    assert whole(workspace).keys() ^ project.keys() == {"app/node_modules/x"}


async def test_an_installed_folder_that_a_file_tool_began_goes(history, workspace):
    await history.run(write("node_modules/x/i.js", ""), bash("touch node_modules/y.js"))
    await history.undo()
    assert whole(workspace) == {}


async def test_what_a_tool_writes_in_a_new_environment_goes_with_it(history, workspace):
    await history.run(bash("mkdir v; touch v/pyvenv.cfg; echo a >v/a"), edit("v/a", "a", "b"))
    assert (history.outcome.files_changed, history.outcome.ignored_changed) == ([], ["v/"])
    await history.undo()
    assert whole(workspace) == {}


async def test_what_a_tool_writes_in_an_installed_folder_is_restored(history, workspace, project):
    await history.run(bash("true"), write("app/node_modules/p/index.js", "hack"), bash("true"))
    assert history.outcome.ignored_changed == ["app/node_modules/p/index.js"]
    await history.undo()
    assert whole(workspace) == project


async def test_a_committed_file_is_in_the_patch_whatever_the_rules_say(history, workspace):
    files = {"seed.db": "old", "data/kept": "old", "node_modules/ours.js": "old"}
    lay_out(workspace, files)
    commit_all(workspace)
    lay_out(workspace, {".gitignore": f"{IGNORED}node_modules", "data/other": "old"})
    before = whole(workspace)
    assert await history.run(bash("sed -i s/old/new/ *.db data/* node_modules/*")) == sorted(files)
    assert history.diff().ignored == ["data/other"]
    await history.undo()
    assert whole(workspace) == before
