"""After an edit, the main graph starts from its last facts. A run that is not reached is then skipped."""

from itertools import compress
from operator import is_not
from typing import NamedTuple

from nanlint_server.analysis.runs import NodeRun, Replay
from nanlint_server.facts.fact import Fact


class LastWalk(NamedTuple):
    """A walk of the main graph in which every run had a replay, and no name was read ahead."""

    basis: object  # all that the replays depend on besides the facts
    declared: dict[str, Fact]  # the facts of the inputs and initializers
    replays: dict[NodeRun, Replay]  # in the graph's order
    facts: dict[str, Fact]

    def can_patch(self, basis: object, declared: dict[str, Fact], runs: list[NodeRun]) -> bool:
        """Whether most runs still stand, in their order, and no new run names a value of a later one.

        A patched walk starts with the facts of all old runs, so a new run would find such a name defined.
        """
        kept = [run for run in runs if run in self.replays]
        if basis != self.basis or declared.keys() != self.declared.keys() or 2 * len(kept) < len(runs):
            return False
        gone = self.replays.keys() - runs
        forgotten, named = set[str]().union(*(run.defined for run in gone)), set[str]()
        for run in runs:
            if run not in self.replays:
                named |= {*run.free, *run.defined} - forgotten
                if run.holds_graphs:
                    return False
            elif named and not run.defined.isdisjoint(named):
                return False
        return kept == [run for run in self.replays if run not in gone]


class Patch:
    """The facts of the last walk, brought up to date run by run."""

    def __init__(self, last: LastWalk, declared: dict[str, Fact], runs: list[NodeRun]) -> None:
        self._last = last
        self.facts = last.facts | declared
        # The names whose facts are not, at the place that the walk has reached, what they were last time.
        self._changed = {name for name, known in declared.items() if known is not last.declared[name]}
        for run in last.replays.keys() - runs:
            self._changed.update(run.defined)
            self.forget(run)

    def unreached(self, run: NodeRun, budget: int) -> Replay | None:
        """A run's last replay, if it holds and folds less than `budget`. Else walk the run, and `note` it."""
        replay = self._last.replays.get(run)
        if replay and (replay.cost >= budget or (self._changed and not self._changed.isdisjoint(run.free))):
            return None
        return replay

    def holds(self, run: NodeRun) -> bool:
        """Whether the facts have a run's old results, which a replay overwrites and a visit must not find."""
        return run in self._last.replays

    def note(self, run: NodeRun, replay: Replay | None) -> None:
        """Notes which results of a run that was just walked have changed."""
        if replay and (last := self._last.replays.get(run)):
            differing = map(is_not, replay.facts.values(), last.facts.values())
        else:
            self._changed.difference_update(run.defined)
            differing = map(is_not, map(self.facts.get, run.defined), map(self._last.facts.get, run.defined))
        self._changed.update(compress(run.defined, differing))

    def forget(self, run: NodeRun) -> None:
        for name in run.defined:
            del self.facts[name]
