"""The session store, change tracking, diff, undo and replay.

How it works
------------
The *tracker* looks at the workspace before and after each call that can change it, and notes the
difference in the session. File contents go to the *store*, under their digests. Everything else is
derived from those notes: a diff joins a session's changes, an undo reverses one run's, and a replay
runs the calls again and compares their changes with the recorded ones.
"""

from mini_agent.history.diff import session_diff
from mini_agent.history.replay import replay
from mini_agent.history.store import Store
from mini_agent.history.tracker import ChangeTracker
from mini_agent.history.undo import undo_last_run

__all__ = ["ChangeTracker", "Store", "replay", "session_diff", "undo_last_run"]
