"""Finds what a quantiser's step is too wide for: its whole operand, or a part that was joined into it."""

from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import Bounds, magnitude
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.quantizers import narrowest, real_bounds
from nanlint_server.ops.entry import Entry
from nanlint_server.ops.hazards import divided_scale
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.lineage import DEPTH, Made

# Bounds leave room for rounding, so those of one value may be this far apart, relative to it.
_ROUNDING = 1e-5
_LEAST_WIDTH = dtypes.FLOATS[dtypes.FLOAT].smallest_normal


class Crushed(NamedTuple):
    """Numbers that differ, but by less than one step."""

    value: Made
    bounds: Bounds
    is_part: bool = False


class _Held(NamedTuple):
    """A value, and the bounds of the numbers that it stands for, where those are known."""

    value: Made
    bounds: Bounds | None


def is_within_step(bounds: Bounds, step: float) -> bool:
    width = bounds.high - bounds.low
    return _LEAST_WIDTH < width < step and width > magnitude(bounds) * _ROUNDING


def narrowest_part(scope: Scope) -> float:
    """The least width among the ranges of the floats that a graph joins."""
    nodes = scope.graph.nodes
    entries = (
        (node.op, entry_of(node)) for node in {(node.domain, node.op): node for node in nodes}.values()
    )
    joining = {op for op, entry in entries if entry.move and entry.move.joins}
    steps = {step for node, step in zip(nodes, scope.steps, strict=True) if node.op in joining}
    parts = (part for step in steps for part in step.operands)
    return narrowest(part.bounds for part in parts if part.dtype in dtypes.ARITHMETIC_FLOATS)


def _plain(value: Made) -> _Held:
    known = value.fact
    return _Held(value, known.bounds if known.dtype in dtypes.ARITHMETIC_FLOATS else None)


def _sources(value: Made, entry: Entry) -> list[_Held]:
    """The values whose numbers this one holds: all of them, and no others."""
    if entry.move and entry.move.joins:
        return [_plain(value.operand(slot)) for slot in range(len(value.node.inputs))]
    if entry.keeps_values:
        source = value.operand(0)
        between_floats = source.fact.dtype in dtypes.FLOATS and value.fact.dtype in dtypes.FLOATS
        return [_plain(source)] if between_floats or not entry.casts else []
    if not (entry.quantization and entry.quantization.converts):
        return []
    if not entry.quantization.joins:
        return [_plain(value.operand(0))]
    op = value.scope.op(value.position)
    return [
        _Held(value.operand(each.data), real_bounds(op, each)) for each in entry.quantization.operands(op)
    ]


class _Search:
    def __init__(self, step: float) -> None:
        self.step = step
        self.seen: set[Made] = set()

    def crushed(self, held: _Held, earlier: float, depth: int) -> Crushed | None:
        """`earlier` is the widest step on the way here. What that has crushed is another op's fault."""
        value, bounds = held
        if value in self.seen or depth > DEPTH or 0 in (value.fact.shape or ()):
            return None
        self.seen.add(value)
        entry = value.entry
        if entry.quantization and depth:
            bounds = entry.quantization.result_range or bounds
            if (slot := divided_scale(entry)) is not None:
                earlier = max(earlier, value.operand(slot).fact.bounds.low)
            # A quantiser usually repeats the step of the one before it, which has had the same search.
            if earlier >= self.step:
                return None
        sources = _sources(value, entry)
        for source in sources:
            if found := self.crushed(source, earlier, depth + 1):
                is_named_here = len(sources) > 1 and not found.is_part
                return Crushed(source.value, found.bounds, True) if is_named_here else found
        if bounds is None or not is_within_step(bounds, self.step) or is_within_step(bounds, earlier):
            return None
        if len(sources) == 1:
            # One value stays one, though the bounds of its product with a scale leave room around it.
            low, high, _ = sources[0].value.fact.bounds
            if entry.keeps_values or low == high:
                return None
        return Crushed(value, bounds)


def crushed_by(quantizer: Made, step: float) -> Crushed | None:
    return _Search(step).crushed(_Held(quantizer, None), 0, 0)
