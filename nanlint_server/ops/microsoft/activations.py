"""The Gelu family. Those with a bias add it to each row first."""

from functools import partial
from typing import Any

from nanlint_server.facts.bounds import Bounds, add, fitted, hull
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import zero_if_absent
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.elementwise import UNARY
from nanlint_server.ops.common.elementwise_envelopes import gated_envelope
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.entry import ActsOn
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, reserve_joint
from nanlint_server.ops.onnx.activations import gated, gelu, sigmoid
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import MICROSOFT


def _biased_shape(op: OpContext) -> PartialShape:
    shape = op.ranked(0, 1)
    check_shape(op, 1, "a bias for each element of a row", (size_along(op, 0, -1),))
    return shape


def _gelu(call: KernelCall, x: Array, bias: Array | None = None, by_tanh: bool = False) -> Any:
    if bias is not None:
        reserve_joint(x, bias)
        x = x + bias
    return gelu(x, by_tanh)


def _gelu_bounds(op: OpContext) -> Bounds:
    summed = add(op[0].bounds, zero_if_absent(op, 1))
    # Some kernels round the sum to the operands' type, and some keep it wide.
    found = gated(op, hull([summed, fitted(summed, op.rounding)]))
    # onnxruntime's tanh can pass -1 in its last bit, which makes the gate of a negative number negative.
    return found._replace(high=max(found.high, 1e-5)) if summed.low < 0 else found


_GELU = define(
    "Gelu",
    like=UNARY,
    domain=MICROSOFT,
    kernel=_gelu,
    bounds=_gelu_bounds,
    envelope=gated_envelope,
    examples=["Gelu(x)"],
)
# It has no `broadcast`, since the bias is stretched inside the kernel, where no backend can misread it.
_BIAS_GELU = define(
    "BiasGelu",
    like=_GELU,
    shape=_biased_shape,
    envelope=gated_envelope,
    hazards=[Overflow()],
    examples=["BiasGelu(x, [4])"],
)
define(
    "FastGelu",
    like=_BIAS_GELU,
    kernel=partial(_gelu, by_tanh=True),
    envelope=gated_envelope,
    examples=["FastGelu(x)", "FastGelu(x, [4])"],
)
define(
    "QuickGelu",
    like=_GELU,
    kernel=lambda call, x: x * sigmoid(x * call.get("alpha")),
    # A gentler gate dips lower.
    bounds=lambda op: gated(op, op[0].bounds) if 1 <= op.get("alpha") < float("inf") else None,
    envelope=gated_envelope,
    acts_on={"alpha": ActsOn(0)},
    examples=["QuickGelu(x)", "QuickGelu<alpha = 1.0>(x)", "QuickGelu<alpha = -0.5>(x)"],
)
