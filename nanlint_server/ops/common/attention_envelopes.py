"""Envelopes of fused attention and of rotary embeddings. Intervals here broadcast to [heads, head size]."""

import math
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.envelopes import UNBOUNDED, ZEROS, Envelope, Intervals, scaled
from nanlint_server.facts.fact import ABSENT
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.product_envelopes import Sums
from nanlint_server.ops.common.row_envelopes import shares_total
from nanlint_server.ops.proof_step import ProofStep, most_along


class Rotation(NamedTuple):
    """How the elements of a head are turned in pairs."""

    cos: float  # the largest magnitudes
    sin: float
    pairs: Dim | None = None
    interleaved: bool = False

    def of(self, step: ProofStep, x: Intervals) -> Intervals:
        size = x.magnitude
        reach = scaled(size, self.cos) + scaled(self._partners(size), self.sin)
        info = dtypes.FLOATS[step.op.rounding]
        return x.either(ZEROS.widened(0, reach * (1 + 2 * info.epsilon) + 2 * info.smallest))

    def _partners(self, size: Array) -> Array:
        pairs, places = self.pairs, np.arange(size.shape[-1])
        if not isinstance(pairs, int) or not 0 < 2 * pairs <= len(places):
            return np.asarray(size.max(-1, keepdims=True))
        others = places ^ 1 if self.interleaved else (places + pairs) % (2 * pairs)
        return size[..., np.where(places < 2 * pairs, others, places)]


class Heads(NamedTuple):
    """Keys and values may have fewer heads than queries, each of which serves a run of them."""

    query: Intervals
    key: Intervals
    value: Intervals

    def with_past(self, step: ProofStep, keys: int, values: int) -> "Heads":
        if step.op[keys] is ABSENT:
            return self
        key, value = (heads_in(step, slot, 0) for slot in (keys, values))
        return Heads(self.query, self.key.either(key), self.value.either(value))


def split_heads(x: Intervals, heads: int) -> Intervals:
    """Heads that lie side by side along the last axis."""
    columns = x.columns()
    fits = heads > 0 and columns.low.size % heads == 0
    return columns.reshaped((heads, -1)) if fits else columns.hull().at_rank(2)


def heads_in(step: ProofStep, slot: int, heads: int) -> Intervals:
    """For an operand that is [batch, tokens, heads * head size] or [batch, heads, tokens, head size]."""
    x, rank = step.operands[slot].intervals, len(step.op[slot].shape or ())
    if rank != 4:
        return split_heads(x, heads if rank == 3 else 0)
    found = x.at_rank(4).across([-4, -2])
    return found.reshaped(found.shape[1::2])


def packed_heads(x: Intervals, widths: tuple[Dim | None, ...], heads: tuple[int, int, int]) -> Heads:
    """Queries, keys and values that lie side by side along the last axis."""
    columns, known = x.columns(), dims.static(widths)
    if known is None or sum(known) != columns.low.size:
        return Heads(*[columns.hull().at_rank(2)] * 3)
    parts = zip(*(np.split(end, np.cumsum(known[:2])) for end in columns), heads, strict=True)
    return Heads(*(split_heads(Intervals(low, high), count) for low, high, count in parts))


def as_result(step: ProofStep, index: int, x: Intervals, heads: Dim | None) -> Intervals:
    """The inverse of `heads_in`."""
    shape = step.shapes[index] or ()
    if len(shape) > 3:
        return x.reshaped((x.shape[0], 1, x.shape[1]))
    if not shape or not isinstance(heads, int) or not isinstance(shape[-1], int):
        return x.hull()
    return Intervals(*(np.broadcast_to(end, (heads, shape[-1] // heads)).reshape(-1) for end in x))


def _for_each_query(x: Intervals, heads: Dim | None) -> Intervals:
    if not isinstance(heads, int) or x.shape[0] == 1:
        return x.across([-2])
    return Intervals(*(np.repeat(end, heads // x.shape[0], 0) for end in x))


def attended(
    step: ProofStep, given: Heads, heads: Dim | None, head_size: Dim | None, keys: Dim | None, bias: float
) -> list[Envelope | None]:
    """The output, the keys and the values. `bias` is the largest magnitude that is added to a score.

    A kernel holds the scores in the result's type once they are scaled.
    """
    op, info = step.op, dtypes.FLOATS[step.op.rounding]
    key, value = (_for_each_query(each, heads) for each in given[1:])
    depth, count = most_along([head_size]), most_along([keys])
    scale = abs(op.get("scale") or 1 / math.sqrt(max(0 if head_size is None else dims.low(head_size), 1)))
    products = float(scaled(given.query.magnitude, key.magnitude).mean(-1).max()) * depth
    products *= 1 + step.sum_error(depth) + 4 * info.epsilon
    total = shares_total(step, count) * (1 + info.epsilon) + count * info.smallest / 2
    mix = value.either(ZEROS).times(Intervals.of(total, total))
    # A kernel that works in blocks divides by the sum of the shares last.
    undivided = step.held(2 * count * max(value.peak, 1))
    output = Sums(mix, mix.magnitude).computed(step, count).intervals if undivided < math.inf else UNBOUNDED
    factors = max(given.query.peak, key.peak) * max(scale, 1)
    inner = np.max([products * scale + bias, step.held(products), undivided, factors, value.peak])
    caches = zip(range(1, len(step.shapes)), given[1:], strict=False)
    return [
        Envelope(as_result(step, 0, output.at_rank(2), heads), inner=float(inner)),
        *(Envelope(as_result(step, index, each, None)) for index, each in caches),
    ]
