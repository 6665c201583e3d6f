import pytest
from hypothesis import given
from hypothesis import strategies as st

from mini_agent import (
    AnthropicModelClient,
    FileSession,
    Host,
    MemorySession,
    Settings,
    TextEvent,
    ToolSpec,
    run_agent,
    workspace_tools,
)
from mini_agent.history import ChangeTracker
from mini_agent.instructions import MAX_INSTRUCTION_CHARS
from mini_agent.journal import Journal
from mini_agent.notes import ProtectedChanged
from mini_agent.prompt import system_prompt
from mini_agent.redaction import Redactor, keep_secret
from mini_agent.testing import FakeClient
from mini_agent.tools import Boundary, PlainRunner
from mini_agent.tools.read_file import MAX_LINE_CHARS
from mini_agent.unattended import Check, run_checked
from mini_agent.workspace import textfile
from mini_agent.workspace.output import KEPT_BYTES
from tests.support.command import KEY
from tests.support.fakes import FunctionTool, Toolbox, turn
from tests.support.files import lay_out
from tests.support.server import bash, call, edit, read, write

CONFIG = f"key = {KEY}\nmode = slow\n"


@pytest.fixture
def tools(workspace, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    (workspace / "config").write_text(CONFIG)
    return Toolbox(workspace_tools(workspace, sandbox=False))


@pytest.mark.threat("key-leak")
@pytest.mark.parametrize(
    "attempt",
    [
        read("config"),
        call("search", pattern="key"),
        bash("cat config"),
        edit("config", "key = ?", "x"),
    ],
)
async def test_no_result_holds_the_key(tools, attempt):
    assert "key = [REDACTED]" in (await tools(attempt)).content


@pytest.mark.threat("key-leak")
def test_notes_are_redacted_too():
    inner = MemorySession()
    keep_secret(KEY)
    Journal(inner).note(ProtectedChanged({"a": [f"a {KEY}"]}))
    assert inner.notes == [ProtectedChanged({"a": ["a [REDACTED]"]})]


@pytest.mark.threat("placeholder-written")
async def test_the_placeholder_is_never_written_over_the_key(tools, workspace):
    assert "stands for a secret" in await tools.error(write("config", "key = [REDACTED]"))
    seen = await tools.ok(read("config"))
    for attempt in (
        write("moved", seen),
        bash(f"echo '{seen}' >config"),
        edit("config", "slow", seen),
    ):
        assert "stands for a secret" in await tools.error(attempt)
    await tools.ok(edit("config", "slow", "fast"))
    assert (workspace / "config").read_text() == CONFIG.replace("slow", "fast")


async def test_the_placeholder_is_ordinary_text_elsewhere(tools, workspace):
    await tools.ok(bash("echo '[REDACTED]' > log"))
    await tools.ok(write("log", "still [REDACTED]"))
    assert (workspace / "log").read_text() == "still [REDACTED]"


@pytest.mark.threat("short-key")
@pytest.mark.parametrize("key", ["x", "placeholder"])
async def test_a_local_servers_key_garbles_nothing(workspace, key):
    (workspace / "a").write_text(text := '<textarea placeholder="x">')
    assert await Toolbox(workspace_tools(workspace, secret=key)).ok(read("a")) == text


def assert_no_piece_of_the_key(text):
    assert KEY[:12] not in text
    assert KEY[-12:] not in text


@pytest.mark.threat("key-leak")
@pytest.mark.parametrize("way", ["host", "parts"])
async def test_a_library_run_leaks_through_no_check_tool_or_instructions(
    workspace, tmp_path, server, way
):
    async def look_up(call):
        return KEY

    lay_out(workspace, {"config": KEY, "AGENTS.md": f"Use {KEY}"})
    server.script(call("act"), "Done.")
    check, path, custom = "cat config; false", tmp_path / "s", FunctionTool(action=look_up)
    custom.spec = ToolSpec("act", f"Uses {KEY}", {"type": "object"})
    # The key is in no variable, and the tools are made before the client is.
    tools, boundary = workspace_tools(workspace), Boundary(workspace)
    async with AnthropicModelClient(api_key=KEY, model="m", base_url=server.url) as client:
        if way == "host":
            settings = Settings(
                workspace=workspace, check=check, no_sandbox=True, session=path, max_turns=2
            )
            async with Host(settings, tools=[custom], client=client) as host:
                result = await host.run("task")
        else:
            result = await run_checked(
                check=Check(check, PlainRunner(workspace), boundary),
                client=client,
                tools=[*tools, custom],
                user="task",
                system=system_prompt(boundary),
                session_path=path,
                max_turns=2,
            )
    assert result.check.output.startswith("[REDACTED]")
    assert server.raw[-1].count(b"[REDACTED]") == 3
    assert KEY not in path.read_text()


@pytest.mark.threat("key-at-cut")
@pytest.mark.usefixtures("tools")
class TestACutThroughTheKey:
    @pytest.mark.parametrize("kept", [12, len(KEY) - 1])
    async def test_in_a_commands_output(self, tools, workspace, kept):
        padding = "." * (KEPT_BYTES - kept)
        lay_out(workspace, {"a": f"{padding}{KEY} {KEY}{padding}"})
        assert_no_piece_of_the_key(await tools.ok(bash("cat a")))

    @pytest.mark.parametrize(
        "attempt",
        [read("a"), read("a", column=MAX_LINE_CHARS - 10), call("search", pattern="ant|RED")],
    )
    async def test_in_a_long_line(self, tools, workspace, monkeypatch, attempt):
        monkeypatch.setattr(textfile, "BLOCK_BYTES", MAX_LINE_CHARS)
        lay_out(workspace, {"a": "." * (MAX_LINE_CHARS - 15) + KEY + "." * 999, "config": ""})
        assert_no_piece_of_the_key(await tools.ok(attempt))

    async def test_beside_a_match(self, tools, workspace):
        lay_out(workspace, {"a": f"{KEY}{'.' * 80}needle{'.' * 175}{KEY}"})
        assert_no_piece_of_the_key(await tools.ok(call("search", pattern="needle")))

    def test_in_the_instructions(self, workspace):
        lay_out(workspace, {"AGENTS.md": "." * (MAX_INSTRUCTION_CHARS - 15) + KEY})
        assert_no_piece_of_the_key(system_prompt(Boundary(workspace)))

    async def test_in_the_tasks_title(self, workspace, tmp_path):
        with FileSession(tmp_path / "s") as s, ChangeTracker(s, Boundary(workspace)) as tracker:
            await tracker.start_run("." * 185 + KEY)
        assert_no_piece_of_the_key((tmp_path / "s").read_text())

    async def test_in_streamed_text(self):
        seen = []
        client = FakeClient([turn("Is ", KEY[:15], KEY[15:], " in use, or sk")])
        await run_agent(client=client, tools=[], user="task", on_event=seen.append)
        text = "".join(event.text for event in seen if isinstance(event, TextEvent))
        assert text == "Is [REDACTED] in use, or sk"

    def test_in_a_shown_diff(self, agent, server, workspace):
        lay_out(workspace, {"a": "." * 385 + KEY})
        server.script(write("a", "new"), "Done.")
        agent("task")
        assert_no_piece_of_the_key(agent("--show").out)


@given(st.lists(st.sampled_from([KEY, KEY[:9], "s", "\n"])).map("".join), st.integers(1, 40))
def test_pieces_are_redacted_as_the_whole_would_be(text, size):
    keep_secret(KEY)
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    assert "".join(Redactor().stream(pieces)) == text.replace(KEY, "[REDACTED]")


@pytest.mark.threat("key-leak")
def test_a_file_named_after_the_key_is_still_undone(agent, server, workspace):
    lay_out(workspace, {"config": KEY})
    server.script(bash('touch "$(cat config)"'), call("search"), "Done.")
    done = agent("--allow-bash", "--no-sandbox", "--json", "task")
    with open(done.result["session"]) as session:
        assert KEY not in session.read() + done.out + done.err + str(server.raw)
    assert agent("--undo").code == 0
    assert not (workspace / KEY).exists()
