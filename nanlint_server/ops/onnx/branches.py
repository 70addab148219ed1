"""If: what goes into its branches, and what comes out."""

from collections.abc import Sequence
from typing import Any

from nanlint_server.facts.fact import Fact, join
from nanlint_server.facts.shapes import Differing
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.checks import check_single
from nanlint_server.ops.entry import Bodies, Control, RunBody, Running
from nanlint_server.ops.events import Refusal, Refused
from nanlint_server.ops.kernels import KernelCall
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define


def check_count(attribute: str, noun: str, block: Sequence[object], wanted: int) -> None:
    if len(block) != wanted:
        message = f"`{attribute}` has {len(block)} {noun}s, but this node calls for {wanted}"
        raise Refused(Refusal("bad-operands", message, attribute=attribute))


def _unknown_size(op: OpContext, index: int) -> Differing:
    return lambda axis, a, b: op.fresh((index, axis))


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
    return [join(a, b, _unknown_size(op, i)) for i, (a, b) in enumerate(zip(live[0], live[-1], strict=True))]


def _run(call: KernelCall, run: RunBody, operands: list[Any]) -> Running:
    return run("then_branch" if operands[0].item() else "else_branch", [], 0)


define("If", control=Control(_infer, _run))
