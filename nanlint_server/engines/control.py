"""The ops that run subgraphs: If, Loop, Scan and SequenceMap."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nanlint_server import limits
from nanlint_server.engines.base import Trace, bytes_of
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Value
from nanlint_server.ops.kernels.call import Call, KernelError, axis_of, reserve

# Runs the graph in an attribute on some values, as one round of its holder.
Enter = Callable[[str, list[Any], int], Trace]


class _Stack(NamedTuple):
    """What each round gives for one scanned output."""

    declared: Value
    rows: list[Array]

    def add(self, row: Array) -> None:
        reserve([len(self.rows) + 1], bytes_of(row))
        self.rows.append(row)

    def stacked(self, axis: int = 0, backwards: bool = False) -> Array:
        if self.rows:
            rows = self.rows[::-1] if backwards else self.rows
            return np.stack(rows, axis_of(axis, rows[0].ndim + 1))
        declared = self.declared.type
        shape = [size if isinstance(size, int) else 0 for size in (declared and declared.dims) or ()]
        shape.insert(axis_of(axis, len(shape) + 1), 0)
        return np.empty(shape, dtypes.to_numpy((declared and declared.dtype) or dtypes.FLOAT))


def _stacks(call: Call, skipped: int) -> list[_Stack]:
    return [_Stack(value, []) for value in call.need("body").outputs[skipped:]]


def _if(call: Call, enter: Enter, operands: list[Any]) -> Trace:
    return enter("then_branch" if operands[0].item() else "else_branch", [], 0)


def _loop(call: Call, enter: Enter, operands: list[Any]) -> Trace:
    trips, condition, *state = operands + [None] * (2 - len(operands))
    count = None if trips is None else trips.item()
    going = np.array(True) if condition is None else condition
    stacks = _stacks(call, 1 + len(state))
    counter = call.need("body").inputs[0].type
    counter_shape = (1,) * len((counter and counter.dims) or ())
    done = 0
    # onnxruntime heeds the body's condition even when the Loop has none, and exporters rely on that.
    while (count is None or done < count) and going.item():
        if done == limits.LOOP_ROUNDS:
            raise KernelError(f"it is still going after {limits.LOOP_ROUNDS:,} rounds, which is the limit")
        going, *rest = yield from enter("body", [np.full(counter_shape, done, np.int64), going, *state], done)
        state = rest[: len(state)]
        for stack, row in zip(stacks, rest[len(state) :], strict=True):
            stack.add(row)
        done += 1
    return [*state, *(stack.stacked() for stack in stacks)]


def _scan(call: Call, enter: Enter, operands: list[Any]) -> Trace:
    if call.version < 9:
        return _batched_scan(call, enter, operands)
    return _scan_once(call, enter, operands, "scan_input_directions")


def _scan_once(call: Call, enter: Enter, operands: list[Any], directions: str, first: int = 0) -> Trace:
    def listed(name: str, count: int) -> Any:
        return call.get(name) or [0] * count

    count = call.need("num_scan_inputs")
    state = operands[: len(operands) - count]
    scanned = [
        np.moveaxis(x, axis_of(axis, x.ndim), 0)[:: -1 if backwards else 1]
        for x, axis, backwards in zip(
            operands[len(state) :], listed("scan_input_axes", count), listed(directions, count), strict=True
        )
    ]
    if len({len(x) for x in scanned}) > 1:
        raise KernelError("its scanned inputs differ in length")
    stacks = _stacks(call, len(state))
    for done in range(len(scanned[0])):
        rows = [np.asarray(x[done, ...], order="C") for x in scanned]
        results = yield from enter("body", [*state, *rows], first + done)
        state = results[: len(state)]
        for stack, row in zip(stacks, results[len(state) :], strict=True):
            stack.add(row)
    axes, backwards = listed("scan_output_axes", len(stacks)), listed("scan_output_directions", len(stacks))
    return [*state, *map(_Stack.stacked, stacks, axes, backwards)]


def _batched_scan(call: Call, enter: Enter, operands: list[Any]) -> Trace:
    """Scan as opset 8 has it: a batch axis first, and a length for each entry."""
    lengths, *operands = operands
    states = len(operands) - call.need("num_scan_inputs")
    longest = operands[-1].shape[1]
    entries = []
    for entry in range(len(operands[0])):
        length = longest if lengths is None else int(lengths[entry])
        own = [x[entry, ...] if i < states else x[entry, :length] for i, x in enumerate(operands)]
        results = yield from _scan_once(call, enter, own, "directions", entry * longest)
        padded = [np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in results[states:]]
        entries.append([*results[:states], *padded])
    return [np.stack(parts) for parts in zip(*entries, strict=True)]


def _sequence_map(call: Call, enter: Enter, operands: list[Any]) -> Trace:
    mapped: list[list[Any]] = [[] for _ in call.need("body").outputs]
    for done in range(len(operands[0])):
        results = yield from enter("body", [x[done] if isinstance(x, list) else x for x in operands], done)
        for sequence, result in zip(mapped, results, strict=True):
            sequence.append(result)
    return mapped


CONTROL: dict[str, Callable[[Call, Enter, list[Any]], Trace]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
