"""Scan, a loop over the slices of its operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nanlint_server.facts.fact import Fact, fact
from nanlint_server.facts.shapes import sizes_allow_empty
from nanlint_server.facts.taints import scattered
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim
from nanlint_server.ops.entry import Bodies, Control, RunBody, Running
from nanlint_server.ops.kernels import KernelCall, KernelError, axis_of
from nanlint_server.ops.onnx.branches import check_count
from nanlint_server.ops.onnx.loops import RowStack, carried_results, row_stacks, settle, stacked_fact
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def _infer(op: OpContext, bodies: Bodies) -> list[Fact]:
    body, scanned = op.get("body"), op.get("num_scan_inputs")
    kept = len(op.operands) - scanned
    if not 0 <= kept < len(op.operands) or kept > len(op.dtypes):
        raise op.bad_attribute("num_scan_inputs", "`num_scan_inputs` does not fit the operands and results")
    check_count("body", "input", body.inputs, len(op.operands))
    check_count("body", "output", body.outputs, len(op.dtypes))
    count: Dim = op.fresh("rounds")
    slices = []
    for operand, axis in zip(op.operands[kept:], _axes(op, "scan_input_axes", scanned), strict=True):
        shape = operand.shape
        if shape is not None:
            axis = op.axis(axis, len(shape), "scan_input_axes")
            count, shape = shape[axis], shape[:axis] + shape[axis + 1 :]
        taints = tuple(map(scattered, operand.taints))
        occupied = sizes_allow_empty(shape) and not operand.may_be_empty
        slices.append(fact(operand.dtype, shape, bounds=operand.bounds, taints=taints, occupied=occupied))
    state, outputs = settle(op, bodies, [], op.operands[:kept], slices, 0)
    runs, axes = dims.low(count) >= 1, _axes(op, "scan_output_axes", len(outputs) - kept)
    stacked = [
        stacked_fact(op, known, axis, count, runs) for known, axis in zip(outputs[kept:], axes, strict=True)
    ]
    return [*carried_results(state, outputs, runs), *stacked]


def _axes(op: OpContext, name: str, count: int) -> Sequence[int]:
    axes: Sequence[int] = op.get(name) or [0] * count
    if len(axes) != count:
        raise op.bad_attribute(name, f"`{name}` needs {count} axes, not {len(axes)}")
    return axes


def _run(
    call: KernelCall,
    run: RunBody,
    operands: list[Any],
    directions: str = "scan_input_directions",
    first: int = 0,
) -> Running:
    def listed(name: str, count: int) -> Any:
        return call.get(name) or [0] * count

    count = call.get("num_scan_inputs")
    state = operands[: len(operands) - count]
    scanned = [
        np.moveaxis(x, axis_of(axis, x.ndim), 0)[:: -1 if backwards else 1]
        for x, axis, backwards in zip(
            operands[len(state) :], listed("scan_input_axes", count), listed(directions, count), strict=True
        )
    ]
    if len({len(x) for x in scanned}) > 1:
        raise KernelError("its scanned inputs differ in length")
    stacks = row_stacks(call, len(state))
    for done in range(len(scanned[0])):
        rows = [np.asarray(x[done, ...], order="C") for x in scanned]
        results = yield from run("body", [*state, *rows], first + done)
        state = results[: len(state)]
        for stack, row in zip(stacks, results[len(state) :], strict=True):
            stack.add(row)
    axes, backwards = listed("scan_output_axes", len(stacks)), listed("scan_output_directions", len(stacks))
    return [*state, *map(RowStack.stacked, stacks, axes, backwards)]


def _run_batched(call: KernelCall, run: RunBody, operands: list[Any]) -> Running:
    """Scan as opset 8 has it: a batch axis first, and a length for each entry."""
    lengths, *operands = operands
    states = len(operands) - call.get("num_scan_inputs")
    longest = operands[-1].shape[1]
    entries = []
    for entry in range(len(operands[0])):
        length = longest if lengths is None else int(lengths[entry])
        own = [x[entry, ...] if i < states else x[entry, :length] for i, x in enumerate(operands)]
        results = yield from _run(call, run, own, "directions", entry * longest)
        padded = [np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in results[states:]]
        entries.append([*results[:states], *padded])
    return [np.stack(parts) for parts in zip(*entries, strict=True)]


define("Scan", since=9, control=Control(_infer, _run, first_passed=0))
define("Scan", until=8, control=Control(None, _run_batched))
