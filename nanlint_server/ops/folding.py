"""Computes ops whose operands are constant, within a budget."""

import math
from collections.abc import Sequence

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import holds_only_numbers
from nanlint_server.ops.common.moves import adds_zeros, moved_operands
from nanlint_server.ops.events import Skipped
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.op_context import OpContext

# ONNX's reference implementations loop in Python.
_REFERENCE_ELEMENTS = 1024


def _single(operand: Fact) -> Array | None:
    if operand.value is not None and operand.value.size == 1:
        return operand.value.reshape(())
    return operand.fill


def element_count(shape: Shape | None) -> float:
    sizes = dims.static(shape)
    return math.inf if sizes is None else math.prod(size or 1 for size in sizes)


def _filled(op: OpContext) -> list[Array] | None:
    """The results of an op that makes one repeated element from others, whatever the shapes are."""
    if op.entry.elementwise:
        singles = [_single(operand) for operand in op.value_operands]
        pairs = zip(singles, op.value_operands, strict=True)
        if all(single is not None or operand is ABSENT for single, operand in pairs):
            return _run(op, singles)
    elif (data := moved_operands(op)) and not adds_zeros(op):
        first = _single(op[0])
        if first is not None and all(
            (s := _single(op[i])) is not None and s.tobytes() == first.tobytes() for i in data
        ):
            return [first] * len(op.dtypes)
    return None


def _run(op: OpContext, inputs: list[Array | None]) -> list[Array] | None:
    if len(inputs) < len(op.operands):
        inputs = [*inputs, np.zeros((), dtypes.to_numpy(op.dtypes[0]))]
    try:
        return op.run(inputs)
    except KernelError:
        return None


def _may_fold(op: OpContext) -> bool:
    entry = op.entry
    if entry.random or entry.random_in_training or (op.operation.domain and not entry.kernel):
        return False
    if not all(op.dtypes) or (op.sums_in_half and not entry.kernel):
        return False
    if entry.foldable:
        return entry.foldable(op)
    # What ONNX's reference makes of a NaN or Inf is an accident of NumPy, unless it only moves them.
    return bool(entry.kernel or entry.move) or holds_only_numbers(op)


def fold(op: OpContext, shapes: Sequence[Shape | None]) -> list[Array] | None:
    """Each result's elements, or its one repeated element. None where they are not known."""
    if op.operands and not op.operands[0].is_constant:
        return None
    if not _may_fold(op):
        return None
    if (filled := _filled(op)) is not None:
        return filled
    operands = op.value_operands
    if not all(operand.is_constant or operand is ABSENT for operand in operands):
        return None
    own = op.entry.kernel is not None
    sizes = [element_count(operand.shape) for operand in operands if operand is not ABSENT]
    if not (own and op.entry.sized_by_data):
        sizes += [element_count(shape) for shape, named in zip(shapes, op.results, strict=True) if named]
    largest = max(sizes, default=0)
    if largest == math.inf:
        return None
    if not own:
        # The reference implementations also loop as often as an attribute says.
        counts = (value for value in op.attributes.values.values() if isinstance(value, int))
        largest = max(largest, max(counts, default=0))
    small = largest <= limits.SMALL_ELEMENTS
    within = largest <= (limits.FOLD_ELEMENTS if own else _REFERENCE_ELEMENTS) and (
        small or op.environment.may_fold
    )
    if not within or (op.entry.work and op.entry.work(op, element_count(shapes[0])) > limits.FOLD_WORK):
        op.events.append(Skipped("fold"))
        return None
    op.cost = 0 if small else int(largest)
    results = _run(op, [_full(operand) for operand in operands])
    if results is None or not all(map(_agrees, results, shapes, op.dtypes)):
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
