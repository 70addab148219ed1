"""Reverse-mode slopes over the steps of a run. They only propose moves, so a rough one is good enough."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from nanlint_server.engines.base import Step, converted, is_float, is_number
from nanlint_server.engines.interpreter import computed
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.gradients import Backward, nudged_gradient, summed_to
from nanlint_server.ops.kernels import KernelCall, KernelError
from nanlint_server.ops.resolved import entry_of


def slopes(
    tape: Sequence[Step],
    handles: Iterable[tuple[Array, int, float]],
    inputs: Sequence[Array],
    tick: Callable[[], None],
) -> list[Array]:
    """How the signed sum of the elements in `handles` changes with each input. Arrays link by identity."""
    varying = set(map(id, inputs))
    for step in tape:
        if not entry_of(step.node).reads_sizes and not varying.isdisjoint(map(id, step.operands)):
            varying.update(map(id, step.results))
    found: dict[int, Array] = {}
    for array, at, sign in handles:
        found.setdefault(id(array), np.zeros(array.shape)).flat[at] += sign
    # Holders and no-ops give back an array that an earlier step made.
    makers = {id(result): step for step in reversed(tape) for result in step.results}
    with np.errstate(all="ignore"):
        for step in reversed(tape):
            for position, result in enumerate(step.results):
                key = id(result)
                if key in found and makers[key] is step and all(result is not x for x in inputs):
                    _pull_back(step, position, found.pop(key), varying, found)
                    tick()
    return [found.get(id(array), np.zeros(array.shape)) for array in inputs]


def _pull_back(step: Step, position: int, slope: Array, varying: set[int], found: dict[int, Array]) -> None:
    call = KernelCall(step.node.operation, step.frame.opsets)
    entry, compute = call.entry, partial(computed, step.node, step.frame.opsets)
    rule = entry.gradient or entry.trend or (nudged_gradient if is_float(step.results[position]) else None)
    # A nudge can change the size of a result that depends on the values.
    if rule is None or (position and not entry.move) or (rule is nudged_gradient and entry.sized_by_data):
        return
    # A move never looks at its elements, and a whole table in float64 would be costly.
    wide = [converted(x, dtypes.DOUBLE) if is_float(x) and not entry.move else x for x in step.operands]
    for slot, operand in enumerate(step.operands):
        if id(operand) not in varying or not is_number(operand):
            continue
        try:
            part = rule(Backward(call, wide, slot, slope, position, compute))
        except KernelError:
            continue  # a nudged operand is one that the op refuses: the search goes on by random moves
        if part is not None:
            part = np.nan_to_num(np.asarray(part, np.float64), posinf=0, neginf=0)
            found[id(operand)] = found.get(id(operand), 0) + summed_to(part, operand.shape)
