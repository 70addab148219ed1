"""Normalisations that first add a residual and a bias. Their last result is that sum."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import ANYTHING, Bounds, add, hull, magnitude, point, rounded_sum
from nanlint_server.facts.cells import spread, summary
from nanlint_server.facts.classes import NAN, NON_FINITE
from nanlint_server.facts.envelopes import ZEROS, Envelope
from nanlint_server.facts.fact import ABSENT, Fact, fact
from nanlint_server.facts.shapes import PartialShape, better
from nanlint_server.facts.taints import Taint, cells_of, from_cells, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import most_of
from nanlint_server.ops.common.checks import check_shape
from nanlint_server.ops.common.elementwise_envelopes import added
from nanlint_server.ops.common.norm_envelopes import normalised, statistics
from nanlint_server.ops.common.norms import mean_along, standardised_bounds, with_running_variance
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.entry import Role, Summing
from nanlint_server.ops.hazards import Epsilon, Growth
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.microsoft.parts import Part
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep, most_along
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import MICROSOFT

_DATA, _SKIP, _GAIN, _SHIFT = range(4)
_NORMED, _MEAN, _INVERSE_SPREAD, _SUM = range(4)
_RMS_NORM_OPSET = 23


def check_epsilon(op: OpContext) -> None:
    if not op.get("epsilon") >= 0:
        raise op.bad_attribute("epsilon", f"`epsilon` must be 0 or more, not {op.get('epsilon'):g}")


def sum_bounds(op: OpContext, terms: Sequence[Fact]) -> Bounds:
    """For terms that are added in any order, and at any width from the result's up."""
    if op.rounding not in dtypes.FLOATS:
        return ANYTHING
    each = [term.bounds for term in terms]
    return rounded_sum(reduce(add, each), hull(each), sum(map(magnitude, each)), 2, op.rounding, False)


def normed_bounds(op: OpContext, rows: Bounds, width: Dim | None, gain: Bounds, shift: Fact) -> Bounds | None:
    return standardised_bounds(op, rows, most_of(width), gain, point(0) if shift is ABSENT else shift.bounds)


def _terms(op: OpContext, centred: bool) -> list[Fact]:
    """The data, the residual and the bias, which comes after the shift where there is one."""
    return [term for term in (op[_DATA], op[_SKIP], op[_SHIFT + centred]) if term is not ABSENT]


def _width(op: OpContext) -> Dim | None:
    sizes = [size for slot in range(len(op.operands)) if (size := size_along(op, slot, -1)) is not None]
    return reduce(better, sizes) if sizes else None


def _shape(op: OpContext) -> list[PartialShape]:
    check_epsilon(op)
    data, width = op.ranked(_DATA, 2, 3), _width(op)
    rows = size_along(op, _DATA, -2), width
    batched = [] if data and len(data) == 2 else [(None, *rows)]
    check_shape(op, _SKIP, f"a residual for each row of {op.quoted(_DATA)}", *batched, rows)
    for slot in range(_GAIN, len(op.operands)):
        check_shape(op, slot, "a number for each element of a row", (width,))
    if data is None:
        return []
    shape, statistics = (*data[:-1], width), (*data[:-1], 1)
    return [shape, statistics, statistics, shape]


def _kernel(call: KernelCall, x: Array, skip: Array, gain: Array, *others: Any, centred: bool) -> Any:
    shift, bias = (*[None] * (not centred), *others, None, None)[:2]
    # The residual is repeated or cut short, as in `_residual`.
    rows = call.adder.total(
        [x, np.resize(skip, x.shape), *([] if bias is None else [np.broadcast_to(bias, x.shape)])]
    )
    mean = mean_along(call, rows, (-1,)) if centred else np.zeros_like(rows[..., :1])
    inverse = 1 / np.sqrt(mean_along(call, np.square(rows - mean), (-1,)) + call.get("epsilon"))
    normed = (rows - mean) * inverse * gain + (0 if shift is None else shift)
    return normed, mean, inverse, rows.astype(np.float16)


def _bounds(op: OpContext, centred: bool) -> list[Bounds | None]:
    rows, gain = sum_bounds(op, _terms(op, centred)), op[_GAIN].bounds
    if centred:
        gain = with_running_variance(op, gain, rows, _width(op))
    return [normed_bounds(op, rows, _width(op), gain, op[_SHIFT] if centred else ABSENT), None, None, rows]


def _envelope(step: ProofStep, centred: bool) -> list[Envelope | None]:
    op = step.op
    slots = [slot for slot in (_DATA, _SKIP, _SHIFT + centred) if op[slot] is not ABSENT]
    rows, width = (
        added(step, [step.operands[slot].intervals.columns() for slot in slots]),
        most_along([_width(op)]),
    )
    gain, shift = step.operands[_GAIN].intervals, step.operand(_SHIFT).intervals if centred else ZEROS
    return [normalised(step, rows, (-1,), width, centred, gain, shift), *statistics(step, rows, width), rows]


def _residual(op: OpContext) -> Fact:
    """onnxruntime takes a residual of any batch size, and repeats it or cuts it short."""
    skip, data = op[_SKIP], op[_DATA].shape
    if skip.shape and (len(skip.shape) == 2 or skip.shape[0] == 1 or (data and skip.shape[0] == data[0])):
        return skip
    in_every_batch = (
        from_cells(taint.origin, cells if (cells := cells_of(taint)).ndim < 3 else summary(cells))
        for taint in skip.taints
    )
    return fact(skip.dtype, bounds=skip.bounds, taints=tuple(filter(None, in_every_batch)))


def _in_statistic(taint: Taint, output: int, centred: bool) -> Taint | None:
    # Without centring onnxruntime gives a mean of 0, and the inverse of an infinite spread is 0.
    if not centred and (output == _MEAN or taint.kinds != NAN):
        return scattered(taint, 0, NON_FINITE)
    cells = cells_of(taint)
    rows = spread(cells, (-1,) if cells.ndim else (), NON_FINITE)
    return from_cells(taint.origin, rows, taint.proven and NON_FINITE)


def _flow(op: OpContext, output: int, shape: Shape | None, centred: bool) -> Iterable[Taint | None]:
    data, _, *bias = _terms(op, centred)
    summed = Part(op, "Sum", [data, _residual(op), *bias]).result(shape)
    if output == _SUM:
        return summed.taints
    if output != _NORMED:
        return (_in_statistic(taint, output, centred) for taint in summed.taints)
    if centred:
        return Part(op, "LayerNormalization", [summed, op[_GAIN], op[_SHIFT]]).taints(shape)
    return Part(op, "RMSNormalization", [summed, op[_GAIN]], opset=_RMS_NORM_OPSET).taints(shape)


def _define(name: str, centred: bool, examples: list[str]) -> None:
    define(
        name,
        domain=MICROSOFT,
        shape=_shape,
        summing=Summing(lambda op: most_of(_width(op)), kernel=partial(_kernel, centred=centred)),
        bounds=partial(_bounds, centred=centred),
        envelope=partial(_envelope, centred=centred),
        flow=partial(_flow, centred=centred),
        roles={_GAIN: Role.GAIN},
        hazards=[Epsilon(centred), Growth(_DATA), Growth(_SKIP)],
        examples=examples,
    )


_define(
    "SkipLayerNormalization",
    centred=True,
    examples=[
        "y, mean, inverse, sum = SkipLayerNormalization(x, x, [4], [4], [4])",
        "y, , , sum = SkipLayerNormalization<epsilon = 1e-5>(x, [3,4], [4], , [4])",
        "SkipLayerNormalization([3,4], [3,4], [4])",
        "y, , , sum = SkipLayerNormalization([1,3,4], x, [4])",
    ],
)
_define(
    "SkipSimplifiedLayerNormalization",
    centred=False,
    examples=[
        "y, mean, inverse, sum = SkipSimplifiedLayerNormalization(x, x, [4], [4])",
        "y, , , sum = SkipSimplifiedLayerNormalization<epsilon = 1e-5>(x, [1,3,4], [4])",
    ],
)
