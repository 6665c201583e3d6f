"""Working out what an undo or a redo is to do, and whether that is safe. Nothing is changed here.

A plan has *steps* and *transfers*. A step gives one path a copied state, or removes it. A transfer
moves something uncopied, within the workspace or to or from a shelf in the store. A redo's plan is
its undo's, reversed.

Each path must still be as the run left it. If it is not, and it is in the patch, that is a
conflict, and nothing may be changed. If it is outside the patch, like a log, it is only left out.
"""

import os
import stat
from dataclasses import dataclass, field
from typing import NamedTuple

from mini_agent.entries import ROOT, Entry, Move, is_folder, is_uncopied
from mini_agent.history.changes import Net, RecordedRun, is_in_patch, joined, why_uncovered
from mini_agent.history.states import is_unchanged, state_at, status_at
from mini_agent.workspace.disk import parents
from mini_agent.workspace.walk import walk


class Step(NamedTuple):
    path: str
    expected: Entry | None
    wanted: Entry | None
    in_patch: bool


class Transfer(NamedTuple):
    """Where `source` or `target` is None, it is the place `slot` on the shelf."""

    source: str | None
    target: str | None
    entry: Entry
    slot: int

    @property
    def halfway(self) -> str:
        """Where it waits while folders are rebuilt. It may be a secret, so the name is hidden."""
        return f".env.mini-agent-moving-{self.slot}-{self.entry.inode}"


@dataclass
class Plan:
    """`left` has the paths that are left out, and `conflicts` those that forbid the whole plan."""

    steps: list[Step]
    transfers: list[Transfer]
    left: set[str] = field(default_factory=set)
    conflicts: set[str] = field(default_factory=set)
    now: dict[str, Entry | None] = field(default_factory=dict)

    def reversed(self) -> "Plan":
        return Plan(
            [step._replace(expected=step.wanted, wanted=step.expected) for step in self.steps],
            [t._replace(source=t.target, target=t.source) for t in self.transfers],
        )

    def leave_out(self, path: str, *, blocks: bool) -> None:
        (self.conflicts if blocks else self.left).add(path)


def moves_to_undo(run: RecordedRun) -> list[Move]:
    things = sorted(run.whereabouts.things.items())
    return [Move(path, thing.origin, thing.now) for path, thing in things if thing.origin != path]


def plan_undo(run: RecordedRun, net: Net, moves: list[Move], left: list[str]) -> Plan:
    """The plan as the record alone gives it. `left` was left out by an earlier attempt."""
    plan = Plan([], [Transfer(m.path, m.origin, m.entry, slot) for slot, m in enumerate(moves)])
    sources = {move.path for move in moves}
    for path, thing in run.whereabouts.things.items():
        is_to_go = thing.origin is None and thing.now.kind != "installed"
        if is_to_go and thing.is_shared:  # guard: undo-conflict
            plan.left.add(path)
    irreplaceable = {p for p, entry in run.whereabouts.lost.items() if entry.kind != "installed"}
    for path, steps in net.items():
        change = joined(steps)
        # The run's summary names each of these as not covered.
        if why_uncovered(steps):
            continue
        # Whatever has taken the place of something irreplaceable may be all that is left of it.
        if path in irreplaceable and not is_folder(change.after):  # guard: uncovered-change
            continue
        expected = None if path in sources else change.after
        wanted = None if is_uncopied(change.before) else change.before
        if is_uncopied(expected) or expected == wanted:
            continue
        if len(steps) > 1:  # guard: undo-conflict
            plan.leave_out(path, blocks=is_in_patch(steps))
        plan.steps.append(Step(path, expected, wanted, is_in_patch(steps)))
    plan.left.update(left)  # guard: undo-conflict
    _drop_what_is_left(plan)
    return plan


async def check_against_disk(plan: Plan, root: str, shelf: str, *, is_resumed: bool) -> None:
    """Fill in `now`, and leave out of `plan` whatever is no longer as it should be."""
    if is_resumed:
        done = {transfer for transfer in plan.transfers if _is_done(transfer, root, shelf)}
        arrived = {transfer.target for transfer in done}
        plan.transfers = [transfer for transfer in plan.transfers if transfer not in done]
        plan.steps = [step for step in plan.steps if step.path not in arrived]
    plan.transfers = [t for t in plan.transfers if not _is_gone_already(t, root)]
    for transfer in plan.transfers:
        if not await _is_ready(transfer, root, shelf):  # guard: undo-conflict
            plan.left.add(transfer.source or transfer.target or "")
    _drop_what_is_left(plan)

    ends = {path for t in plan.transfers for path in (t.source, t.target) if path}
    paths = ends | {step.path for step in plan.steps}
    leaving = {t.source for t in plan.transfers if t.source and not _is_halfway(t, root)}
    for path in paths.union([ROOT], *map(parents, paths)):
        is_leaving = path in leaving or (leaving and not leaving.isdisjoint(parents(path)))
        plan.now[path] = None if is_leaving else await state_at(root, path)
    for step in plan.steps:
        if not _is_as_expected(step, plan.now[step.path], is_resumed):  # guard: undo-conflict
            plan.leave_out(step.path, blocks=step.in_patch)

    # Leaving one path as it is can get in the way of another.
    count = -1
    while count != len(plan.left):
        count = len(plan.left)
        _drop_what_is_left(plan)
        _check_surroundings(plan, root)


def _drop_what_is_left(plan: Plan) -> None:
    transfers = []
    for transfer in plan.transfers:
        if plan.left.isdisjoint((transfer.source, transfer.target)):
            transfers.append(transfer)
        elif transfer.source:
            plan.left.add(transfer.source)
            plan.now[transfer.source] = transfer.entry
    plan.transfers = transfers
    plan.steps = [step for step in plan.steps if step.path not in plan.left]


def _is_halfway(transfer: Transfer, root: str) -> bool:
    return os.path.lexists(os.path.join(root, transfer.halfway))


def _is_gone_already(transfer: Transfer, root: str) -> bool:
    if transfer.source is None or transfer.target is not None:
        return False
    return status_at(root, transfer.source) is None and not _is_halfway(transfer, root)


def _is_done(transfer: Transfer, root: str, shelf: str) -> bool:
    if _is_halfway(transfer, root):
        return False
    if transfer.source and transfer.target:
        arrived = status_at(root, transfer.target)
        return arrived is not None and arrived.inode == transfer.entry.inode
    is_shelved = os.path.lexists(f"{shelf}/{transfer.slot}")
    return is_shelved if transfer.target is None else not is_shelved


async def _is_ready(transfer: Transfer, root: str, shelf: str) -> bool:
    source, target, entry, slot = transfer
    if _is_halfway(transfer, root):
        return True
    if source is None:
        return os.path.lexists(f"{shelf}/{slot}")
    status = status_at(root, source)
    if status is None:
        return False
    # Moving a thing back loses nothing, and a cache changes whenever it is used.
    if target is not None and status.inode == entry.inode:
        return True
    if entry.kind == "installed":
        return stat.S_ISDIR(status.mode)
    return await is_unchanged(root, source, entry)


def _is_as_expected(step: Step, current: Entry | None, is_resumed: bool) -> bool:
    if current in (step.expected, step.wanted):
        return True
    # An interrupted attempt leaves gaps where a kind changes, and folders opened for writing.
    was_underway = is_resumed and (is_folder(step.expected) or is_folder(step.wanted))
    return was_underway and (current is None or is_folder(current))


def _check_surroundings(plan: Plan, root: str) -> None:
    """Whatever is to be put in place needs folders above it, and nothing in its way."""
    eventual = plan.now | {step.path: step.wanted for step in plan.steps}
    going = {step.path for step in plan.steps} | {t.source for t in plan.transfers}
    arrivals = [(s.path, s.in_patch, is_folder(s.wanted)) for s in plan.steps if s.wanted]
    for transfer in plan.transfers:
        if transfer.target:
            arrivals.append((transfer.target, False, False))
            if eventual[transfer.target] is not None:  # guard: undo-conflict
                plan.left.add(transfer.target)
    for path, in_patch, needs_folder in arrivals:
        obstacles = [p for p in parents(path) if eventual[p] and not is_folder(eventual[p])]
        if is_folder(plan.now[path]) and not needs_folder:
            inside = walk(root, path, enter=lambda folder: is_folder(plan.now.get(folder)))
            obstacles += [found for found, _ in inside if found not in going]
        if obstacles and in_patch:  # guard: undo-conflict
            plan.conflicts.update(obstacles)
        elif obstacles:  # guard: undo-conflict
            plan.left.add(path)
