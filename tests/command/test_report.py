"""`--report`: one page, with the verdict first, in which nothing from the session is markup."""

import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

from mini_agent import FileSession, Host, Settings, UserMessage
from mini_agent.history import Store
from tests.support.command import KEY
from tests.support.files import lay_out
from tests.support.server import Call, Reply, bash, edit, failure, read, write
from tests.support.timing import NEVER_ENDS, kill_during_command

OUR_TAGS = {"html", "meta", "title", "style", "main", "header", "section", "footer", "details"}
OUR_TAGS |= {"summary", "h1", "h2", "h3", "h4", "dl", "dt", "dd", "p", "ul", "ol", "li", "br"}
OUR_TAGS |= {"pre", "code", "span", "small", "b"}
OUR_ATTRIBUTES = {"class", "open", "lang", "charset", "http-equiv", "content", "name"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.text, self.tags, self.attributes = html, "", set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data

    def part(self, start, end):
        return self.text.partition(start)[2].partition(end)[0]


@pytest.fixture
def report(agent, tmp_path, monkeypatch):
    def report(*options):
        # A later process, which was never given the key.
        monkeypatch.setattr("mini_agent.redaction._secrets", [])
        monkeypatch.setitem(agent.env, "ANTHROPIC_API_KEY", "")
        done = agent("--report", tmp_path / "page.html", *options)
        assert (done.code, done.out) == (0, ""), done.err
        return Page((tmp_path / "page.html").read_text())

    return report


def test_the_verdict_then_the_diff_then_the_steps(agent, server, workspace, report):
    lay_out(
        workspace, {"app.py": "old\n", ".gitignore": "*.db\n", "tests/test_a.py": "", ".env": ""}
    )
    server.script(
        Reply("Looking.", read(".env"), bash("echo denied")),
        edit("app.py", "old", "between"),
        "Too early.",
        failure(529, retry_after=0),
        Reply(edit("app.py", "between", "new"), write("tests/test_a.py", "x"), write("a.db", "")),
        "All done.",
    )
    options = ["--model", "claude-sonnet-4-5", "--check", "grep new app.py", "--no-sandbox"]
    agent(*options, "--protect", ".gitignore", "Fix the app")
    page = report()

    verdict = page.part("Complete (exit 0)", "Worth a look")
    for fact in ("Fix the app", "grep new app.py: passed", "about $0.00", "Protected.gitignore"):
        assert fact in verdict
    concerns = page.part("Worth a look", "Net change")
    for fact in (
        "Denied",
        "read_file .env",
        "outside the patch: a.db",
        "Tests changed: tests/test_a",
    ):
        assert fact in concerns
    assert "without the sandbox" in concerns
    net, steps = page.part("Net change", "Steps"), page.text.partition("Steps")[2]
    assert ("-old" in net, "+new" in net, "between" in net) == (True, True, False)
    for fact in ("+between", "-between", "exit status 1", "Too early.", "529"):
        assert fact in steps
    assert " open" not in page.html.partition("<h2>Steps")[2]


@pytest.mark.threat("markup-in-report")
def test_untrusted_text_stays_text(agent, server, report):
    evil = "</pre></title></style><script>alert(1)</script><img src=x onerror=y>\"'\u202e"
    name = evil.replace("/", "")
    calls = [write(name, evil), Call(evil, {evil: evil}), bash(f"cat ./*; : {evil!r}")]
    server.script(Reply(evil, *calls), failure(400, message=evil))
    agent("--model", evil, "--allow-bash", "--no-sandbox", "--protect", evil, evil)
    page = report()
    assert page.tags <= OUR_TAGS
    assert page.attributes <= OUR_ATTRIBUTES
    assert "\u202e" not in page.html
    assert page.text.count("<script>alert(1)") > 5
    assert "://" not in page.html


@pytest.mark.threat("key-in-report")
def test_the_key_never_appears(agent, server, workspace, report, monkeypatch):
    monkeypatch.setattr("mini_agent.report.page._ROOM", 0)
    texts = {"a": f"x{KEY}\nold\n", "cut": f"{'x' * 470}{KEY}{'y' * 2000}\n", "bin": f"\0{KEY}"}
    lay_out(workspace, texts)
    server.script(edit("a", "old", "new"), bash("cat a; mv bin moved; rm cut"), "ok")
    agent("--allow-bash", "--no-sandbox", "task")
    page = report()
    assert KEY[:10] not in page.html
    assert "x[REDACTED]" in page.part("Net change", "Steps")
    assert "new, binary" in page.text


@pytest.mark.threat("key-in-report")
def test_nor_in_the_name_of_an_ignored_file(agent, server, workspace, report):
    lay_out(workspace, {".gitignore": "x*", "key": KEY})
    server.script(bash(f"touch {'x' * 85}$(cat key)"), "ok")
    agent("--allow-bash", "--no-sandbox", "task")
    assert KEY[:10] not in report().html


def test_several_runs_an_undo_and_a_kill(agent, server, workspace, report):
    server.script(
        write("first", "1"),
        "ok",
        bash(f"echo 2 >second; chmod +x second; touch started; {NEVER_ENDS}"),
    )
    agent("First task")
    agent("--undo")
    process = agent.start("--continue", "--allow-bash", "--no-sandbox", "Second task")
    kill_during_command(process, workspace)
    page = report()
    assert "Second task" in page.part("Unfinished", "Worth a look")
    assert "First taskComplete (exit 0), and then undone" in page.part("Earlier runs", "Net change")
    assert "second" in page.part("Net change", "Steps")
    assert "first" not in page.part("Net change", "Steps")


@pytest.mark.sandbox
def test_hosts_commits_and_tampering(agent, server, workspace, report):
    lay_out(workspace, {"tests/a": ""})
    ask = "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; "
    ask += r"printf 'GET http://b.test/ HTTP/1.0\n\n' >&3"
    port = server.server_port
    reach = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo bad >&3; cat <&3"
    server.script(bash(f"{ask}; cat <&3; {reach}; touch conftest.py"), "Done.")
    options = ["--allow-bash", "--allow-host", f"localhost:{port}", "--max-turns", "2"]
    agent(*options, "--check", ": pytest", "--protect", "tests", "task")
    page = report()
    assert f"Hosts reachedlocalhost:{port}" in page.part("The check failed", "Worth a look")
    for fact in ("refused the host b.test:80", "left changed: conftest.py"):
        assert fact in page.part("Worth a look", "Net change")


def test_a_long_session_gives_a_page_of_bounded_size(agent, server, workspace, report, monkeypatch):
    monkeypatch.setattr("mini_agent.report.page._ROOM", 100_000)
    lay_out(workspace, {"big": "a line of text\n" * 3000, ".env": ""})
    many = bash("for n in $(seq 30); do seq 500 >f$n; done")
    server.script(
        Reply(*(read("big") for _ in range(60)), *(read(f".env.{n}") for n in range(60)), many),
        "ok",
    )
    agent("--allow-bash", "--no-sandbox", "--context-chars", "9000000", "task")
    page = report()
    assert len(page.html) < 300_000
    for fact in ("characters are left out", "10 more files", "11 more"):
        assert fact in page.text


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_stored_session_with_or_without_its_store(report, version):
    stored = Path(__file__).parents[1] / "history/released" / version
    assert "It cannot be shown" in report("--session", stored / "session.jsonl").text
    shutil.copytree(stored / "blobs", Store().folder / "blobs", dirs_exist_ok=True)
    assert "+made" in report("--session", stored / "session.jsonl").text


async def test_the_library_and_a_session_of_the_bare_loop(workspace, tmp_path):
    with FileSession(tmp_path / "s") as session:
        session.append(UserMessage("the task"))
    async with Host(Settings(workspace=workspace, session=tmp_path / "s")) as host:
        text = Page((await host.report()).text).text
    for fact in ("No outcome was recorded", "the task", "Changes were not tracked"):
        assert fact in text


@pytest.mark.threat("bad-usage")
def test_it_never_overwrites_a_session(agent, server):
    server.script("ok")
    session = Path(agent("--json", "task").result["session"])
    before = session.read_bytes()
    assert agent("--report", session).code == 1
    assert session.read_bytes() == before
    assert "cannot write" in agent("--report", "absent/page.html").err
