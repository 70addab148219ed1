"""Float products with a transpose, a factor or an activation folded in."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, magnitude, multiply, point, widened
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.facts.fact import Fact, fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import shared_attributes
from nanlint_server.ops.common.bounds import count_range, slack, sum_of_products
from nanlint_server.ops.common.flows import Flow, absorbed, per_taint
from nanlint_server.ops.common.fused_activations import activation
from nanlint_server.ops.common.gradients import Backward, nudged_gradient
from nanlint_server.ops.common.product_envelopes import matrix_product_envelope
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.enveloping import through_part
from nanlint_server.ops.folding import element_count
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.microsoft.parts import Part, part_on
from nanlint_server.ops.onnx.products import (
    GEMM,
    MATMUL,
    gemm_kernel,
    matmul_kernel,
    product_flow,
    product_gradient,
    weighted_terms,
)
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp
from nanlint_server.ops.schemas import MICROSOFT


def _moves_batches(op: ResolvedOp) -> bool:
    return bool(op.get("transBatchA") or op.get("transBatchB"))


def _order(op: ResolvedOp, slot: int, rank: int) -> list[int]:
    """An operand's axes, in the order that a plain product takes them. A vector is never turned."""
    axes = list(range(rank))
    if rank > 2 and op.get("transBatch" + "AB"[slot]):
        axes = [*axes[1:-1], 0, axes[-1]]
    return axes[:-2] + axes[-2:][::-1] if op.get("trans" + "AB"[slot]) else axes


def _turned(op: OpContext, slot: int) -> Fact:
    shape = op[slot].shape
    return fact(op[slot].dtype, shape and tuple(shape[axis] for axis in _order(op, slot, len(shape))))


def _shape(op: OpContext) -> PartialShape:
    if _moves_batches(op):
        a, b = op.ranked(0, 3), op.ranked(1, 3)
        if a and b:
            op.ranked(1, len(a), len(a))
    return Part(op, "MatMul", [_turned(op, 0), _turned(op, 1)]).shape()


def _kernel(call: KernelCall, *operands: Array) -> Any:
    turned = (np.transpose(x, _order(call, slot, x.ndim)) for slot, x in enumerate(operands))
    return matmul_kernel(call, *turned) * call.get("alpha")


def _bounds(op: OpContext) -> Bounds:
    shape = op[1].shape
    summed = tuple(_order(op, 1, len(shape))[-2:][:1]) if shape else None
    count = count_range([shape[summed[0]]] if shape and summed else None)
    return widened(multiply(sum_of_products(op, *count, summed), point(op.get("alpha"))), slack(op))


def _envelope(step: ProofStep) -> Envelope | None:
    return None if _moves_batches(step.op) else matrix_product_envelope(step)


def _flow(flow: Flow) -> Taint | None:
    if not _moves_batches(flow.op):
        return product_flow(flow)
    return absorbed(flow) if flow.op.get("alpha") else flow.maybe_somewhere()


def _gradient(back: Backward) -> Any:
    is_plain = not _moves_batches(back.call) and all(x.ndim > 1 for x in back.operands)
    return product_gradient(back) if is_plain else nudged_gradient(back)


_FUSED_MATMUL = define(
    "FusedMatMul",
    bilinear=True,
    like=MATMUL,
    domain=MICROSOFT,
    shape=_shape,
    kernel=_kernel,
    work=lambda op, results: results * element_count((_turned(op, 0).shape or ())[-1:]),
    bounds=_bounds,
    envelope=_envelope,
    flow=per_taint(_flow),
    acts_on=GEMM.acts_on,
    gradient=_gradient,
    examples=[
        "FusedMatMul<alpha = 0.25>(x, [4,2])",
        "FusedMatMul<transA = 1, transB = 1, alpha = -2.0>(x, [2,5,3])",
        "FusedMatMul<transA = 1, transB = 1>([3], [4,3])",
        "FusedMatMul<transB = 1>(x, [4])",
        "FusedMatMul<transBatchA = 1>(x, [3,4,5])",
        "FusedMatMul<transBatchA = 1, transA = 1, transBatchB = 1>(x, [2,3,5])",
    ],
)
# Its earlier name.
define(
    "TransposeMatMul",
    like=_FUSED_MATMUL,
    envelope=_envelope,
    examples=["TransposeMatMul<transB = 1, alpha = 0.5>(x, [2,4])"],
)

# The parameters that each activation needs. onnxruntime gives them no defaults.
_GEMM_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Celu", "Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


def _gemm_shape(op: OpContext) -> PartialShape:
    name = op.get("activation")
    if name is None:
        raise op.bad_attribute("", f"`{op.spelling}` needs the attribute `activation`, such as `Relu`")
    for parameter in _GEMM_ACTIVATIONS[name]:
        if op.get(f"activation_{parameter}") is None:
            raise op.bad_attribute("activation", f"`{name}` needs the attribute `activation_{parameter}`")
    return part_on(op, "Gemm", 0, 1, 2).shape()


def _parameters(op: ResolvedOp) -> dict[str, float]:
    return {name: op.get(f"activation_{name}") for name in _GEMM_ACTIVATIONS[op.get("activation")]}


def _activation(op: OpContext, product: Fact) -> Part:
    return Part(op, op.get("activation"), [product], shared_attributes(**_parameters(op)))


def _gemm_kernel(call: KernelCall, *operands: Array) -> Any:
    return activation(call.get("activation"), _parameters(call))(gemm_kernel(call, *operands))


def _gemm_bounds(op: OpContext) -> Bounds:
    return _activation(op, fact(op.dtypes[0], bounds=part_on(op, "Gemm", 0, 1, 2).bounds())).bounds()


def _gemm_envelope(step: ProofStep) -> Envelope | None:
    op, product = step.op, matrix_product_envelope(step)
    return product and through_part(step, _activation(op, fact(op.dtypes[0], step.shapes[0])), product)


def _gemm_flow(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint]:
    return _activation(op, part_on(op, "Gemm", 0, 1, 2).result(shape)).taints(shape)


define(
    "FusedGemm",
    domain=MICROSOFT,
    choices={"activation": sorted(_GEMM_ACTIVATIONS)},
    shape=_gemm_shape,
    summing=Summing(
        weighted_terms, lambda op: magnitude(part_on(op, "Gemm", 0, 1, 2).bounds()), kernel=_gemm_kernel
    ),
    bounds=_gemm_bounds,
    envelope=_gemm_envelope,
    flow=_gemm_flow,
    acts_on=GEMM.acts_on,
    roles=GEMM.roles,
    hazards=GEMM.hazards,
    fan_in=GEMM.fan_in,
    examples=[
        'FusedGemm<activation = "Relu", transA = 1, transB = 1, alpha = 2.0, beta = 0.5>([3,2], [4,3], [4])',
        'FusedGemm<activation = "Tanh">([2,3], [3,4])',
        *(
            f'FusedGemm<activation = "{name}", activation_alpha = 0.5, activation_beta = 0.25, '
            "activation_gamma = 2.0>([2,3], [3,4], [4])"
            for name in _GEMM_ACTIVATIONS
        ),
    ],
)
