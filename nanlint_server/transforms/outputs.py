"""Transforms that append outputs. The ops and outputs that were there stay as they are."""

from dataclasses import replace

from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Block, Model, Node, Value
from nanlint_server.ir.types import Type
from nanlint_server.ops.resolved import is_constant
from nanlint_server.ops.writer import NodeWriter
from nanlint_server.transforms.editing import Transformed, with_nodes
from nanlint_server.transforms.knowledge import Knowledge
from nanlint_server.transforms.opsets import raised
from nanlint_server.words import counted

_SUMMARIES = ("min", "max", "mean")


def expose(model: Model) -> Transformed:
    """Makes an output of every value that the main graph computes."""
    knowledge = Knowledge(model)
    outputs = {value.name for value in model.graph.outputs}
    names = [name for node in model.graph.nodes for name in _results(node) if name not in outputs]
    added = []
    for name in names:
        fact = knowledge.fact(model.graph, name)
        # The type of a map's keys is not followed.
        if fact.dtype and "map" not in fact.container and (fact.shape is not None or fact.container):
            sizes = (
                None if fact.shape is None else tuple(d if isinstance(d, int) else None for d in fact.shape)
            )
            declared = Type(fact.dtype, sizes)
            for kind in reversed(fact.container):
                declared = Type(kind="optional" if kind == "optional" else "seq", element=declared)
            added.append(Value(name, declared))
    return _appended(model, model, [], added, len(added), _left_out(len(names) - len(added), "type or rank"))


def stats(model: Model) -> Transformed:
    """Outputs `NAME_min`, `NAME_max` and `NAME_mean` for each float tensor that the main graph computes."""
    newer = raised(model, 6)  # before it, Cast names its type in a string
    graph, knowledge, names = newer.model.graph, Knowledge(newer.model), Names([newer.model])
    nodes, added, unknown = [], [], 0
    for name in (name for node in graph.nodes if not is_constant(node) for name in _results(node)):
        fact = knowledge.fact(graph, name)
        unknown += not fact.dtype
        if fact.dtype not in dtypes.FLOATS or fact.container:
            continue
        writer = NodeWriter(names, newer.model.opsets, name)
        dtype = dtypes.DOUBLE if fact.dtype == dtypes.DOUBLE else dtypes.FLOAT
        wide = name if fact.dtype == dtype else writer.cast(name, dtype)
        for word in _SUMMARIES:
            added.append(Value(writer.summary(word, wide, names.fresh(f"{name}_{word}")), Type(dtype, ())))
        nodes += writer.nodes
    notes = (*newer.notes, *_left_out(unknown, "type"))
    return _appended(model, newer.model, nodes, added, len(added) // len(_SUMMARIES), notes)


def _results(node: Node) -> list[str]:
    return [] if node.is_inner else [name for name in node.outputs if name]


def _left_out(count: int, what: str) -> tuple[str, ...]:
    return (f"left out {counted(count, 'value')} of unknown {what}",) if count else ()


def _appended(
    original: Model,
    model: Model,
    nodes: list[Node],
    outputs: list[Value],
    changed: int,
    notes: tuple[str, ...],
) -> Transformed:
    names = {value.name for value in outputs}
    values = [value for value in model.graph.values if value.name not in names]
    graph = with_nodes(model.graph, [*model.graph.nodes, *nodes], values)
    graph.outputs = Block([*graph.outputs, *outputs])
    return Transformed(original, replace(model, graph=graph), changed, notes=notes)
