"""How large the plan takes each value to be: its proven bound, or else its measured peak with a margin."""

import math
from collections.abc import Callable, Mapping

from nanlint_server.facts.envelopes import Envelope
from nanlint_server.ir import dtypes
from nanlint_server.jobs.halve.dataflow import Dataflow

# One flan-t5 tensor peaks 51 times as high on a paragraph as on a sentence.
MARGIN = 64
# Scaled further, a typical result would be below the smallest normal float16.
MOST_POWER = 12
# The bounds are those of the float32 model, and rounding to half moves them a little.
_HEADROOM = 1.04


class Ranges:
    def __init__(self, envelope: Callable[[str], Envelope], dtype: int) -> None:
        self.envelope, self.dtype = envelope, dtype
        self.measured: dict[str, float] = {}  # the peaks of the values whose bounds are of no use
        self.raised: dict[str, float] = {}  # bounds that the proof of the half model found to be higher
        # The same for the float16 sum inside the op that gives a value.
        self.sums: dict[str, float] = {}
        self.measured_sums: dict[str, float] = {}
        self._bounds: dict[str, tuple[float, float]] = {}

    def bound(self, name: str) -> float:
        return max(self._proven(name)[0], self.raised.get(name, 0))

    def _proven(self, name: str) -> tuple[float, float]:
        if name not in self._bounds:
            self._bounds[name] = self.envelope(name).peak, self.envelope(name).inner
        return self._bounds[name]

    def power(self, name: str) -> float:
        """The least power of two to divide a value by so that it fits. Inf if there is none."""
        return self._power_for(min(self.bound(name), MARGIN * self.measured.get(name, math.inf)))

    def power_of_op(self, name: str) -> float:
        """The same, with what the op that gives it holds on the way."""
        inner = 0 if name in self.measured else self._power_for(self._proven(name)[1])
        return max(self.power(name), inner, self._power_of_sum(name))

    def _power_of_sum(self, name: str) -> float:
        return self._power_for(min(self.sums.get(name, 0), MARGIN * self.measured_sums.get(name, math.inf)))

    def only_sum_is_large(self, name: str) -> bool:
        return bool(self._power_of_sum(name)) and not self.power(name)

    def _power_for(self, bound: float) -> float:
        excess = bound * _HEADROOM / dtypes.FLOATS[self.dtype].largest
        return 0 if excess <= 1 else math.ceil(math.log2(excess)) if excess < math.inf else math.inf

    def is_proven(self, name: str, power: int, inside_too: bool = True) -> bool:
        inner = max(self._proven(name)[1], self.sums.get(name, 0)) if inside_too else 0
        return not self._power_for(math.ldexp(max(self.bound(name), inner), -power))

    def with_measured(
        self, flow: Dataflow, peaks: Mapping[str, float], sum_peaks: Mapping[str, float]
    ) -> "Ranges":
        """Trusts the samples where no scale could make a bound fit, and in the products that lead there."""
        found = Ranges(self.envelope, self.dtype)
        lost = {name for name in flow.scopes if not self.is_proven(name, MOST_POWER)}
        pending = [name for op in flow.ops if flow.is_heavy(op) for name in op.results if name in lost]
        seen = set(pending)
        for name in pending:
            operands = flow.makers[name].operands.values() if name in flow.makers else ()
            pending += (
                new := [each for each in operands if each not in seen and not self.is_proven(each, 0)]
            )
            seen.update(new)
        useless = (name for name in lost | seen if peaks.get(name) and name not in flow.constants)
        found.measured = {name: peaks[name] for name in useless}
        found.measured_sums = {name: sum_peaks[name] for name in found.measured if name in sum_peaks}
        found.sums = dict.fromkeys(found.measured_sums, math.inf)
        return found
