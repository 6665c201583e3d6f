"""The actions that are about the store, and not about a workspace's files."""

import time

from mini_agent.command.streams import Streams
from mini_agent.history.store import Store
from mini_agent.history.summary import summarize
from mini_agent.host.settings import Settings
from mini_agent.session import read_records
from mini_agent.terminal.lines import Line, count, one_line
from mini_agent.terminal.transcript import transcript
from mini_agent.unattended.report import Outcome


def list_sessions(settings: Settings, streams: Streams) -> Outcome:
    store = Store()
    lines = []
    for summary in map(summarize, store.sessions(settings.root)):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.modified))
        lines.append(Line(f"{when}  {one_line(summary.outcome):12}  {one_line(summary.task, 60)}"))
        lines.append(Line(f"    {summary.path}", "dim"))
        if streams.json:
            streams.json.line(
                "session",
                path=str(summary.path),
                time=when,
                task=summary.task,
                outcome=summary.outcome,
            )
    notices = [] if lines else ["this workspace has no sessions"]
    size = f"{store.size() / 1e6:,.1f} MB"
    notices.append(f"the store holds {size} in all; --prune DAYS clears old sessions")
    return Outcome("complete", 0, streams.print(lines), notices=notices)


def show(settings: Settings, streams: Streams) -> Outcome:
    store = Store()
    path = store.find(settings.root, settings.session_file)
    text = streams.print(transcript(read_records(path), store.blobs))
    return Outcome("complete", 0, text, session=str(path))


def prune(days: float) -> Outcome:
    pruned = Store().prune(days)
    sessions = count(pruned.sessions, "session")
    text = f"Removed {sessions} from all workspaces, and freed {pruned.freed_bytes / 1e6:,.1f} MB."
    busy = "a run is in progress, so kept file contents stay until the next --prune"
    return Outcome("complete", 0, text, notices=[] if pruned.swept else [busy])
