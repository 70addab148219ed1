"""How far a run is from making an op fail. The guided search drives that distance down."""

import math
from typing import Literal, NamedTuple

import numpy as np

from nanlint_server.engines.base import Place, Step, converted
from nanlint_server.engines.interpreter import RUNTIME_DOMAIN
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.probe.risks import Risk
from nanlint_server.ops.families import NORMS

RESULT = -1


class Aim(NamedTuple):
    """Take an element of the values in `slots` down, up or to zero, or take a whole row down.

    `edge` is where the op fails. It is None for an overflow.
    """

    way: Literal["down", "up", "zero", "row"]
    slots: tuple[int, ...] = (0,)
    edge: float | None = 0.0


_OVERFLOW = (Aim("up", (RESULT,), None), Aim("down", (RESULT,), None))
_GROWTH = (Aim("up", edge=None), Aim("down", edge=None))
_UNIT = (Aim("up", edge=1.0), Aim("down", edge=-1.0))
_AIMS: dict[str, tuple[Aim, ...]] = {
    "Log": (Aim("down"),),
    "Sqrt": (Aim("down"),),
    "Log1p": (Aim("down", edge=-1.0),),
    "Acosh": (Aim("down", edge=1.0),),
    "ReduceLogSum": (Aim("down", (RESULT,), None),),
    "Reciprocal": (Aim("zero"),),
    "Mod": (Aim("zero", (1,)),),
    "Div": (Aim("zero", (1,)), Aim("zero", (0, 1)), *_OVERFLOW),
    "Pow": (Aim("down"), Aim("zero"), *_OVERFLOW),
    "BatchNormalization": (Aim("down", (4,)), *_OVERFLOW),
    **dict.fromkeys(("Asin", "Acos", "Atanh"), _UNIT),
    **dict.fromkeys(("Exp", "Expm1"), _GROWTH[:1]),
    **dict.fromkeys(("Sinh", "Cosh", *NORMS), _GROWTH),
    **dict.fromkeys(("Softmax", "LogSoftmax"), (Aim("row", edge=None),)),
}


class Reading(NamedTuple):
    distance: float
    # The elements to move: an array, a flat index, and the sign of the distance's slope there.
    handles: tuple[tuple[Array, int, float], ...] = ()
    near: bool = True  # False for an overflow that is still orders of magnitude away


NOWHERE = Reading(math.inf, near=False)


class Goal(NamedTuple):
    place: Place
    aim: Aim

    def read(self, step: Step) -> Reading:
        way, slots, edge = self.aim
        arrays = [step.results[0] if slot == RESULT else step.operands[slot] for slot in slots]
        if not all(array.size for array in arrays):
            return NOWHERE
        values = [converted(array, dtypes.DOUBLE) for array in arrays]
        if way == "row":
            return _row_reading(step, arrays[0], values[0])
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
        near = slots != (RESULT,) or -distance > math.sqrt(_largest(arrays[0]))
        return Reading(distance, ((arrays[0], at, 1 if way == "down" else -1),), near)


def _largest(array: Array) -> float:
    return dtypes.FLOATS.get(dtypes.from_numpy(array.dtype), dtypes.FLOATS[dtypes.DOUBLE]).largest


def _row_reading(step: Step, array: Array, values: Array) -> Reading:
    """The row with the fewest finite elements, and among those the lowest peak."""
    axis = step.node.attributes.values.get("axis", -1)
    rows = np.moveaxis(np.arange(array.size).reshape(array.shape), axis, -1).reshape(-1, array.shape[axis])
    cells = np.nan_to_num(values.reshape(-1)[rows], nan=0.0, posinf=0.0, neginf=-math.inf)
    peaks = cells.max(1)
    depth = np.sign(peaks) * np.log1p(np.minimum(abs(peaks), 1e300)) / 2000
    distances = np.isfinite(cells).sum(1) + depth
    row = int(distances.argmin())
    masked = bool(np.isinf(cells).any()) or -peaks[row] > math.sqrt(_largest(array))
    return Reading(float(distances[row]), ((array, int(rows[row, cells[row].argmax()]), 1),), masked)


def goals_of(risk: Risk) -> list[Goal]:
    if risk.node.domain == RUNTIME_DOMAIN:
        return []
    op = risk.node.op
    aims = _AIMS.get(op, _OVERFLOW)
    if (
        op == "Pow"
        and (power := risk.operand(1).value) is not None
        and ((power >= 0) & (power % 1 == 0)).all()
    ):
        aims = _OVERFLOW
    # The search cannot move a constant.
    return [
        Goal(risk.place, aim)
        for aim in aims
        if not any(slot != RESULT and risk.operand(slot).is_constant for slot in aim.slots)
    ]
