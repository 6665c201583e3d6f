"""A run outlives ordinary trouble, within bounds, and the record says what happened."""

import json
import socket

import pytest

from mini_agent.unattended import retry
from tests.support.command import KEY
from tests.support.files import lay_out, tree
from tests.support.server import Reply, Think, bash, failure, read, write

CUT = Reply("Half", write("a", "x"), stop="max_tokens")
EMPTY = Reply()
NO_CALL = Reply("I will look.", stop="tool_use")


def last_words(request):
    return request["messages"][-1]["content"][-1].get("text", "")


@pytest.mark.threat("unusable-reply")
class TestAnUnusableReply:
    @pytest.mark.parametrize(
        ("reply", "told"), [(CUT, "cut at"), (EMPTY, "empty"), (NO_CALL, "held none")]
    )
    def test_runs_nothing_and_the_model_is_told(self, agent, server, workspace, reply, told):
        server.script(read("."), reply, "Done.")
        done = agent("task")
        assert (done.code, done.out, tree(workspace)) == (0, "Done.\n", {})
        assert told in last_words(server.requests[-1])
        assert "reply discarded" in done.err
        assert told in agent("--show").out

    @pytest.mark.parametrize(
        ("reply", "error"), [(CUT, "--max-output-tokens"), (EMPTY, "without text")]
    )
    def test_ends_the_run_the_fourth_time_in_a_row(self, agent, server, reply, error):
        server.script(read("."), *[reply] * 3, read("."), *[reply] * 9)
        done = agent("--max-turns", 50, "task")
        assert (done.code, len(server.requests)) == (1, 9)
        assert error in done.err

    def test_costs_a_turn(self, agent, server):
        server.script(CUT, CUT, "never asked for")
        assert agent("--max-turns", 2, "task").code == 2

    def test_is_an_error_at_once_if_it_is_an_empty_first_reply(self, agent, server):
        server.script(EMPTY, "never asked for")
        assert agent("task").code == 1


def test_whole_calls_run_even_if_the_reply_says_that_it_is_the_end(agent, server, workspace):
    server.script(Reply(write("a", "x"), stop="end_turn"), "Done.")
    assert agent("task").out == "Done.\n"
    assert (workspace / "a").read_text() == "x"


@pytest.mark.threat("prompt-too-long")
class TestAServerWithASmallWindow:
    def test_gets_less_from_then_on(self, agent, server, workspace):
        lay_out(workspace, {"a": "line\n" * 1500})
        script = [Reply(f"Finding {number}.", read("a")) for number in range(12)] + ["Done."]

        def answer(body):
            is_too_long = len(json.dumps(body["messages"])) > 30_000
            return failure(400, message="prompt is too long") if is_too_long else script.pop(0)

        server.script(*[answer] * 30)
        done = agent("--json", "--max-turns", 20, "task")
        assert (done.code, done.result["turns"]) == (0, 13)
        assert [event["type"] for event in done.events].count("retry") == 1
        assert all(f"Finding {number}.".encode() in server.raw[-1] for number in range(12))

    def test_may_also_say_so_as_the_reply_ends(self, agent, server, workspace):
        lay_out(workspace, {"a": "line\n" * 1500})
        server.script(read("a"), Reply("Half", stop="model_context_window_exceeded"), "Done.")
        assert agent("task").out == "Done.\n"
        assert len(server.raw[2]) < len(server.raw[1])

    def test_is_still_asked_about_what_the_smaller_budget_cannot_hold(
        self, agent, server, workspace
    ):
        lay_out(workspace, {"a": "line\n" * 1500})
        wordy = Reply("word " * 1500, read("."), piece=9999)
        server.script(read("a"), failure(400, message="prompt is too long"), wordy, "Done.")
        assert agent("task").out == "Done.\n"

    def test_that_must_hold_the_reply_too_leaves_room_for_one(self, agent, server, workspace):
        lay_out(workspace, {"a": f"{'x' * 40}\n" * 1100})
        script = [*(read("a") for _ in range(7)), "Done."]

        def answer(body):
            fits = len(json.dumps(body)) // 4 + body["max_tokens"] <= 65_536
            return script.pop(0) if fits else failure(400, message="max_tokens: context limit")

        server.script(*[answer] * 30)
        assert agent("task").code == 0
        assert server.requests[-1]["max_tokens"] == 16_000

    def test_ends_the_run_if_nothing_is_small_enough(self, agent, server, workspace):
        lay_out(workspace, {"a": "line\n" * 1500})
        server.script(read("a"), *[failure(400, message="prompt is too long")] * 30)
        assert "prompt is too long" in agent("task").err
        assert len(server.requests) <= 12


def test_a_long_signature_does_not_end_a_run(agent, server, monkeypatch):
    monkeypatch.setattr("tests.support.server.sign", lambda *parts: "s" * 50_000)
    monkeypatch.setattr("tests.support.rules.sign", lambda *parts: "s" * 50_000)
    server.script(Reply(Think("hm"), read("."), piece=10**6), "Done.")
    assert agent("--context-chars", 5000, "task").code == 0
    assert b"s" * 50_000 in server.raw[-1]


def test_a_limit_on_replies_that_no_server_would_have_is_an_error(agent, server):
    server.script(*[failure(400, message="max_tokens: too large")] * 30)
    assert "--max-output-tokens sets" in agent("task").err
    assert len(server.requests) == 7


class TestNearTheLastTurn:
    def test_the_model_is_told_once(self, agent, server):
        server.script(*(read(".") for _ in range(7)), "Done.")
        assert agent("task").code == 0
        told = ["two turns left" in last_words(request) for request in server.requests]
        assert told == [False] * 6 + [True, False]

    @pytest.mark.threat("hurried-report")
    @pytest.mark.parametrize("report", ["**Unfinished**: the parser.", "Status: UNFINISHED."])
    def test_a_report_of_unfinished_work_is_no_success(self, agent, server, report):
        server.script(read("."), read("."), report)
        done = agent("--max-turns", 3, "task")
        assert (done.code, done.out) == (2, f"{report}\n")

    @pytest.mark.parametrize(
        ("report", "code"), [("UNFINISHED", 2), ("Was UNFINISHED, is done", 0)]
    )
    def test_a_later_run_takes_the_warning_back(self, agent, server, report, code):
        server.script("UNFINISHED", report)
        agent("--max-turns", 2, "task")
        assert agent("--continue", "go on").code == code
        assert "turns start again" in last_words(server.requests[-1])

    def test_a_run_with_commands_has_fifty(self, agent, server):
        server.script(*(read(".") for _ in range(60)))
        assert agent("--json", "--allow-bash", "--no-sandbox", "task").result["turns"] == 50


def test_it_fails_quickly_if_nothing_listens(agent, monkeypatch):
    monkeypatch.setattr(retry, "_delay", lambda error, attempt: 0)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        agent.env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{unused.getsockname()[1]}"
        done = agent("task")
    assert (done.code, done.err.count("retry ")) == (1, 2)
    assert "ANTHROPIC_BASE_URL" in done.err


def test_a_gateways_token_is_the_key_and_as_secret(agent, server, workspace):
    agent.env["ANTHROPIC_AUTH_TOKEN"] = agent.env.pop("ANTHROPIC_API_KEY")
    lay_out(workspace, {"a": KEY})
    server.script(Reply(read("a"), bash("env")), "Done.")
    assert agent("--allow-bash", "--no-sandbox", "task").code == 0
    assert server.headers["Authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in server.raw[-1]
    assert "never get the key" in agent("--env", "ANTHROPIC_AUTH_TOKEN", "task").err


def test_a_reply_that_fills_the_window_alone_counts_as_cut(agent, server):
    server.script(read("."), Reply("Half", stop="model_context_window_exceeded"), "Done.")
    assert agent("task").out == "Done.\n"
    assert "smaller steps" in last_words(server.requests[-1])
