"""What a hover and a code lens say of values that must fit a half type."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import Bounds, hull, is_empty, magnitude, nearest
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.lint.half_fit import HalfFit
from nanlint_server.lsp.features.view import View
from nanlint_server.rules.describe import describe_fact, limit_text, size_text, sum_type_text
from nanlint_server.words import counted

if TYPE_CHECKING:
    from nanlint_server.lint.file_proof import ValueBound


def fit_title(fit: HalfFit) -> str:
    if fit.unproven:
        return f"{fit.unproven:,} of {counted(fit.ops, 'half-precision op')} not proven to fit"
    untyped = f"; {counted(fit.untyped, 'op')} of unknown type" * bool(fit.untyped)
    sums = ", with sums in float16" * bool(fit.half_sums)
    return f"{counted(fit.ops, 'half-precision op')} proven to fit{sums}{untyped}" if fit.ops else ""


def describe_with_bound(view: View, scopes: Sequence[Scope], name: str) -> list[str]:
    """A value's fact, which `scopes` share, in the light of the weights."""
    known, rounding, syntax = scopes[0].fact(name), scopes[0].rounding(name), view.parsed.syntax
    running = [scope for scope in scopes if scope.taken]
    if rounding not in (dtypes.FLOAT, *dtypes.HALVES) or not running:
        return describe_fact(known, syntax)
    if view.proof is None:
        pending = f"its bound against {limit_text(rounding)} is still being worked out"
        return describe_fact(known, syntax) + [pending] * (rounding in dtypes.HALVES)
    found = [view.proof.bound(scope, name) for scope in running]
    if not any(each.is_conditional or each.unproven or each.is_masked for each in found):
        known = _narrowed(known, hull(each.bounds for each in found))
    line = (_of_half if rounding in dtypes.HALVES else _of_float32)(view, running[0], name, found)
    return describe_fact(known, syntax) + [line] * bool(line)


def _of_half(view: View, scope: Scope, name: str, found: "Sequence[ValueBound]") -> str:
    half, size = scope.rounding(name), _size(found)
    spelt, limit = view.parsed.syntax.spell_dtype(half), limit_text(half)
    is_stored = scope.fact(name).is_constant or name in scope.graph.initializers
    if is_stored and not _fits(size, half):
        return f"does not fit {spelt}, which ends at {limit}"
    if worst := max((each.unproven.bound for each in found if each.unproven), default=0):
        in_sum = any(each.unproven and each.unproven.in_sum for each in found)
        inner = "the sum inside its op" if in_sum else "a number that its op works with"
        subject, worst = (inner, worst) if in_sum or _fits(size, half) else ("it", size)
        bound = f"a bound of {size_text(worst, half)}" if worst < math.inf else "no bound"
        why = f"; {sum_type_text(scope.half_sums)}" * in_sum
        return f"not proven to fit {spelt}: {subject} has {bound}, and the type ends at {limit}{why}"
    # What a loop carries is judged at the op that computes it.
    if not _fits(size, half):
        return f"no bound within the {limit} of {spelt} is known here"
    is_given = not scope.parent and name not in scope.producers and not scope.fact(name).is_constant
    if is_given and size >= dtypes.FLOATS[half].largest:
        return f"assumed finite: its size may be anything up to {limit}"
    fits = f"fits {spelt}{_proviso(view, found)}: its size is at most {size_text(size, half)} of {limit}"
    has_sums = name in scope.producers and scope.op(scope.producers[name]).sums_in_half
    return fits + f"; so does the {spelt} sum inside its op" * has_sums


def _of_float32(view: View, scope: Scope, name: str, found: "Sequence[ValueBound]") -> str:
    """Nothing where the bound is no news."""
    half, size = scope.precision or dtypes.FLOAT16, _size(found)
    if size >= dtypes.FLOATS[dtypes.FLOAT].largest or (scope.fact(name).is_constant and _fits(size, half)):
        return ""
    side = "within" if _fits(size, half) else "past"
    limit = f"the {limit_text(half)} of {view.parsed.syntax.spell_dtype(half)}"
    return f"its bound, {size_text(size, half)}, is {side} {limit}{_proviso(view, found)}"


def _size(found: "Sequence[ValueBound]") -> float:
    return abs(magnitude(hull(each.bounds for each in found)))


def _fits(size: float, half: int) -> bool:
    return math.isfinite(nearest(size, half))


def _proviso(view: View, found: "Sequence[ValueBound]") -> str:
    doubts = ["a value before it overflows"] * any(each.is_conditional for each in found)
    doubts += ["an absent weight is not finite"] * bool(view.report.missing_weights)
    mask = " apart from a mask's -Inf" * any(each.is_masked for each in found)
    return mask + f", unless {' or '.join(doubts)}" * bool(doubts)


def _narrowed(known: Fact, bounds: Bounds) -> Fact:
    """So that a hover does not say "Inf is not ruled out" above a bound that rules it out."""
    old = known.bounds
    # The proof says nothing of NaN.
    both = Bounds(max(old.low, bounds.low), min(old.high, bounds.high), old.nan)
    return known if known.is_constant or known.taints or is_empty(both) else known.replace(bounds=both)
