"""Following uncopied things through a run: where each one is now, and where it began.

Undo cannot make such a thing again, but it can move it. After `mv app server`, one call's changes
show `app/.env` gone and `server/.env` new, with the same inode and version. So it is one thing,
and undo moves it back. If nothing with its inode had gone, the run made it, and undo takes it away.
"""

from typing import NamedTuple

from mini_agent.entries import Change, Entry, is_uncopied


class Thing(NamedTuple):
    """`origin` is its path and `first` its state before the run; both are None if it is new."""

    now: Entry
    origin: str | None = None
    first: Entry | None = None


class Whereabouts:
    def __init__(self) -> None:
        self.things: dict[str, Thing] = {}
        """By present path, each uncopied thing that the run has made, moved or changed."""
        self.lost: dict[str, Entry] = {}
        """By original path, each one that the run has removed."""

    def is_new(self, path: str) -> bool:
        return path in self.things and self.things[path].origin is None

    def add(self, changes: list[Change]) -> None:
        """Take in one call's changes."""
        departed: dict[str, Thing] = {}
        for change in changes:
            if change.before and is_uncopied(change.before):
                thing = self.things.pop(
                    change.path, Thing(change.before, change.path, change.before)
                )
                departed[change.path] = thing._replace(now=change.before)
        by_inode = {thing.now.inode: path for path, thing in departed.items()}
        arrived = {c.path: c.after for c in changes if c.after and is_uncopied(c.after)}

        for path, entry in list(arrived.items()):
            source = by_inode.get(entry.inode, "")
            if source in departed and _is_same_thing(departed[source].now, entry):
                self.things[path] = departed.pop(source)._replace(now=arrived.pop(path))
        # What is left was either replaced where it stood, as by `sed -i`, or is new.
        for path, entry in arrived.items():
            self.things[path] = departed.pop(path, Thing(entry))._replace(now=entry)
        for thing in departed.values():
            if thing.origin and thing.first:
                self.lost[thing.origin] = thing.first


def _is_same_thing(departed: Entry, arrived: Entry) -> bool:
    """A freed inode is soon used again, so a changed version leaves some doubt.

    A cache is then taken to be new. Anything else might be the only copy, and is moved back.
    """
    if departed.kind != arrived.kind:
        return False
    return departed.version == arrived.version or departed.kind != "installed"
