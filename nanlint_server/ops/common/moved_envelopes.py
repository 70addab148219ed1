"""Envelopes of the ops that rearrange elements. Each channel's number is moved, and looked up afterwards."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from nanlint_server.facts.cells import Axes
from nanlint_server.facts.envelopes import (
    MOST_AT_ONCE,
    Ball,
    Envelope,
    Intervals,
    around_zero,
)
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.moves import adds_zeros, moved_cells, moved_operands
from nanlint_server.ops.common.reshaped_envelopes import reshaped_envelope
from nanlint_server.ops.common.stored_envelopes import by_rows, derived
from nanlint_server.ops.entry import Move
from nanlint_server.ops.proof_step import ProofStep, same_rows

_FILLER = np.array(0, np.int64)


def moved_envelopes(step: ProofStep) -> list[Envelope | None]:
    op, move, data = step.op, step.op.entry.move, moved_operands(step.op)
    if not move or not data or any(op[slot].shape is None or op[slot].container for slot in data):
        return []
    x = step.operands[data[0]]
    if move.in_order and (move.in_place or op[0].shape == step.shapes[0]):
        return [replace(x, widens=x.original, inner=0.0)]
    if move.in_order:
        shape = step.shapes[0]
        return [None if shape is None else reshaped_envelope(x, op[0].shape or (), shape)]
    if move.picks and x.stored and len(x.stored.shape) > 1 and not derived(step, 0):
        x = by_rows(x)
    given = {slot: step.operands[slot].intervals for slot in data} | {data[0]: x.intervals}
    found: list[Envelope | None] = []
    for index in range(len(step.shapes)):
        ball = _moved_ball(step, move, x.ball, index) if x.ball and len(data) == 1 else None
        found.append(
            Envelope(_moved(step, move, given, index).few(), ball, x.size if move.in_place else None)
        )
    return found


def _lookup(
    step: ProofStep, shapes: dict[int, tuple[int, ...]], index: int
) -> Callable[[list[Array], float], Array] | None:
    """Moves arrays of these shapes, one for each data operand. A number fills what comes from none."""
    numbers, first = {}, 1
    for slot, shape in shapes.items():
        numbers[slot] = np.arange(first, first + math.prod(shape)).reshape(shape)
        first += math.prod(shape)
    moved = moved_cells(step.op, numbers, index, step.shapes[index], _FILLER)
    if moved is None or moved.dtype != np.int64 or not 0 < moved.size <= MOST_AT_ONCE:
        return None
    return lambda arrays, filler: np.concatenate([[filler], *(each.reshape(-1) for each in arrays)])[moved]


def _moved(step: ProofStep, move: Move, given: dict[int, Intervals], index: int) -> Intervals:
    """Where the channels cannot be followed, those along ever more axes count as one."""
    op, rank = step.op, len(step.op[0].shape or ())
    filler = float(op.get("value", 0)) if adds_zeros(op) else 0.0
    touched = [axis - rank for axis in move.axes(op, rank)]
    for axes in (
        [],
        *([touched] * (len(touched) < rank)),
        *(range(-rank, end) for end in range(1 - rank, 0)),
    ):
        parts = {slot: each.across(axes) for slot, each in given.items()}
        if axes == touched and move.joins:
            return reduce(Intervals.either, parts.values())
        if take := _lookup(step, {slot: each.shape for slot, each in parts.items()}, index):
            low, high = (take([each[end] for each in parts.values()], filler) for end in (0, 1))
            return Intervals.of(low, high)
    ends = [end for each in given.values() for end in each.bounds[:2]] + [filler] * adds_zeros(op)
    return Intervals.of(min(ends), max(ends))


def _moved_axes(step: ProofStep, move: Move, axes: Axes, index: int) -> Axes | None:
    """Where the rows lie afterwards, if each is still made of the elements of one row."""
    source, result = step.op[0].shape or (), step.shapes[index]
    if result is None:
        return None
    if move.in_place:
        return axes if same_rows(source, result, axes) else None
    touched = {axis - len(source) for axis in move.axes(step.op, len(source))}
    if not (move.transposes or move.picks) or touched & set(axes):
        return None
    marks = np.ones([2 if axis in axes else 1 for axis in range(-len(source), 0)], np.int64)
    moved = moved_cells(step.op, {0: marks}, index, result, _FILLER)
    if moved is None or moved.size != marks.size:
        return None
    return tuple(axis for axis, size in enumerate(moved.shape, -moved.ndim) if size > 1)


def _moved_ball(step: ProofStep, move: Move, ball: Ball, index: int) -> Ball | None:
    axes = _moved_axes(step, move, ball.axes, index)
    if axes is None or step.op.dtypes[index] not in dtypes.FLOATS:
        return None
    gain, shift = (_moved(step, move, {0: each}, index) for each in (around_zero(ball.gain), ball.shift))
    return ball._replace(axes=axes, gain=gain.high, shift=shift)
