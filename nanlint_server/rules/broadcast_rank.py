"""A broadcast has more axes than the target takes.

Most mobile backends stop at rank 4 or 5. Past that they refuse the op, or hand it to the CPU. The rule
fires only for a target that has a `max-rank`, such as `ncnn`, `tflite-gpu` or `qnn`.

Faulty:

    # nanlint: target tflite-gpu
    <ir_version: 10, opset_import: ["" : 21]>
    boxes (float[1,3,20,20,2] offsets, float[2] stride) => (float[1,3,20,20,2] y)
    {
      y = Mul(offsets, stride)  # <- rank 5, and the target takes 4
    }

Mended:

    # nanlint: target tflite-gpu
    <ir_version: 10, opset_import: ["" : 21]>
    boxes (float[1,3,20,20,2] offsets, float[2] stride) => (float[1,3,20,20,2] y)
    <int64[4] merged = {1, 3, 400, 2}, int64[5] whole = {1, 3, 20, 20, 2}>
    {
      flat = Reshape(offsets, merged)
      scaled = Mul(flat, stride)
      y = Reshape(scaled, whole)
    }

The fix merges neighbouring axes with `Reshape`, runs the op at the lower rank, and reshapes its result
back. It changes no result, and works with dynamic sizes: under `qnn`, `[B,Q,8,4,4,2] / [4,1,2]` becomes
`[B,Q*8,4,4,2] / [4,1,2]`. Where the operands take turns to repeat, so that no two axes can merge, one axis
is first written out by an `Expand` of rank 3.

On `ncnn` a batch axis does not count, and a constant has none. One that varies along the batch is reported
too, with no fix.

Only broadcasts are judged. The report counts all the values above the rank, since the backend may refuse
those too.
"""

from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.formats.merged_axes import can_merge, needs_elements
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.graph import Site
from nanlint_server.ops.schemas import opset_of
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stretches import LISTED, is_kept, operands_of, result_shape
from nanlint_server.targets.merging import merge_for
from nanlint_server.targets.ranks import RankGoal, RankLimits
from nanlint_server.targets.target import Target


def check(review: Review) -> Iterator[Finding]:
    if not any(target.max_rank or target.batch_axis for target in review.targets):
        return
    limits = RankLimits(review.targets)
    for scope, index, judgement in review.broadcasts:
        site, node = scope.site(index), scope.graph.nodes[index]
        if judgement.above_rank_of and (targets := limits.exceeded(scope, node.outputs[0])):
            yield _too_high(review, scope, site, index, targets, limits.goal(scope, node.outputs[0]))
        elif stored := [slot for slot in judgement.along_batch if _is_stored(scope, node.inputs[slot])]:
            data = (name for name in (*node.inputs, *node.outputs) if not _is_stored(scope, name))
            if any(len(scope.fact(name).shape or ()) > 1 and limits.is_batched(scope, name) for name in data):
                yield _along_batch(review, scope, site, index, stored[0])


def _is_stored(scope: Scope, name: str) -> bool:
    return scope.fact(name).is_constant or name in scope.graph.initializers


def _too_high(
    review: Review, scope: Scope, site: Site, index: int, targets: list[Target], goal: RankGoal
) -> Finding:
    operands, result = operands_of(scope, index)[:LISTED], result_shape(scope, index)
    limits = ", and ".join(
        f"`{each.name}` takes up to {each.max_rank}{' besides a batch axis' * each.batch_axis}"
        for each in targets
    )
    sides = " against ".join(f"{shown(scope, each.name)} {shape_text(each.shape)}" for each in operands)
    hint = f"merge neighbouring axes with `Reshape`, so that the op runs at rank {goal.most}"
    if any(each.batch_axis and each.max_rank == len(result) - 1 for each in targets):
        hint += "; no convolution, pool or norm marks its first axis as a batch"
    repair, opset = merge_for(review.analysis, scope, index, goal), opset_of(scope.opsets)
    fixes = []
    if repair is None:
        hint += "; there is no fix, since no merge is known to hold for every call and size"
    elif not can_merge(repair, opset):
        hint += f"; a fix would need a later opset than {opset}"
    else:
        title = f"Merge axes, to run it at rank {goal.most}" + " (no size may be 0)" * needs_elements(
            repair, opset
        )
        fixes.append(
            Fix(title, "safe", site, repair._replace(kept=is_kept(review, scope, index)), scope.opsets)
        )
    message = f"this broadcast has rank {len(result)}, but {limits}: {sides} gives {shape_text(result)}"
    group = " against ".join(shape_text(each.shape) for each in operands)
    span = review.span(site, "call")
    return review.finding(
        RULE.name, "warning", scope, site, span, message, hint=hint, fixes=tuple(fixes), group=group
    )


def _along_batch(review: Review, scope: Scope, site: Site, index: int, slot: int) -> Finding:
    operand = operands_of(scope, index)[slot]
    names = " and ".join(f"`{each.name}`" for each in review.targets if each.batch_axis)
    message = (
        f"a constant has no batch axis on {names}, but {shown(scope, operand.name)} "
        f"{shape_text(operand.shape)} varies along that of {shape_text(result_shape(scope, index))}"
    )
    hint = "export with a batch of 1, or make this operand an input"
    span, group = review.operand_span(site, slot), shape_text(operand.shape)
    return review.finding(RULE.name, "warning", scope, site, span, message, hint=hint, group=group)


RULE = Rule("broadcast-rank", "warning", __doc__, check)
