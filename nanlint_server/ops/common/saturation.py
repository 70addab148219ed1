"""Follows the 1 or -1 that a mask's Inf saturates to, as far as the 0 in `1 - Sigmoid(Inf)`."""

from functools import reduce

import numpy as np

from nanlint_server.facts.cells import compressed, fit_together
from nanlint_server.facts.classes import NEG_INF, POS_INF
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.op_context import OpContext


def _known_elements(known: Fact) -> Array | None:
    """NaN stands for an element that is not known."""
    if known.saturated is not None or not known.taints:
        return known.elements if known.saturated is None else known.saturated
    cells = known.taints[0].cells if len(known.taints) == 1 else None
    return (
        None if cells is None else np.select([cells == POS_INF, cells == NEG_INF], [np.inf, -np.inf], np.nan)
    )


def _exact_elements(op: OpContext) -> Array | None:
    """The first result, where it comes of a saturated function by arithmetic that all backends do alike."""
    entry, operands = op.entry, op.value_operands
    if not entry.elementwise or not entry.mask_rows or entry.broadcast == "legacy":
        return None
    starts = len(op.operands) == 1 and op[0].taints and entry.wide
    goes_on = entry.role(0) & (Role.TERM | Role.FACTOR) and any(
        each.saturated is not None for each in operands
    )
    if not (starts or goes_on) or any(known.dtype not in dtypes.ARITHMETIC_FLOATS for known in operands):
        return None
    parts = [part for part in map(_known_elements, operands) if part is not None]
    if len(parts) < len(operands) or not fit_together(parts):
        return None
    try:
        (result,) = op.run([np.asarray(part).astype(dtypes.to_numpy(op.dtypes[0])) for part in parts])
    except KernelError:
        return None
    result = result.astype(np.float64)
    is_exact = np.isin(result, (1, -1)) if starts else np.isfinite(result) & (result % 0.5 == 0)
    return np.where(reduce(np.logical_and, (part == part for part in parts), is_exact), result, np.nan)


def saturated_and_zeros(op: OpContext) -> tuple[Array | None, Array | None]:
    """The elements of an op's first result that are known to be another number, and those that are 0."""
    for known in op.operands:
        if known.taints or known.saturated is not None:
            break
    else:
        return None, None
    if (elements := _exact_elements(op)) is None:
        return None, None
    zeros = np.asarray(elements == 0)
    others = np.where(zeros, np.nan, elements)
    return None if np.isnan(others).all() else others, compressed(zeros) if zeros.any() else None
