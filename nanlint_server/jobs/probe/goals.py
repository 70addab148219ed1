"""How far a run is from making an op fail. The guided search drives that distance down."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from nanlint_server.engines.base import Place, Step, converted
from nanlint_server.facts.fact import ABSENT
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.probe.risks import Risk
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import (
    Growth,
    Hazard,
    LimitedDomain,
    MaskedRow,
    Narrowing,
    Overflow,
    Pole,
    StoredVariance,
    hazards_of,
)
from nanlint_server.ops.kernels import widen
from nanlint_server.ops.op_context import OpContext

RESULT = -1


class Aim(NamedTuple):
    """Take an element of the values in `slots` down, up or to zero, or take a whole row down.

    `edge` is where the op fails. It is None for an overflow.
    """

    way: Literal["down", "up", "zero", "row"]
    slots: tuple[int, ...] = (0,)
    edge: float | None = 0.0
    axes: tuple[int, ...] = (-1,)  # those that a row runs along


_OVERFLOW = (Aim("up", (RESULT,), None), Aim("down", (RESULT,), None))


class Reading(NamedTuple):
    distance: float
    # The elements to move: an array, a flat index, and the sign of the distance's slope there.
    handles: tuple[tuple[Array, int, float], ...] = ()
    near: bool = True  # False for an overflow that is still orders of magnitude away
    share: float | None = None  # for an overflow, how much of the type's range is used


NOWHERE = Reading(math.inf, near=False)


class Goal(NamedTuple):
    place: Place
    aim: Aim

    def read(self, step: Step) -> Reading:
        way, slots, edge, axes = self.aim
        arrays = [step.results[0] if slot == RESULT else step.operands[slot] for slot in slots]
        if not all(array.size and array.dtype != object for array in arrays):
            return NOWHERE
        if slots == (RESULT,):
            return _overflow_reading(arrays[0], 1 if way == "down" else -1, step.sum_peak)
        values = [converted(array, dtypes.DOUBLE) for array in arrays]
        if way == "row":
            return _row_reading(arrays[0], values[0], axes)
        if way == "zero":
            distances = np.asarray(sum(map(abs, values)))
        else:
            distances = np.asarray((values[0] - (edge or 0)) * (1 if way == "down" else -1))
        # What is not finite here was born elsewhere.
        distances = np.where(np.isfinite(distances), distances, math.inf)
        at = int(distances.argmin())
        distance = float(distances.flat[at])
        if way == "zero":
            own = [
                int(np.broadcast_to(np.arange(x.size).reshape(x.shape), distances.shape).flat[at])
                for x in arrays
            ]
            signs = [float(np.sign(x.flat[i])) for x, i in zip(values, own, strict=True)]
            return Reading(distance, tuple(zip(arrays, own, signs, strict=True)))
        return Reading(distance, ((arrays[0], at, 1 if way == "down" else -1),))


def _overflow_reading(array: Array, sign: int, sum_peak: float) -> Reading:
    """It is taken of every sum in a half model, so it makes no copy that it can spare."""
    values = widen(array).reshape(-1)
    at = int(values.argmin() if sign > 0 else values.argmax())
    if not math.isfinite(distance := sign * float(values[at])):
        distances = np.where(np.isfinite(values), sign * converted(values, dtypes.DOUBLE), math.inf)
        at = int(distances.argmin())
        distance = float(distances[at])
    largest = _largest(array)
    # A mean is far from the end of its type when the sum inside it gets there.
    size = max(-distance, min(sum_peak, largest)) if distance < 0 else -distance
    return Reading(distance, ((array, at, sign),), size > math.sqrt(largest), size / largest)


def _largest(array: Array) -> float:
    return dtypes.FLOATS.get(dtypes.from_numpy(array.dtype), dtypes.FLOATS[dtypes.DOUBLE]).largest


def _row_reading(array: Array, values: Array, axes: tuple[int, ...]) -> Reading:
    """The row with the fewest finite elements, and among those the lowest peak."""
    axes = axes if array.ndim else ()
    places = np.moveaxis(np.arange(array.size).reshape(array.shape), axes, range(-len(axes), 0))
    rows = places.reshape(-1, math.prod(array.shape[axis] for axis in axes))
    cells = np.nan_to_num(values.reshape(-1)[rows], nan=0.0, posinf=0.0, neginf=-math.inf)
    peaks = cells.max(1)
    depth = np.sign(peaks) * np.log1p(np.minimum(abs(peaks), 1e300)) / 2000
    distances = np.isfinite(cells).sum(1) + depth
    row = int(distances.argmin())
    masked = bool(np.isinf(cells).any()) or -peaks[row] > math.sqrt(_largest(array))
    return Reading(float(distances[row]), ((array, int(rows[row, cells[row].argmax()]), 1),), masked)


def _aims_of(hazard: Hazard, op: OpContext) -> Sequence[Aim]:
    match hazard:
        case Pole(operand):
            # 0 / 0 is NaN, which fewer ops make finite again than an Inf.
            both = [Aim("zero", (0, operand))] if Role.DIVISOR in op.entry.role(operand) else []
            return [Aim("zero", (operand,)), *both]
        case LimitedDomain(summed=True):
            return [Aim("down", (RESULT,), None)]
        case LimitedDomain(operand, low, high):
            ends = Aim("up", (operand,), high), Aim("down", (operand,), low)
            return [aim for aim in ends if aim.edge not in (-math.inf, math.inf)]
        case StoredVariance(operand):
            return [Aim("down", (operand,))]
        case MaskedRow(operand):
            return [Aim("row", (operand,), None, op.combined_axes() or (-1,))]
        case Growth(operand, both_ways):
            return [Aim("up", (operand,), None), Aim("down", (operand,), None)][: 1 + both_ways]
        case Overflow() | Narrowing():
            return _OVERFLOW
    return ()


def goals_of(risk: Risk) -> list[Goal]:
    op = risk.op
    if risk.is_fixed:
        return []
    # The search cannot move a constant.
    return [
        Goal(risk.place, aim)
        for hazard in hazards_of(op)
        for aim in _aims_of(hazard, op)
        if not any(slot != RESULT and (op[slot].is_constant or op[slot] is ABSENT) for slot in aim.slots)
    ]
