"""What to do about an op that gives NaN or Inf: a hint, and the fixes that are honest there.

The best comes first: a stable form, keeping the region in float32, a finite mask, a guard.
"""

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
from nanlint_server.ops.events import Birth
from nanlint_server.ops.hazards import (
    Growth,
    Hazard,
    LimitedDomain,
    MaskedRow,
    Narrowing,
    Overflow,
    Pole,
    StoredVariance,
    divided_scale,
    hazard_in,
    hazards_of,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.rewrites import away_from_zero
from nanlint_server.ops.schemas import lookup
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import CHANGES, Fix
from nanlint_server.rules.guards import protected_op, reads_of
from nanlint_server.rules.halve_hint import or_halve
from nanlint_server.rules.keep_wide import keep_wide
from nanlint_server.rules.masked_forms import along_with, finite_masks_in
from nanlint_server.rules.masks import finite_mask, masks_behind
from nanlint_server.rules.replacing import replacing
from nanlint_server.rules.review import shown
from nanlint_server.rules.trails import trail

Remedy = tuple[str, tuple[Fix, ...]]
_OVERFLOW = (
    "the result is too large for its type: scale the operands down, or compute this part in a wider type"
)
_NO_ROOM = "a mask at the end of its type leaves no room for what is added to it"
_NO_WEIGHT = "this is a weight or a scale, and no value can be made up for it: check the constants behind it"
_NO_SCALE = "no scale can be made up for this: calibrate again, on data that makes this tensor vary"
# The most values before a culprit where a pattern may start.
_PATTERN_REACH = 12
_VARIANCE = (
    "a variance cannot be negative, nor 0 without an epsilon: export the statistics again, or clamp them"
)


class _Culprit(NamedTuple):
    scope: Scope
    position: int
    chosen_floor: float = 0

    @property
    def node(self) -> Node:
        return self.scope.graph.nodes[self.position]

    @property
    def op(self) -> OpContext:
        return self.scope.op(self.position)

    def fact(self, name: str) -> Fact:
        return self.scope.fact(name)

    @property
    def result(self) -> str:
        return next(iter(self.node.outputs), "")

    def maker(self, name: str) -> "_Culprit | None":
        found = self.scope.definition(name)
        position = found[0].producers.get(name) if found else None
        return _Culprit(found[0], position) if found and position is not None else None

    def readers(self, name: str) -> "Iterator[_Culprit]":
        found = (_Culprit(self.scope, index) for index in dict.fromkeys(self.scope.readers.get(name, ())))
        return (each for each in found if name and name in each.node.inputs and each.result)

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
        return self.chosen_floor or (1e-3 if self.rounding == dtypes.FLOAT16 else 1e-6)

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
        title = f"Keep {shown(self.scope, name)} {' and '.join(ends)}{CHANGES}"
        repair = ClampOperand(Operand(name, known.dtype, known.shape), low, high)
        return (Fix(title, "unsafe", self.scope.site(self.position), repair, self.scope.opsets),)

    def can_write(self, rewrite: Rewrite) -> bool:
        """Whether the opset has each op, for this type."""
        schema, wanted = lookup(rewrite.op, self.op.version), f"tensor({dtypes.NAMES[rewrite.dtype]})"
        nested = (part for part in rewrite.inputs if isinstance(part, Rewrite))
        takes = schema and any(wanted in types or not rewrite.dtype for types in schema.types.values())
        return bool(takes or self.node.lowering) and all(map(self.can_write, nested))

    def rewrite(self, title: str, repair: Rewrite) -> tuple[Fix, ...]:
        fix = Fix(f"{title}{CHANGES}", "unsafe", self.scope.site(self.position), repair, self.scope.opsets)
        return (fix,) if self.can_write(repair) else ()


class Options(NamedTuple):
    """The fixes for one culprit, by kind."""

    hint: str = ""
    stable: tuple[Fix, ...] = ()
    overflows: bool = False  # so float32 may help
    others: tuple[Fix, ...] = ()


FOR_A_SUM = Options("compute this op in float32, or give it fewer or smaller terms", overflows=True)


def remedy(scope: Scope, index: int) -> Remedy:
    in_sum = any(isinstance(event, Birth) and event.in_sum for event in scope.steps[index].events)
    hint, stable, overflows, others = FOR_A_SUM if in_sum else options(scope, index)
    kept = keep_wide(scope, scope.graph.nodes[index].outputs[0]) if overflows else ()
    if kept and not stable:
        hint = or_halve(hint, _Culprit(scope, index).rounding)
    return hint, (*stable, *kept, *others)


def options(scope: Scope, index: int, floor: float = 0, meets_inf: bool = True) -> Options:
    """`floor` takes the place of the usual one in guards. A run knows whether the op really `meets_inf`."""
    culprit = _Culprit(scope, index, floor)
    node, op = culprit.node, culprit.op
    if not node.inputs or not node.outputs:
        return Options()
    is_function = op.entry.elementwise and len(node.inputs) == 1 and not op.entry.casts
    if meets_inf and not is_function and (found := _finite_mask(culprit)):
        return Options(found[0], others=found[1])
    hazard = next((each for each in hazards_of(op) if _is_in_reach(each, op)), Overflow())
    overflows = isinstance(hazard, Overflow | Growth | Narrowing)
    if overflows:
        hint, others = _overflow_hint(culprit, hazard), masks_behind(scope, index, culprit.largest)
        hint = _NO_ROOM if others and not isinstance(hazard, Narrowing) else hint
    elif _is_a_weight(culprit):
        hint, others = _NO_WEIGHT, ()
    else:
        hint, others = _guard(culprit, hazard)
    stable = _stable_form(culprit)
    return Options(stable[0] or hint, stable[1], overflows, others)


def _stable_form(culprit: _Culprit) -> Remedy:
    scope, pending = culprit.scope, [culprit]
    # A masked sum is 0 in the stable form too. The logarithm of a masked softmax is the mask itself.
    is_masked = any(known.zeros is not None for known in culprit.op.operands[-1:])
    reach = 0 if is_masked else _PATTERN_REACH
    for near in pending:
        hook = near.op.entry.stable_form if near.node.inputs and near.result else None
        form = (hook and hook(near)) or ()
        # A pattern may start in a graph around this one, but only this one is edited.
        is_here = all(each.replaced.outputs[0] in scope.producers for each in form)
        mended = is_here and any(culprit.result in each.mends for each in form)
        if mended and all(culprit.can_write(each.rewrite) for each in form):
            first = next(each for each in form if culprit.result in each.mends)
            title = f"Use `{first.op}`" if first.op else "Write the stable form"
            repair = replacing(scope, {each.replaced: each.rewrite for each in form})
            masks = finite_masks_in(scope, first.rewrite) if is_masked else []
            if masks is None:
                break
            if masks:
                title, repair = f"{title}, with a finite mask", along_with(repair, masks)
            site = scope.site(culprit.position)
            return first.hint, (Fix(f"{title}{CHANGES}", "unsafe", site, repair, scope.opsets),)
        sources = filter(None, map(near.maker, near.node.inputs if len(pending) < reach else ()))
        pending += [source for source in sources if source.scope is scope]
    return "", ()


def _is_a_weight(culprit: _Culprit) -> bool:
    """Whether the result is a constant weight or scale, for which a guard would only make up a value.

    A plain factor of Inf is not one: it is the reciprocal of a variance or a count that lacks its epsilon.
    """
    result = culprit.fact(culprit.result)
    roles = Role.WEIGHT | Role.TABLE | Role.QUANTIZER_SCALE | (Role.GAIN if result.bounds.nan else Role.NONE)
    pending = [(culprit.scope, culprit.result)] if result.is_constant else []
    for scope, name in pending:
        for read in reads_of(scope, name):
            is_constant = read.scope.fact(read.node.outputs[0]).is_constant
            if read.has_role(Role.QUANTIZER_SCALE if is_constant else roles):
                return True
            pending += [(read.scope, read.node.outputs[0])] * (is_constant and len(pending) < _PATTERN_REACH)
    return False


def _overflow_hint(culprit: _Culprit, hazard: Hazard) -> str:
    if isinstance(hazard, Narrowing):
        return f"the type holds at most {number_text(culprit.largest)}: narrow the value only where it fits"
    if isinstance(hazard, Growth) and hazard.hint:
        return hazard.hint.format(limit=hazard.limit and hazard.limit(culprit.largest))
    return _OVERFLOW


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
        case Pole() if divided_scale(culprit.op.entry) is not None:
            return _NO_SCALE, ()
        case Pole():
            return _divisor(culprit, hazard)
        case LimitedDomain():
            return _into_domain(culprit, hazard)
        case StoredVariance(operand):
            return _VARIANCE, culprit.clamp(operand, culprit.floor)
        case MaskedRow():
            return hazard.hint, ()
    return _OVERFLOW, ()


def _into_domain(culprit: _Culprit, domain: LimitedDomain) -> Remedy:
    low, high = domain.guard or (domain.low, domain.high)
    if low == 0 and (domain.open or _zero_meets_a_pole(culprit)):
        low = culprit.floor
    hint = domain.hint or f"`{culprit.node.op}` is only defined on part of the line: clip its operand"
    return hint, culprit.clamp(domain.operand, float(low), float(high) if high < math.inf else None)


def _zero_meets_a_pole(culprit: _Culprit) -> bool:
    """Whether the op has a pole itself, or its result goes to an op that cannot take 0."""
    has_pole = any(isinstance(hazard, Pole) for hazard in hazards_of(culprit.op))
    return has_pole or protected_op(culprit.scope, culprit.result) is not None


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
    events = culprit.scope.steps[culprit.position].events
    # An op that fails by itself may also get the Inf of a mask far above it.
    if any(isinstance(event, Birth) and not event.replaces for event in events):
        return None
    for name in culprit.node.inputs:
        for taint in culprit.scope.fact(name).taints:
            if taint.origin.intended and (places := list(trail(culprit.scope, name, taint.origin))):
                scope, site, source = places[-1]
                hides, fixes = scope.fact(source).bounds.low == -math.inf, finite_mask(scope, site)
                if hazard_in(culprit.op.entry, MaskedRow) is not None or fixes:
                    return _mask_hint(culprit.op.entry, hides), fixes
                return (
                    f"arithmetic on this Inf is undefined: find out why {shown(scope, source)} holds it",
                    (),
                )
    return None


def _divisor(culprit: _Culprit, pole: Pole) -> Remedy:
    node, index = culprit.node, pole.operand
    name, bounds, floor = node.inputs[index], culprit.operand(index).bounds, culprit.floor
    # The quotient must fit too, or the guard would only turn a fault that is reported into one that is not.
    if (
        index
        and not culprit.chosen_floor
        and (least := 2 * magnitude(culprit.operand(0).bounds) / culprit.largest) < 1
    ):
        floor = max(floor, 10.0 ** math.ceil(math.log10(least or floor)))
    hint = pole.hint or f"keep {shown(culprit.scope, name)} away from 0: give it a small floor"
    fixes = culprit.clamp(index, floor)
    dtype = culprit.operand(index).dtype
    if bounds.low >= 0 or pole.positive or not dtype:
        return hint, fixes
    # A floor would also change every negative divisor.
    guarded = away_from_zero(name, floor, dtype)
    title = f"Use {number_text(floor)} where {shown(culprit.scope, name)} is nearly 0"
    signed = culprit.rewrite(title, Rewrite(node.op, (*node.inputs[:index], guarded), node.attributes, dtype))
    return "replace a divisor of 0 with a small number, using `Where`", signed + (
        fixes if node.lowering and not node.is_inner else ()
    )
