"""Every kind of record but a message. docs/session-format.md describes them as JSON.

Pydantic writes these classes and reads them back, so a new record is one class, listed in
`NOTE_KINDS`. A new field needs a default, because older sessions lack it.
"""

from dataclasses import dataclass, field
from typing import Any

from mini_agent.entries import Change, Digest, Move, Name, State, WorkspacePath
from mini_agent.text import VERBATIM
from mini_agent.types import EffectKind, Note, Retrying, ToolSpec, Usage


@dataclass(frozen=True, kw_only=True)
class RunStarted(Note):
    """Opens a run, which is what one undo takes back.

    `prefix` is the workspace's place in its git repository. `same_tools` says that the tools
    still remember what the previous run has read.
    """

    kind = "run_start"
    is_bookkeeping = True

    task: str = ""
    workspace: Name = field(default="", metadata=VERBATIM)
    prefix: Name = field(default="", metadata=VERBATIM)
    release: str | None = None
    model: str | None = None
    system: str | None = None
    tools: list[ToolSpec] = field(default_factory=list)
    same_tools: bool = False
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RunEnded(Note):
    """`exit_code` is None if a program stopped its run, and did not say why."""

    kind = "run_end"
    is_bookkeeping = True

    stop_reason: str
    exit_code: int | None
    turns: int
    usage: Usage
    error: str | None = None
    error_kind: str | None = None
    duration_s: float | None = None
    commits: str | None = None
    how_to_take: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CallJudged(Note):
    """The record of an `ApprovalDecided`. The call itself stands in the reply before it."""

    kind = "approval"
    is_bookkeeping = True

    call_id: str
    allowed: bool
    reason: str
    effect: EffectKind = "anything"


@dataclass(frozen=True)
class ReplyDiscarded(Note):
    kind = "reply_discarded"

    error: str
    usage: Usage


@dataclass(frozen=True)
class CheckResult(Note):
    """`tampered` lists protected paths that are not as they were; then `passed` is false."""

    kind = "check"

    command: str
    passed: bool
    exit_code: int
    status: str
    output: str
    tampered: list[str]
    timed_out: bool = False


@dataclass(frozen=True)
class ProtectedNoted(Note):
    """As a run starts: the state of each protected path that a confined command could change.

    If the run is killed, no `ProtectedChanged` follows, and the next run goes by this instead.
    """

    kind = "protected_start"
    is_bookkeeping = True

    check: str
    states: dict[str, str]


@dataclass(frozen=True)
class ProtectedChanged(Note):
    """The protected paths that a run left altered, with their fingerprints then and now."""

    kind = "protected"
    is_bookkeeping = True

    changed: dict[str, list[str]]


@dataclass(frozen=True)
class HostContacted(Note):
    """A command has asked for a host, under `--allow-host`. Each command notes a host once."""

    kind = "host"

    host: str
    port: int
    allowed: bool


@dataclass(frozen=True)
class Concern(Note):
    """A notice that a reviewer should see too, and that no other record holds."""

    kind = "concern"
    is_bookkeeping = True

    text: str


@dataclass(frozen=True)
class KeyRedacted(Note):
    """From here on, a placeholder in the history may stand for the key."""

    kind = "key_redacted"
    is_bookkeeping = True


@dataclass(frozen=True)
class CallWatched(Note):
    """A call that can change files is about to run. `alive` names its first look in the store.

    Format 1 kept the first look here instead, in `before` and `baseline`.
    """

    kind = "watch"
    is_bookkeeping = True

    call_id: str
    alive: Digest
    started: int
    before: dict[WorkspacePath, State] = field(default_factory=dict, metadata=VERBATIM)
    baseline: Digest | None = None


@dataclass(frozen=True)
class FilesChanged(Note):
    """What one call changed. `not_covered` says why that is not known, if it is not.

    An installed folder is one change. `in_packages` has the first few files that changed in it.
    """

    kind = "changes"

    call_id: str
    changes: list[Change] = field(default_factory=list, metadata=VERBATIM)
    not_covered: str = ""
    changed_after_kill: list[WorkspacePath] = field(default_factory=list, metadata=VERBATIM)
    in_packages: list[WorkspacePath] = field(default_factory=list, metadata=VERBATIM)


@dataclass(frozen=True)
class UndoStarted(Note):
    """What an undo is about to do, so that it can be finished after a crash, or reversed.

    `run` counts the session's runs from 1. `shelf` names the folder in the store for uncopied
    things that are taken away, and `left` has the changed paths that stay as they are.
    """

    kind = "undo_start"

    run: int
    shelf: Digest | None = None
    moves: list[Move] = field(default_factory=list, metadata=VERBATIM)
    left: list[WorkspacePath] = field(default_factory=list, metadata=VERBATIM)


@dataclass(frozen=True)
class UndoEnded(Note):
    kind = "undo_end"

    run: int


@dataclass(frozen=True)
class RedoStarted(Note):
    kind = "redo_start"

    run: int


@dataclass(frozen=True)
class RedoEnded(Note):
    kind = "redo_end"

    run: int


@dataclass(frozen=True)
class TornRecord(Note):
    """A last line that a crash cut short."""

    kind = "torn_record"

    text: str


@dataclass(frozen=True)
class UnknownNote(Note):
    """A record of a later release, or of a program's own kind. It is read, but never written."""

    type: str
    data: dict[str, Any]


NOTE_KINDS: dict[str, type[Note]] = {
    note.kind: note
    for note in (
        *(RunStarted, RunEnded, CallJudged, ReplyDiscarded, Retrying, CheckResult),
        *(ProtectedNoted, ProtectedChanged, KeyRedacted, CallWatched, FilesChanged, TornRecord),
        *(HostContacted, Concern, UndoStarted, UndoEnded, RedoStarted, RedoEnded),
    )
}
