"""The envelopes of one op's results, from those of its operands and from its entry."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from nanlint_server.facts.bounds import Bounds, is_empty
from nanlint_server.facts.envelopes import Envelope, Intervals, Stored, intervals_of, rounded
from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import bounds_of
from nanlint_server.ops.common.elementwise_envelopes import converted, rising_intervals
from nanlint_server.ops.common.monotone import Monotone
from nanlint_server.ops.common.moved_envelopes import moved_envelopes
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import MaskedRow, hazard_in
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.proof_step import ProofStep

# A larger matrix is a weight, which has no interval for each element.
_SMALL_MATRIX = 2**12
_KEEPS_A_MASK = Role.COPIED | Role.ADDED


def constant_envelope(known: Fact, elements: Array, dtype: int) -> Envelope:
    """`elements` broadcast to the value, and are rounded to `dtype` before they are used."""
    stored = Stored(elements, dtype) if elements.shape == known.shape else None
    is_mask = known.bounds.low == -inf and all(taint.origin.intended for taint in known.taints)
    if not elements.size:
        return Envelope(Intervals.of(0, 0))
    if is_mask and known.clean and known.bounds.high < inf:
        clean = Intervals.of(0, 0) if is_empty(known.clean) else intervals_of(known.clean)
        return Envelope(clean, masked=True)
    if elements.size > _SMALL_MATRIX and elements.size != max(elements.shape):
        return Envelope(intervals_of(known.bounds), stored=stored)
    exact = Intervals.of(elements, elements).few()
    return Envelope(exact if known.bounds.finite else intervals_of(known.bounds), stored=stored)


def result_envelopes(step: ProofStep, results: Sequence[Fact]) -> list[Envelope]:
    op = step.op
    slots = [slot for slot, operand in enumerate(step.operands) if operand.masked]
    masked = bool(slots) and all(op.entry.role(slot) & _KEEPS_A_MASK or op.entry.move for slot in slots)
    # A softmax passes over a masked element, so its rule is given the others.
    hidden = hazard_in(op.entry, MaskedRow)
    ruled = step if masked else _opened(step, hidden.operand if hidden else None)
    step = step if masked else _opened(step)
    found = _by_rule(ruled) if op.dtypes[0] in dtypes.ARITHMETIC_FLOATS and not results[0].container else []
    envelopes = []
    for index, known in enumerate(results):
        own = found[index] if index < len(found) else None
        if own is None:
            own = Envelope(intervals_of(_by_bounds(step, index, known)))
        envelopes.append(_within(replace(own, masked=masked) if masked else own, known.bounds))
    return envelopes


def _opened(step: ProofStep, spared: int | None = None) -> ProofStep:
    """With the -Inf of each masked operand in its intervals."""
    operands = [
        Envelope(Intervals.of(-inf, x.intervals.high)) if x.masked and slot != spared else x
        for slot, x in enumerate(step.operands)
    ]
    return step._replace(operands=operands)


def _by_rule(step: ProofStep) -> list[Envelope | None]:
    op, entry = step.op, step.op.entry
    if entry.casts:
        source = op[0].dtype
        return (
            [converted(step.operands[0], source, op.rounding)] if source in dtypes.ARITHMETIC_FLOATS else []
        )
    if entry.move:
        try:
            return moved_envelopes(step)
        except KernelError:
            return []
    found: Envelope | list[Envelope | None] | None = None
    if entry.envelope:
        found = entry.envelope(step)
    elif isinstance(entry.bounds, Monotone) and entry.kernel:
        rule = entry.bounds
        x = step.operands[0].intervals.within(Intervals.of(*rule.domain))
        found = Envelope(rising_intervals(step, x, rule.error).within(Intervals.of(*rule.image)))
    types = map(op.environment.effective, op.dtypes)
    pairs = zip(found if isinstance(found, list) else [found], types, strict=False)
    return [
        rounded(each, dtype) if each and dtype in dtypes.ARITHMETIC_FLOATS else None for each, dtype in pairs
    ]


def _by_bounds(step: ProofStep, index: int, known: Fact) -> Bounds:
    """What the entry's rule for one interval gives, on the tighter intervals of the operands."""
    op = step.op
    if known.dtype not in dtypes.ARITHMETIC_FLOATS or known.container or not op.entry.bounds:
        return known.bounds
    tighter = {
        slot: step.operands[slot].bounds
        for slot, operand in enumerate(op.operands)
        if operand is not ABSENT and operand.dtype in dtypes.ARITHMETIC_FLOATS and not operand.is_constant
    }
    return bounds_of(op.with_bounds(tighter), index)


def _within(found: Envelope, bounds: Bounds) -> Envelope:
    """The walk may know more, such as that a row's maximum was subtracted."""
    low, high = (
        end if np.isfinite(float(end)) else limit for end, limit in zip(bounds, (-inf, inf), strict=False)
    )
    mine = found.bounds
    if low <= mine.low and mine.high <= high:
        return found
    return replace(found, intervals=found.intervals.within(Intervals.of(float(low), float(high))))
