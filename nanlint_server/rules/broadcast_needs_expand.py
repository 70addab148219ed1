"""A simple backend will misread a broadcast operand.

Small backends run an elementwise op as `out[i] = a[i % len(a)] op b[i % len(b)]`. That is right when
an operand has the result's shape, has one element, or equals the result's last axes. Any other operand
needs an `Expand` first. `[N,C,H,W] + [1,C,1,1]` is the classic case.

A named size is never assumed to be 1, so `[batch,1]` is no scalar. An operand that differs only by
leading 1s, such as `[1,8]` against `[4,8]`, is read correctly and gets a hint. Shapes that cannot be
decided are silent, and the report counts them.

The fix inserts the `Expand`, which changes no result. onnxruntime broadcasts correctly; if it is your
only backend, put `ignore = ["broadcast-needs-expand"]` in `nanlint.toml`.
"""

from collections.abc import Iterator
from functools import lru_cache

from nanlint_server.ir.dims import Shape, shape_text
from nanlint_server.ops.broadcasts import stretched_axes
from nanlint_server.ops.step import Stretch
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.stretches import expansion, operands_of, outer_size, result_shape


@lru_cache(maxsize=1024)
def _how(shape: Shape, result: Shape) -> tuple[str, str]:
    """How an operand is stretched, and the condition under which a modulo kernel misreads it."""
    offset = len(result) - len(shape)
    axes = [axis for axis in stretched_axes(shape, result) if axis >= offset]
    along = f"axis {axes[0]}" if len(axes) == 1 else f"axes {', '.join(map(str, axes))}"
    varying = [size for size in shape[: axes[-1] - offset] if size != 1]
    first = next((axis for axis, size in enumerate(shape, offset) if size != 1), 0)
    sides = (varying, [result[axis] for axis in axes if axis > first])
    needs = [
        list(dict.fromkeys(map(str, side)))
        for side in sides
        if side and not any(isinstance(s, int) for s in side)
    ]
    terms = dict.fromkeys(" or ".join(names) + " > 1" for names in needs)
    return f"{shape_text(shape)} is stretched along {along}", f" (wrong when {' and '.join(terms)})" * bool(
        terms
    )


def check(review: Review) -> Iterator[Finding]:
    for scope, site, index, (verdicts,) in review.events(Stretch):
        wrong = "wrong" in verdicts
        chosen = [
            i for i, verdict in enumerate(verdicts) if verdict == ("wrong" if wrong else "leading-ones")
        ]
        if not chosen or not scope.taken or (wrong and outer_size(scope, index) is not None):
            continue
        operands, result = operands_of(scope, index), result_shape(scope, index)
        stretched = [operands[i] for i in chosen]
        names, hows = (
            [shown(scope, o.name) for o in stretched],
            [_how(o.shape or (), result) for o in stretched],
        )
        message = " and ".join(f"{name} {how}" for name, (how, _) in zip(names, hows, strict=True))
        message += f" to {shape_text(result)}"
        if wrong:
            message += f", which a modulo kernel misreads{hows[0][1]}"
            hint = "insert an `Expand`, so that the operand has the result's shape"
        else:
            message += "; a modulo kernel reads leading 1s correctly"
            hint = "a backend that wants equal shapes needs an `Expand`"
        fix = Fix(
            f"Expand {' and '.join(names)}",
            "safe" if wrong else "guess",
            site,
            expansion(scope, index, stretched),
            scope.opsets,
        )
        yield review.finding(
            "broadcast-needs-expand", "warning" if wrong else "hint", scope, site,
            review.operand_span(site, chosen[0]), message, hint=hint, fixes=(fix,),
            group=" and ".join(shape_text(o.shape) for o in stretched) + f" against {shape_text(result)}",
        )  # fmt: skip
