import asyncio
import errno
import json
import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent import (
    FileSession,
    MiniAgentError,
    ToolSpec,
    Usage,
    UserMessage,
    load_session,
    notes,
    run_agent,
)
from mini_agent.entries import Change, Entry, Move
from mini_agent.session import NOT_RUN, OUTCOME_UNKNOWN
from mini_agent.testing import FakeClient
from tests.support.fakes import FunctionTool, assert_sendable, results, turn
from tests.support.server import call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions" / "s.jsonl"


@pytest.fixture
async def recorded(path):
    """The lines of a finished session: header, task, reply, 3 x (approval, result), reply."""
    client = FakeClient([turn("héllo 😀", call("act"), call("act"), call("act")), turn("done")])
    await run_agent(client=client, tools=[FunctionTool()], user="täsk", session_path=path)
    return path.read_bytes().splitlines(keepends=True)


async def resume(path, tool=None):
    client = FakeClient([turn("resumed")])
    result = await run_agent(
        client=client, tools=[tool or FunctionTool()], user="go on", session_path=path
    )
    assert_sendable(client.requests[0].messages)
    assert load_session(path) == result.messages
    return result


async def assert_refused(path, match):
    before = path.read_bytes()
    with pytest.raises(MiniAgentError, match=match) as caught:
        load_session(path)
    assert str(path) in str(caught.value)
    with pytest.raises(MiniAgentError, match=match):
        await resume(path)
    assert path.read_bytes() == before


async def test_a_session_is_appended_to_and_private(path, recorded):
    assert len((await resume(path)).messages) == 8
    assert path.read_bytes().startswith(b"".join(recorded))
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]


def test_a_session_that_does_not_exist_yet_is_empty(path):
    assert load_session(path) == []


async def test_a_call_is_on_disk_before_it_runs_and_its_result_before_the_next(path):
    async def look(call):
        return load_session(path)[-1].role

    client = FakeClient([turn(call("act"), call("act")), turn("done")])
    result = await run_agent(
        client=client, tools=[FunctionTool(action=look)], user="t", session_path=path
    )
    assert [message.content for message in results(result.messages)] == ["assistant", "tool"]


@pytest.mark.threat("killed-mid-call")
async def test_open_calls_are_answered_and_never_run_again(path, recorded):
    path.write_bytes(b"".join(recorded[:6]))
    tool = FunctionTool()
    for _ in range(2):
        answers = [message.content for message in results((await resume(path, tool)).messages)]
        assert (answers, tool.calls) == (["acted", OUTCOME_UNKNOWN.content, NOT_RUN.content], [])


@pytest.mark.threat("torn-record")
async def test_cut_at_every_byte_a_session_resumes_and_loses_no_finished_step(
    path, recorded, monkeypatch
):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    whole, messages = b"".join(recorded), load_session(path)
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut])
        finished = sum(b'"type":"message"' in line for line in whole[: cut + 1].split(b"\n")[:-1])
        assert (await resume(path)).messages[:finished] == messages[:finished]
        assert all(json.loads(line) for line in path.read_bytes().splitlines())


@pytest.mark.threat("torn-record")
async def test_a_torn_record_is_kept_as_a_note(path, recorded):
    path.write_bytes(b"".join(recorded) + b'{"type":"mess')
    with FileSession(path) as session:
        assert (session.was_torn, session.notes[-1].text) == (True, '{"type":"mess')
    assert len(load_session(path)) == 6


@pytest.mark.threat("corrupt-session")
@pytest.mark.parametrize(
    "damage",
    [
        b"{not json",
        b"[]",
        b'{"type":"messagd","role":"user"}',
        b'{"type":1}',
        b'{"type":"message","role":"system","content":""}',
        b'"\xff"',
    ],
)
@pytest.mark.parametrize("line", [3, 11])
async def test_damage_names_the_file_and_the_line(path, recorded, damage, line):
    recorded.insert(line - 1, damage + b"\n")
    path.write_bytes(b"".join(recorded))
    await assert_refused(path, f"line {line} ")


@pytest.mark.threat("broken-history")
@pytest.mark.parametrize(
    ("order", "problem"),
    [
        ([0, 2], "line 2 .* start with a user"),
        ([0, 1, 4], "line 3 .* does not answer"),
        ([0, 1, 2, 6], "line 4 .* does not answer"),
        ([0, 1, 2, 4, 9], "line 5 .* has no result"),
        ([0, 1, 2, 4, 6, 8, 2], "line 7 .* used twice"),
    ],
)
async def test_a_history_with_a_missing_or_repeated_line_is_damage(path, recorded, order, problem):
    path.write_bytes(b"".join(recorded[index] for index in order))
    await assert_refused(path, problem)


@pytest.mark.threat("foreign-session")
@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"my notes", "not a mini-agent session"),
        (b'{"type":"other","version":1}\n', "not a mini-agent session"),
        (b"x" * 100_000, "not a mini-agent session"),
        ('{"type":"mini-agent-session"}\n'.encode("utf-16"), "in UTF-8"),
        (b'{"type":"mini-agent-session","version":99}', "format version 99"),
    ],
    ids=["text", "other JSON", "huge line", "UTF-16", "newer"],
)
async def test_another_kind_of_file_is_left_untouched(tmp_path, content, problem):
    (tmp_path / "file").write_bytes(content)
    await assert_refused(tmp_path / "file", problem)


@pytest.mark.threat("foreign-session")
def test_a_pipe_is_not_a_session(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MiniAgentError, match="not a regular file"):
        load_session(tmp_path / "pipe")


async def test_a_session_saved_again_by_an_editor_reads_the_same(path, recorded):
    messages = load_session(path)
    path.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(recorded).replace(b"}\n", b"}\r\n").rstrip())
    assert (await resume(path)).messages[:6] == messages


@given(st.data())
def test_no_damage_gives_anything_but_our_error_or_a_sendable_history(
    tmp_path_factory, recorded, data
):
    whole = bytearray(b"".join(recorded))
    start = data.draw(st.integers(0, len(whole)))
    whole[start : start + data.draw(st.integers(0, 200))] = data.draw(st.binary(max_size=4))
    damaged = tmp_path_factory.mktemp("damaged") / "s"
    damaged.write_bytes(whole)
    try:
        asyncio.run(resume(damaged))
    except MiniAgentError:
        assert damaged.read_bytes() == whole


@pytest.mark.threat("shared-session")
async def test_a_second_holder_fails_at_once_and_succeeds_later(path):
    with FileSession(path), pytest.raises(MiniAgentError, match="in use by another process"):
        await resume(path)
    assert (await resume(path)).stop_reason == "complete"


@pytest.mark.threat("full-disk")
async def test_after_a_failed_write_nothing_is_appended_to_the_fragment(path, monkeypatch):
    real_write = os.write

    def write_half(descriptor, data):
        real_write(descriptor, data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with FileSession(path) as session:
        session.append(UserMessage("kept"))
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", write_half)
            with pytest.raises(MiniAgentError, match="No space left"):
                session.append(UserMessage("lost"))
        with pytest.raises(MiniAgentError, match="No space left"):
            session.append(UserMessage("after the gap"))
    assert [m.content for m in (await resume(path)).messages] == ["kept", "go on", "resumed"]


def test_each_message_is_synced_as_it_is_written(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(len(load_session(path))))
    with FileSession(path) as session:
        session.append(UserMessage("one"))
        session.append(UserMessage("two"))
    assert synced == [1, 2]


def test_every_kind_of_note_is_read_back_as_it_was_written(tmp_path):
    odd_name = os.fsdecode(b"100%\xff")
    written = [
        notes.RunStarted(task="t", workspace=f"/{odd_name}", tools=[ToolSpec("n", "d", {})]),
        notes.RunEnded("complete", 0, 1, Usage(1, 2, 3, 4)),
        notes.CallJudged("id", False, "no", "reads"),
        notes.ReplyDiscarded("cut", Usage(1)),
        notes.Retrying("busy", 1, 2, 0.5),
        notes.CheckResult("true", False, 0, "exit status 0", "", ["a"], timed_out=True),
        notes.ProtectedChanged({"a": ["then", "now"]}),
        notes.KeyRedacted(),
        notes.ProtectedNoted("true", {"a": "absent"}),
        notes.Concern("odd"),
        notes.HostContacted("example.invalid", 443, allowed=False),
        notes.CallWatched("id", "0" * 64, 1, {odd_name: None}),
        notes.FilesChanged("id", [Change(odd_name, None, Entry("link", 0, odd_name))]),
        notes.TornRecord("{"),
        notes.UndoStarted(1, "0" * 64, [Move(odd_name, None, Entry("large", 0, "1 a"))], ["a"]),
        notes.RedoStarted(1),
        notes.RedoEnded(1),
        notes.UndoEnded(1),
    ]
    assert {type(note) for note in written} == set(notes.NOTE_KINDS.values())
    with FileSession(tmp_path / "s") as session:
        for note in written:
            session.note(note)
    with FileSession(tmp_path / "s") as session:
        assert session.notes == written
