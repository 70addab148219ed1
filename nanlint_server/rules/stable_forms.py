"""What to do about an op that gives NaN or Inf: a hint, and a stable form or a guard where one exists."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import NO_ATTRIBUTES, Node
from nanlint_server.ir.repairs import ClampOperand, Operand, Rewrite
from nanlint_server.ops.bounds.intervals import has_zero, magnitude, point
from nanlint_server.ops.facts import Fact
from nanlint_server.ops.families import FLOAT_UNARY
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import Fix
from nanlint_server.rules.literal_fixes import made_finite
from nanlint_server.rules.provenance import trail
from nanlint_server.rules.review import shown

Remedy = tuple[str, tuple[Fix, ...]]
_CHANGES = "(changes the result)"
_DOMAINS = {
    "Asin": (-1.0, 1.0),
    "Acos": (-1.0, 1.0),
    "Atanh": (-0.99, 0.99),
    "Acosh": (1.0, None),
    "Log1p": (-0.999, None),
}
_OVERFLOW = (
    "the result is too large for its type: scale the operands down, or compute this part in a wider type"
)


class _Culprit(NamedTuple):
    scope: Scope
    position: int

    @property
    def node(self) -> Node:
        return self.scope.graph.nodes[self.position]

    def operand(self, index: int) -> Fact:
        return self.scope.fact(self.node.inputs[index])

    @property
    def rounding(self) -> int:
        """The float type that the result is rounded to."""
        dtype = self.scope.rounding(self.node.outputs[0])
        return dtype if dtype in dtypes.FLOATS else dtypes.FLOAT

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
        said = low * low if low and inner and inner.is_inner and inner.op == "Sqrt" else low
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
        return (_Culprit(self.scope, index) for index in self.scope.readers.get(self.node.outputs[0], ()))


def remedy(scope: Scope, index: int) -> Remedy:
    culprit = _Culprit(scope, index)
    op = culprit.node.op
    if not culprit.node.inputs or not culprit.node.outputs:
        return "", ()
    if op not in FLOAT_UNARY and (found := _finite_mask(culprit)):
        return found
    if op in _DOMAINS:
        return f"`{op}` is only defined on part of the line: clip its operand", culprit.clamp(
            0, *_DOMAINS[op]
        )
    return _BY_OP[op](culprit) if op in _BY_OP else (_OVERFLOW, ())


def _mask_hint(op: str, hides: bool) -> str:
    if op == "Mul":
        return "0 times Inf is NaN: use a finite mask value, or select with `Where`"
    if op not in ("Softmax", "LogSoftmax", "Attention"):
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
                limit = dtypes.FLOATS[culprit.rounding].largest / 2
                scope, site, source = places[-1]
                sign = "-" * (scope.fact(source).bounds.low == -math.inf)
                fixes = made_finite(
                    scope,
                    site,
                    f"Use the finite mask value {sign}{limit:.5g} in {shown(scope, source)}",
                    limit,
                )
                return _mask_hint(culprit.node.op, hides=bool(sign)), fixes
    return None


def _divisor(culprit: _Culprit) -> Remedy:
    node = culprit.node
    index = 0 if node.op == "Reciprocal" else 1
    name, bounds, floor = node.inputs[index], culprit.operand(index).bounds, culprit.floor
    if not has_zero(bounds):
        return _OVERFLOW, ()
    hint, fixes = (
        f"keep {shown(culprit.scope, name)} away from 0: give it a small floor",
        culprit.clamp(index, floor),
    )
    if bounds.low >= 0 or node.op == "QuantizeLinear":
        return hint, fixes
    # A floor would also change every negative divisor.
    dtype = culprit.operand(index).dtype
    tiny = Rewrite("Less", (Rewrite("Abs", (name,), NO_ATTRIBUTES, dtype), floor), NO_ATTRIBUTES, dtype)
    guarded = Rewrite("Where", (tiny, floor, name), NO_ATTRIBUTES, dtype)
    title = f"Use {number_text(floor)} where {shown(culprit.scope, name)} is nearly 0"
    signed = culprit.rewrite(title, Rewrite(node.op, (*node.inputs[:index], guarded), node.attributes, dtype))
    return "replace a divisor of 0 with a small number, using `Where`", signed + (
        fixes if node.lowering else ()
    )


def _exp_inside(culprit: _Culprit) -> Node | None:
    """The Exp, if this is `Log(1 + Exp(x))`."""
    scope = culprit.scope
    total = scope.producer(culprit.node.inputs[0]) if culprit.node.op == "Log" else None
    if total and total.op == "Add" and len(total.inputs) == 2:
        for one, other in (total.inputs, total.inputs[::-1]):
            grown = scope.producer(other)
            same = scope.fact(other).shape == scope.fact(total.outputs[0]).shape
            if scope.fact(one).bounds == point(1) and grown and grown.op == "Exp" and same:
                return grown
    grown = scope.producer(culprit.node.inputs[0]) if culprit.node.op == "Log1p" else None
    return grown if grown and grown.op == "Exp" else None


def _log(culprit: _Culprit) -> Remedy:
    source, dtype = culprit.scope.producer(culprit.node.inputs[0]), culprit.operand(0).dtype
    guard = culprit.clamp(0, culprit.floor)
    # `LogSoftmax` of a masked score is still -Inf.
    masked = culprit.operand(0).zeros is not None
    if source and source.op == "Softmax" and not source.attributes.has_refs and not masked:
        fused = culprit.rewrite(
            "Use `LogSoftmax`", Rewrite("LogSoftmax", source.inputs, source.attributes, dtype)
        )
        return "small probabilities round to 0: `LogSoftmax` never forms them", fused + guard
    return "`Log` needs an operand above 0: give it a small floor", guard


def _exp(culprit: _Culprit) -> Remedy:
    limit = math.floor(math.log(dtypes.FLOATS[culprit.rounding].largest))
    guard = culprit.clamp(0, None, float(limit))
    for log in (far for near in culprit.readers() for far in (near, *near.readers())):
        if _exp_inside(log) is culprit.node:
            repair = Rewrite("Softplus", culprit.node.inputs, NO_ATTRIBUTES, culprit.operand(0).dtype)
            return "`Log(1 + Exp(x))` overflows where `Softplus(x)` does not", log.rewrite(
                "Use `Softplus`", repair
            ) + guard
    return f"`Exp` overflows above {limit}: subtract the maximum first, or clip the operand", guard


def _sqrt(culprit: _Culprit) -> Remedy:
    name = culprit.node.outputs[0]
    divides = any(r.node.op in ("Div", "Reciprocal") and r.node.inputs[-1] == name for r in culprit.readers())
    hint = "`Sqrt` of a negative number is NaN: give the operand a floor"
    return hint, culprit.clamp(0, culprit.floor if divides else 0.0)


def _pow(culprit: _Culprit) -> Remedy:
    base, exponent = culprit.operand(0).bounds, culprit.operand(1).bounds
    if exponent.low < 0 and has_zero(base):
        return "0 to a negative power is Inf: keep the base above 0", culprit.clamp(0, culprit.floor)
    if base.low < 0 and not (exponent.low == exponent.high and exponent.low % 1 == 0):
        low = culprit.floor if exponent.low < 0 else 0.0
        return "a negative base has no fractional power: give it a floor, or take `Abs`", culprit.clamp(
            0, low
        )
    if exponent.low < 1:
        return _OVERFLOW, ()
    return _within(culprit, 0, (dtypes.FLOATS[culprit.rounding].largest / 2) ** (1 / exponent.high))


def _within(culprit: _Culprit, index: int, limit: float) -> Remedy:
    """For an overflow that ends once an operand's magnitude is at most `limit`."""
    low, high, _ = culprit.operand(index).bounds
    limit = float(f"{limit:.2g}")
    if not 0 < limit < magnitude(culprit.operand(index).bounds):
        return _OVERFLOW, ()
    return _OVERFLOW, culprit.clamp(index, -limit if low < -limit else None, limit if high > limit else None)


def _arithmetic(culprit: _Culprit) -> Remedy:
    """Clamps the larger operand of a sum or product, with room to spare for rounding."""
    node, largest = culprit.node, dtypes.FLOATS[culprit.rounding].largest
    sizes = [magnitude(culprit.operand(index).bounds) for index in (0, 1)]
    if node.inputs[0] == node.inputs[1]:
        room = math.sqrt(largest) if node.op == "Mul" else largest / 2
    else:
        room = largest / max(min(sizes), 1) if node.op == "Mul" else largest - min(sizes)
    return _within(culprit, sizes.index(max(sizes)), 0.9 * room)


def _cast(culprit: _Culprit) -> Remedy:
    largest = dtypes.FLOATS[culprit.rounding].largest
    bounds = culprit.operand(0).bounds
    hint = f"the type holds at most {number_text(largest)}: clamp the value before the cast"
    return hint, culprit.clamp(
        0, -largest if bounds.low < -largest else None, largest if bounds.high > largest else None
    )


def _batch_norm(culprit: _Culprit) -> Remedy:
    hint = (
        "a variance cannot be negative, nor 0 without an epsilon: export the statistics again, or clamp them"
    )
    return hint, culprit.clamp(4, culprit.floor)


def _softmax(culprit: _Culprit) -> Remedy:
    return "a row of `Softmax` is NaN if it is all -Inf or holds +Inf: keep the scores finite", ()


_BY_OP = {
    "Div": _divisor, "Mod": _divisor, "Reciprocal": _divisor, "Log": _log, "Exp": _exp, "Sqrt": _sqrt,
    "Pow": _pow, "Cast": _cast, "CastLike": _cast, "BatchNormalization": _batch_norm, "Softmax": _softmax,
    "LogSoftmax": _softmax, "QuantizeLinear": _divisor, "Add": _arithmetic, "Sub": _arithmetic,
    "Mul": _arithmetic,
}  # fmt: skip
