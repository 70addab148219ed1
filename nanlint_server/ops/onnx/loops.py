"""Loop and SequenceMap, and what Scan shares with them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds, of_dtype
from nanlint_server.facts.classes import NON_FINITE
from nanlint_server.facts.fact import ABSENT, Fact, fact, join
from nanlint_server.facts.shapes import Differing, sizes_allow_empty
from nanlint_server.facts.taints import merged, scattered
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, Source
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Value
from nanlint_server.ops.common.checks import check_single
from nanlint_server.ops.entry import Bodies, Control, RunBody, Running
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of, reserve
from nanlint_server.ops.onnx.branches import check_count
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define

# How often what a loop carries may change before it is widened.
_GROWTHS = 8


def carried(known: Fact) -> Fact:
    """A fact without what a loop's rounds are likely to change, so that they soon settle."""
    shape = None if known.container else known.shape
    occupied = sizes_allow_empty(shape) and not known.may_be_empty and not known.container
    return fact(
        known.dtype,
        shape,
        bounds=of_dtype(known.dtype),
        taints=known.taints,
        container=known.container,
        occupied=occupied,
    )


def _unproven(known: Fact) -> Fact:
    return carried(known).replace(taints=tuple(scattered(taint, 0, NON_FINITE) for taint in known.taints))


def _growing_size(op: OpContext, index: int) -> Differing:
    def differing(axis: int, a: Dim, b: Dim) -> Dim:
        source = max(Source.DATA, dims.source_of(a), dims.source_of(b))
        return op.fresh((index, axis), source, int(min(dims.low(a), dims.low(b)) >= 1))

    return differing


def _widened(state: list[Fact]) -> list[Fact]:
    """The state with no shape, and with each NaN or Inf in all of it, so that it cannot creep any further."""
    taints = tuple(merged(taint for known in state for taint in _unproven(known).taints))
    return [known.replace(shape=None, taints=taints, occupied=not known.may_be_empty) for known in state]


def settle(
    op: OpContext, bodies: Bodies, before: list[Fact], start: Sequence[Fact], after: list[Fact], skip: int
) -> tuple[list[Fact], list[Fact]]:
    """Walks a body until what it carries holds for every round. Returns that, and the body's outputs."""

    def joined(old: Sequence[Fact], new: Sequence[Fact]) -> list[Fact]:
        pairs = enumerate(zip(old, new, strict=False))
        return [join(a, carried(b), _growing_size(op, index)) for index, (a, b) in pairs]

    nest, key = bodies.loops, op.origin()
    for _ in nest.passes():
        state = joined(nest.states[key], start) if key in nest.states else [carried(known) for known in start]
        walked = bodies.walk("body", op.get("body"), [*before, *state, *after])
        outputs = walked.outputs[skip:]
        following = joined(state, outputs)
        # A fault of the first round would be lost among the unknown sizes of a later one.
        if following != state and not walked.refused:
            nest.unsettled = True
            nest.growths[key] += 1
            state = _widened(following) if nest.growths[key] > _GROWTHS else following
        nest.states[key] = state
    return following, outputs


def carried_results(state: list[Fact], outputs: list[Fact], runs: bool) -> list[Fact]:
    return [
        last if runs and last.shape == known.shape and last.dtype else known
        for known, last in zip(state, outputs, strict=False)
    ]


def stacked_fact(op: OpContext, known: Fact, axis: int, count: Dim, runs: bool) -> Fact:
    shape: Shape | None = None
    if known.shape is not None:
        axis = op.axis(axis, len(known.shape) + 1, "scan_output_axes")
        shape = (*known.shape[:axis], count, *known.shape[axis:])
    taints = tuple(scattered(taint, taint.proven * runs) for taint in known.taints)
    occupied = runs and sizes_allow_empty(shape) and not known.may_be_empty
    return fact(known.dtype, shape, bounds=known.bounds, taints=taints, occupied=occupied)


def _infer_loop(op: OpContext, bodies: Bodies) -> list[Fact]:
    body, limit, condition, start = op.get("body"), op[0], op[1], op.operands[2:]
    check_single(op, 0, "trip count")
    check_single(op, 1, "condition")
    check_count("body", "input", body.inputs, 2 + len(start))
    check_count("body", "output", body.outputs, 1 + max(len(op.dtypes), len(start)))
    runs = all(operand is ABSENT or operand.bounds.low >= 1 for operand in (limit, condition))
    last = max(min(limit.bounds.high, 2**63) - 1, 0)
    counter = fact(dtypes.INT64, bounds=Bounds(0, int(last), False))
    before = [counter, fact(dtypes.BOOL, bounds=of_dtype(dtypes.BOOL))]
    if any(operand is not ABSENT and operand.bounds.high < 1 for operand in (limit, condition)):
        unshaped = [fact(known.dtype, container=known.container) for known in start]
        rows = bodies.walk("body", body, [*before, *unshaped], taken=False).outputs[1 + len(start) :]
        return [*map(carried, start), *(fact(known.dtype) for known in rows)][: len(op.dtypes)]
    state, outputs = settle(op, bodies, before, start, [], 1)
    count = op.fresh("rounds", Source.UNKNOWN if limit.bounds.high <= 1 else Source.DATA, int(runs))
    stacked = [stacked_fact(op, known, 0, count, runs) for known in outputs[len(start) :]]
    return [*carried_results(state, outputs, runs), *stacked][: len(op.dtypes)]


def _infer_map(op: OpContext, bodies: Bodies) -> list[Fact]:
    body = op.get("body")
    check_count("body", "input", body.inputs, len(op.operands))
    check_count("body", "output", body.outputs, len(op.dtypes))
    elements = [_unproven(operand).replace(container=()) for operand in op.operands]
    return [
        _unproven(known).replace(shape=None, container=("seq",))
        for known in bodies.walk("body", body, elements).outputs
    ]


class RowStack(NamedTuple):
    """What each round gives for one scanned output."""

    declared: Value
    rows: list[Array]

    def add(self, row: Array) -> None:
        reserve([len(self.rows) + 1], row.nbytes)
        self.rows.append(row)

    def stacked(self, axis: int = 0, backwards: bool = False) -> Array:
        if self.rows:
            rows = self.rows[::-1] if backwards else self.rows
            return np.stack(rows, axis_of(axis, rows[0].ndim + 1))
        declared = self.declared.type
        shape = [size if isinstance(size, int) else 0 for size in (declared and declared.dims) or ()]
        shape.insert(axis_of(axis, len(shape) + 1), 0)
        return np.empty(shape, dtypes.to_numpy((declared and declared.dtype) or dtypes.FLOAT))


def row_stacks(call: KernelCall, skipped: int) -> list[RowStack]:
    return [RowStack(value, []) for value in call.get("body").outputs[skipped:]]


def _run_loop(call: KernelCall, run: RunBody, operands: list[Any]) -> Running:
    trips, condition, *state = operands + [None] * (2 - len(operands))
    count = None if trips is None else trips.item()
    going = np.array(True) if condition is None else condition
    stacks = row_stacks(call, 1 + len(state))
    counter = call.get("body").inputs[0].type
    counter_shape = (1,) * len((counter and counter.dims) or ())
    done = 0
    # onnxruntime heeds the body's condition even when the Loop has none, and exporters rely on that.
    while (count is None or done < count) and going.item():
        if done == limits.LOOP_ROUNDS:
            raise KernelError(f"it is still going after {limits.LOOP_ROUNDS:,} rounds, which is the limit")
        going, *rest = yield from run("body", [np.full(counter_shape, done, np.int64), going, *state], done)
        state = rest[: len(state)]
        for stack, row in zip(stacks, rest[len(state) :], strict=True):
            stack.add(row)
        done += 1
    return [*state, *(stack.stacked() for stack in stacks)]


def _run_map(call: KernelCall, run: RunBody, operands: list[Any]) -> Running:
    mapped: list[list[Any]] = [[] for _ in call.get("body").outputs]
    for done in range(len(operands[0])):
        results = yield from run("body", [x[done] if isinstance(x, list) else x for x in operands], done)
        for sequence, result in zip(mapped, results, strict=True):
            sequence.append(result)
    return mapped


define("Loop", control=Control(_infer_loop, _run_loop, first_passed=2, first_returned=1))
define("SequenceMap", control=Control(_infer_map, _run_map, first_passed=0))
