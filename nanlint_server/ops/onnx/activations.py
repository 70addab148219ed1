"""Activations. Each kernel has a form that overflows only where its true result does."""

import math
from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import Bounds, add, has_inf, hull, multiply, point, widened, within
from nanlint_server.facts.shapes import PartialShape, joint_shape, stretches_to
from nanlint_server.ir import dims
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import slack
from nanlint_server.ops.common.class_tables import by_classes, combined, table_of
from nanlint_server.ops.common.elementwise import BROADCASTING, UNARY, define_legacy, unary_kernel
from nanlint_server.ops.common.elementwise_envelopes import (
    gated_envelope,
    rectified_envelope,
    sloped_envelope,
)
from nanlint_server.ops.common.monotone import ABOUT_ONE, EXP, Monotone
from nanlint_server.ops.common.shapes import broadcast_shape
from nanlint_server.ops.common.sizes import elementwise_sizes
from nanlint_server.ops.entry import ActsOn
from nanlint_server.ops.hazards import Overflow
from nanlint_server.ops.kernels import KernelCall, reserve_joint
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

# With knots this close, a straight line between them is within float32 rounding of erf, which is 1 from 4 on.
_ERF_KNOTS_PER_UNIT = 4096
_ERF_END = 4
# So many elements and their temporaries stay in the cache.
_ERF_PIECE = 2**15


@cache
def _erf_table() -> tuple[Array, Array]:
    knots = np.array([math.erf(i / _ERF_KNOTS_PER_UNIT) for i in range(_ERF_END * _ERF_KNOTS_PER_UNIT + 2)])
    return knots[:-1].astype(np.float32), np.diff(knots).astype(np.float32)


def erf(x: Array) -> Any:
    if x.dtype != np.float32:
        return np.fromiter(map(math.erf, x.reshape(-1).tolist()), np.float64, x.size).reshape(x.shape)
    values, slopes = _erf_table()
    flat, found = x.reshape(-1), np.empty(x.size, np.float32)
    for start in range(0, x.size, _ERF_PIECE):
        part = slice(start, start + _ERF_PIECE)
        position = abs(flat[part]).clip(0, _ERF_END) * _ERF_KNOTS_PER_UNIT
        whole = np.floor(position)
        knot = whole.astype(np.int32).astype(np.intp)  # quicker than in one step
        size = values.take(knot, mode="clip") + (position - whole) * slopes.take(knot, mode="clip")
        np.copysign(size, flat[part], out=found[part])
    return found.reshape(x.shape)


def sigmoid(x: Array) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def gelu(x: Array, by_tanh: bool = False) -> Any:
    if by_tanh:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def gated(op: OpContext, x: Bounds) -> Bounds:
    """x times a gate between 0 and 1, which dips no lower than -0.375."""
    found = widened(Bounds(max(min(x.low, 0), -0.375), max(x.high, 0), x.nan or x.low == -inf), slack(op))
    # The gate's own error is multiplied by x.
    return found._replace(low=found.low - min(-min(x.low, 0), 16) * 1e-6)


def gated_bounds(op: OpContext) -> Bounds | None:
    return gated(op, op[0].bounds) if op.get("alpha", 1) >= 1 else None


def _two_sided(op: OpContext, below: Bounds, slope: Bounds) -> Bounds:
    """x itself above 0, and `below` times `slope` elsewhere."""
    x = op[0].bounds
    above = within(x, 0, inf)
    return hull([above, multiply(below, slope)] if x.low <= 0 else [above])


def _leaky_bounds(op: OpContext) -> Bounds:
    return widened(_two_sided(op, within(op[0].bounds, -inf, 0), point(op.get("alpha"))), slack(op))


def _prelu_bounds(op: OpContext) -> Bounds:
    x = op[0].bounds
    found = _two_sided(op, within(x, -inf, 0), op[1].bounds)
    return widened(found._replace(nan=found.nan or has_inf(x)), slack(op))


def _elu_bounds(op: OpContext) -> Bounds:
    found = _two_sided(op, Bounds(-1, 0, op[0].bounds.nan), point(op.get("alpha")))
    return widened(multiply(found, point(op.get("gamma", 1))), slack(op))


def _hard_sigmoid_bounds(op: OpContext) -> Bounds:
    line = add(multiply(op[0].bounds, point(op.get("alpha"))), point(op.get("beta")))
    return within(widened(line, slack(op), slack(op) * abs(op.get("beta")) + 1e-6), 0, 1)


def _prelu_shape(op: OpContext) -> PartialShape:
    data, slope = op[0].shape, op[1].shape
    if data is not None and slope is not None:
        return joint_shape([data, slope]) if stretches_to(slope, data) else broadcast_shape(op)
    return data


def _prelu(call: KernelCall, x: Array, slope: Array) -> Any:
    if call.version < 7 and slope.ndim == 1 and x.ndim > 2:
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    reserve_joint(slope, x)
    return np.where(x < 0, x * slope, x)


@cache
def _prelu_classes() -> Array:
    """ONNX leaves a 0 as it is, and onnxruntime multiplies it by the slope."""
    with np.errstate(invalid="ignore"):
        defined = table_of(lambda x, slope: np.where(x < 0, x * slope, x), 2)
        return np.asarray(defined | table_of(lambda x, slope: np.where(x > 0, x, x * slope), 2))


def _selu(call: KernelCall, x: Array) -> Any:
    alpha, gamma = call.get("alpha"), call.get("gamma")
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


def _celu(call: KernelCall, x: Array) -> Any:
    alpha = call.get("alpha")
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


def _shrink(call: KernelCall, x: Array) -> Any:
    bound, bias = call.get("lambd"), call.get("bias")
    return np.where(x < -bound, x + bias, np.where(x > bound, x - bias, 0))


def _activation(
    name: str, kernel: Callable[[KernelCall, Array], Any], *attributes: str, **parts: Any
) -> None:
    """`attributes` are those of further examples."""
    examples = [f"{name}(x)", *(f"{name}<{each}>(x)" for each in attributes)]
    define(name, like=UNARY, kernel=kernel, examples=examples, **parts)


SIGMOID, RELU = "Sigmoid", "Relu"  # stable forms write them too
_activation("Erf", unary_kernel(erf), bounds=Monotone(math.erf, image=(-1, 1), error=1e-6))
_activation(
    SIGMOID,
    unary_kernel(sigmoid),
    bounds=Monotone(lambda x: 1 / (1 + EXP.function(-x)), image=(0, ABOUT_ONE), error=1e-6),
)
_activation(
    "Softplus",
    unary_kernel(softplus),
    bounds=Monotone(lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))), image=(0, inf), error=1e-6),
)
_activation(
    "Softsign", lambda call, x: x / (1 + abs(x)), bounds=lambda op: Bounds(-1, 1, not op[0].bounds.finite)
)
_activation(
    "HardSigmoid",
    lambda call, x: np.clip(x * call.get("alpha") + call.get("beta"), 0, 1),
    "alpha = -0.5, beta = 0.25",
    bounds=_hard_sigmoid_bounds,
    acts_on=dict.fromkeys(("alpha", "beta"), ActsOn(0)),
)

_activation(
    RELU,
    lambda call, x: np.maximum(x, 0),
    bounds=Monotone(lambda x: max(x, 0), exact=True),
    sizes=elementwise_sizes(lambda a: dims.maximum(a, 0)),
    exact=True,
)
_activation(
    "LeakyRelu",
    lambda call, x: np.where(x < 0, x * call.get("alpha"), x),
    "alpha = -2.0",
    bounds=_leaky_bounds,
    envelope=rectified_envelope,
)
_activation(
    "ThresholdedRelu",
    lambda call, x: np.where(x > call.get("alpha"), x, 0),
    "alpha = -0.25",
    bounds=lambda op: hull([op[0].bounds, point(0)]),
)
_activation("Shrink", _shrink, "bias = 0.5, lambd = 0.75")
_activation(
    "Elu",
    lambda call, x: np.where(x < 0, call.get("alpha") * np.expm1(x), x),
    "alpha = 2.0",
    bounds=_elu_bounds,
    envelope=rectified_envelope,
)
_activation(
    "Selu",
    _selu,
    "alpha = 2.0, gamma = 3.0",
    bounds=_elu_bounds,
    envelope=rectified_envelope,
    hazards=[Overflow()],
    acts_on={"gamma": ActsOn(0, inf_too=True)},
)
_activation(
    "Celu", _celu, "alpha = 2.0", bounds=lambda op: _elu_bounds(op) if 0 < op.get("alpha") < inf else None
)
_PRELU = define(
    "PRelu",
    like=BROADCASTING,
    since=7,
    shape=_prelu_shape,
    kernel=_prelu,
    foldable=lambda op: op[1].bounds.finite,
    flow=by_classes(lambda op, parts: combined(_prelu_classes(), *parts)),
    bounds=_prelu_bounds,
    envelope=sloped_envelope,
    hazards=[Overflow()],
    examples=["PRelu(x, x)", "PRelu(x, [4])"],
)
define_legacy(_PRELU)

GELU_FORMS = {"approximate": ("none", "tanh")}

_activation(
    "HardSwish",
    lambda call, x: x * np.clip(x * (1 / 6) + 0.5, 0, 1),
    bounds=gated_bounds,
    envelope=gated_envelope,
)
_activation(
    "Swish",
    lambda call, x: x * sigmoid(x * call.get("alpha")),
    "alpha = 0.5",
    bounds=gated_bounds,
    envelope=gated_envelope,
    acts_on={"alpha": ActsOn(0)},
)
_activation("Mish", lambda call, x: x * np.tanh(softplus(x)), bounds=gated_bounds, envelope=gated_envelope)
_activation(
    "Gelu",
    lambda call, x: gelu(x, call.get("approximate") == "tanh"),
    'approximate = "tanh"',
    choices=GELU_FORMS,
    bounds=gated_bounds,
    envelope=gated_envelope,
)
