"""The manual's examples run, and what it names exists."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from mini_agent import __version__
from mini_agent.command.options import build_parser
from mini_agent.folders import config_folder
from tests.support.command import COMMAND
from tests.support.files import commit_all, lay_out
from tests.support.server import Reply, bash, edit, read

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )


def needs_sandbox(example):
    return "Sandbox" in example or "allow_bash" in example


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(code, id=f"{page.name}-{n}", marks=[pytest.mark.sandbox] * needs_sandbox(code))
        for page in PAGES
        for n, code in enumerate(blocks(page, "python"))
    ],
)
def test_a_python_example_runs(agent, server, workspace, example):
    lay_out(workspace, {"Makefile": "test:\n\ttrue\n", "tests/a": ""})
    server.script("Hello.")
    done = agent.process("-W", "error", "-c", example, command=[sys.executable])
    assert (done.code, done.err) == (0, "")


@pytest.mark.sandbox
def test_the_worktree_example_runs(agent, server, workspace):
    lay_out(
        workspace,
        {f"tests/test_{name}.py": "def test_it(): pass" for name in ("parser", "printer")},
    )
    commit_all(workspace)
    server.script("Done.", "Done.")
    agent.env["PATH"] = f"{Path(COMMAND[0]).parent}:{agent.env['PATH']}"
    done = agent.process("-ec", blocks("docs/ci.md", "sh")[-1], command=["bash"])
    assert [(event["exit_code"], event["check"]["passed"]) for event in done.events] == [
        (0, True)
    ] * 2


def without_what_varies(output):
    """The session's path and the date differ from run to run."""
    return re.sub(r"\S+\.jsonl|\d{4}-\d\d-\d\d \d\d:\d\d", "...", output)


@pytest.mark.sandbox
def test_the_walk_through_shows_the_real_output(agent, server, workspace):
    shutil.copytree(ROOT / "tests/demo/project", workspace, dirs_exist_ok=True)
    server.script(
        read("service.toml"),
        edit("service.toml", "port = 8080", "port = 9090"),
        "Done: the service now uses port 9090.",
        Reply(edit("service.toml", ":8080/", ":9090/"), bash("python3 check.py")),
        "The port and the health URL now both use 9090, and the check passes.",
    )
    agent.env["PATH"] = f"{Path(COMMAND[0]).parent}:{agent.env['PATH']}"
    transcript = "".join(blocks("docs/walk-through.md", "console"))
    steps = re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]
    assert steps
    for step in steps:
        line, _, shown = step.partition("\n")
        done = agent.process("-c", f"{line} 2>&1", command=["bash"])
        assert without_what_varies(done.out) == without_what_varies(shown)
        assert done.code == 0


def test_the_changelog_has_this_release():
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - linked == set()


def test_the_settings_example_is_accepted(agent):
    lay_out(config_folder(), {"config.toml": blocks("docs/settings.md", "toml")[0]})
    assert agent("--sessions").code == 0


def test_the_manual_has_every_option_and_no_other():
    options = {name for action in build_parser()._actions for name in action.option_strings}
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("command-line", "settings"))
    documented = set(re.findall(r"`(--[a-z-]+)", text))
    assert documented == options - {"-h"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (page.parent / (target or page.name)).read_text()
        headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings),
        ]
    assert [
        name for name in re.findall(r"`(tests/[\w/.]+)`", text) if not (ROOT / name).exists()
    ] == []
