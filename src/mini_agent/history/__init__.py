"""The session store, change tracking, diff, undo and replay.

The rule is that a run can change only what undo can restore, and that anything else it changes is
named.

How it works
------------
1. Before a call that may do anything, the `scanner` brings the `mirror`, a private copy of the
   workspace, up to date. Whatever differs at that point is somebody else's change.
2. After the call it compares again. Now whatever differs is the call's. The old and new contents
   go to the `blobs`, and the `tracker` notes the changes in the session. The `lookout` takes these
   two looks. If the agent is killed in between, `recovery` takes the second one later.
3. Some things are watched but not copied: installed folders, a `.git`, secrets and huge files.
   `whereabouts` follows them by inode, so that undo can still move them back.
4. Everything else is derived from the notes. A `diff` joins a session's changes. An `undo` makes a
   `plan` from one run's, and `restore` carries it out. The `player` replays a session.

Names are imported on first use, since a run needs only the tracker.
"""

from typing import TYPE_CHECKING

from mini_agent.lazy import find_export

if TYPE_CHECKING:
    from mini_agent.history.diff import session_diff
    from mini_agent.history.player import replay
    from mini_agent.history.store import Store
    from mini_agent.history.tracker import ChangeTracker
    from mini_agent.history.undo import redo_last_undo, undo_last_run

__all__ = ["ChangeTracker", "Store", "redo_last_undo", "replay", "session_diff", "undo_last_run"]


def __getattr__(name: str) -> object:
    return find_export(__name__, name, ("store", "tracker", "diff", "undo", "player"))
