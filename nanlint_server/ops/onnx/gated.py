"""Gated units: an activation of one operand, times the other."""

import math

from nanlint_server.facts.bounds import Bounds, fitted, hull, multiply, widened
from nanlint_server.facts.envelopes import Envelope, rounded_intervals
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.elementwise import UNARY
from nanlint_server.ops.common.elementwise_envelopes import gated_intervals
from nanlint_server.ops.entry import ActsOn, Role
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.onnx.activations import GELU_FORMS, gated_bounds, gelu, sigmoid
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define


def _shape(op: OpContext) -> PartialShape:
    gate = op[0].shape
    if gate is None:
        return op[1].shape
    check_shape(op, 1, "the shape of the gate", gate)
    return gate


def _bounds(op: OpContext) -> Bounds | None:
    gate = gated_bounds(op)
    # A backend may round the gate before it multiplies.
    return gate and widened(multiply(hull([gate, fitted(gate, op.rounding)]), op[1].bounds), slack(op))


def _envelope(step: ProofStep) -> Envelope | None:
    if not 1 <= step.op.get("alpha", 1) < math.inf:
        return None
    gate = rounded_intervals(gated_intervals(step, step.operands[0].intervals), step.op.rounding)
    return Envelope(gate.times(step.operands[1].intervals))


_GATED = define(
    like=UNARY, shape=_shape, bounds=_bounds, mask_rows=None, roles={1: Role.FACTOR}, hazards=[Overflow()]
)

define(
    "SwiGLU",
    like=_GATED,
    kernel=lambda call, gate, x: gate * sigmoid(gate * call.get("alpha")) * x,
    envelope=_envelope,
    acts_on={"alpha": ActsOn(0)},
    examples=["SwiGLU(x, x)", "SwiGLU<alpha = 0.5>([3], [3])"],
)
define(
    "GeGLU",
    like=_GATED,
    choices=GELU_FORMS,
    envelope=_envelope,
    kernel=lambda call, gate, x: gelu(gate, call.get("approximate") == "tanh") * x,
    examples=["GeGLU(x, x)", 'GeGLU<approximate = "tanh">([3], [3])'],
)
