"""Matrix products. A sum of products never turns a NaN or Inf back into a number."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, hull, multiply, point
from nanlint_server.facts.cells import spread
from nanlint_server.facts.shapes import PartialShape, joint_shape, stretches_to
from nanlint_server.facts.taints import Taint
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, differ, shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.adders import WIDE_ADDER
from nanlint_server.ops.common.bounds import (
    biased,
    count_range,
    most_of,
    sum_of_products,
    sure_overflow,
    zero_if_absent,
)
from nanlint_server.ops.common.einsum_envelopes import einsum_envelope
from nanlint_server.ops.common.einsums import contracted, letter_sizes, lettered
from nanlint_server.ops.common.flows import Flow, absorbed, per_taint
from nanlint_server.ops.common.gradients import Backward, summed_to
from nanlint_server.ops.common.product_envelopes import matrix_product_envelope
from nanlint_server.ops.entry import ActsOn, Role, Summing
from nanlint_server.ops.folding import element_count
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, KernelError, broadcast_sizes, reserve
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.resolved import ResolvedOp

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"((?>{_TERM})(?:,(?>{_TERM}))*)(?:->({_TERM}))?")


def _check_inner(op: OpContext, left: Dim, right: Dim, second: int = 1) -> None:
    if differ(left, right):
        message = f"{op.shaped(0)} and {op.shaped(second)} cannot be multiplied"
        raise op.mismatch(f"{message}: the inner sizes are {left} and {right}", second)


def matmul_shape(op: OpContext, second: int = 1) -> PartialShape:
    a, b = op.ranked(0, 1), op.ranked(second, 1)
    if a is None or b is None:
        return None
    _check_inner(op, a[-1], b[-min(len(b), 2)], second)
    batch = joint_shape([a[:-2], b[:-2]])
    if batch is None:
        raise op.mismatch(
            f"the batch axes of {op.shaped(0)} and {op.shaped(second)} do not broadcast", second
        )
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def matmul_kernel(call: KernelCall, a: Array, b: Array) -> Any:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise KernelError(f"the shapes {shape_text(a.shape)} and {shape_text(b.shape)} do not multiply")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    shape = reserve(broadcast_sizes(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns, a.itemsize)
    if np.may_share_memory(a, b):
        # NumPy has another routine for a matrix times itself, which may round differently.
        b = b.copy()
    if a.ndim > 2 and b.ndim == 2 and a.size:
        # One large product reads the weight once, not once for each batch entry.
        a = a.reshape(-1, a.shape[-1])
    return call.adder.product(a, b).reshape(shape)


def matmul_bounds(op: OpContext) -> Bounds:
    shape = op[1].shape
    axis = -min(len(shape), 2) if shape else 0
    count = count_range([shape[axis]] if shape else None)
    overflow = sure_overflow(op, multiply(op[0].bounds, op[1].bounds), count[0]) if op.sums_in_half else None
    return overflow or sum_of_products(op, *count, (axis,) if shape else None)


def product_flow(flow: Flow) -> Taint | None:
    op, operand = flow.op, flow.operand
    if op.get("beta" if operand == 2 else "alpha") == 0:
        return flow.maybe_somewhere()
    if operand == 2:
        return flow.in_place()
    if any(len(op[index].shape or ()) < 2 for index in (0, 1)):
        return absorbed(flow)
    cells = flow.full_cells.swapaxes(-1, -2) if op.get("trans" + "AB"[operand]) else flow.full_cells
    # An element on the left spoils its row, and one on the right its column.
    return flow.placed(spread(cells, (-1 - operand,), flow.mixed_kinds))


def product_gradient(back: Backward) -> Any:
    call, operands, slot, slope = back[:4]
    if slot == 2:
        return slope * call.get("beta", 1.0)
    turned = call.get("transA"), call.get("transB")
    a, b = (x.mT if turn else x for x, turn in zip(operands, turned, strict=False))
    if b.ndim == 1:
        b, slope = b[:, None], slope[..., None]
    if a.ndim == 1:
        a, slope = a[None], slope[..., None, :]
    part = summed_to(a.mT @ slope, b.shape) if slot else summed_to(slope @ b.mT, a.shape)
    return (part.mT if turned[slot] else part).reshape(operands[slot].shape) * call.get("alpha", 1.0)


def product_fan_in(op: ResolvedOp, slot: int, shape: tuple[int, ...], transposed: bool) -> int:
    if slot > 1 or len(shape) < 2:
        return math.prod(shape) if slot < 2 else 0
    turned = transposed + op.get("transB" if slot else "transA", 0)
    return shape[-2] if (slot + turned) % 2 else shape[-1]


def weighted_terms(op: OpContext) -> float:
    """The most terms in a sum, for an op whose second operand has a `fan_in`."""
    shape, fan_in = op[1].shape, op.entry.fan_in
    if shape is None or fan_in is None:
        return math.inf
    return fan_in(op, 1, tuple(int(most_of(size)) for size in shape), False)


def pairwise_work(op: OpContext, results: float) -> float:
    """A loose limit, for a product of the first two operands."""
    return max(results, element_count(op[0].shape)) * element_count(op[1].shape)


MATMUL = define(
    "MatMul",
    shape=matmul_shape,
    kernel=matmul_kernel,
    wide=True,
    summing=Summing(weighted_terms),
    work=lambda op, results: results * element_count((op[0].shape or ())[-1:]),
    bounds=matmul_bounds,
    envelope=matrix_product_envelope,
    bilinear=True,
    flow=per_taint(product_flow),
    roles={1: Role.WEIGHT},
    hazards=[Overflow()],
    gradient=product_gradient,
    fan_in=product_fan_in,
    examples=["MatMul(x, [4,2])", "MatMul([3,2], [2,2,4])", "MatMul(x, [4])", "MatMul([3], x)"],
)


def _gemm_shape(op: OpContext) -> PartialShape:
    if op.version >= 29 and any(len(fact.shape or ()) != 2 for fact in op.operands[:2]):
        return None
    a, b, bias = op.ranked(0, 2, 2), op.ranked(1, 2, 2), op[2].shape
    a, b = (a[::-1] if a and op.get("transA") else a), (b[::-1] if b and op.get("transB") else b)
    if a and b:
        _check_inner(op, a[1], b[0])
    shape = (a[0] if a else None, b[1] if b else None)
    if bias is not None and not stretches_to(bias, shape):
        raise op.mismatch(f"{op.shaped(2)} does not broadcast to the product {dims.shape_text(shape)}", 2)
    return shape


def gemm_kernel(call: KernelCall, a: Array, b: Array, c: Array | None = None) -> Any:
    if (a.ndim != 2 and call.version < 29) or b.ndim != 2:
        raise KernelError(f"it needs two matrices, not {shape_text(a.shape)} and {shape_text(b.shape)}")
    result = matmul_kernel(
        call, a.mT if call.get("transA") and a.ndim > 1 else a, b.T if call.get("transB") else b
    )
    alpha, beta = call.get("alpha"), call.get("beta")
    if alpha != 1:
        result = result * alpha
    if c is None or beta == 0:
        return result
    return result + np.broadcast_to(c if beta == 1 else c * beta, result.shape)


def _gemm_bounds(op: OpContext) -> Bounds | None:
    shape, axis = op[1].shape, 1 if op.get("transB") else 0
    if op.rounding not in dtypes.FLOATS or not shape or len(shape) != 2:
        return None
    product = multiply(sum_of_products(op, *count_range([shape[axis]]), (axis,)), point(op.get("alpha")))
    bias = multiply(zero_if_absent(op, 2), point(op.get("beta")))
    # With a `beta` of 0, some backends do not read the bias.
    return biased(
        op, product, bias if op.get("beta") else hull([bias, point(0)]), count_range([shape[axis]])[1]
    )


GEMM = define(
    "Gemm",
    like=MATMUL,
    shape=_gemm_shape,
    kernel=gemm_kernel,
    work=pairwise_work,
    bounds=_gemm_bounds,
    envelope=matrix_product_envelope,
    bilinear=True,
    acts_on={"alpha": ActsOn(0, inf_too=True), "beta": ActsOn(2, inf_too=True)},
    examples=[
        "Gemm([2,3], [3,4], [4])",
        "Gemm<transA = 1, transB = 1, alpha = 2.0, beta = 0.5>([3,2], [4,3], [2,4])",
        "Gemm([2,3], [3,4])",
        "Gemm<beta = 0.0>([2,3], [3,4], [4])",
    ],
)


def _einsum_shape(op: OpContext) -> PartialShape:
    found = _EQUATION.fullmatch(op.get("equation").replace(" ", ""))
    if not found:
        raise op.bad_attribute("equation", "this is not an equation such as `bij,bjk->bik`")
    terms = found[1].split(",")
    if len(terms) != len(op.operands):
        raise op.bad_attribute("equation", f"it has {len(terms)} terms for {len(op.operands)} operands")
    sizes: dict[str, Dim] = {}
    batches: list[Shape] = [()]
    for index, term in enumerate(terms):
        head, dots, tail = term.partition("...")
        shape = op.ranked(index, len(head + tail), None if dots else len(head))
        if shape is None:
            return None
        batches.append(shape[len(head) : len(shape) - len(tail)])
        for letter, size in zip(
            head + tail, shape[: len(head)] + shape[len(shape) - len(tail) :], strict=True
        ):
            joint = dims.broadcast(sizes.get(letter, 1), size)
            if joint is None:
                raise op.mismatch(f"`{letter}` is both {sizes[letter]} and {size}", index)
            sizes[letter] = joint
    once = sorted(letter for letter, count in Counter(found[1]).items() if count == 1 and letter in sizes)
    head, dots, tail = ("..." + "".join(once) if found[2] is None else found[2]).partition("...")
    if not set(head + tail) <= sizes.keys():
        raise op.bad_attribute("equation", "the result names a letter that no operand has")
    batch = joint_shape(batches) if dots else ()
    return None if batch is None else (*map(sizes.get, head), *batch, *map(sizes.get, tail))


def _einsum(call: KernelCall, *operands: Array) -> Any:
    equation = call.get("equation").replace(" ", "")
    terms, result = lettered(equation, [x.ndim for x in operands])
    sizes = letter_sizes(terms, operands)
    reserve([sizes.get(letter, 1) for letter in result], operands[0].itemsize)
    if call.adder is not WIDE_ADDER:
        return contracted(call.adder, equation, operands)
    return np.einsum(equation, *operands, optimize=len(operands) > 1)


def _einsum_terms(op: OpContext) -> float:
    shapes = [known.shape for known in op.operands if known.shape is not None]
    if len(shapes) < len(op.operands):
        return math.inf
    terms, result = lettered(op.get("equation"), list(map(len, shapes)))
    sizes: dict[str, float] = {}
    for term, shape in zip(terms, shapes, strict=True):
        sizes |= {at: max(most_of(size), sizes.get(at, 0)) for at, size in zip(term, shape, strict=True)}
    return math.prod(size for letter, size in sizes.items() if letter not in result)


def _einsum_flow(flow: Flow) -> Taint | None:
    letters = flow.op.get("equation").partition("->")[0].split(",")[flow.operand]
    letters = letters.replace(".", "").replace(" ", "")
    reads_diagonal = len(set(letters)) < len(letters)
    return flow.undecided() if reads_diagonal else absorbed(flow)


define(
    "Einsum",
    shape=_einsum_shape,
    kernel=_einsum,
    envelope=einsum_envelope,
    wide=True,
    summing=Summing(_einsum_terms),
    work=lambda op, results: math.prod(element_count(operand.shape) for operand in op.operands),
    flow=per_taint(_einsum_flow),
    hazards=[Overflow()],
    fan_in=lambda op, slot, shape, transposed: max(shape[-2:], default=1),
    examples=[
        'Einsum<equation = "bij,jk->bik">(x, [4,2])',
        'Einsum<equation = "...ii->...i">([2,3,3])',
        'Einsum<equation = "b i j, j k -> b i k">(x, [4,2])',
    ],
)
define("Det", hazards=[Overflow()], examples=["Det([2,3,3])"])
