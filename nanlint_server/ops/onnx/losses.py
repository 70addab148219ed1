"""Losses that pick each row's element by its label."""

from nanlint_server.facts.classes import NAN
from nanlint_server.facts.taints import Taint
from nanlint_server.ops.common.flows import Flow, may_pass, per_taint
from nanlint_server.ops.entry import Role
from nanlint_server.ops.registry import define


def _cross_entropy_flow(flow: Flow) -> Taint | None:
    counts = flow.operand == 0 and flow.op.get("ignore_index") is None
    return flow.somewhere() if counts and flow.taint.proven == NAN else flow.undecided()


_LOSS = define(roles={1: Role.INDEX}, table_rows=lambda op, operands, slot: int(operands[0].shape[1]))

define(
    "SoftmaxCrossEntropyLoss",
    like=_LOSS,
    flow=per_taint(_cross_entropy_flow),
    examples=["SoftmaxCrossEntropyLoss([3,4], int64[3])"],
)
define(
    "NegativeLogLikelihoodLoss",
    like=_LOSS,
    flow=may_pass,
    examples=["NegativeLogLikelihoodLoss([3,4], int64[3])"],
)
