"""What the float32 model does on the sample inputs: its outputs, each value's peak, and where the work is."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines.base import Feeds, Step, converted, output_names
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.masks import is_named_mask
from nanlint_server.errors import NanlintError
from nanlint_server.facts.constants import comparable
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Model
from nanlint_server.jobs.halve.masks import MASK_FLOOR
from nanlint_server.ops.adders import MeasuringAdder
from nanlint_server.ops.entry import Entry
from nanlint_server.ops.hazards import MaskedRow, hazard_in
from nanlint_server.ops.kernels import evaluate
from nanlint_server.ops.resolved import is_constant, resolve


class NotFinite(NanlintError):
    """The float32 model gives NaN or Inf."""


class _Spoiled(NamedTuple):
    is_nan: bool
    cause: str  # where it was born, as a clause


@dataclass
class Samples:
    peaks: dict[str, float] = field(default_factory=dict)  # Inf for a value that held NaN or Inf
    work: Counter[str] = field(default_factory=Counter)  # multiply-adds, by op
    hiding_rows: set[str] = field(default_factory=set)  # the ops that met a row which is masked throughout
    # By an op's result, the most that a sum inside it could reach. Inf where that cannot be measured.
    sum_peaks: dict[str, float] = field(default_factory=dict)


def with_left_padding(feeds: Feeds) -> Iterator[Feeds]:
    """Samples are often padded on the right or not at all. On the left, padding can hide a whole row."""
    masks = {}
    for name, fed in feeds.items():
        is_row = isinstance(fed, np.ndarray) and fed.dtype.kind in "biuf" and fed.ndim and fed.shape[-1] > 1
        if is_row and fed.size and is_named_mask(name) and fed.any() and np.isin(fed, (0, 1)).all():
            masks[name] = fed.copy()
            masks[name][..., 0], masks[name][..., -1] = 0, 1
    if masks:
        yield {**feeds, **masks}


def at_range_ends(feeds: Feeds, ranges: Mapping[str, tuple[float, float]]) -> Iterator[Feeds]:
    """With the inputs that have a range all at its top, all at its bottom, and at both in turn."""
    ends = {
        name: converted(np.array(ranges[name], np.float64), dtypes.from_numpy(fed.dtype))
        for name, fed in feeds.items()
        if name in ranges and isinstance(fed, np.ndarray) and fed.dtype.kind in "iuf"
        if np.isfinite(ranges[name]).all() and not is_named_mask(name)
    }
    generator = np.random.default_rng(0)
    for share in (1, 0, 0.5) if ends else ():
        tops = {name: generator.random(feeds[name].shape) < share for name in ends}
        yield {**feeds, **{name: np.where(tops[name], high, low) for name, (low, high) in ends.items()}}


class SampleRun:
    """Adds one run to `samples`. Raises NotFinite, once all of it is recorded."""

    def __init__(
        self, model: Model, samples: Samples, constants: Collection[str], measures_sums: bool
    ) -> None:
        self.model, self.samples, self.constants = model, samples, constants
        self.measures_sums = measures_sums
        self.spoiled: dict[str, _Spoiled] = {}

    def run(self, feeds: Feeds, on_step: Callable[[], None]) -> list[Any]:
        for value in self.model.graph.inputs:
            self.see(value.name, feeds.get(value.public_name), f"the input `{value.public_name}` holds")
        trace = NumpyEngine().trace(self.model, feeds, nested=True)
        try:
            while True:
                self.record(next(trace))
                on_step()
        except StopIteration as end:
            outputs: list[Any] = end.value
        for name, output in zip(output_names(self.model.graph), outputs, strict=True):
            if not all(math.isfinite(_peak(part)) for part in _arrays(output)):
                cause = self.spoiled[name].cause if name in self.spoiled else f"`{name}` holds NaN or Inf"
                raise NotFinite(f"{cause}, which reaches the output `{name}`")
        return outputs

    def record(self, step: Step) -> None:
        node, op = step.node, resolve(step.node, step.frame.opsets)
        verb = "holds" if is_constant(node) else f"({node.spelling}) gives"
        for name, result in zip(node.outputs, step.results, strict=True):
            self.see(name, result, f"`{name}` {verb}", step)
        if op.entry.fan_in and len(step.operands) > 1 and isinstance(step.results[0], np.ndarray):
            terms = op.entry.fan_in(op, 1, np.shape(step.operands[1]), False)
            self.samples.work[node.value] += step.results[0].size * terms
        if self.measures_sums and op.may_sum_in_half:
            peaks = self.samples.sum_peaks
            peaks[node.value] = max(peaks.get(node.value, 0.0), _sum_peak(step, op.entry))
        row = hazard_in(op.entry, MaskedRow)
        scores = step.operands[row.operand] if row and row.operand < len(step.operands) else None
        if isinstance(scores, np.ndarray) and scores.dtype.kind == "f" and scores.size and scores.ndim:
            axis = op.get("axis", -1) if op.entry.axes else -1
            if (scores.max(axis if -scores.ndim <= axis < scores.ndim else -1) < -MASK_FLOOR).any():
                self.samples.hiding_rows.add(node.value)

    def see(self, name: str, value: Any, subject: str, step: Step | None = None) -> None:
        if not (isinstance(value, np.ndarray) and value.dtype.kind in "fV"):
            return
        peak, peaks = _peak(value), self.samples.peaks
        peaks[name] = max(peaks.get(name, 0.0), math.inf if math.isnan(peak) else peak)
        if math.isfinite(peak):
            self.spoiled.pop(name, None)
            return
        own = _Spoiled(math.isnan(peak), f"{subject} {'NaN' if math.isnan(peak) else 'Inf'}")
        earlier = list(self.spoiled_operands(step)) if step else []
        inherited = next((each for each in earlier if each.is_nan >= own.is_nan), None)
        if earlier and not inherited:
            own = own._replace(cause=f"{own.cause}, as {earlier[0].cause}")
        self.spoiled[name] = inherited or own

    def spoiled_operands(self, step: Step) -> Iterator[_Spoiled]:
        for name, operand in zip(step.node.inputs, step.operands, strict=True):
            if name in self.constants and name not in self.spoiled:
                self.see(name, operand, f"the weight `{name}` holds")
            if name in self.spoiled:
                yield self.spoiled[name]
        inner = (value.name for _, graph in step.node.attributes.graphs for value in graph.outputs)
        yield from (self.spoiled[name] for name in inner if name in self.spoiled)


def _sum_peak(step: Step, entry: Entry) -> float:
    if not (entry.kernel or (entry.summing and entry.summing.kernel)):
        return math.inf
    evaluate(step.node, step.frame.opsets, step.operands, adder := MeasuringAdder())
    return adder.peak


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, list):
        yield from (array for item in value for array in _arrays(item))
    elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value


def _peak(values: Array) -> float:
    """NaN if it holds one."""
    wide = comparable(values)
    return float(np.maximum(-wide.min(initial=0), wide.max(initial=0)))
