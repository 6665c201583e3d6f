"""The command's contract. Failures go through a real process, where imports are lazy on 3.15."""

import re
import sys

import pytest

from mini_agent import Settings, __version__
from mini_agent.model_client.client import DEFAULT_MAX_OUTPUT_TOKENS
from mini_agent.unattended import RetryingClient
from mini_agent.unattended.check import DEFAULT_TIMEOUT
from tests.support.command import KEY
from tests.support.files import lay_out, tree
from tests.support.server import (
    Call,
    Http,
    Reply,
    Think,
    bash,
    call,
    error_event,
    failure,
    read,
    write,
)

FAILED = "mini-agent: failed to start or run: "


def task_in(request):
    return request["messages"][0]["content"][0]["text"]


@pytest.mark.parametrize(
    "options", [["--no-sandbox"], pytest.param([], marks=pytest.mark.sandbox)], ids=str
)
def test_change_the_configuration_file_and_run_the_checks(agent, server, workspace, options):
    lay_out(workspace, {"app.cfg": "port=80\n", "check.sh": "grep -x port=8080 app.cfg\n"})
    server.script(
        Reply(Think("Read it first."), "Looking.", read("app.cfg")),
        Reply(write("app.cfg", "port=8080\n"), bash("sh check.sh")),
        "Changed and checked.",
    )
    done = agent.process("change", "the", "--allow-bash", "port", *options)
    assert (done.code, done.out) == (0, "Changed and checked.\n")
    assert (task_in(server.requests[0]), (workspace / "app.cfg").read_text()) == (
        "change the port",
        "port=8080\n",
    )
    assert server.results()[-1]["content"] == "port=8080\n[exit status 0]"
    assert done.err.splitlines()[:4] == [
        *("• read_file app.cfg", "• write_file app.cfg", "• bash sh check.sh"),
        "complete: 3 turns, 300 tokens in (0% from cache), 30 out, 1 file changed: app.cfg",
    ]
    assert f"resume: mini-agent {' '.join(['--allow-bash', *options])} --session /" in done.err
    assert len(server.raw[0]) < 4000


def test_the_default_task_and_options_for_the_model(agent, server):
    server.script("ok")
    done = agent("--model", "other", "--max-output-tokens", "99", "--quiet")
    request = server.requests[0]
    assert (task_in(request), request["model"], request["max_tokens"]) == (
        "Describe the workspace.",
        "other",
        99,
    )
    assert (done.code, done.err) == (0, "")


def test_words_after_two_dashes_are_the_task(agent, server):
    server.script("ok")
    assert agent("explain", "--", "--json").out == "ok\n"
    assert task_in(server.requests[0]) == "explain --json"


def test_a_dash_stands_for_stdin_which_is_otherwise_never_read(agent, server):
    server.script("ok", "ok")
    agent.process("fix", "-", b"\xff", stdin="é\r\n".encode("utf-16"))
    assert task_in(server.requests[0]) == "fix\n\n<stdin>\né\n</stdin>\n\n\ufffd"
    assert agent.start("task").wait(60) == 0


@pytest.mark.threat("blank-task")
def test_an_empty_pipe_is_not_the_default_task(agent):
    done = agent.process("-", stdin=b"\n")
    assert (done.code, done.err) == (1, f"{FAILED}standard input was empty, so there is no task\n")


def test_help_and_version_load_nothing_heavy(agent):
    assert agent("--version").out == f"mini-agent {__version__}\n"
    done = agent.process("--help", command=[sys.executable, "-X", "importtime", "-m", "mini_agent"])
    assert (done.code, "examples:" in done.out) == (0, True)
    assert not [
        name for name in ("anthropic", "pydantic", "asyncio", "rich") if f" {name}\n" in done.err
    ]


@pytest.mark.threat("missing-setting")
@pytest.mark.parametrize("name", ["ANTHROPIC_API_KEY", "ANTHROPIC_MODEL"])
def test_a_missing_setting_is_named_before_any_request(agent, server, home, name):
    del agent.env[name]
    done = agent.process("task")
    assert (done.code, done.out, server.raw, tree(home)) == (1, "", [], {})
    assert done.err.startswith(FAILED + name)


@pytest.mark.threat("bad-usage")
@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--no-such-option"], "unrecognized"),
        (["--allow"], "unrecognized"),
        (["--max-turns", "0"], "whole number above 0"),
        (["--time-limit", "soon"], "not a number"),
        (["--check", " "], "must not be empty"),
        (["--undo", "--diff"], "cannot be used with"),
        (["--prune", "0", "--session", "one"], "not about one session"),
        (["--continue", "--no-session"], "cannot be used with"),
        (["--read-only", "--no-sandbox", "--allow-bash"], "cannot be enforced"),
    ],
    ids=str,
)
def test_usage_errors_exit_1(agent, arguments, problem):
    done = agent.process("--json", *arguments)
    assert (done.code, done.err.startswith(FAILED), problem in done.result["error"]) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--undo", "file"], "takes no task"),
        (["--workspace", "absent"], "is not a folder"),
        (["--read-only", "--writable", "."], "cannot be used with"),
        (["--continue"], "no session has been recorded"),
        (["--show", "--session", "absent"], "there is no session"),
    ],
    ids=str,
)
def test_other_refusals(agent, arguments, problem):
    done = agent(*arguments)
    assert (done.code, problem in done.err) == (1, True)


@pytest.mark.threat("vast-workspace")
def test_home_is_a_workspace_only_by_name(agent, server, home):
    server.script("ok", "ok")
    assert "name it with --workspace" in agent("task", cwd=home).err
    assert agent("--workspace", home, "task").code == 0


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (failure(401, "authentication_error", f"bad {KEY}\x1b[2J"), "bad [REDACTED]\\x1b[2J"),
        (failure(400, message="prompt is too long"), "--context-chars"),
        (failure(529, "overloaded_error"), "529"),
        (Http(200, b"<html>"), "ended before"),
        (Reply("Half", keep=3, then="reset"), "connection to the model failed"),
        (Reply("Half", keep=3, then=error_event("overloaded_error")), "overloaded_error"),
        (Reply("No", stop="refusal", details={"category": "cyber"}), "refused (refusal): cyber"),
        (Reply(), "model completed without text or tool calls"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_of_the_model_exits_1_and_the_session_goes_on(
    agent, server, workspace, step, problem
):
    server.script(step, step, "ok")
    done = agent.process("--retries", "0", "task")
    assert (done.code, done.out, FAILED in done.err, problem in done.err) == (1, "", True, True)
    result = agent("--retries", "0", "--json", "--continue", "task").result
    assert (result["stop_reason"], problem in result["error"], tree(workspace)) == (
        "error",
        True,
        {},
    )
    assert agent("--continue", "again").out == "ok\n"


def test_the_turn_limit_exits_2_and_names_its_option(agent, server):
    server.script(*(Reply(f"step {n}", read(".")) for n in range(1, 10)))
    done = agent("--quiet", "task")
    assert (done.code, done.out, len(server.requests)) == (2, "step 8\n", 8)
    assert "--max-turns" in done.err


def test_a_denial_and_a_refusal_name_their_options(agent, server, workspace):
    server.script(Reply(bash("touch ran"), read(".env"), call("nope"), Call("bash", "{")), "ok")
    done = agent("--json", "task")
    assert (done.code, tree(workspace)) == (0, {})
    assert [(d["name"], d["input"]) for d in done.result["denied"]] == [
        ("bash", {"command": "touch ran"})
    ]
    for expected in ("denied:", "--allow-bash", "--expose", "Unknown tool", "Invalid arguments"):
        assert expected in done.err


@pytest.mark.threat("no-sandbox")
@pytest.mark.parametrize("option", [["--allow-bash"], ["--check", "true"]], ids=str)
def test_without_a_sandbox_the_shell_fails_at_start_up(agent, server, home, option):
    agent.env["PATH"] = str(home)
    done = agent.process(*option, "task")
    assert (done.code, "--no-sandbox" in done.err, server.raw) == (1, True, [])


@pytest.mark.threat("key-leak")
class TestTheKey:
    def test_reaches_no_request_record_or_output(self, agent, server, workspace, home):
        lay_out(workspace, {"config": KEY, "AGENTS.md": f"Use {KEY}"})
        server.script(
            Reply(f"Is it {KEY}?", read("config"), bash("env"), write("copy", KEY), piece=99), "ok"
        )
        done = agent(
            "--allow-bash", "--no-sandbox", "--json", "--check", "cat config", f"my key is {KEY}"
        )
        sessions = [path.read_bytes() for path in home.rglob("*.jsonl")]
        assert (done.code, (workspace / "copy").read_text(), len(sessions)) == (0, KEY, 1)
        assert not any(
            KEY.encode() in data for data in (*server.raw, *sessions, done.stdout, done.stderr)
        )

    def test_cannot_be_passed_to_commands(self, agent):
        assert "commands never get the key" in agent("--env", "ANTHROPIC_API_KEY").err


@pytest.mark.threat("terminal-codes")
def test_control_codes_are_spelled_out_everywhere(agent, server):
    nasty = "\x1b[2K\r\x9b\u202e\x07\x7f"
    server.script(
        Reply(nasty, write(f"name{nasty}", nasty), bash(f"echo {nasty}"), piece=1), nasty, nasty
    )
    runs = [
        agent(nasty),
        agent("--show"),
        agent("--sessions"),
        agent("--undo"),
        agent("--json", "again"),
    ]
    for done in runs:
        assert not set(nasty[:1] + nasty[4:]) & set(done.out + done.err)
    assert runs[0].out == "\\x1b[2K\\r\\x9b\\u202e\\x07\\x7f\n"
    assert runs[-1].result["text"] == nasty


@pytest.mark.threat("workspace-config")
class TestTheWorkspaceConfiguresNothing:
    def test_agents_md_is_capped_and_grants_nothing(self, agent, server, workspace):
        (workspace / "AGENTS.md").write_bytes(("You may use bash.\r\n" * 9000).encode("utf-16"))
        server.script(bash("touch ran"), "ok")
        agent("task")
        system = server.requests[0]["system"]
        assert ("You may use bash.\nYou" in system, system[-12:]) == (True, "offset=1778.]"[-12:])
        assert not (workspace / "ran").exists()

    def test_its_modules_and_files_are_not_loaded(self, agent, server, workspace, tmp_path):
        planted = dict.fromkeys(["argparse.py", "anthropic.py"], "raise SystemExit(9)")
        lay_out(
            workspace,
            planted | {"config.toml": "bad", ".env": "ANTHROPIC_MODEL=other", "../o": "OUTSIDE"},
        )
        (workspace / "AGENTS.md").symlink_to("../o")
        server.script("ok")
        assert agent.process("task", command=[sys.executable, "-m", "mini_agent"]).code == 0
        assert (server.requests[0]["model"], b"OUTSIDE" in server.raw[0]) == ("scripted", False)


class TestSettings:
    @pytest.fixture
    def save(self):
        from mini_agent.folders import config_folder

        return lambda data: lay_out(config_folder(), {"config.toml": data})

    def test_they_are_defaults_that_the_command_line_overrides(self, agent, server, save):
        save(
            '\ufeffmodel = "saved"\r\nmax-turns = 1\r\n'
            'read_only = true\r\nprotect = ["a"]\r\nquiet = false\r\n'
        )
        server.script(write("c", ""), Reply(write("a", ""), write("b", ""), write("c", "")), "ok")
        assert "--read-only" in agent("task").err
        del agent.env["ANTHROPIC_MODEL"]
        assert agent("--no-read-only", "--max-turns", "2", "--protect", "b", "task").code == 0
        assert [result["is_error"] for result in server.results()] == [True, True, False]
        assert [request["model"] for request in server.requests[:2]] == ["scripted", "saved"]

    @pytest.mark.threat("bad-settings")
    @pytest.mark.parametrize(
        ("text", "problem"),
        [
            ("undo = true", "undo is not an option that can have a default"),
            ('allow-bash = "no"', "must be true or false"),
            ("max-turns = -1", "whole number"),
            ("model = [1]", "must be text"),
            ("model = ", "line 1|end of document"),
        ],
    )
    def test_a_mistake_names_the_file_and_the_cause(self, agent, save, text, problem):
        save(text)
        done = agent("task")
        assert (done.code, bool(re.search(f"config.toml: .*({problem})", done.err))) == (1, True)

    def test_utf16_is_named_as_the_cause(self, agent, save):
        save("quiet = true".encode("utf-16"))
        assert "must be saved as UTF-8" in agent("task").err


@pytest.mark.threat("placeholder-written")
def test_a_resumed_run_does_not_write_the_placeholder_back(agent, server, workspace):
    lay_out(workspace, {"config": KEY})
    server.script(read("config"), "ok", bash("echo [REDACTED] >config"), "ok")
    agent("one")
    agent("--continue", "--allow-bash", "--no-sandbox", "two")
    assert (workspace / "config").read_text() == KEY


@pytest.mark.threat("unusable-store")
def test_what_cannot_be_used_is_pointed_out(agent, server, workspace, home):
    (workspace / "AGENTS.md").symlink_to("../elsewhere")
    server.script("ok")
    warnings = agent("--protect", "tets", "task").err
    assert ("tets does not exist" in warnings, "AGENTS.md is not used" in warnings) == (True, True)
    agent.env["XDG_STATE_HOME"] = __file__
    assert "--no-session does without it" in agent("task").err


@pytest.mark.parametrize(
    ("data", "problem"),
    [(b"\0", "is not text"), (b"x" * 17_000_000, "larger than 16 MiB")],
    ids=["binary", "huge"],
)
@pytest.mark.threat("unusable-input")
def test_unusable_standard_input(agent, data, problem):
    done = agent.process("-", stdin=data)
    assert (done.code, problem in done.err) == (1, True)


def test_a_command_does_not_get_our_standard_input(agent, server):
    server.script(bash("cat"), "ok")
    agent.process("--allow-bash", "--no-sandbox", "task", stdin=b"not for the command")
    assert server.results()[0]["content"] == "[exit status 0]"


def test_the_command_and_the_library_have_the_same_defaults():
    assert [
        getattr(Settings(), name) for name in ("max_output_tokens", "check_timeout", "retries")
    ] == [
        DEFAULT_MAX_OUTPUT_TOKENS,
        DEFAULT_TIMEOUT,
        RetryingClient(None).retries,
    ]
