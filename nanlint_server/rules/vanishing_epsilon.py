"""A guard constant is 0 in the type that it is used in.

A guard is a small number that keeps a divisor, a quantisation scale or the operand of `Log` away from 0. It
is added to the value, is a floor on it, or is selected in its place. float16 holds nothing below 6e-8, so an
epsilon of `1e-12` guards nothing in half precision.

Faulty:

    # nanlint: precision f16
    <ir_version: 10, opset_import: ["" : 21]>
    normalize (float[1,8] x) => (float[1,8] y)
    <float epsilon = {1e-12}>  # <- 0 in float16, so a row of zeros gives 0 / 0
    {
      length = ReduceL2(x)
      guarded = Max(length, epsilon)
      y = Div(x, guarded)
    }

Mended:

    # nanlint: precision f16
    <ir_version: 10, opset_import: ["" : 21]>
    normalize (float[1,8] x) => (float[1,8] y)
    <float epsilon = {1e-4}>
    {
      length = ReduceL2(x)
      guarded = Max(length, epsilon)
      y = Div(x, guarded)
    }

The rule fires once the guard, or the value that it guards, is cast to half or linted with `precision f16`. A
half-float guard that a converter has already written as 0 is reported too. The rule is silent where the
guarded value is proven not to be 0.

The `epsilon` attribute of a norm is reported if it is 0 in the norm's `stash_type`. That is float32
unless the node says otherwise, so `1e-12` is fine on a half-float `LayerNormalization`.

The fix keeps the guard and what it protects in float32, where the result then fits the narrow type, as a
norm's does. The other fix writes the smallest normal value of the type, which survives hardware that flushes
smaller ones to 0.
"""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from nanlint_server.analysis.result import Scope
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Attributes, Node, Site, Value
from nanlint_server.ir.repairs import ClampOperand, Operand, Rewrite
from nanlint_server.ops.events import Vanished
from nanlint_server.ops.hazards import Epsilon, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import CHANGES, Finding, Fix
from nanlint_server.rules.guards import Read, guard_and_protected, guard_behind, protected_op
from nanlint_server.rules.halve_hint import or_halve
from nanlint_server.rules.keep_wide import keep_wide
from nanlint_server.rules.literal_fixes import rewritten
from nanlint_server.rules.paths import Waypoint, build_path
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule

_NOT_ZERO = re.compile(r"^[^eE]*[1-9]")
_SUGGESTED_EPSILON = 1e-5


def check(review: Review) -> Iterator[Finding]:
    for scope, site, _, event in review.events(Vanished):
        item = site.item
        if not scope.taken:
            continue
        if isinstance(item, Node) and (guard := hazard_in(entry_of(item), Epsilon)):
            yield _of_norm(review, scope, site, item, event, guard.centred)
            continue
        name = item.outputs[0] if isinstance(item, Node) else item.name
        if uses := _uses(review, scope, site, name, event):
            yield _of_guard(review, scope, site, name, event, *uses)


def _uses(review: Review, scope: Scope, site: Site, name: str, event: Vanished) -> tuple[Read, Read] | None:
    if not scope.fact(name).is_constant:
        guard, protected = guard_behind(scope, name), protected_op(scope, name)
        return (guard, protected) if guard and protected else None
    if event.value:
        return guard_and_protected(scope, name, surely_meant=True)
    suspect = event.dtype == dtypes.FLOAT16 or "eps" in name.lower() or _underflowed(review, site)
    return guard_and_protected(scope, name, surely_meant=False) if suspect else None


def _underflowed(review: Review, site: Site) -> bool:
    """Whether a literal that is 0 was written as a small number."""
    if site.start is None or not review.syntax.has_decimal_literals:
        return False
    # Nodes with the same text share their attributes, and laying one out means reading it again.
    basis = RULE.name, site.item.attributes if isinstance(site.item, Node) else site.item
    return review.remembered(basis, _has_digits, review.parsed, site.item, site.start)


def _has_digits(parsed: Parsed, item: Node | Value, start: int) -> bool:
    data = parsed.layout(item, start).data
    return bool(data and _NOT_ZERO.match(parsed.text[slice(*data.shifted(start))][:80]))


def _loss(review: Review, event: Vanished) -> str:
    was = f"is {number_text(event.value)}, which " if event.value else ""
    return f"{was}is 0 in {review.syntax.spell_dtype(event.dtype)}"


def _of_norm(review: Review, scope: Scope, site: Site, node: Node, event: Vanished, centred: bool) -> Finding:
    safe = max(_SUGGESTED_EPSILON, dtypes.FLOATS[event.dtype].smallest_normal)
    row = "a row of equal numbers" if centred else "a row of zeros"
    attributes = Attributes.of(**{**node.attributes.values, "epsilon": safe})
    title = f"Raise it to {number_text(safe)}{CHANGES}"
    # A rewrite is a standard op with one result.
    can_rewrite = not (node.lowering or scope.function or node.operation.domain or any(node.outputs[1:]))
    fix = Fix(title, "unsafe", site, Rewrite(node.op, node.inputs, attributes, event.dtype), scope.opsets)
    return review.finding(
        RULE.name,
        "warning",
        scope,
        site,
        review.span(site, "call"),
        f"the epsilon of `{node.spelling}` {_loss(review, event)}, so {row} gives 0 / 0",
        hint=f"use an epsilon such as {number_text(safe)}",
        group="a norm without an epsilon",
        fixes=(fix,) if can_rewrite else (),
    )


def _raised(guard: Read, safe: float) -> tuple[Fix, ...]:
    """Rewrites the literal behind a guard, or else gives the guard a floor where it is used."""
    scope, name, title = guard.scope, guard.name, f"Raise it to {number_text(safe)}"
    seen = {name}
    while (node := scope.producer(name)) and entry_of(node).keeps_values and node.inputs[0] not in seen:
        seen.add(name := node.inputs[0])
    source = scope.definition(name)
    if source and (fixes := rewritten(*source, title, lambda values: np.maximum(values, safe))):
        return fixes
    known = scope.fact(guard.name)
    repair = ClampOperand(Operand(guard.name, known.dtype, known.shape), safe, None)
    return (Fix(f"{title}{CHANGES}", "unsafe", guard.site, repair, scope.opsets),)


def _of_guard(
    review: Review, scope: Scope, site: Site, name: str, event: Vanished, guard: Read, protected: Read
) -> Finding:
    narrow, wide = map(review.syntax.spell_dtype, (event.dtype, dtypes.FLOAT))
    safe = dtypes.FLOATS[event.dtype].smallest_normal
    is_constant = scope.fact(name).is_constant
    was = f" is {number_text(event.value)}, and" if event.value else ""
    message = f"a guard is 0 in {narrow}, so `{protected.node.spelling}` can meet 0: "
    message += f"{'the floor of ' * (not is_constant)}{shown(scope, name)}{was}"
    message += f" is meant to protect `{protected.node.value}`"
    hint = f"use at least {number_text(safe)}" + f", or keep this part in {wide}" * (narrow != wide)
    lost = Waypoint(site, site.item.value, f"{'is' if is_constant else 'can be'} 0 in {narrow}")
    guarding = Waypoint(guard.site, guard.node.value, f"`{guard.node.spelling}` guards nothing")
    meeting = Waypoint(protected.site, protected.node.value, f"`{protected.node.spelling}` can meet 0")
    causes, carriers = (
        ([], [guarding, meeting]) if is_constant else ([guarding._replace(note="sets the floor")], [meeting])
    )
    return review.finding(
        RULE.name,
        "warning",
        scope,
        site,
        review.span(site, "value"),
        message,
        hint=or_halve(hint, event.dtype),
        group=f"a guard that is 0 in {narrow}",
        path=build_path(partial(review.span, part="name"), causes, lost, carriers, None),
        fixes=(*(keep_wide(scope, name) if event.value else ()), *_raised(guard, safe)),
    )


RULE = Rule("vanishing-epsilon", "warning", __doc__, check)
