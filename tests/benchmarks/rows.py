"""Each function measures one feature at a scale of 1 or 10.

It yields `(what, seconds through the command, seconds through the library)`; None means that the
figure does not exist on that side.
"""

import asyncio
import base64
import io
import os
import shutil
import subprocess
import sys
from statistics import median
from unittest.mock import patch

import pexpect
from PIL import Image as Pillow
from rich.console import Console, Group

from mini_agent import FileSession, Host, load_session, workspace_tools
from mini_agent.history import Store, session_diff
from mini_agent.history.summary import summarize
from mini_agent.session import read_records
from mini_agent.terminal import transcript
from mini_agent.terminal.markdown import MarkdownStream
from mini_agent.types import Note
from tests.benchmarks.bench import source_text, timed
from tests.support.command import COMMAND, clean_environment
from tests.support.fakes import Toolbox
from tests.support.files import commit_all, git, lay_out
from tests.support.server import Http, Server, bash, call, edit, read, write

BARE_SDK = """
import anthropic
for event in anthropic.Anthropic().messages.create(
    model="scripted", max_tokens=9, stream=True, messages=[{"role": "user", "content": "task"}]
): pass
"""


def start(bench, scale):
    if scale == 1:
        bench.task()
        yield "--help", bench.command("--help", runs=7), None
        yield "one turn", bench.task(runs=7), timed(bench.library_run, 7)
        bare = bench.command(program=[sys.executable, "-c", BARE_SDK], runs=7)
        yield "one turn by a bare SDK script", bare, None


def turns(bench, scale):
    steps = [read(path) for path in bench.make_tree(200 * scale, size=4000)]
    yield "200 turns of 4 KB reads", bench.task(*steps), timed(lambda: bench.library_run(*steps))


def outlining(bench, scale):
    (bench.workspace / "a.py").write_text(source_text(45_000))
    steps = [read("a.py") for _ in range(200 * scale)]
    library = timed(lambda: bench.library_run(*steps))
    yield "200 reads of 45 KB, which keep filling the context", bench.task(*steps), library


def streaming(bench, scale):
    step = write("a.py", source_text(500_000 * scale))
    yield "a write of 500 KB, streamed in 20-byte pieces", bench.task(step, runs=3), None


def reading(bench, scale):
    side = round(2000 * scale**0.5)
    Pillow.effect_noise((side, side), 30).convert("RGB").save(bench.workspace / "a.jpg")
    (bench.workspace / "a.ipynb").write_bytes(base64.b64encode(os.urandom(1_500_000 * scale)))
    tools = Toolbox(workspace_tools(bench.workspace))
    for what, name in [("a photograph of 4 megapixels", "a.jpg"), ("2 MB of base64", "a.ipynb")]:
        library = timed(lambda name=name: tools.ok(read(name)), 3)
        yield f"read {what}", bench.task(read(name), runs=3), library


def search(bench, scale):
    bench.make_tree(5000 * scale)
    tools = Toolbox(workspace_tools(bench.workspace))
    for name, pattern in [("a word", "no_such_name"), ("a regex", r"def \w+_(get|set)\(")]:
        step = call("search", pattern=pattern)
        library = timed(lambda step=step: tools.ok(step), 3)
        yield f"search 5,000 files (60 MB) for {name}", bench.task(step, runs=3), library
        if shutil.which("rg"):
            rg = timed(lambda p=pattern: subprocess.run(["rg", p, bench.workspace], check=False), 3)
            yield f"the same for {name}, by rg", rg, None


def editing(bench, scale):
    (bench.workspace / "a.py").write_text(source_text(1_000_000 * scale) + "one\n", newline="\r\n")
    command = bench.task(edit("a.py", "one\n", "two\nlines\n"))
    library = timed(lambda: bench.library_run(edit("a.py", "two\n", "three\n")))
    yield "edit a CRLF file of 1 MB", command, library


def sessions(bench, scale):
    (bench.workspace / "a.py").write_text(source_text(4000))
    steps = [read("a.py") for _ in range(1000 * scale)]
    with patch("os.fsync"):
        gaps = asyncio.run(bench.library_run(*steps))
        messages, path = load_session(bench.session), bench.home / "again"
        with FileSession(path) as again:
            recording = timed(lambda: [again.append(message) for message in messages])
    yield "record one message, less the sync", None, recording / len(messages)
    yield "one turn at the end of 2,000 messages, less the sync", None, median(gaps[-500:])
    yield "load 2,000 messages", None, timed(lambda: load_session(bench.session), 3)
    resumed = bench.task(options=["--continue"], runs=3)
    yield "resume 2,000 messages", resumed, timed(bench.library_run, 3)
    shown = timed(lambda: [line.paint(False) for line in transcript(read_records(bench.session))])
    yield "--show 2,000 messages", bench.command("--show"), shown

    async def report():
        async with bench.host() as host:
            await host.report()

    yield "--report of them", bench.command("--report", bench.home / "page.html"), timed(report)
    listed = timed(lambda: list(map(summarize, Store().sessions(str(bench.workspace)))), 3)
    yield "--sessions beside them", bench.command("--sessions", runs=3), listed
    yield "a new run beside them", bench.task(runs=3), None


def tracking(bench, scale):
    paths = bench.make_tree(5000 * scale)
    yield "a run that only reads, in 5,000 files (60 MB)", bench.task(read(paths[0]), runs=3), None
    steps = [bash(f"echo {n} >>{paths[n]}") for n in range(31)]
    first, *later = asyncio.run(bench.library_run(*steps))
    bench.set_aside(Store().folder)
    os.sync()
    yield "the first shell call there", bench.task(steps[0], options=["--allow-bash"]), first
    yield "each later shell call", None, median(later)
    _, *later = asyncio.run(bench.library_run(*(bash(f"mkdir new{n}") for n in range(6))))
    yield "one that makes a folder", None, median(later)


def committing(bench, scale):
    paths = bench.make_tree(5000 * scale, size=400)
    commit_all(bench.workspace)
    asyncio.run(bench.library_run(bash("true")))

    def both_ways(step, *options, **settings):
        command = bench.task(step(1), options=["--allow-bash", *options])
        return command, timed(lambda: bench.library_run(step(2), **settings))

    yield "a run of one command, in a repository of 5,000 files", *both_ways(lambda n: bash("true"))
    check = {"check": ": pytest", "protect": [paths[-1]]}
    options = ["--check", check["check"], "--protect", paths[-1]]
    yield "the same with a protected check", *both_ways(lambda n: bash("true"), *options, **check)

    def commit(number):
        return bash(f"echo {number} >>{paths[0]}; git commit -qam change")

    yield "the same with a commit to keep", *both_ways(commit)


def hiding(bench, scale):
    lay_out(bench.workspace, {f"app{n}/.env": "" for n in range(300 * scale)})
    _, *later = asyncio.run(bench.library_run(*(bash("true") for _ in range(6))))
    yield "a shell call beside 300 hidden files", None, median(later)


def withholding(bench, scale):
    git(bench.workspace, "init", "-q", "--initial-branch=main")

    def add_commits(files):
        stream = "reset refs/heads/main\nfrom refs/heads/main^0\n" * (len(files) == 1)
        for name, text in files:
            stream += "commit refs/heads/main\ncommitter a <a@example.org> 0 +0000\ndata 0\n"
            stream += f"M 100644 inline {name}\ndata {len(text)}\n{text}\n"
        load = ["git", "fast-import", "--quiet"]
        subprocess.run(load, input=stream.encode(), cwd=bench.workspace, check=True)
        git(bench.workspace, "reset", "-q", "--hard")

    def both_ways():
        command = bench.task(bash("true"), options=["--allow-bash"])
        return command, timed(lambda: bench.library_run(bash("true")))

    add_commits([(f"d{n % 20}/{n % 400}.py", source_text(4000, n)) for n in range(2000 * scale)])
    lay_out(bench.workspace, {".env": "KEY=1"})
    yield "a first run of one command beside a .env and 2,000 commits", both_ways()[0], None
    yield "a later one", *both_ways()
    add_commits([(".env", "KEY=2")])
    yield "the same if the .env was committed", *both_ways()


def sharing(bench, scale):
    def install():
        folder = bench.workspace / os.urandom(4).hex()
        shutil.copytree(bench.home / "cache", folder / "node_modules", copy_function=os.link)

    files = {f"p{n // 20}/{n}.js": source_text(12_000) for n in range(1000 * scale)}
    lay_out(bench.home / "cache", files)
    install()
    command = bench.task(bash("true"), options=["--allow-bash"])
    install()
    library = timed(lambda: bench.library_run(bash("true")))
    yield "a run of one command beside 1,000 hard-linked files", command, library


def proxying(bench, scale):
    with Server(Http(200, bytes(20_000_000 * scale)), strict=False) as server:
        host = server.url.removeprefix("http://")
        ask = r"printf 'POST / HTTP/1.0\r\nContent-Length: 0\r\n\r\n' >&3"
        fetch = bash(f"exec 3<>/dev/tcp/{host.replace(':', '/')}; {ask}; test $(wc -c <&3) -gt 999")
        *_, empty, full = asyncio.run(
            bench.library_run(*(bash(":") for _ in "ab"), fetch, allow_host=[host])
        )
    yield "a shell call under --allow-host", None, empty
    yield "one that fetches 20 MB", None, full


def undoing(bench, scale):
    bench.make_tree(500 * scale)
    rewrite = bash("find . -name '*.py' -exec sed -i s/load_item/fetch_item/ {} +")
    asyncio.run(bench.library_run(rewrite))
    notes = [record for record in read_records(bench.session) if isinstance(record, Note)]
    diffed = timed(lambda: session_diff(notes, Store().blobs))
    yield "--diff of 500 changed files", bench.command("--diff"), diffed
    command = bench.command("--undo")
    asyncio.run(bench.library_run(rewrite))

    async def through_host(action):
        async with bench.host() as host:
            assert (await action(host)).exit_code == 0

    yield "--undo of 500 changed files", command, timed(lambda: through_host(Host.undo))
    command = bench.command("--redo")
    bench.command("--undo")
    yield "--redo of them", command, timed(lambda: through_host(Host.redo))


def replaying(bench, scale):
    asyncio.run(
        bench.library_run(*(write(f"d/{n}", source_text(4000, n)) for n in range(200 * scale)))
    )
    bench.set_aside(bench.workspace / "d")
    command = bench.command("--replay", bench.session)
    bench.set_aside(bench.workspace / "d")

    async def play():
        async with bench.host() as host:
            assert (await host.replay(bench.session)).exit_code == 0

    yield "--replay of 200 writes", command, timed(play)


def chat(bench, scale):
    section = f"## Part\n\n{'Some **bold** words and `code`. ' * 12}\n\n- one\n- two\n\n"
    section += f"```python\n{source_text(560)}```\n\n"
    reply = section * (50 * scale) + "The end."

    def render():
        console = Console(file=io.StringIO(), force_terminal=True)
        stream = MarkdownStream(console)
        for start in range(0, len(reply), 200):
            stream.feed(reply[start : start + 200])
            console.print(Group(*stream.settled(), *stream.open_lines()))

    with Server(reply, strict=False) as server:
        environment = clean_environment(bench.home, server.url) | {"TERM": "xterm"}
        child = pexpect.spawn(
            COMMAND[0], ["--chat"], cwd=bench.workspace, env=environment, maxread=65_536
        )
        child.delaybeforesend = None
        child.expect_exact(">")
        command = timed(lambda: (child.send("task\r"), child.expect_exact("The end.", 120, 70_000)))
        child.close(force=True)
    yield "render a reply of 50 KB in the chat", command, timed(render)


ROWS = [
    start,
    turns,
    outlining,
    streaming,
    reading,
    search,
    editing,
    sessions,
    tracking,
    committing,
    hiding,
    withholding,
    sharing,
    proxying,
    undoing,
    replaying,
    chat,
]
