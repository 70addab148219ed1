"""Losses that pick each row's element by its label."""

import math

from nanlint_server.facts.classes import NAN
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims, dtypes
from nanlint_server.ops.common.checks import check_shape, known_elements, outside
from nanlint_server.ops.common.flows import Flow, may_pass, per_taint
from nanlint_server.ops.entry import Role, Summing
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _shape(op: OpContext) -> list[PartialShape]:
    scores, weights, labels = op.ranked(0, 2), op.ranked(2, 1, 1), known_elements(op, 1)
    rows = scores and (scores[0], *scores[2:])
    if rows:
        check_shape(op, 1, "the scores without their axis of classes", rows)
    if labels is not None and (ignored := op.get("ignore_index")) is not None:
        labels = labels[labels != ignored]
    for slot, classes in ((0, scores and scores[1:]), (2, weights)):
        count = dims.high(classes[0]) if classes else math.inf
        if (label := outside(labels, -count, count - 1)) is not None:
            raise op.mismatch(f"the label {label} is outside the classes of {op.shaped(slot)}", 1)
    return [rows if op.get("reduction") == "none" else (), scores]


def _cross_entropy_flow(flow: Flow) -> Taint | None:
    counts = flow.operand == 0 and flow.op.get("ignore_index") is None
    return flow.somewhere() if counts and flow.taint.proven == NAN else flow.undecided()


_LOSS = define(
    unchecked_choices={"reduction": ("none", "sum", "mean")},
    shape=_shape,
    summing=Summing(by_definition=True),
    roles={1: Role.INDEX},
    table_rows=lambda op, operands, slot: int(operands[0].shape[1]),
)

define(
    "SoftmaxCrossEntropyLoss",
    like=_LOSS,
    flow=per_taint(_cross_entropy_flow),
    # ONNX defines it by the loss below, which got the type later.
    lacks_half=lambda op, dtype: dtype == dtypes.BFLOAT16 and op.version < 22,
    # Before, it took the logarithm of a softmax, which is -Inf for scores that are far apart.
    onnx_mended_in=lambda op: "1.24",
    examples=[
        "SoftmaxCrossEntropyLoss([3,4], int64[3])",
        'y, logs = SoftmaxCrossEntropyLoss<reduction = "none">(x, int64[2,4], [3])',
    ],
)
define(
    "NegativeLogLikelihoodLoss",
    like=_LOSS,
    flow=may_pass,
    examples=["NegativeLogLikelihoodLoss([3,4], int64[3])"],
)
