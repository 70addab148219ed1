"""What a halve job planned, proved and wrote."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nanlint_server.ir import dtypes
from nanlint_server.jobs.halve.reasons import Reason
from nanlint_server.jobs.halve.shares import HalfShares
from nanlint_server.jobs.parity.result import ParityResult
from nanlint_server.lint.sources import Sources
from nanlint_server.words import counted, plain


class KeptOp(NamedTuple):
    value: str
    node: str
    op: str
    reason: Reason
    bound: float  # of its result


class ScaledValue(NamedTuple):
    value: str
    node: str
    power: int  # it is held divided by 2 to this power


class MeasuredValue(NamedTuple):
    value: str
    peak: float | None  # None if no sample reached it


class ExposedOp(NamedTuple):
    """One that is not proven to stay clear of its pole in float32, and whose operand is now rounded."""

    value: str
    op: str


class TensorSize(NamedTuple):
    """A float tensor that is computed or given. Its sizes are those before it is divided."""

    value: str
    op: str  # empty for an input
    bound: float
    peak: float | None  # None if no sample reached it, or if it holds a mask that was changed since
    is_half: bool  # as it is made
    power: int  # as in `ScaledValue`
    reason: Reason | None  # why its op stays in float32


@dataclass(eq=False)
class HalveResult:
    source: str
    target: Path | None
    dtype: int
    shares: HalfShares
    half_tensors: int
    kept: list[KeptOp]
    scaled: list[ScaledValue]
    unproven: list[MeasuredValue]
    near_poles: list[ExposedOp]
    parity: ParityResult
    assumed: list[str]  # what the proof rests on, each as a clause
    repairs: list[str]
    notes: list[str]
    warnings: list[str]
    written: list[Path] = field(default_factory=list)  # the model, and perhaps its weights
    tensors: list[TensorSize] = field(default_factory=list)  # in the order in which they are made
    has_ranges: bool = False  # the proof holds only within those of the user
    half_sums: str = ""  # why the sums inside a half op are in float16, if they are

    @property
    def passed(self) -> bool:
        return self.parity.passed

    @property
    def sources(self) -> Sources:
        return self.parity.outcomes[0].first.sources

    @property
    def type_name(self) -> str:
        return dtypes.NAMES[self.dtype]

    def verdict(self) -> str:
        """What is known of overflow, as a clause."""
        if not self.half_tensors:
            return f"nothing is in {self.type_name}"
        if not self.unproven:
            return f"no {self.type_name} tensor can overflow"
        count = counted(self.half_tensors, f"{self.type_name} tensor")
        verb = "rests" if len(self.unproven) == 1 else "rest"
        return f"{len(self.unproven):,} of {count} {verb} on measured peaks, not on a proof"

    def bounded_verdict(self) -> str:
        """The same, for where the proof's assumptions do not follow at once."""
        is_proven = self.half_tensors and not self.unproven
        return self.verdict() + " within the given ranges" * bool(is_proven and self.has_ranges)

    def summary(self) -> str:
        """The verdict in one line."""
        if not self.passed:
            return f"Nothing was written. {self.parity.summary()}"
        done = f"Wrote {plain(str(self.target))}" if self.written else "Planned"
        share = f"{float(self.shares.weights):.0%} of the weights in half" * bool(self.shares.weights.total)
        poles = f"{counted(len(self.near_poles), 'op')} may still give NaN or Inf" * bool(self.near_poles)
        parity = "parity holds" + "".join(f", but {each}" for each in self.parity.outcomes[0].caveats)
        return f"{done}: {'; '.join(filter(None, (self.bounded_verdict(), poles, share, parity)))}"
