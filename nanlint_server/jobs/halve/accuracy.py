"""Finds the ops that cost accuracy, by running the half model with ever fewer of them in float32."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from nanlint_server.engines.base import Feeds, RunError
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.jobs.halve.dataflow import FloatOp
from nanlint_server.jobs.halve.proving import Candidate, Candidates
from nanlint_server.jobs.halve.reasons import Reason
from nanlint_server.jobs.parity.compare import judge
from nanlint_server.jobs.parity.precisions import narrowest, of_types
from nanlint_server.jobs.parity.tolerances import Tolerance, for_type
from nanlint_server.name_patterns import by_pattern

MOST_TRIALS = 48
# The samples are few, so the search leaves this share of what parity allows for other inputs.
_RESERVE = 0.75

Group = list[FloatOp]


class AccuracySearch:
    """`runs` gives each set of inputs with the outputs of the float32 model."""

    def __init__(
        self,
        candidates: Candidates,
        runs: Callable[[], Iterable[tuple[Feeds, list[Any]]]],
        work: Mapping[str, int],
        on_trial: Callable[[int], None],
    ) -> None:
        self.candidates, self.runs, self.work, self.on_trial = candidates, runs, work, on_trial
        self.flow, self.trials = candidates.flow, 0
        self.allowed = for_type(narrowest(of_types([candidates.planner.dtype])), reorders=True)
        self.aim = _stricter(self.allowed)
        self._verdicts: dict[frozenset[FloatOp], Tolerance | None] = {}

    def widened(self) -> dict[FloatOp, Reason]:
        """Products and tables are only given up where parity would fail without that."""
        if self.meets((), self.aim):
            return {}
        plan = self.planned(()).plan
        half = [op for op in self.flow.ops if op not in plan.kept]
        light = [op for op in half if op not in self.candidates.planner.heavy]
        passes = self.meets((), self.allowed)
        choices = [(light, self.aim)] if passes else [(half, self.aim), (half, self.allowed)]
        for ops, goal in choices:
            if self.meets(ops, goal):
                return dict.fromkeys(self.needed(ops, goal), Reason.ACCURACY)
        return {}

    def needed(self, ops: Sequence[FloatOp], goal: Tolerance) -> set[FloatOp]:
        """Gives back the groups that do no harm, those worth most first. One that does is split."""
        wide, untested, order = set(ops), set[FloatOp](), count()
        pending: list[tuple[float, int, list[Group]]] = []

        def offer(groups: list[Group]) -> None:
            if groups:
                heapq.heappush(pending, (-sum(map(self.worth, groups)), next(order), groups))

        heavy = self.candidates.planner.heavy
        for is_heavy in (True, False):
            chosen = (op for op in ops if (op in heavy) == is_heavy)
            offer(list(by_pattern(chosen, lambda op: f"{op.label} {op.node.op}").values()))
        while pending and self.trials < MOST_TRIALS:
            groups = heapq.heappop(pending)[2]
            fewer = wide.difference(*groups)
            if self.meets(fewer, goal):
                # An op that stays in float32 to save casts has not been shown to be harmless.
                untested |= wide.intersection(self.planned(fewer).plan.kept) - fewer
                wide = fewer | untested
                continue
            parts = groups if len(groups) > 1 else [[op] for op in groups[0]]
            if len(parts) > 1:
                offer(parts[: len(parts) // 2])
                offer(parts[len(parts) // 2 :])
        return wide - untested if self.meets(wide - untested, goal) else wide

    def worth(self, group: Group) -> float:
        """Its share of the ops, of the multiply-adds and of the weights, added up."""
        constants = self.flow.constants
        stored = sum(
            constants[name].size for op in group for name in op.operands.values() if name in constants
        )
        return (
            len(group) / len(self.flow.ops)
            + sum(self.work.get(op.name, 0) for op in group) / max(sum(self.work.values()), 1)
            + stored / max(sum(tensor.size for tensor in constants.values()), 1)
        )

    def meets(self, wide: Iterable[FloatOp], goal: Tolerance) -> bool:
        key = frozenset(wide)
        if key not in self._verdicts:
            self.on_trial(self.trials)
            self.trials += 1
            self._verdicts[key] = self.best_met(key)
        return self._verdicts[key] in (goal, self.aim)

    def planned(self, wide: Iterable[FloatOp]) -> Candidate:
        return self.candidates.planned(dict.fromkeys(wide, Reason.ACCURACY))

    def best_met(self, wide: frozenset[FloatOp]) -> Tolerance | None:
        model = self.planned(wide).done.model
        goals = [self.aim, self.allowed]
        for feeds, expected in self.runs():
            try:
                found = NumpyEngine(half_sums=self.candidates.prover.half_sums).run(model, feeds)
            except RunError:  # rounding changed a size or an index
                return None
            pairs = list(zip(expected, found, strict=True))
            while goals and not all(judge(a, b, goals[0]) for a, b in pairs):
                goals.pop(0)
            if not goals:
                return None
        return goals[0]


def _stricter(allowed: Tolerance) -> Tolerance:
    assert allowed.cos_min and allowed.max_gain
    return allowed._replace(cos_min=1 - (1 - allowed.cos_min) * (1 - _RESERVE), max_gain=allowed.max_gain / 2)
