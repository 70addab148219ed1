"""If: what goes into its branches, and what comes out."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from nanlint_server.facts.fact import Fact, join
from nanlint_server.facts.shapes import Differing
from nanlint_server.facts.taints import either_taint
from nanlint_server.ir import dims, dtypes
from nanlint_server.ops.common.checks import check_single
from nanlint_server.ops.common.zeros import zero_flags
from nanlint_server.ops.entry import Bodies, Control, RunBody, Running
from nanlint_server.ops.events import Alternatives, Refusal, Refused
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def check_count(attribute: str, noun: str, block: Sequence[object], wanted: int) -> None:
    if len(block) != wanted:
        message = f"`{attribute}` has {len(block)} {noun}s, but this node calls for {wanted}"
        raise Refused(Refusal("bad-operands", message, attribute=attribute))


def _unknown_size(op: OpContext, index: int) -> Differing:
    return lambda axis, a, b: op.fresh((index, axis), at_least=int(min(dims.low(a), dims.low(b)) >= 1))


def _either(op: OpContext, index: int, a: Fact, b: Fact) -> Fact:
    """One result. Where each branch is proven to spoil it in a way of its own, it is proven spoiled."""
    joint = join(a, b, _unknown_size(op, index))
    if a.shape is not None and a.shape == b.shape and not joint.is_constant:
        zeros = np.asarray(zero_flags(a) & zero_flags(b))
        joint = joint.replace(zeros=zeros) if zeros.any() else joint
    sides = [[taint for taint in side.taints if taint.proven] for side in (a, b)]
    if not all(sides) or any(taint.proven for taint in joint.taints):
        return joint
    members = [taint for side in sides for taint in side]
    origin = op.attribute_origin(f"result {index}", all(taint.origin.intended for taint in members))
    op.events.append(Alternatives(origin, tuple(taint.origin for taint in members)))
    same_shape = a.shape is not None and a.shape == b.shape
    shared = reduce(lambda x, y: either_taint(origin, x, y, same_shape), members)
    return joint.replace(taints=(shared, *joint.taints))


def _infer(op: OpContext, bodies: Bodies) -> list[Fact]:
    check_single(op, 0, "condition")
    condition = op[0].bounds
    sides, results = {"then_branch": condition.high > 0, "else_branch": condition.low < 1}, {}
    for name, taken in sides.items():
        check_count(name, "output", op.get(name).outputs, len(op.dtypes))
        check_count(name, "input", op.get(name).inputs, 0)
        results[name] = bodies.walk(name, op.get(name), (), taken).outputs
    for index, (a, b) in enumerate(zip(*results.values(), strict=True)):
        if a.dtype and b.dtype and a.dtype != b.dtype:
            types = f"{dtypes.NAMES[a.dtype]} in `then_branch` and {dtypes.NAMES[b.dtype]} in `else_branch`"
            raise Refused(Refusal("type-mismatch", f"result {index + 1} is {types}", output=index))
    live = [results[name] for name, taken in sides.items() if taken] or list(results.values())
    return [_either(op, i, a, b) for i, (a, b) in enumerate(zip(live[0], live[-1], strict=True))]


def _run(call: KernelCall, run: RunBody, operands: list[Any]) -> Running:
    return run("then_branch" if operands[0].item() else "else_branch", [], 0)


define("If", control=Control(_infer, _run, branches=True))
