"""Undoes what a conversion to half has done to constants, and the clamps that it needed."""

from collections.abc import Callable

from nanlint_server.facts.bounds import has_inf, negated, point
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Graph, Model, Node, nodes_of
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.jobs.halve.masks import masks_of, with_finite_masks
from nanlint_server.jobs.halve.tidying import with_literals
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Epsilon, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.writer import NodeWriter
from nanlint_server.rules.guards import guard_and_protected
from nanlint_server.transforms.dce import dce
from nanlint_server.transforms.editing import rewrite_nodes
from nanlint_server.words import counted

# An epsilon that became 0 in float16 was below 3e-8. This is the usual one of that size.
_EPSILON = 1e-12
# Four of them can be added.
_WIDE_MASK = dtypes.FLOATS[dtypes.FLOAT].largest / 4
# Models leave some room below 65504; T5 leaves 1,000.
_LOWEST_CLAMP = 60000

Repaired = tuple[Model, str]


def with_epsilons(flow: Dataflow) -> Repaired | None:
    def only_guards(name: str) -> bool:
        slots = (
            (op, slot) for op in flow.readers[name] for slot, read in op.operands.items() if read == name
        )
        return all(op.entry.role(slot) & (Role.ADDED | Role.FLOOR) for op, slot in slots)

    zeros = (
        name for name, each in flow.constants.items() if each.size == 1 and flow.fact(name).bounds == point(0)
    )
    lost = [
        name for name in zeros if only_guards(name) and guard_and_protected(flow.scopes[name], name, False)
    ]
    if not lost:
        return None
    count = counted(len(lost), "epsilon was 0, and is", "epsilons were 0, and are")
    model = with_literals(flow.model, lost, lambda zero: zero + _EPSILON)
    return model, f"{count} now {_EPSILON:g}, from `{lost[0]}` on"


def with_masks(flow: Dataflow) -> Repaired | None:
    lost = [each.name for each in masks_of(flow, dtypes.FLOAT16) if has_inf(flow.fact(each.name).bounds)]
    if not lost:
        return None
    count = counted(len(lost), "mask was Inf and gave NaN, and is", "masks were Inf and gave NaN, and are")
    return with_finite_masks(flow.model, lost, _WIDE_MASK), f"{count} now finite, from `{lost[0]}` on"


def without_clamps(flow: Dataflow, envelope: Callable[[str], Envelope]) -> Repaired | None:
    """A clamp to the ends of float16 stands in for an overflow. Before a norm, float32 needs none."""

    def is_norm(op: FloatOp) -> bool:
        return bool(hazard_in(op.entry, Epsilon)) or any(envelope(name).size for name in op.results)

    lost = {
        op.name: op.operands[0]
        for op in flow.ops
        if _clamps_to_float16(op) and any(map(is_norm, flow.readers[op.name]))
        if envelope(op.operands[0]).bounds.finite
    }
    if not lost:
        return None

    def bypass(node: Node, _: Graph, writer: NodeWriter) -> bool:
        writer.nodes.append(node.replace(inputs=tuple(lost.get(name, name) for name in node.inputs)))
        return True

    count = counted(
        len(lost), "clamp cut values off at 65504, and is", "clamps cut values off at 65504, and are"
    )
    model = dce(rewrite_nodes(flow.model, bypass).model).model
    return model, f"{count} gone, from `{next(iter(lost))}` on"


def _clamps_to_float16(op: FloatOp) -> bool:
    ends = {op.entry.role(slot): op.context[slot].bounds for slot in op.operands if slot}
    if ends.keys() != {Role.FLOOR, Role.CEILING}:
        return False
    sizes = (negated(ends[Role.FLOOR]), ends[Role.CEILING])
    return all(
        each.low >= _LOWEST_CLAMP and each.high <= dtypes.FLOATS[dtypes.FLOAT16].largest for each in sizes
    )


def cast_pairs(model: Model) -> int:
    """How many casts to float32 read a value that a cast has just narrowed."""
    nodes = [node for node in nodes_of(model) if entry_of(node).casts]
    narrowed = {
        node.value for node in nodes if node.attributes.values.get("to") in dtypes.PRECISIONS.values()
    }
    return sum(
        node.inputs[0] in narrowed and node.attributes.values.get("to") == dtypes.FLOAT for node in nodes
    )
