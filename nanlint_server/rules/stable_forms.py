"""What to do about an op that gives NaN or Inf: a hint, and a stable form or a guard where one exists."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import has_zero, magnitude
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ir.repairs import ClampOperand, Operand, Rewrite
from nanlint_server.ops.entry import Entry, Role
from nanlint_server.ops.hazards import (
    Growth,
    Hazard,
    LimitedDomain,
    MaskedRow,
    Narrowing,
    Overflow,
    Pole,
    StoredVariance,
    hazard_in,
    hazards_of,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.rewrites import away_from_zero
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import Fix
from nanlint_server.rules.literal_fixes import made_finite
from nanlint_server.rules.provenance import trail
from nanlint_server.rules.review import shown

Remedy = tuple[str, tuple[Fix, ...]]
_CHANGES = "(changes the result)"
_OVERFLOW = (
    "the result is too large for its type: scale the operands down, or compute this part in a wider type"
)
_VARIANCE = (
    "a variance cannot be negative, nor 0 without an epsilon: export the statistics again, or clamp them"
)


class _Culprit(NamedTuple):
    scope: Scope
    position: int

    @property
    def node(self) -> Node:
        return self.scope.graph.nodes[self.position]

    @property
    def op(self) -> OpContext:
        return self.scope.op(self.position)

    def fact(self, name: str) -> Fact:
        return self.scope.fact(name)

    def producer(self, name: str) -> Node | None:
        return self.scope.producer(name)

    def operand(self, index: int) -> Fact:
        return self.scope.fact(self.node.inputs[index])

    @property
    def rounding(self) -> int:
        """The float type that the result is rounded to."""
        dtype = self.scope.rounding(self.node.outputs[0])
        return dtype if dtype in dtypes.FLOATS else dtypes.FLOAT

    @property
    def largest(self) -> float:
        return dtypes.FLOATS[self.rounding].largest

    @property
    def floor(self) -> float:
        """Small, yet far enough from 0 that ordinary numbers can be divided by it."""
        return 1e-3 if self.rounding == dtypes.FLOAT16 else 1e-6

    def clamp(self, index: int, low: float | None, high: float | None = None) -> tuple[Fix, ...]:
        name, known = self.node.inputs[index], self.operand(index)
        if known.dtype not in dtypes.ARITHMETIC_FLOATS:
            return ()
        # RLX guards the operand of `Rsqrt`, which lowers to a root and a reciprocal.
        inner = self.scope.producer(name)
        said = low * low if low and inner and inner.is_inner and Role.BASE in entry_of(inner).role(0) else low
        ends = [
            f"{word} {number_text(end)}"
            for word, end in (("at least", said), ("at most", high))
            if end is not None
        ]
        title = f"Keep {shown(self.scope, name)} {' and '.join(ends)} {_CHANGES}"
        repair = ClampOperand(Operand(name, known.dtype, known.shape), low, high)
        return (Fix(title, "unsafe", self.scope.site(self.position), repair, self.scope.opsets),)

    def rewrite(self, title: str, repair: Rewrite) -> tuple[Fix, ...]:
        return (
            Fix(f"{title} {_CHANGES}", "unsafe", self.scope.site(self.position), repair, self.scope.opsets),
        )

    def readers(self) -> "Iterator[_Culprit]":
        name = next(filter(None, self.node.outputs), None)
        return (_Culprit(self.scope, index) for index in (self.scope.readers.get(name, ()) if name else ()))


def remedy(scope: Scope, index: int) -> Remedy:
    culprit = _Culprit(scope, index)
    node, op = culprit.node, culprit.op
    if not node.inputs or not node.outputs:
        return "", ()
    is_function = op.entry.elementwise and len(node.inputs) == 1 and not op.entry.casts
    if not is_function and (found := _finite_mask(culprit)):
        return found
    hazard = next((each for each in hazards_of(op) if _is_in_reach(each, op)), Overflow())
    hint, fixes = _guard(culprit, hazard)
    if form := op.entry.stable_form and op.entry.stable_form(culprit):
        replaced = _Culprit(scope, scope.producers[form.replaced.outputs[0]])
        return form.hint, replaced.rewrite(f"Use `{form.rewrite.op}`", form.rewrite) + fixes
    return hint, fixes


def _is_in_reach(hazard: Hazard, op: OpContext) -> bool:
    """False where the operand's bounds rule a hazard out."""
    if isinstance(hazard, Pole):
        return has_zero(op[hazard.operand].bounds)
    if isinstance(hazard, LimitedDomain) and not hazard.open:
        low, high, _ = op[hazard.operand].bounds
        return low < hazard.low or high > hazard.high
    return True


def _guard(culprit: _Culprit, hazard: Hazard) -> Remedy:
    match hazard:
        case Pole():
            return _divisor(culprit, hazard)
        case LimitedDomain():
            return _into_domain(culprit, hazard)
        case StoredVariance(operand):
            return _VARIANCE, culprit.clamp(operand, culprit.floor)
        case MaskedRow():
            return hazard.hint, ()
        case Narrowing():
            return _cast(culprit)
        case Growth(operand, limit=limit) if limit:
            most = limit(culprit.largest)
            return hazard.hint.format(limit=most), culprit.clamp(operand, None, float(most))
        case Overflow(limit) if limit and (found := limit(culprit.op, culprit.largest)):
            return _within(culprit, *found)
    return _OVERFLOW, ()


def _into_domain(culprit: _Culprit, domain: LimitedDomain) -> Remedy:
    low, high = domain.guard or (domain.low, domain.high)
    if low == 0 and (domain.open or _zero_meets_a_pole(culprit)):
        low = culprit.floor
    hint = domain.hint or f"`{culprit.node.op}` is only defined on part of the line: clip its operand"
    return hint, culprit.clamp(domain.operand, float(low), float(high) if high < math.inf else None)


def _zero_meets_a_pole(culprit: _Culprit) -> bool:
    """Whether the op has a pole itself, or its result is divided by."""
    result = culprit.node.outputs[0]
    return any(
        isinstance(hazard, Pole)
        and (each is culprit or each.node.inputs[hazard.operand : hazard.operand + 1] == (result,))
        for each in (culprit, *culprit.readers())
        for hazard in hazards_of(each.op)
    )


def _mask_hint(entry: Entry, hides: bool) -> str:
    if entry.multiplies:
        return "0 times Inf is NaN: use a finite mask value, or select with `Where`"
    if not hazard_in(entry, MaskedRow):
        return "arithmetic on this Inf is undefined: use a finite value"
    if hides:
        return "a fully masked row has no softmax: use a finite mask value, or unmask a position"
    return "a score of +Inf has no softmax: a mask that hides a position is negative"


def _finite_mask(culprit: _Culprit) -> Remedy | None:
    """For an op that turns an intended Inf into NaN."""
    for name in culprit.node.inputs:
        for taint in culprit.scope.fact(name).taints:
            if taint.origin.intended and (places := list(trail(culprit.scope, name, taint.origin))):
                # Half of the range leaves room for the scores that are added to it.
                limit = culprit.largest / 2
                scope, site, source = places[-1]
                sign = "-" * (scope.fact(source).bounds.low == -math.inf)
                fixes = made_finite(
                    scope,
                    site,
                    f"Use the finite mask value {sign}{limit:.5g} in {shown(scope, source)}",
                    limit,
                )
                return _mask_hint(culprit.op.entry, hides=bool(sign)), fixes
    return None


def _divisor(culprit: _Culprit, pole: Pole) -> Remedy:
    node, index = culprit.node, pole.operand
    name, bounds, floor = node.inputs[index], culprit.operand(index).bounds, culprit.floor
    hint, fixes = (
        pole.hint or f"keep {shown(culprit.scope, name)} away from 0: give it a small floor",
        culprit.clamp(index, floor),
    )
    if bounds.low >= 0 or pole.positive:
        return hint, fixes
    # A floor would also change every negative divisor.
    dtype = culprit.operand(index).dtype
    guarded = away_from_zero(name, floor, dtype)
    title = f"Use {number_text(floor)} where {shown(culprit.scope, name)} is nearly 0"
    signed = culprit.rewrite(title, Rewrite(node.op, (*node.inputs[:index], guarded), node.attributes, dtype))
    return "replace a divisor of 0 with a small number, using `Where`", signed + (
        fixes if node.lowering else ()
    )


def _within(culprit: _Culprit, index: int, limit: float) -> Remedy:
    """For an overflow that ends once an operand's magnitude is at most `limit`."""
    low, high, _ = culprit.operand(index).bounds
    limit = float(f"{limit:.2g}")
    if not 0 < limit < magnitude(culprit.operand(index).bounds):
        return _OVERFLOW, ()
    return _OVERFLOW, culprit.clamp(index, -limit if low < -limit else None, limit if high > limit else None)


def _cast(culprit: _Culprit) -> Remedy:
    largest = culprit.largest
    bounds = culprit.operand(0).bounds
    hint = f"the type holds at most {number_text(largest)}: clamp the value before the cast"
    return hint, culprit.clamp(
        0, -largest if bounds.low < -largest else None, largest if bounds.high > largest else None
    )
