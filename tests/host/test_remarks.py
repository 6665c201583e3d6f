"""What the user says during a run is a message of that run, wherever the session is read."""

import pytest

from mini_agent import Host, Settings, load_session
from mini_agent.session import read_records
from mini_agent.terminal import transcript
from mini_agent.testing import FakeClient
from tests.support.fakes import assert_sendable, turn
from tests.support.files import tree
from tests.support.server import write

SAID = ["task", "at once", "not the schema", "nor the tests"]


def users(messages):
    return [message.content for message in messages if message.role == "user"]


@pytest.fixture
async def host(workspace):
    client = FakeClient(map(turn, [write("a", "1"), write("b", "2"), "Done.", "Again."]))
    remarks = iter([["at once"], ["not the schema", " ", "nor the tests"], []])
    async with Host(Settings(workspace=workspace), client=client) as host:
        outcome = await host.run("task", remarks=lambda: next(remarks))
        assert outcome.exit_code == 0
        yield host


async def test_remarks_come_before_the_next_turn_and_stay_for_the_next_run(host):
    roles = [message.role for message in host.messages]
    assert roles[:7] == ["user", "user", "assistant", "tool", "user", "user", "assistant"]
    assert users(load_session(host.session_path)) == SAID
    assert (await host.run("more")).text == "Again."
    assert_sendable(host.messages[:-1])


async def test_the_transcript_and_the_report_set_them_apart_from_the_task(host):
    page = (await host.report()).text
    assert "<dt>Task</dt><dd>task</dd>" in page
    assert "<dt>Said during the run</dt><dd>at once\nnot the schema\nnor the tests</dd>" in page
    await host.run("more")
    lines = [line.text for line in transcript(read_records(host.session_path))]
    speakers = [line for line in lines if line.startswith("user")]
    assert speakers == ["user", *["user, during the run"] * 3, "user"]


async def test_one_undo_takes_the_whole_run_back_and_a_replay_repeats_it(host, workspace):
    after = tree(workspace)
    await host.undo()
    assert tree(workspace) == {}
    replayed = await host.replay()
    assert replayed.exit_code == 0
    assert tree(workspace) == after
    assert users(load_session(replayed.session)) == SAID
