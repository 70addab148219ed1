"""The envelopes of one op's results, from those of its operands and from its entry."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf, isfinite, isnan

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.envelopes import ZEROS, Envelope, Intervals, intervals_of, rounded
from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.bounds import bounds_of, hidden_sum
from nanlint_server.ops.common.elementwise_envelopes import converted, rising_intervals
from nanlint_server.ops.common.monotone import Monotone
from nanlint_server.ops.common.moved_envelopes import moved_envelopes
from nanlint_server.ops.common.stored_envelopes import by_rows, derived
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import MaskedRow, hazard_in
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep

_KEEPS_A_MASK = Role.COPIED | Role.ADDED


def result_envelopes(step: ProofStep, results: Sequence[Fact]) -> list[Envelope]:
    op = step.op
    slots = [slot for slot, operand in enumerate(step.operands) if operand.masked]
    masked = bool(slots) and all(op.entry.role(slot) & _KEEPS_A_MASK or op.entry.move for slot in slots)
    # A softmax passes over a masked element, so its rule is given the others.
    hidden = hazard_in(op.entry, MaskedRow)
    ruled = step if masked else _opened(step, hidden.operand if hidden else None)
    step = step if masked else _opened(step)
    found: list[Envelope | None] = []
    if _has_floats(results[0]) and (op.entry.move or not _is_empty(op[0])):
        with suppress(KernelError):
            found = _by_rule(ruled)
    envelopes = []
    for index, known in enumerate(results):
        own = found[index] if index < len(found) else None
        if _is_empty(known) and not known.container:
            own = Envelope(ZEROS)
        elif own is None:
            bounds = _by_bounds(step, index, known)
            own = Envelope(intervals_of(bounds), inner=_unfollowed(step, bounds))
        if isnan(own.inner):
            own = replace(own, inner=inf)
        if not own.stored and _has_floats(known) and (stored := derived(step, index)):
            own = replace(own, stored=stored)
        envelopes.append(_within(replace(own, masked=masked) if masked else own, known.bounds))
    return envelopes


def through_part(step: ProofStep, part: OpContext, first: Envelope) -> Envelope:
    """For a fused op that ends in a standard one, whose other operands are constants."""
    x = rounded(first, step.op.rounding)
    operands = [x, *(Envelope(intervals_of(known.bounds)) for known in part.operands[1:])]
    (found,) = result_envelopes(step._replace(op=part, operands=operands), [part[0]])
    return Envelope(found.intervals, inner=max(x.peak, x.inner))


def _is_empty(known: Fact) -> bool:
    return 0 in (known.shape or ())


def _has_floats(known: Fact) -> bool:
    return known.dtype in dtypes.ARITHMETIC_FLOATS and not known.container and not _is_empty(known)


def _unfollowed(step: ProofStep, result: Bounds) -> float:
    """What an op without a rule may hold inside, although its result fits."""
    entry = step.op.entry
    if entry.cache or (entry.fan_in and not entry.bilinear):
        return inf  # attention scores, or a product before its activation
    return inf if step.op.sums_in_half and not result.finite else hidden_sum(step.op)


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
        source = op.environment.effective(op[0].dtype)
        return (
            [converted(step.operands[0], source, op.rounding)] if source in dtypes.ARITHMETIC_FLOATS else []
        )
    if entry.move:
        return moved_envelopes(step)
    if entry.elementwise and not all(x.stored for x in step.operands):
        # Such as a table of positions, which is added to the tokens.
        step = step._replace(
            operands=[Envelope(by_rows(x).intervals) if _is_table(x) else x for x in step.operands]
        )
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


def _is_table(x: Envelope) -> bool:
    return bool(x.stored and x.stored.size > x.intervals.low.size == 1)


def _by_bounds(step: ProofStep, index: int, known: Fact) -> Bounds:
    """What the entry's rule for one interval gives, on the tighter intervals of the operands."""
    op = step.op
    # Only the walk turns `stored` attributes into operands.
    if not _has_floats(known) or not op.entry.bounds or op.entry.stored:
        return known.bounds
    tighter = {
        slot: step.operands[slot].bounds
        for slot, operand in enumerate(op.operands)
        if operand is not ABSENT and operand.dtype in dtypes.ARITHMETIC_FLOATS and not operand.is_constant
    }
    return bounds_of(op.with_bounds(tighter), index)


def _within(found: Envelope, bounds: Bounds) -> Envelope:
    """The walk may know more, such as that a row's maximum was subtracted."""
    low, high = (end if isfinite(end) else limit for end, limit in zip(bounds, (-inf, inf), strict=False))
    mine = found.bounds
    if low <= mine.low and mine.high <= high:
        return found
    return replace(found, intervals=found.intervals.within(Intervals.of(float(low), float(high))))
