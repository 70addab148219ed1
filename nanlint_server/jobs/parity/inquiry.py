"""Measures each op's own error, and tries the likeliest suspects for their harm to one output."""

from collections.abc import Callable, Mapping
from typing import Any

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.jobs.parity.compare import Comparison, badness, judge
from nanlint_server.jobs.parity.harm import Harm, HarmMeter
from nanlint_server.jobs.parity.lockstep import Lockstep
from nanlint_server.jobs.parity.metrics import Gap
from nanlint_server.jobs.parity.outliers import outliers
from nanlint_server.jobs.parity.own_errors import OwnError, own_errors
from nanlint_server.jobs.parity.pairs import Segments, Slot
from nanlint_server.jobs.parity.precisions import SINGLE, narrowest, precisions_of, quantizes
from nanlint_server.jobs.parity.result import Blame, Row, Suspect
from nanlint_server.jobs.parity.shares import estimated_shares

# Suspects are tried until this many bytes are computed, which lets a small graph try them all.
_TRIAL_WORK = 2**28
_FEWEST_TRIALS, _MOST_TRIALS = 2, 32
# An op that explains this share of the output's error leaves none for another.
_ALL = 0.9
# Below this share, an op is not to blame.
_NOTICEABLE = 0.02
# An own error this many times the op's whole error undoes an operand's: the two were never meant to be equal.
_UNDOING = 3
_MOST_RERUNS = 2


class Inquiry:
    """Slots here are those of the reference: the side that is run on the other's operands."""

    def __init__(self, run: Lockstep, output: Row, on_node: Callable[[int], None]) -> None:
        plan = run.plan
        self.run, self.on_node = run, on_node
        mine, theirs = (precisions_of(each.side.model) for each in (plan.first, plan.second))
        self.precisions = mine | theirs
        # The wider side is the reference, since it takes the other's operands without rounding them.
        is_narrower = narrowest(mine) > max(narrowest(theirs), SINGLE) and not plan.second.side.is_dump
        self.is_turned = is_narrower or (plan.second.is_numpy and not plan.first.is_numpy)
        self.reference, self.other = self._in_order(plan.first, plan.second)
        if not self.reference.is_numpy:
            self.reference = self.reference._replace(engine=NumpyEngine())
        turned = {
            row: pair.turned() if self.is_turned else pair
            for row, pair in ((row, plan.pairing.pairs[slot]) for slot, row in run.rows.items())
        }
        self.slots = {row: pair.first.slot for row, pair in turned.items()}
        self.rows = {slot: row for row, slot in self.slots.items()}
        self.pairs = {pair.first.slot: pair for pair in turned.values()}
        self.output = self.slots[output]
        right, wrong = self._in_order(*run.outputs[output.slot])
        self.meter = HarmMeter(
            self.reference, self.output.name, right, wrong, plan.tolerance, output.has_collapsed
        )

    @property
    def kept(self) -> set[Slot]:
        """The pairs that still count, by their slots in the first graph."""
        return {self.rows[slot].slot for slot in self.pairs}

    def blame(self, changed: list[Row]) -> Blame:
        """Only the ops of the rows in `changed` can have errors of their own."""
        own = self._own_errors(
            max((self.pairs[self.slots[row]].first.position for row in changed), default=-1)
        )
        gaps = {slot: error.gap for slot, error in own.items()}
        for slot, gap in gaps.items():
            self.rows[slot].own_error = gap.size
        shares = estimated_shares(
            self.output, self._whole(), gaps, Segments(self.reference.graph, self.pairs)
        )
        odd = self._outliers(gaps)
        likely = sorted(filter(gaps.get, gaps), key=lambda slot: (-shares[slot], -own[slot].size))
        harms = self._tried([*odd[:_FEWEST_TRIALS], *likely[:1]], likely, own)
        # An outlier is a fault, and goes before the noise, if it moves the output by more than rounding does.
        least_move = SINGLE.noise / max(self._whole()[self.output].size, SINGLE.noise)

        def rank(slot: Slot) -> tuple[bool, float, float]:
            harm = harms[slot] or Harm(shares[slot], shares[slot])
            # Two errors may do together what neither does alone. Then the estimate decides.
            overshoot = max(harm.moved - 1, 0)
            net = max(min(harm.explained, 1) - min(overshoot, 0.5), 0)
            explained = round(net, 2) if harm.moved >= _NOTICEABLE else 0
            if slot in odd and harm.moved > least_move:
                return True, explained, harm.moved
            return False, explained, shares[slot]

        order = sorted(harms, key=rank, reverse=True)
        if not order or max(rank(order[0])) < _NOTICEABLE:
            return Blame(self.rows[max(shares, key=shares.__getitem__)], is_placed=False)
        return Blame(
            self.rows[order[0]],
            is_placed=True,
            own=self._comparison(own[order[0]]),
            suspects=[Suspect(self.rows[slot], harm.moved) for slot in order if (harm := harms[slot])],
            stands_out=rank(order[0])[0] and len(odd) < len(likely),
        )

    def _in_order(self, first: Any, second: Any) -> tuple[Any, Any]:
        """Turns the first side and the second into the reference and the other, or back."""
        return (second, first) if self.is_turned else (first, second)

    def _whole(self) -> dict[Slot, Gap]:
        found = {slot: self.rows[slot].comparison for slot in self.pairs}
        return {slot: each.gap or Gap(float(not each), length=1) for slot, each in found.items()}

    def _own_errors(self, last: int) -> dict[Slot, OwnError]:
        """Measures again, without them, if some pairs only look wrong."""
        for reruns in range(_MOST_RERUNS + 1):
            own = own_errors(
                self.reference, self.other, self.pairs, self.run.plan.tolerance, last, self.on_node
            )
            undone = self._undone(own) if reruns < _MOST_RERUNS else set()
            if not undone:
                break
            self.run.unpair([self.rows[slot].slot for slot in self.pairs if slot in undone])
            self.pairs = {slot: pair for slot, pair in self.pairs.items() if slot not in undone}
        return own

    def _undone(self, own: Mapping[Slot, OwnError]) -> set[Slot]:
        """Pairs whose difference a later op makes up for, as when a rewrite has moved a scale."""
        whole, segments, noise = (
            self._whole(),
            Segments(self.reference.graph, self.pairs),
            self._float_noise(),
        )
        found: set[Slot] = set()
        for slot, error in own.items():
            bar = _UNDOING * max(whole[slot].size, noise)
            pending = [slot] * (error.gap.size > bar and not whole[slot].is_broken)
            for each in pending:
                wrong = {source for source in segments.of(each).sources if whole[source].size > bar}
                pending += wrong - found
                found |= wrong
        return {slot for slot in found if not self.rows[slot].is_output}

    def _float_noise(self) -> float:
        return narrowest(each for each in self.precisions if not each.is_quantized).noise

    def _outliers(self, own: Mapping[Slot, Gap]) -> list[Slot]:
        if not any(each.is_quantized for each in self.precisions):
            return []
        mine = Segments(self.reference.graph, self.pairs)
        theirs = Segments(self.other.graph, {pair.second.slot for pair in self.pairs.values()})

        def is_quantized(slot: Slot) -> bool:
            segments = mine.of(slot), theirs.of(self.pairs[slot].second.slot)
            return any(quantizes(node) for segment in segments for node in segment.nodes.values())

        return outliers(own, is_quantized, self._float_noise())

    def _tried(
        self, first: list[Slot], others: list[Slot], own: Mapping[Slot, OwnError]
    ) -> dict[Slot, Harm | None]:
        harms: dict[Slot, Harm | None] = {}
        for slot in list(dict.fromkeys([*first, *others]))[:_MOST_TRIALS]:
            if slot not in first and len(harms) >= _FEWEST_TRIALS and self.meter.work > _TRIAL_WORK:
                break
            harm = harms[slot] = self.meter.harm(slot, own[slot])
            if harm and harm.explained >= _ALL and harm.moved <= 1 / _ALL:
                break
        return harms

    def _comparison(self, own: OwnError) -> Comparison | None:
        rounds = (own.results or {}).values()
        found = (judge(*self._in_order(*results), self.run.plan.tolerance) for results in rounds)
        return max(found, key=badness, default=None)
