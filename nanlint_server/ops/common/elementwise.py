"""The patterns of ops that work on one element at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.class_tables import by_classes
from nanlint_server.ops.common.gradients import elementwise_gradient
from nanlint_server.ops.common.mask_rows import elementwise_rows
from nanlint_server.ops.common.shapes import broadcast_shape, same_shape
from nanlint_server.ops.entry import Entry
from nanlint_server.ops.kernels import KernelCall, reserve_joint
from nanlint_server.ops.registry import define

UNARY = define(
    elementwise=True,
    wide=True,
    shape=same_shape,
    flow=by_classes(),
    mask_rows=elementwise_rows,
    gradient=elementwise_gradient,
)
BROADCASTING = define(like=UNARY, broadcast="numpy", shape=broadcast_shape)


def unary_kernel(function: Callable[[Array], Any]) -> Callable[..., Any]:
    return lambda call, x: function(x)


def binary_kernel(function: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    return lambda call, a, b: function(a, second_aligned(call, a, b))


def second_aligned(call: KernelCall, a: Array, b: Array) -> Array:
    """The second operand. Before opset 7 an attribute could say which axis it starts at."""
    if call.version < 7 and call.get("broadcast") and call.get("axis") is not None:
        b = b.reshape(b.shape + (1,) * (a.ndim - call.get("axis") % a.ndim - b.ndim))
    reserve_joint(a, b)
    return b


def at_joint_shape(*operands: Array) -> list[Array]:
    """Operands at their joint shape, for NumPy loops whose bits depend on which operand is broadcast."""
    shape = reserve_joint(*operands)
    return [np.asarray(np.broadcast_to(x, shape), order="C") for x in operands]


def define_legacy(*entries: Entry) -> None:
    """Adds ops as they were before opset 7, when their operands did not line up from the last axis."""
    for entry in entries:
        define(
            entry.name,
            like=entry,
            since=1,
            until=6,
            broadcast="legacy",
            shape=same_shape,
            sizes=None,
            float_sizes=False,
            zeros=None,
            booleans=None,
            mask_rows=None,
            gradient=None,
            examples=entry.examples[:1],
        )
