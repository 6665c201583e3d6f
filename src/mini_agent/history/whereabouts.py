"""Following uncopied things through a run: where each one is now, and where it began.

Undo cannot make such a thing again, but it can move it. After `mv app server`, one call's changes
show `app/.env` gone and `server/.env` new, with the same inode and version. So it is one thing,
and undo moves it back. If nothing with its inode had gone, the run made it, and undo takes it away.
"""

from typing import NamedTuple

from mini_agent.entries import Change, Entry, is_uncopied


class Thing(NamedTuple):
    """`origin` is its path and `first` its state before the run; both are None if it is new.

    It `is_shared` if someone else changed it between two of the run's calls.
    """

    now: Entry
    origin: str | None = None
    first: Entry | None = None
    is_shared: bool = False

    @property
    def is_damaged(self) -> bool:
        """Whether it is no longer what it was before the run, wherever it may be."""
        return self.first is not None and self.now != self.first


class Whereabouts:
    def __init__(self) -> None:
        self.things: dict[str, Thing] = {}
        """By present path, each uncopied thing that the run has made, moved or changed."""
        self.lost: dict[str, Entry] = {}
        """By original path, each one that the run has removed."""
        self.disturbed: dict[str, str | None] = {}
        """Each path where a thing has been made, removed, or moved to or from, with its origin."""
        self._is_runs_own: dict[str, bool] = {}

    def is_new(self, path: str) -> bool:
        return path in self.things and self.things[path].origin is None

    def add(self, changes: list[Change]) -> None:
        """Take in one call's changes."""
        departed: dict[str, Thing] = {}
        for change in changes:
            self._is_runs_own.setdefault(change.path, change.before is None)
            if change.before and is_uncopied(change.before):
                departed[change.path] = self._take(change.path, change.before)
        by_inode = {thing.now.inode: path for path, thing in departed.items()}
        arrived = {c.path: c.after for c in changes if c.after and is_uncopied(c.after)}
        gone = {change.path for change in changes if change.after is None}

        for path, entry in list(arrived.items()):
            source = by_inode.get(entry.inode, "")
            if source not in departed or departed[source].now.kind != entry.kind:
                continue
            # A freed inode is soon used again, so a changed version leaves some doubt. A cache is
            # then taken to be new, unless the folder around it has moved. Anything else might be
            # the only copy, and is moved back.
            is_sure = departed[source].now.version == entry.version
            if is_sure or entry.kind != "installed" or source.rpartition("/")[0] in gone:
                self._put(path, departed.pop(source), arrived.pop(path), source)
        # What is left was either replaced where it stood, as by `sed -i`, or is new.
        for path, entry in arrived.items():
            self._put(path, departed.pop(path, Thing(entry)), entry, path)
        for path, thing in departed.items():
            self.disturbed[path] = thing.origin
            if thing.origin and thing.first:
                self.lost[thing.origin] = thing.first

    def _take(self, path: str, entry: Entry) -> Thing:
        if known := self.things.pop(path, None):
            is_shared = known.is_shared or known.now.version != entry.version
            return known._replace(now=entry, is_shared=is_shared)
        # A file tool may have made this folder, before it was seen to be an installed one.
        return Thing(entry) if self._is_runs_own[path] else Thing(entry, path, entry)

    def _put(self, path: str, thing: Thing, entry: Entry, source: str) -> None:
        self.things[path] = thing._replace(now=entry)
        if thing.origin != path or source != path:
            self.disturbed[source] = self.disturbed[path] = thing.origin
