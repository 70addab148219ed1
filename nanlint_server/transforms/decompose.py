"""Writes Attention, the normalisations and Softmax in primitive ops.

A half-precision op is computed in float32 and rounded once, as the op itself is.
"""

from collections import Counter
from collections.abc import Callable

from nanlint_server.errors import NanlintError
from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import Graph, Model, Node, nodes_of
from nanlint_server.ir.types import Type
from nanlint_server.ops.expansion import expand
from nanlint_server.ops.kernels import NoKernel
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.writer import NodeWriter
from nanlint_server.transforms.dce import without_unread
from nanlint_server.transforms.editing import Transformed, rewrite_nodes
from nanlint_server.transforms.inline import inline_all, inline_call
from nanlint_server.transforms.knowledge import Knowledge
from nanlint_server.transforms.opsets import raised
from nanlint_server.words import counted

# Negative axes in reductions came with this opset.
_OPSET = 11


def decompose(model: Model) -> Transformed:
    if not _composites(model):
        return Transformed(model, model, 0)
    newer = raised(inline_all(model), _OPSET)
    before = _composites(newer.model)
    # A body from ONNX may hold ops that have expansions of their own, so those go first.
    nodes = nodes_of(newer.model)
    has_bodies = any(entry_of(node).expands_by_schema for node in nodes)
    result = _expand(newer.model, _by_schema) if has_bodies else newer.model
    result = _expand(result, expand)
    left = _composites(result)
    notes = [
        f"kept {counted(n, op + ' node')}: unknown types or ranks, or training" for op, n in left.items()
    ]
    return Transformed(model, result, before.total() - left.total(), notes=(*newer.notes, *notes))


def _is_composite(node: Node) -> bool:
    entry = entry_of(node)
    return entry.expands_by_schema or entry.expansion is not None


def _composites(model: Model) -> Counter[str]:
    nodes = nodes_of(model)
    return Counter(node.op for node in nodes if _is_composite(node))


def _expand(model: Model, write: Callable[[Node, list[Fact], NodeWriter], bool]) -> Model:
    knowledge = Knowledge(model)

    def rewrite(node: Node, graph: Graph, writer: NodeWriter) -> bool:
        if not _is_composite(node):
            return False
        facts = [knowledge.fact(graph, name) for name in node.inputs]
        is_typed = all(fact.dtype for name, fact in zip(node.inputs, facts, strict=True) if name)
        return is_typed and write(node, facts, writer)

    return rewrite_nodes(model, rewrite).model


def _by_schema(node: Node, facts: list[Fact], writer: NodeWriter) -> bool:
    """Takes the body from ONNX, which defines the op by it."""
    if not entry_of(node).expands_by_schema:
        return False
    from nanlint_server.ops.definitions import definition_of

    types = [
        Type(fact.dtype, None if fact.shape is None else (None,) * len(fact.shape)) if name else None
        for name, fact in zip(node.inputs, facts, strict=True)
    ]
    try:
        function = definition_of(node, writer.version, types)
    except NoKernel as error:
        raise NanlintError(f"cannot decompose `{node.value}`: {error}") from None
    if function is None:
        return False
    graph = Graph()
    graph.nodes += inline_call(node, function, writer.names)
    writer.nodes += without_unread(graph, lambda name: name not in node.outputs).nodes
    return True
