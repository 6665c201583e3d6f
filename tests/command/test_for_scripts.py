"""What a script needs: a task that cannot get lost, JSON answers, costs and kinds of error."""

import json
import signal
import subprocess
import sys

import pytest

from mini_agent import AnthropicModelClient, Host, MiniAgentError, Settings
from mini_agent.testing import FakeClient
from tests.support.command import KEY, wait_until
from tests.support.files import lay_out
from tests.support.server import Http, Reply, error_event, failure, read, write

SCHEMA = {
    "type": "object",
    "properties": {"count": {"$ref": "#/$defs/count"}},
    "required": ["count"],
    "$defs": {"count": {"type": "integer", "minimum": 1}},
}
MODEL = ("--model", "claude-sonnet-4-5")


def tokens(prompt, output=0):
    return {"input_tokens": prompt, "output_tokens": output}


@pytest.mark.threat("lost-task")
class TestLostTask:
    @pytest.mark.parametrize("words", [[""], [" ", ""], ["--continue", ""]])
    def test_an_unset_variable(self, agent, server, words):
        done = agent(*words)
        assert (done.code, server.requests) == (1, [])
        assert "the task is blank" in done.err

    def test_a_redirected_file(self, agent, server, tmp_path):
        lay_out(tmp_path, {"task.md": "the task"})
        with open(tmp_path / "task.md") as file:
            done = agent.finish(agent.start(stdin=file))
        assert (done.code, server.requests) == (1, [])
        assert "mini-agent - < FILE" in done.err


@pytest.mark.parametrize("stdin", [subprocess.DEVNULL, subprocess.PIPE])
def test_no_words_and_no_file_is_the_default_task(agent, server, stdin):
    server.script("ok")
    assert agent.finish(agent.start(stdin=stdin)).code == 0
    assert "Describe the workspace." in str(server.requests[0]["messages"])


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    return tmp_path / "schema.json"


class TestSchema:
    @pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "\n```\r\n{}\r\n```\n"])
    def test_stdout_gets_the_json_alone(self, agent, server, schema, form):
        answer = '{"count": 1,\r\n "odd": "é\u202e\x7f😀```", "exact": 0.10000000000000000001}'
        server.script(form.format(answer), form.format(answer))
        done = agent("--schema", schema, "task")
        assert json.loads(done.out) == json.loads(answer)
        assert done.out.isascii()
        assert "0.10000000000000000001" in done.out
        assert '"minimum":1' in server.requests[0]["system"]
        assert agent("--schema", schema, "--json", "task").result["answer"] == json.loads(answer)

    @pytest.mark.threat("unfit-answer")
    @pytest.mark.parametrize(
        ("answer", "reason"),
        [
            ('{"count": 0}', "At $.count: 0 is less than the minimum of 1"),
            ('Here: {"count": 1}', "not JSON"),
            ('{"count": 1, "a": NaN}', "NaN is not a finite number"),
            ('{"count": 1, "a": 1e999}', "1e999 is not a finite number"),
            ('{"count": 1, "a": %s}' % ("[" * 100 + "]" * 100), "nested too deeply"),
            ('{"count": 0, "count": 1}', "the same name twice"),
            ("[" * 100_000, "not JSON"),
            (json.dumps(["long"] * 10_000), "is not of type 'object'"),
        ],
        ids=lambda value: value[:20],
    )
    def test_a_miss_goes_back_with_the_reason(self, agent, server, schema, answer, reason):
        server.script(Reply(answer, piece=10_000), '{"count": 2}')
        assert agent("--schema", schema, "task").out == '{"count": 2}\n'
        feedback = server.requests[-1]["messages"][-1]["content"][0]["text"]
        assert reason in feedback
        assert len(feedback) < 1000

    @pytest.mark.threat("unfit-answer")
    def test_exit_3_and_no_output_if_the_turns_run_out(self, agent, server, schema):
        server.script(*["{}"] * 4)
        done = agent("--schema", schema, "--max-turns", "2", "task")
        assert (done.code, done.out) == (3, "")
        result = agent("--schema", schema, "--max-turns", "2", "--json", "task").result
        assert (result["stop_reason"], result["answer"]) == ("schema_failed", None)

    def test_decimals_and_older_drafts(self, agent, server, schema):
        old = {"$schema": "http://json-schema.org/draft-07/schema#", "items": {"multipleOf": 0.01}}
        schema.write_text(json.dumps(old | {"dependencies": {"c": {}, "a": ["b"]}}))
        server.script("[19.995]", f"[19.99, {10**400}]")
        assert agent("--schema", schema, "task").out.startswith("[19.99, 1000")

    @pytest.mark.threat("key-leak")
    def test_an_escaped_key_is_redacted(self, agent, server, schema):
        server.script(f'{{"count": 1, "key": "\\u0073{KEY[1:]}"}}')
        assert json.loads(agent("--schema", schema, "task").out)["key"] == "[REDACTED]"

    def test_with_a_check_both_have_to_hold(self, agent, server, schema):
        options = ["--schema", schema, "--check", "test -e a", "--no-sandbox", "--json"]
        server.script('{"count": 1}')
        result = agent(*options, "--max-turns", "1", "task").result
        assert (result["stop_reason"], result["answer"]) == ("check_failed", None)
        server.script('{"count": 1}', write("a", ""), "Done.", '{"count": 2}')
        assert agent(*options, "task").result["answer"] == {"count": 2}

    @pytest.mark.threat("bad-schema")
    @pytest.mark.parametrize(
        ("text", "reason"),
        [
            ("{", "not a JSON Schema"),
            ("5", "not a JSON Schema"),
            ('{"type": "strin"}', "at $.type"),
            ('{"pattern": "("}', "at $.pattern"),
            ('{"items": {"$ref": "URL/other.json"}}', "nothing is fetched"),
            ('{"items": {"$ref": "#/$defs/typo"}}', "leads nowhere"),
            ('{"$ref": "#"}', "without end"),
            ('{"items": {"$ref": "#/a"}, "a": {"$ref": "other.json"}}', "nothing is fetched"),
            ('{"items": {"$ref": "#/a"}, "a": {"type": "strng"}}', "at $.type"),
        ],
    )
    def test_a_bad_schema_fails_before_any_request(self, agent, server, schema, text, reason):
        schema.write_text(text.replace("URL", server.url))
        done = agent("--schema", schema, "task")
        assert (done.code, server.requests) == (1, [])
        assert reason in done.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_instructions_and_effort_reach_the_request(agent, server, tmp_path, encoding):
    (tmp_path / "rules").write_bytes("Café rule.\r\nSecond.\r\n".encode(encoding))
    server.script("ok", "ok")
    agent("--instructions", tmp_path / "rules", "--effort", "high", "task")
    agent("task")
    with_both, plain = server.requests
    assert "Café rule.\nSecond." in with_both["system"]
    assert with_both["system"].startswith(plain["system"])
    assert with_both["output_config"] == {"effort": "high"}
    assert "output_config" not in plain


@pytest.mark.threat("unusable-input")
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (None, "cannot read"),
        (b" \n", "is empty"),
        (b"\0", "not UTF-8 text"),
        (b"caf\xe9", "is not"),
        (b"a" * 2**21, "larger"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_instructions(agent, tmp_path, data, reason):
    if data:
        (tmp_path / "rules").write_bytes(data)
    done = agent("--instructions", tmp_path / "rules", "task")
    assert (done.code, reason in done.err) == (1, True)


@pytest.mark.threat("idle-option")
def test_an_effort_that_could_not_be_applied_is_refused():
    with pytest.raises(MiniAgentError, match="give the effort to that client"):
        Host(Settings(effort="low"), client=FakeClient([]))


def test_an_unknown_effort_is_refused(agent):
    assert "not one of low" in agent("--effort", "huge", "task").err


class TestMoney:
    def test_each_request_is_priced_by_itself(self, agent, server):
        """This model costs $3 and $15 a million, and twice as much above 200,000 in a prompt."""
        cached = tokens(0, 1000) | {"cache_read_input_tokens": 100_000}
        server.script(Reply(read("."), usage=tokens(150_000)), Reply("ok", usage=cached))
        result = agent(*MODEL, "--json", "task").result
        assert result["cost_usd"] == pytest.approx(0.45 + 0.03 + 0.015)
        assert (result["model"], result["duration_s"] > 0) == (MODEL[1], True)
        assert agent("--show").out.count("about $0.49") + agent("--show").out.count("$0.50") == 2

    def test_an_unknown_model_has_no_cost(self, agent, server):
        server.script("ok")
        assert agent("--json", "task").result["cost_usd"] is None
        assert "$" not in agent("--show").out.split("\n")[-2]

    @pytest.mark.threat("cost-limit")
    def test_the_limit_exits_2(self, agent, server):
        server.script(*[Reply(read("."), usage=tokens(100_000))] * 5)
        done = agent(*MODEL, "--cost-limit", "0.5", "--json", "task")
        assert (done.code, done.result["stop_reason"], done.result["turns"]) == (2, "cost_limit", 2)
        assert "--cost-limit raises it" in done.err

    @pytest.mark.threat("cost-limit")
    def test_a_limit_needs_a_price(self, agent, server):
        done = agent("--cost-limit", "1", "task")
        assert (done.code, server.requests) == (1, [])
        assert "no price is known" in done.err

    def test_an_interrupted_reply_counts(self, agent, server):
        server.script(Reply("started", usage=tokens(100_000), keep=3, then="hang"))
        process = agent.start(*MODEL, "--json", "task")
        wait_until(lambda: b'"text"' in process.stdout.readline())
        process.send_signal(signal.SIGTERM)
        result = json.loads(process.stdout.readlines()[-1])
        assert (result["exit_code"], result["usage"]["input_tokens"]) == (143, 100_000)
        assert result["cost_usd"] == pytest.approx(0.3, abs=0.001)
        assert "about $0.30" in agent("--show").out

    def test_prices_are_loaded_only_when_they_are_needed(self, agent, server):
        server.script("ok")
        code = "import sys, mini_agent.main as m; m.main(['task']); print(sorted(sys.modules))"
        modules = agent.process("-c", code, command=[sys.executable]).out
        assert "'anthropic'" in modules
        assert "genai_prices" not in modules
        assert "jsonschema" not in modules

    async def test_the_library_prices_a_client_of_ones_own(self, workspace, server):
        server.script(Reply("ok", usage=tokens(100_000)))
        client = AnthropicModelClient(api_key=KEY, model=MODEL[1], base_url=server.url)
        async with client, Host(Settings(workspace=workspace), client=client) as host:
            outcome = await host.run("task")
        assert (outcome.model, outcome.cost_usd) == (MODEL[1], pytest.approx(0.3))


SPEND_LIMIT = error_event("rate_limit_error")
SPEND_LIMIT["error"]["details"] = {"error_code": "enforced_spend_limit_reached"}


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (failure(400, "invalid_request_error"), "usage"),
        (failure(404, "not_found_error"), "usage"),
        (failure(401, "authentication_error"), "authentication"),
        (failure(403, "permission_error"), "authentication"),
        (failure(402, "billing_error"), "billing"),
        (failure(400, "invalid_request_error", "Your credit balance is too low"), "billing"),
        (Http(429, json.dumps(SPEND_LIMIT).encode()), "billing"),
        (failure(429, "rate_limit_error"), "rate_limit"),
        (failure(429, "rate_limit_error", retry_after=3600), "rate_limit"),
        (failure(529, "overloaded_error"), "server"),
        (Reply("a", keep=2, then=error_event("overloaded_error")), "server"),
        (Reply("a", keep=2, then="close"), "connection"),
        (Reply("a", keep=2, then="reset"), "connection"),
        (failure(400, "invalid_request_error", "prompt is too long"), "context"),
        (failure(400, message="This model's maximum context length is 8"), "context"),
        (failure(400, message="Input is too long"), "context"),
        (failure(429, message="insufficient_quota"), "billing"),
        (Reply("a", stop="refusal"), "refusal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_has_its_kind_and_the_requests_id(agent, server, step, kind):
    server.script(step)
    result = agent("--json", "--retries", "0", "task").result
    assert (result["error_kind"], result["request_id"]) == (kind, "req_1")
    assert result["error"].count("req_1") == 1


def test_errors_before_any_request_have_a_kind_too(agent, server, home):
    server.script("ok")
    assert agent("--json", "task").result["error_kind"] is None
    assert agent("--json", "--no-such-option").result["error_kind"] == "usage"
    agent.env["PATH"] = str(home)
    assert agent("--json", "--allow-bash", "task").result["error_kind"] == "sandbox"
