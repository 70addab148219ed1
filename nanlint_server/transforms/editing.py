"""What transforms share: their result, and a walk that rebuilds every graph."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nanlint_server.formats.syntax import Names
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value, with_subgraphs
from nanlint_server.ir.rebuilding import with_graphs
from nanlint_server.ops.resolved import Opsets, entry_of
from nanlint_server.ops.schemas import ML
from nanlint_server.ops.writer import NodeWriter


@dataclass(eq=False)
class Transformed:
    original: Model
    model: Model
    changed: int  # the ops that were rewritten, removed or summarised
    merged: Mapping[str, str] = field(default_factory=dict)  # values that now go by another's name
    notes: tuple[str, ...] = ()  # what the user should know, as sentences without a full stop

    @cached_property
    def values(self) -> dict[str, str]:
        """The new name of each value of the main graph that is still there."""
        kept = set(defined_in(self.model.graph))
        renamed = {name: self.merged.get(name, name) for name in defined_in(self.original.graph)}
        return {old: new for old, new in renamed.items() if new in kept}


def defined_in(graph: Graph) -> list[str]:
    computed = (name for node in graph.nodes for name in node.outputs if name)
    return [*(value.name for value in graph.inputs), *graph.initializers, *computed]


def is_pure(node: Node) -> bool:
    """Whether the node's results are known to follow from its operands and attributes alone."""
    entry, is_known = entry_of(node), node.operation.domain in ("", ML)
    return is_known and not (node.attributes.graphs or entry.random or entry.random_in_training)


def with_nodes(graph: Graph, nodes: Iterable[Node], values: Iterable[Value] | None = None) -> Graph:
    """The graph with another body. Notes on the types of values that are gone go with them."""
    body = Block(nodes)
    known = {value.name for value in graph.inputs} | {name for node in body for name in node.outputs}
    declared = list(graph.values if values is None else values)
    # A note on a weight's type says nothing new, but dynamo puts the weight's metadata there.
    weights = {value.name for value in declared if value.tensor}
    kept = (v for v in declared if v.tensor or v.name in known or (v.details and v.name in weights))
    return graph.holding(Block(graph.inputs), Block(graph.outputs), Block(kept), body)


def inheriting(nodes: list[Node], original: Node) -> list[Node]:
    """Nodes that take another's place come from the same line of the source program."""
    if not original.details:
        return nodes
    return [node if node.details else node.replace(details=original.details) for node in nodes]


def rewrite_nodes(model: Model, rewrite: "Callable[[Node, Graph, NodeWriter], bool]") -> Transformed:
    """Offers every node, with the graph it is in, to `rewrite`, which may write nodes in its place."""
    names, changed = Names([model]), 0

    def visit(graph: Graph, opsets: Opsets) -> Graph:
        nonlocal changed
        nodes = []
        for original in graph.nodes:
            node = with_subgraphs(original, lambda inner: visit(inner, opsets))
            writer = NodeWriter(names, opsets, node.value)
            is_rewritten = rewrite(node, graph, writer)
            changed += is_rewritten
            nodes += inheriting(writer.nodes, node) if is_rewritten else [node]
        return with_nodes(graph, nodes)

    result = with_graphs(model, visit)
    return Transformed(model, result, changed)
