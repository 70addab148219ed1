"""A broadcast has more axes than the target takes.

Most mobile backends stop at rank 4 or 5. Past that they refuse the op, or hand it to the CPU. The rule
fires only for a target that has a `max-rank`, such as `ncnn`, `tflite-gpu` or `qnn`.

The fix merges neighbouring axes with `Reshape`, runs the op at the lower rank, and reshapes its result
back. It changes no result, and works with dynamic sizes: under `qnn`, `[B,Q,8,4,4,2] / [4,1,2]` becomes
`[B,Q*8,4,4,2] / [4,1,2]`. Where the operands take turns to repeat, so that no two axes can merge, one axis
is first written out by an `Expand` of rank 3.

Only broadcasts are judged. The report counts all the values above the rank, since the backend may refuse
those too.
"""

from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.graph import Site
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stretches import LISTED, operands_of, result_shape
from nanlint_server.targets.merging import merge_for
from nanlint_server.targets.ranks import RankLimits, lowest_rank
from nanlint_server.targets.target import Target


def check(review: Review) -> Iterator[Finding]:
    limits = RankLimits()
    for scope, site, index, judgement in review.broadcasts:
        if judgement.above_rank_of:
            result = scope.graph.nodes[index].outputs[0]
            if targets := limits.exceeded(scope, result, judgement.above_rank_of):
                yield _finding(review, scope, site, index, targets)


def _finding(review: Review, scope: Scope, site: Site, index: int, targets: list[Target]) -> Finding:
    operands, result, most = operands_of(scope, index), result_shape(scope, index), lowest_rank(targets)
    limits = ", and ".join(
        f"`{each.name}` takes up to {each.max_rank}{' besides a batch axis' * each.batch_axis}"
        for each in targets
    )
    sides = " against ".join(
        f"{shown(scope, each.name)} {shape_text(each.shape)}" for each in operands[:LISTED]
    )
    hint = f"merge neighbouring axes with `Reshape`, so that the op runs at rank {most}"
    if any(each.batch_axis and each.max_rank == len(result) - 1 for each in targets):
        hint += "; no convolution, pool or norm marks its first axis as a batch"
    repair = merge_for(review.analysis, scope, index, most)
    return review.finding(
        RULE.name,
        "warning",
        scope,
        site,
        review.span(site, "call"),
        f"this broadcast has rank {len(result)}, but {limits}: {sides} gives {shape_text(result)}",
        hint=hint,
        fixes=(Fix(f"Merge axes, to run it at rank {most}", "safe", site, repair, scope.opsets),)
        if repair
        else (),
        group=" against ".join(shape_text(each.shape) for each in operands[:LISTED]),
    )


RULE = Rule("broadcast-rank", "warning", __doc__, check)
