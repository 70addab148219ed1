"""In a quantised pair every layer errs. Finds those whose errors quantisation does not account for."""

import statistics
from collections.abc import Callable, Mapping

from nanlint_server.jobs.parity.metrics import Gap
from nanlint_server.jobs.parity.pairs import Slot

# A quantised layer stands out at this many times the usual error.
_JUMP = 5
# Fewer quantised layers than this do not show what is usual.
_ENOUGH_LAYERS = 3
# Rounding errs in no one direction. An error that scales the whole result by this much is no rounding.
_LEAST_GAIN = 0.03


def outliers(own: Mapping[Slot, Gap], is_quantized: Callable[[Slot], bool], float_noise: float) -> list[Slot]:
    """The largest first. An op that is not quantised stands out with any error above `float_noise`."""
    erring = {slot: gap for slot, gap in own.items() if gap.size > float_noise}
    noisy = {slot: gap.size for slot, gap in erring.items() if is_quantized(slot)}
    usual = statistics.median(noisy.values()) if len(noisy) >= _ENOUGH_LAYERS else 0
    found = (
        slot
        for slot, gap in erring.items()
        if slot not in noisy or gap.size > _JUMP * usual or abs(gap.gain) > max(_LEAST_GAIN, gap.size / 2)
    )
    return sorted(found, key=lambda slot: -own[slot].size)
