"""A simple backend will misread a broadcast operand.

Small backends run an elementwise op as `out[i] = a[i % len(a)] op b[i % len(b)]`. That is right when
an operand has the result's shape, has one element, or equals the result's last axes. Any other operand
needs an `Expand` first. `[N,C,H,W] + [1,C,1,1]` is the classic case.

A named size is never assumed to be 1, so `[batch,1]` is no scalar. An operand that differs only by
leading 1s, such as `[1,8]` against `[4,8]`, is read correctly and gets a hint. Shapes that cannot be
decided are silent, and the report counts them.

The fix inserts the `Expand`, which changes no result. onnxruntime broadcasts correctly; if it is your
only backend, put `ignore = ["broadcast-needs-expand"]` in `nanlint.toml`. An editor's quick fix does that.
"""

from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.dims import Dim, Shape, shape_text
from nanlint_server.ir.graph import Site
from nanlint_server.ops.broadcasts import stretched_axes
from nanlint_server.ops.events import Stretch
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.misread_operands import misread_operands
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stretches import expansion, is_fixed, operands_of, outer_size, result_shape

# The most operands that a message names.
_LISTED = 4


def check(review: Review) -> Iterator[Finding]:
    yield from misread_operands(review, RULE.name)
    for scope, site, index, stretch in review.events(Stretch):
        if (
            scope.taken
            and stretch.worst in ("wrong", "leading-ones")
            and outer_size(scope, index, stretch) is None
        ):
            basis = site.item, scope.steps[index], is_fixed(scope)
            yield review.recalled(basis, site) or review.keep(
                basis, _finding(review, scope, site, index, stretch)
            )


def _finding(review: Review, scope: Scope, site: Site, index: int, stretch: Stretch) -> Finding:
    operands, result, wrong = operands_of(scope, index), result_shape(scope, index), stretch.worst == "wrong"
    stretched = [o for o, verdict in zip(operands, stretch.verdicts, strict=True) if verdict == stretch.worst]
    listed, rest = (
        stretched[:_LISTED],
        f", like {len(stretched) - _LISTED:,} more" * (len(stretched) > _LISTED),
    )
    names, shapes = [shown(scope, o.name) for o in listed], [o.shape or () for o in listed]
    parts = (
        f"{n} {shape_text(s)} is stretched along {_along(s, result)}"
        for n, s in zip(names, shapes, strict=True)
    )
    message = f"{' and '.join(parts)} to {shape_text(result)}{rest}"
    if wrong:
        message = f"a modulo kernel misreads this broadcast: {message}{_condition(shapes[0], result)}"
        hint = "insert an `Expand`, so that the operand has the result's shape"
    else:
        message = f"a broadcast of leading 1s, which a modulo kernel reads correctly: {message}"
        hint = "a backend that wants equal shapes needs an `Expand`"
    title = f"Expand {'these operands' if rest else ' and '.join(names)}"
    repair = expansion(scope, index, stretched)
    return review.finding(
        RULE.name,
        "warning" if wrong else "hint",
        scope,
        site,
        review.operand_span(site, operands.index(stretched[0])),
        message,
        hint=hint,
        fixes=(Fix(title, "safe" if wrong else "guess", site, repair, scope.opsets),),
        group=f"{' and '.join(map(shape_text, shapes))} against {shape_text(result)}",
    )


def _own_axes(shape: Shape, result: Shape) -> list[int]:
    """The stretched axes that the operand has, counted in the result."""
    return [axis for axis in stretched_axes(shape, result) if axis >= len(result) - len(shape)]


def _along(shape: Shape, result: Shape) -> str:
    axes = _own_axes(shape, result)
    return f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"


def _condition(shape: Shape, result: Shape) -> str:
    """A misread takes a size above 1 in the operand, and a stretch to a size above 1 after it."""
    offset, axes = len(result) - len(shape), _own_axes(shape, result)
    varying = {axis: size for axis, size in enumerate(shape, offset) if size != 1 and axis < axes[-1]}
    sides: list[list[Dim]] = [list(varying.values()), [result[axis] for axis in axes if axis > min(varying)]]
    named = (
        dict.fromkeys(map(str, side)) for side in sides if not any(isinstance(size, int) for size in side)
    )
    terms = dict.fromkeys(" or ".join(names) + " > 1" for names in named)
    return f" (wrong when {' and '.join(terms)})" if terms else ""


RULE = Rule("broadcast-needs-expand", "warning", __doc__, check)
