"""A convolution, then the sum with a residual, then an activation."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, magnitude
from nanlint_server.facts.constants import known_fact
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.facts.fact import ABSENT, Fact, fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.graph import shared_attributes
from nanlint_server.ops.common.bounds import biased, count_range
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.filter_envelopes import filtered
from nanlint_server.ops.common.fused_activations import activation
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.enveloping import through_part
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.microsoft.parts import Part, part_on
from nanlint_server.ops.onnx.convolutions import CONV, conv_kernel
from nanlint_server.ops.onnx.products import weighted_terms
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.schemas import MICROSOFT

_RESIDUAL = 3
# What `activation_params` holds for each activation.
_ACTIVATIONS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Tanh"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _convolution(op: OpContext) -> Part:
    return part_on(op, "Conv", 0, 1, 2)


def _shape(op: OpContext) -> PartialShape:
    name = op.get("activation")
    wanted = _ACTIVATIONS.get(name, ())
    if wanted and len(op.get("activation_params", ())) != len(wanted):
        raise op.bad_attribute("activation", f"`{name}` needs `activation_params` = [{', '.join(wanted)}]")
    shape = _convolution(op).shape()
    if shape is not None:
        check_shape(op, _RESIDUAL, "a number for each element of the result", shape)
    return shape


def _parameters(op: ResolvedOp) -> dict[str, float]:
    return dict(
        zip(_ACTIVATIONS.get(op.get("activation"), ()), op.get("activation_params", ()), strict=False)
    )


def _activation(op: OpContext, summed: Fact) -> Part:
    name, numbers = op.get("activation", "Identity"), op.get("activation_params", ())
    if name == "Clip":
        ends = (known_fact(dtypes.FLOAT, (), np.array(end, np.float32)) for end in numbers)
        return Part(op, name, [summed, *ends])
    return Part(op, name, [summed], shared_attributes(**_parameters(op)))


def _kernel(call: KernelCall, *operands: Any) -> Any:
    summed, name = conv_kernel(call, *operands[:_RESIDUAL]), call.get("activation", "Identity")
    if call.has_operand(_RESIDUAL):
        summed = summed + operands[_RESIDUAL]
    return activation(name, _parameters(call))(summed)


def _summed(op: OpContext) -> Bounds:
    summed, weights = _convolution(op).bounds(), op[1].shape
    if op[_RESIDUAL] is not ABSENT:
        summed = biased(op, summed, op[_RESIDUAL].bounds, count_range(weights and weights[1:])[1] + 1)
    return summed


def _bounds(op: OpContext) -> Bounds:
    return _activation(op, fact(op.dtypes[0], bounds=_summed(op))).bounds()


def _envelope(step: ProofStep) -> Envelope | None:
    op, found = step.op, filtered(step)
    if found is None:
        return None
    sums, terms = found
    summed = sums.plus(step.operand(_RESIDUAL).intervals).computed(step, terms + 1)
    return through_part(step, _activation(op, fact(op.dtypes[0], step.shapes[0])), summed)


def _flow(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint]:
    summed = _convolution(op).result(shape)
    if op[_RESIDUAL] is not ABSENT:
        summed = Part(op, "Add", [summed, op[_RESIDUAL]]).result(shape)
    return _activation(op, summed).taints(shape)


define(
    "FusedConv",
    domain=MICROSOFT,
    choices={**CONV.choices, "activation": sorted(_ACTIVATIONS)},
    shape=_shape,
    summing=Summing(weighted_terms, lambda op: magnitude(_summed(op)), kernel=_kernel),
    bounds=_bounds,
    envelope=_envelope,
    flow=_flow,
    roles=CONV.roles,
    hazards=CONV.hazards,
    fan_in=CONV.fan_in,
    examples=[
        "FusedConv(x, [2,3,2], , [2,2,3])",
        'FusedConv<activation = "Relu", strides = [2, 2], pads = [1, 0, 1, 1]>([1,2,5,6], [2,2,3,3], [2])',
        'FusedConv<activation = "Relu", group = 2>([1,4,3], [2,2,2], [2], [1,2,2])',
        'FusedConv<activation = "Tanh">(x, [2,3,2], [2])',
        'FusedConv<activation = "Sigmoid">(x, [2,3,2], [2])',
        'FusedConv<activation = "HardSwish">(x, [2,3,2], [2])',
        'FusedConv<activation = "LeakyRelu", activation_params = [0.25]>(x, [2,3,2], [2])',
        'FusedConv<activation = "HardSigmoid", activation_params = [0.25, 0.5]>(x, [2,3,2], [2])',
        'FusedConv<activation = "Clip", activation_params = [0.0, 6.0]>(x, [2,3,2], [2], [2,2,3])',
    ],
)
