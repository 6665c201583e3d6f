import pytest

from mini_agent import MemorySession, workspace_tools
from mini_agent.redaction import RedactingSession, Redactor
from tests.support.command import KEY
from tests.support.fakes import Toolbox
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
    RedactingSession(inner, Redactor(KEY)).note("check", output=[f"a {KEY}"])
    assert inner.notes[0].data == {"output": ["a [REDACTED]"]}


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
