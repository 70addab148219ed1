"""Elementwise arithmetic, comparison and logic."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, KernelError, NotCovered, kernel, reserve_joint, widen

_UNARY: dict[str, Callable[[Array], Any]] = {
    "Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint,
    "Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Exp": np.exp, "Expm1": np.expm1, "Log": np.log,
    "Log1p": np.log1p, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos,
    "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh,
    "Acosh": np.arccosh, "Atanh": np.arctanh, "Not": np.logical_not, "BitwiseNot": np.invert,
}  # fmt: skip
_BINARY: dict[str, np.ufunc] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "And": np.logical_and, "Or": np.logical_or,
    "Xor": np.logical_xor, "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}  # fmt: skip
_COMPARISONS: dict[str, np.ufunc] = {
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}  # fmt: skip


def _aligned(call: Call, a: Array, b: Array) -> Array:
    """The second operand. Before opset 7 an attribute could say which axis it starts at."""
    if call.version < 7 and call.get("broadcast") and call.get("axis") is not None:
        b = b.reshape(b.shape + (1,) * (a.ndim - call.get("axis") % a.ndim - b.ndim))
    reserve_joint(a, b)
    return b


def _spread(*operands: Array) -> list[Array]:
    """Operands at their joint shape, for NumPy loops whose bits depend on which operand is broadcast."""
    shape = reserve_joint(*operands)
    return [np.asarray(np.broadcast_to(x, shape), order="C") for x in operands]


@kernel(*_UNARY, wide=True)
def unary(call: Call, x: Array) -> Any:
    return _UNARY[call.node.op](x)


@kernel(*_BINARY, wide=True)
def binary(call: Call, a: Array, b: Array) -> Any:
    return _BINARY[call.node.op](a, _aligned(call, a, b))


@kernel(*_COMPARISONS)
def comparison(call: Call, a: Array, b: Array) -> Any:
    return _COMPARISONS[call.node.op](widen(a), widen(_aligned(call, a, b)))


def _refuse_zero(a: Array, divisor: Array) -> None:
    if a.size and not divisor.all():
        raise KernelError("an integer is divided by zero")


@kernel("Div", wide=True)
def div(call: Call, a: Array, b: Array) -> Any:
    b = _aligned(call, a, b)
    if a.dtype.kind not in "iu":
        return np.divide(a, b)
    _refuse_zero(a, b)
    return (a - np.fmod(a, b)) // b


@kernel("Mod", wide=True)
def mod(call: Call, a: Array, b: Array) -> Any:
    reserve_joint(a, b)
    if a.dtype.kind in "iu":
        _refuse_zero(a, b)
    return np.fmod(a, b) if call.get("fmod") else np.mod(a, b)


@kernel("Pow", wide=True)
def power(call: Call, base: Array, exponent: Array) -> Any:
    exponent = _aligned(call, base, exponent)
    shape = reserve_joint(exponent, base)
    if base.dtype.kind in "iu" and exponent.dtype.kind in "iu":
        return _integer_power(base, exponent)
    if (exponent == 2).all():
        return np.broadcast_to(base * base, shape)
    wide = base.astype(np.float64)
    if (exponent == 3).all():
        return np.broadcast_to(wide * wide * wide, shape)
    wide, exponent = _spread(wide, exponent.astype(np.float64))
    # NumPy takes a square root for a lone exponent of 0.5, which is wrong at -0 and -Inf.
    return np.power(np.where((exponent == 0.5) & ((wide == 0) | np.isinf(wide)), abs(wide), wide), exponent)


def _integer_power(base: Array, exponent: Array) -> Array:
    if ((base == 0) & (exponent < 0)).any():
        raise KernelError("the integer 0 is raised to a negative power")
    whole = np.power(base.astype(np.int64), abs(exponent.astype(np.int64)))
    return np.where((exponent < 0) & (abs(base) != 1), 0, whole)


@kernel("BitShift")
def bit_shift(call: Call, a: Array, b: Array) -> Any:
    reserve_joint(a, b)
    return np.left_shift(a, b) if call.need("direction") == "LEFT" else np.right_shift(a, b)


@kernel("Max", "Min", wide=True)
def extreme(call: Call, *operands: Array) -> Any:
    return reduce(np.maximum if call.node.op == "Max" else np.minimum, _spread(*operands))


@kernel("Sum", "Mean", wide=True)
def total(call: Call, *operands: Array) -> Any:
    reserve_joint(*operands)
    result = reduce(np.add, operands)
    return result / len(operands) if call.node.op == "Mean" else result


@kernel("Clip", wide=True)
def clip(call: Call, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    if call.version < 11:
        largest = dtypes.FLOATS[dtypes.FLOAT].largest
        low, high = np.array(call.get("min", -largest), x.dtype), np.array(call.get("max", largest), x.dtype)
    # A NaN bound compares false and so clips nothing, as in ONNX's definition and in onnxruntime.
    if low is not None:
        x = np.where(x < low.reshape(()), low.reshape(()), x)
    if high is not None:
        x = np.where(x > high.reshape(()), high.reshape(()), x)
    return x


@kernel("Where")
def where(call: Call, condition: Array, a: Array, b: Array) -> Any:
    reserve_joint(condition, a, b)
    return np.where(condition, a, b)


@kernel("IsNaN")
def is_nan(call: Call, x: Array) -> Any:
    return np.isnan(x)


@kernel("IsInf")
def is_inf(call: Call, x: Array) -> Any:
    x = x.astype(np.float32) if x.itemsize < 4 else x
    above = (x == math.inf) & bool(call.get("detect_positive", 1))
    return above | (x == -math.inf) & bool(call.get("detect_negative", 1))


@kernel("Cast", "CastLike")
def cast(call: Call, x: Array, like: Array | None = None) -> Any:
    target = call.need("to") if like is None else dtypes.from_numpy(like.dtype)
    if isinstance(target, str):
        target = dtypes.BY_NAME[target.lower()]
    source = dtypes.from_numpy(x.dtype)
    if source == target:
        return x
    if dtypes.STRING in (source, target) or max(source, target) > dtypes.BFLOAT16:
        raise NotCovered
    if source in dtypes.FLOATS and target in dtypes.INTEGERS and target != dtypes.BOOL:
        x = widen(x)
    return x.astype(dtypes.to_numpy(target))
