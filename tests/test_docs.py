"""The manual's examples run, and what it names exists."""

import re
import sys
from pathlib import Path

import pytest

from mini_agent.command.options import build_parser
from mini_agent.folders import config_folder
from tests.support.command import COMMAND
from tests.support.files import commit_all, lay_out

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
    done = agent.process("-ec", blocks("docs/unattended.md", "sh")[-1], command=["bash"])
    assert [(event["exit_code"], event["check"]["passed"]) for event in done.events] == [
        (0, True)
    ] * 2


def test_the_settings_example_is_accepted(agent):
    lay_out(config_folder(), {"config.toml": blocks("docs/command-line.md", "toml")[0]})
    assert agent("--sessions").code == 0


def test_the_manual_has_every_option_and_no_other():
    options = {name for action in build_parser()._actions for name in action.option_strings}
    documented = set(re.findall(r"`(--[a-z-]+)", (ROOT / "docs/command-line.md").read_text()))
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
