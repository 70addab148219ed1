"""Computes ops whose operands are constant, within a budget."""

import math
from collections.abc import Sequence

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.facts import ABSENT, Fact
from nanlint_server.ops.families import CASTS, ELEMENTWISE, RANDOM, adds_zeros, moved_operands
from nanlint_server.ops.kernels import KernelError, evaluate, has_own_kernel
from nanlint_server.ops.step import Skipped
from nanlint_server.ops.use import Use

# ONNX's reference implementations loop in Python.
_REFERENCE_ELEMENTS = 1024
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_PASS_OVER_NAN = ("ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool")
_NEVER = RANDOM | {"Dropout", "ImageDecoder", "RegexFullMatch"}


def _single(operand: Fact) -> Array | None:
    if operand.value is not None and operand.value.size == 1:
        return operand.value.reshape(())
    return operand.fill


def _elements(shape: Shape | None) -> float:
    sizes = dims.static(shape)
    return math.inf if sizes is None else math.prod(size or 1 for size in sizes)


def _filled(use: Use) -> list[Array] | None:
    """The results of an op that makes one repeated element from others, whatever the shapes are."""
    if use.op in ELEMENTWISE:
        operands = use.operands[:1] if use.op in CASTS else use.operands
        singles = [_single(operand) for operand in operands]
        if all(
            single is not None or operand is ABSENT for single, operand in zip(singles, operands, strict=True)
        ):
            return _run(use, singles)
    elif (data := moved_operands(use.node)) and not adds_zeros(use.node):
        first = _single(use[0])
        if first is not None and all(
            (s := _single(use[i])) is not None and s.tobytes() == first.tobytes() for i in data
        ):
            return [first] * len(use.dtypes)
    return None


def _run(use: Use, inputs: list[Array | None]) -> list[Array] | None:
    if use.op == "CastLike":
        inputs = [inputs[0], np.zeros((), dtypes.to_numpy(use.dtypes[0]))]
    try:
        return evaluate(use.node, use.setting.opsets, inputs)
    except KernelError:
        return None


def _is_defined(use: Use) -> bool:
    """False where backends differ on the result."""
    if use.op in _PASS_OVER_NAN:
        return not use[0].bounds.nan
    if use.op == "Clip" and use.version >= 11:
        ends = zip((use[1], use[2]), use[0].bounds[:2], (-math.inf, math.inf), strict=True)
        return not any(bound is ABSENT and end == inf for bound, end, inf in ends)
    if use.op == "AveragePool":
        return not (use.get("ceil_mode") and use.get("count_include_pad"))
    target, (low, high, nan) = use.dtypes[0], use[0].bounds
    if use.op not in CASTS or use[0].dtype not in dtypes.FLOATS or target not in dtypes.INTEGERS:
        return True
    least, most = dtypes.INTEGERS[target]
    return target == dtypes.BOOL or (not nan and least - 1 < low and high < most + 1)


def _work(use: Use, shapes: Sequence[Shape | None]) -> float:
    sizes = [_elements(operand.shape) for operand in use.operands if operand is not ABSENT]
    result = _elements(shapes[0])
    if use.op == "Einsum":
        return math.prod(sizes)
    if use.op == "MatMul":
        return result * _elements((use[0].shape or ())[-1:])
    if use.op.endswith("Pool"):
        return result * math.prod(use.get("kernel_shape", ())) * 64
    return max(result, sizes[0]) * sizes[1] if use.op in _PRODUCTS else 0


def fold(use: Use, shapes: Sequence[Shape | None]) -> list[Array] | None:
    """Each result's elements, or its one repeated element. None where they are not known."""
    if use.operands and not use.operands[0].is_constant:
        return None
    if use.op in _NEVER or not all(use.dtypes) or not _is_defined(use):
        return None
    if (filled := _filled(use)) is not None:
        return filled
    operands = use.operands[:1] if use.op in CASTS else use.operands
    if not all(operand.is_constant or operand is ABSENT for operand in operands):
        return None
    own = has_own_kernel(use.op)
    sizes = [_elements(operand.shape) for operand in operands if operand is not ABSENT]
    if use.op not in ("NonZero", "Compress"):
        sizes += [_elements(shape) for shape, name in zip(shapes, use.node.outputs, strict=True) if name]
    largest = max(sizes, default=0)
    if largest == math.inf:
        return None
    if not own:
        # The reference implementations also loop as often as an attribute says.
        counts = (value for value in use.node.attributes.values.values() if isinstance(value, int))
        largest = max(largest, max(counts, default=0))
    small = largest <= limits.SMALL_ELEMENTS
    within = largest <= (limits.FOLD_ELEMENTS if own else _REFERENCE_ELEMENTS) and (
        small or use.setting.may_fold
    )
    if not within or _work(use, shapes) > limits.FOLD_WORK:
        use.events.append(Skipped("fold"))
        return None
    use.cost = 0 if small else int(largest)
    results = _run(use, [_full(operand) for operand in operands])
    if results is None or not all(map(_agrees, results, shapes, use.dtypes)):
        return None
    return results


def _full(operand: Fact) -> Array | None:
    if operand.fill is None:
        return operand.value
    return np.broadcast_to(operand.fill, dims.static(operand.shape) or ())


def _agrees(result: object, shape: Shape | None, dtype: int) -> bool:
    if result is None:
        return True
    if not isinstance(result, np.ndarray) or dtypes.from_numpy(result.dtype) != dtype:
        return False
    return dims.static(shape) in (None, result.shape)
