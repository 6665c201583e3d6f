"""`nox -s live` and `nox -s demo`, against the loopback server."""

import sys
from pathlib import Path

import pytest

from tests.support.server import read

ROOT = Path(__file__).parents[2]


def echo_the_result(body):
    return body["messages"][-1]["content"][0]["content"]


@pytest.mark.parametrize(
    ("last", "code"), [(echo_the_result, 0), ("a guess", 1)], ids=["reads", "guesses"]
)
def test_the_live_check_passes_only_on_a_real_round_trip(agent, server, last, code):
    server.script("Pong", read("word.txt"), last)
    done = agent.process(command=[sys.executable, "-m", "tests.live"], cwd=ROOT)
    assert (done.code, [request["max_tokens"] for request in server.requests]) == (code, [2000] * 3)


def test_without_a_key_the_live_session_skips(agent, server):
    agent.without_key()
    done = agent.process("-s", "live", "--no-venv", command=[sys.executable, "-m", "nox"], cwd=ROOT)
    assert (done.code, "skipped: ANTHROPIC_API_KEY and" in done.err, server.raw) == (0, True, [])


def test_the_demo_shows_a_false_done_being_caught(agent):
    agent.without_key()
    done = agent.process(command=[sys.executable, "-m", "tests.demo"], cwd=ROOT)
    assert (done.code, done.out.startswith("The model is scripted")) == (0, True)
    assert done.err.index("check failed") < done.err.index("check passed")
