"""What kernels share: their registry, their errors and their view of a node."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nanlint_server import limits
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node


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


class Call(NamedTuple):
    node: Node
    version: int

    def get(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.values.get(name, default)

    def need(self, name: str) -> Any:
        return self.node.attributes.values[name]

    def ints(self, name: str, operand: Array | None) -> list[int] | None:
        """A list that is an attribute in old opsets and an operand in new ones."""
        found = self.get(name) if operand is None else operand.reshape(-1).tolist()
        return None if found is None else [int(item) for item in found]


def version_in(opsets: Mapping[str, int]) -> int:
    """The standard opset, or a number past the latest where a file names none."""
    return opsets.get("") or opsets.get("ai.onnx") or 1_000


Kernel = TypeVar("Kernel", bound=Callable[..., Any])
KERNELS: dict[str, tuple[Callable[..., Any], bool]] = {}


def kernel(*ops: str, wide: bool = False) -> Callable[[Kernel], Kernel]:
    """Registers `function(call, *operands)`, which returns one result or a tuple of them.

    A wide kernel gets half operands as float32, and its first result is rounded to its first operand's type.
    """

    def register(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(ops, (function, wide)))
        return function

    return register


def is_half(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.itemsize == 2 and value.dtype.kind in "fV"


def widen(value: Any) -> Any:
    return value.astype(np.float32) if is_half(value) else value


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


def joint_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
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
    return reserve(joint_shape(*(x.shape for x in operands)), operands[-1].itemsize)


def part_of(x: Array, *index: Any) -> Array:
    """`x[index]`. NumPy's types do not cover an index whose length is not fixed."""
    part: Array = x[index]
    return part


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise KernelError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank
