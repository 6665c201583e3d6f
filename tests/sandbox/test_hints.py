"""A hint is given when the sandbox is the cause, and what it advises works."""

import re

import pytest

from mini_agent import MiniAgentError, workspace_tools
from mini_agent.folders import config_folder
from tests.support.files import commit_all, lay_out
from tests.support.server import bash

UNREACHABLE = "echo 'curl: (6) Could not resolve host: example.invalid'; false"


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("command", "options", "hint"),
    [
        ("touch /usr/new", {}, "/usr/new is outside the workspace.*--writable"),
        ("touch /usr/new 2>&1 | cat", {}, "--writable"),
        ("touch tests/new", {"protect": ["tests"]}, r"tests/new is protected \(--protect\)"),
        ("touch new", {"read_only": True}, "--read-only"),
        ("echo x >.env", {}, r"\.env is hidden \(--expose"),
        ("echo unable to unlink old a/b/c", {"root": "tests"}, "pass --workspace"),
        ("echo KEY is not in .env; false", {}, "--expose"),
        ("cat /srv/none/a", {}, "/srv/none/a is not in sight.*--expose"),
        ("cat data/a", {}, "/srv/none/a is not in sight"),
        (UNREACHABLE, {}, "no network.*--allow-host"),
        (UNREACHABLE, {"allow_host": ["a.invalid"]}, "only through the proxy"),
        ("exec 3<>/dev/tcp/127.0.0.1/9", {}, "servers end with the command"),
    ],
)
async def test_the_cause_is_named(shell, workspace, command, options, hint):
    lay_out(workspace, {"tests/a": "", ".env": ""})
    commit_all(workspace)
    (workspace / "data").symlink_to("/srv/none")
    options = options | {"root": workspace / options.get("root", "")}
    last_line = (await shell(**options)(bash(command))).content.split("\n")[-1]
    assert re.match(rf"\[Sandbox: .*{hint}", last_line)
    assert ("--writable" in last_line) == ("--writable" in hint)
    assert "--allow-network" not in last_line or "no network" in hint


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("echo ModuleNotFoundError; false", {}),
        ("echo KEY is not in .env; false", {}),
        ("mkdir sub; cd sub; cat ../../../../../../../srv/typo", {}),
        ("echo GET /api/users does not exist", {}),
        ("cat typo /tmp/typo /usr/typo", {}),
        ("echo 'Could not resolve \"./module\"'; false", {}),
        ("echo 'raise OSError(Read-only file system)'", {}),
        (UNREACHABLE, {"allow_network": True}),
    ],
)
async def test_the_sandbox_is_not_blamed_without_reason(shell, command, options):
    assert "Sandbox" not in (await shell(**options)(bash(command))).content


@pytest.mark.threat("idle-option")
class TestNoOptionIsIgnored:
    @pytest.mark.parametrize(
        ("options", "reason"),
        [
            ({"writable": [".git"]}, "git's own files"),
            ({"writable": ["tests/a"], "protect": ["tests"]}, "--protect"),
            ({"writable": [".env"]}, "--expose"),
            ({"allow_host": ["a.invalid"], "allow_network": True}, "allows every host"),
            ({"allow_host": ["a.invalid"], "sandbox": False}, "cannot be enforced"),
        ],
    )
    def test_a_contradiction_is_refused(self, workspace, options, reason):
        lay_out(workspace, {"tests/a": "", ".env": "", ".git/HEAD": ""})
        with pytest.raises(MiniAgentError, match=reason):
            workspace_tools(workspace, **options)

    @pytest.mark.parametrize(
        ("options", "warning"),
        [
            ("--allow-network", "--allow-network has no effect"),
            ("--allow-host a.invalid", "--allow-host has no effect"),
            ("--no-sandbox", "--no-sandbox has no effect"),
            ("--writable /var/tmp", "only commands could see"),
            ("--check-timeout 5", "there is no --check"),
            ("--expose /usr", "only commands could see /usr"),
            ("--expose /srv/none", "/srv/none does not exist"),
            ("--allow-bash --no-sandbox --env NOT_SET", "NOT_SET is not set"),
        ],
    )
    def test_an_option_that_can_do_nothing_gets_a_warning(self, agent, server, options, warning):
        server.script("Done.")
        assert warning in agent(*options.split(), "task").err


@pytest.mark.parametrize("options", [[], ["--allow-bash", "--no-sandbox"]])
def test_a_saved_default_that_does_not_apply_is_passed_over(agent, server, options):
    lay_out(config_folder(), {"config.toml": 'allow-host = ["a.invalid"]\ncheck-timeout = 5'})
    server.script("Done.")
    done = agent("--quiet", *options, "task")
    assert (done.code, done.err) == (0, "")
