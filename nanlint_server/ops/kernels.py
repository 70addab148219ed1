"""Computes one op on arrays, and what the entries' kernels share. Folding and the NumPy engines run them."""

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node, Operation
from nanlint_server.ir.halves import as_float32
from nanlint_server.ir.mapped import aligned
from nanlint_server.ops.adders import WIDE_ADDER, Adder
from nanlint_server.ops.resolved import Opsets, ResolvedOp

# What NumPy raises for operands that do not fit an op. Anything else is a bug in nanlint, and is let out.
BAD_OPERANDS = (ValueError, IndexError, OverflowError, ZeroDivisionError)


class KernelError(Exception):
    """An op cannot be computed on these operands. The message is a clause that says why."""

    @classmethod
    def of(cls, error: BaseException) -> "KernelError":
        if isinstance(error, KeyError):
            return cls(f"{error} is missing or not valid")
        return cls(str(error).strip().partition("\n")[0][:300] or type(error).__name__)


class TooLarge(KernelError):
    """A result would be past the memory limit."""


class NoKernel(KernelError):
    """Nothing implements the op."""


class NotCovered(Exception):
    """Raised by a kernel to leave a rare form of its op to ONNX's reference implementation."""


class KernelCall(ResolvedOp):
    """A kernel's view of its node. `label` seeds a random op that has no seed."""

    def __init__(
        self, operation: Operation, opsets: Opsets, label: str = "", adder: Adder = WIDE_ADDER
    ) -> None:
        super().__init__(operation, opsets)
        self.label = label
        self.adder = adder

    def ints(self, name: str, operand: Array | None) -> list[int] | None:
        """A list that is an attribute in old opsets and an operand in new ones."""
        found = self.get(name) if operand is None else operand.reshape(-1).tolist()
        return None if found is None else [int(item) for item in found]


def evaluate(node: Node, opsets: Opsets, operands: Sequence[Any], adder: Adder = WIDE_ADDER) -> list[Any]:
    """The results of an op without subgraphs, one for each output slot. A sequence is a list."""
    return run_kernel(KernelCall(node.operation, opsets, node.value, adder), operands)


def run_kernel(call: KernelCall, operands: Sequence[Any]) -> list[Any]:
    try:
        with np.errstate(all="ignore"):
            results = _dispatch(call, operands)
    except MemoryError:
        raise TooLarge("there is not enough memory for its result") from None
    except BAD_OPERANDS as error:
        raise KernelError.of(error) from error
    count = len(call.results)
    if any(call.results[len(results) :]):
        raise KernelError(f"it gives {len(results)} results, not {count}")
    results += [None] * (count - len(results))
    return [_contiguous(result) for result in results[:count]]


def _dispatch(call: KernelCall, operands: Sequence[Any]) -> list[Any]:
    kernel, wide = call.entry.kernel, call.entry.wide
    if call.adder is not WIDE_ADDER and call.entry.summing and call.entry.summing.kernel:
        kernel, wide = call.entry.summing.kernel, True
    if kernel:
        try:
            results = kernel(call, *(map(_for_sums, operands) if wide else operands))
        except NotCovered:
            pass
        else:
            first, *rest = results if isinstance(results, tuple) else (results,)
            if wide and (dtypes.is_half(operands[0]) or first.dtype != operands[0].dtype):
                first = first.astype(operands[0].dtype)
            return [first, *rest]
    from nanlint_server.ops.reference import by_reference

    return by_reference(call, operands)


def _for_sums(operand: Any) -> Any:
    # NumPy sums unaligned elements in another order, so a weight's place in its file would change a result.
    return aligned(widen(operand))


def _contiguous(result: Any) -> Any:
    # NumPy sums in memory order, so equal values in two layouts could reduce to different bits.
    if result is None or isinstance(result, list | dict):
        return result
    return np.asarray(result, order="C")


def widen(value: Any) -> Any:
    return as_float32(value) if dtypes.is_half(value) else value


def reserve(shape: Iterable[int], itemsize: int) -> tuple[int, ...]:
    """The shape, once a tensor of it is known to be within the limit."""
    sizes = tuple(int(size) for size in shape)
    if any(size < 0 for size in sizes):
        raise KernelError(f"the shape {shape_text(sizes)} has a negative size")
    needed = math.prod(sizes) * itemsize
    if needed > limits.TENSOR_BYTES:
        raise TooLarge(
            f"a tensor of shape {shape_text(sizes)} needs {needed / 2**30:,.1f} GiB, "
            f"past the memory limit of {limits.TENSOR_BYTES / 2**30:g} GiB for one tensor"
        )
    return sizes


def broadcast_sizes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that these broadcast to. Unlike NumPy's, it takes any size and rank."""
    joint = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(joint) - len(shape)):
            if size != 1 and joint[axis] not in (1, size):
                raise KernelError(f"the shapes {' and '.join(map(shape_text, shapes))} do not broadcast")
            if size != 1:
                joint[axis] = size
    return tuple(joint)


def reserve_joint(*operands: Array) -> tuple[int, ...]:
    return reserve(broadcast_sizes(*(x.shape for x in operands)), operands[-1].itemsize)


def part_of(x: Array, *index: Any) -> Array:
    """`x[index]`. NumPy's types do not cover an index whose length is not fixed."""
    part: Array = x[index]
    return part


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise KernelError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def seed_of(label: str, stated: float | None = None) -> int:
    """A random op's seed. Without one its name stands in, so that all runs and engines agree."""
    return zlib.crc32(str(label if stated is None else stated).encode(errors="replace")) % 2**24
