"""The session store, change tracking, diff, undo and replay."""

from mini_agent.history.diff import session_diff
from mini_agent.history.replay import replay
from mini_agent.history.store import Store
from mini_agent.history.tracker import ChangeTracker
from mini_agent.history.undo import undo_last_run

__all__ = ["ChangeTracker", "Store", "replay", "session_diff", "undo_last_run"]
