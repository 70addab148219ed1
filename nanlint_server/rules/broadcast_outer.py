"""Two operands of different rank are both stretched along the same size.

`[N,1]` against `[N]` gives `[N,N]`: every pair instead of every row. A loss computed so still runs, and
is wrong.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    loss (float[N,1] predicted, float[N] wanted) => (float y)
    {
      error = Sub(predicted, wanted)  # <- [N,N]
      y = ReduceSumSquare <keepdims = 0> (error)
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    loss (float[N,1] predicted, float[N] wanted) => (float y)
    <int64[1] column = {1}>
    {
      flat = Squeeze(predicted, column)
      error = Sub(flat, wanted)
      y = ReduceSumSquare <keepdims = 0> (error)
    }

The fix squeezes the column. If every pair is meant, a second fix says so with `Expand`.

Comparing positions from a `Range` this way is how masks are built, and is left to `broadcast-needs-expand`.
The rule is the same for every target.
"""

from collections.abc import Iterator

from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.repairs import SqueezeOperand
from nanlint_server.rules.findings import CHANGES, Finding, Fix
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stretches import expansion, operands_of, outer_size, result_shape
from nanlint_server.targets.broadcasts import read_by_modulo


def check(review: Review) -> Iterator[Finding]:
    for scope, index, judgement in review.broadcasts:
        if judgement.outer is None or (size := outer_size(scope, index, judgement)) is None:
            continue
        site = scope.site(index)
        operands, result = operands_of(scope, index), result_shape(scope, index)
        flat, column = sorted(operands, key=lambda operand: len(operand.shape or ()))
        ones = [axis for axis, length in enumerate(column.shape or ()) if length == 1]
        axes = tuple(ones[-(len(column.shape or ()) - len(flat.shape or ())) :])
        name = shown(scope, column.name)
        fixes = [
            Fix(
                f"Squeeze {name}{CHANGES}",
                "unsafe",
                site,
                SqueezeOperand(column, axes),
                scope.opsets,
            )
        ]
        stretched = [
            slot for slot, operand in enumerate(operands) if read_by_modulo(operand.shape, result) == "wrong"
        ]
        fixes.append(
            Fix(
                "Keep every pair, with `Expand`",
                "guess",
                site,
                expansion(review, scope, index, operands, stretched),
                scope.opsets,
            )
        )
        sides = " against ".join(
            f"{shown(scope, operand.name)} {shape_text(operand.shape)}" for operand in operands
        )
        yield review.finding(
            RULE.name, "warning", scope, site, review.span(site, "call"),
            f"this broadcast gives every pair along {size}, not one result for each: "
            f"{sides} gives {shape_text(result)}",
            hint=f"squeeze {name} or unsqueeze {shown(scope, flat.name)}, so that the ranks agree",
            fixes=tuple(fixes), group=" against ".join(shape_text(operand.shape) for operand in operands),
        )  # fmt: skip


RULE = Rule("broadcast-outer", "warning", __doc__, check)
