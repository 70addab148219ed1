"""What the two files say differently about a pair's op."""

from typing import Any

from nanlint_server.engines.base import stored_elements
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Attribute
from nanlint_server.ir.types import Tensor
from nanlint_server.jobs.parity.compare import judge
from nanlint_server.jobs.parity.lockstep import Plan
from nanlint_server.jobs.parity.pairs import Pair, Slot
from nanlint_server.jobs.parity.tolerances import PRESETS
from nanlint_server.ops.resolved import entry_of, resolve
from nanlint_server.transforms.signature import operation_key


def is_unchanged(pair: Pair, plan: Plan) -> bool:
    """Whether both sides do the very same to paired operands, so that the op has no error of its own."""
    node, twin = pair.first.node, pair.second.node
    if plan.first.engine.name != plan.second.engine.name or pair.first.slot.path or node.attributes.graphs:
        return False
    if operation_key(node) != operation_key(twin) or len(node.inputs) != len(twin.inputs):
        return False
    is_same_op = resolve(node, plan.first.side.model.opsets).schema is (
        resolve(twin, plan.second.side.model.opsets).schema
    )
    is_same_result = node.outputs.index(pair.first.slot.name) == twin.outputs.index(pair.second.slot.name)
    operands = zip(node.inputs, twin.inputs, strict=True)
    return is_same_op and is_same_result and all(_is_one_operand(*names, plan) for names in operands)


def _is_one_operand(name: str, other: str, plan: Plan) -> bool:
    if operand := plan.pairing.pairs.get(Slot((), name)):
        return operand.second.slot.name == other
    mine, theirs = plan.first.graph.initializers.get(name), plan.second.graph.initializers.get(other)
    if mine and theirs:
        return mine is theirs or (mine.dtype == theirs.dtype and not _weight_edit(name, mine, theirs, plan))
    fed = [
        [
            (value.public_name, value.type and value.type.dtype)
            for value in run.graph.inputs
            if value.name == each
        ]
        for run, each in ((plan.first, name), (plan.second, other))
    ]
    return fed[0] == fed[1] and bool(fed[0] or not (name or other))


def cause_of(pair: Pair, plan: Plan) -> str:
    """A cause of divergence that has no row of its own: a random op, a changed weight or attribute."""
    node, twin = pair.first.node, pair.second.node
    if twin.op != node.op:
        return ""
    if entry_of(twin).random:
        return "a random op draws other numbers under another seed"
    for name, other in zip(node.inputs, twin.inputs, strict=False):
        mine = pair.first.graph.initializers.get(name) or plan.first.graph.initializers.get(name)
        theirs = pair.second.graph.initializers.get(other) or plan.second.graph.initializers.get(other)
        if mine and theirs and mine is not theirs and (edit := _weight_edit(name, mine, theirs, plan)):
            return edit
    ops = resolve(node, plan.first.side.model.opsets), resolve(twin, plan.second.side.model.opsets)
    for name in (item.name for item in (*node.attributes.items, *twin.attributes.items) if _is_short(item)):
        first, second = (_shown(op.get(name)) for op in ops)
        if first != second and not entry_of(node).casts:
            return f"its attribute `{name}` differs ({first} against {second})"
    return ""


def _weight_edit(name: str, mine: Tensor, theirs: Tensor, plan: Plan) -> str:
    # Rounding to another width is the point of the comparison, not its cause.
    tolerance = PRESETS["exact"] if mine.dtype == theirs.dtype else plan.tolerance
    if found := judge(stored_elements(name, mine), stored_elements(name, theirs), tolerance):
        return ""
    width = f" as {dtypes.NAMES[theirs.dtype]}" * (mine.dtype != theirs.dtype)
    return f"its operand `{name}` differs{width} ({found.worst_element or found.reason})"


def _is_short(item: Attribute) -> bool:
    return item.kind in ("int", "float", "string") or (item.kind == "ints" and len(item.value or ()) <= 8)


def _shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(str, value))}]"
    return "none" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
