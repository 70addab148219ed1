"""Puts nodes in an order where each comes after those that it reads."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nanlint_server.ir.graph import Block, Graph, Model, Node
from nanlint_server.ir.rebuilding import with_graphs

# For each node, the indexes of some others.
Edges = Sequence[Sequence[int]]


def makers_of(graph: Graph) -> dict[str, int]:
    """The first node that defines each name which is not there from the start."""
    found = {name: index for index, node in reversed(list(enumerate(graph.nodes))) for name in node.outputs}
    for name in ("", *(value.name for value in graph.inputs), *graph.initializers):
        found.pop(name, None)
    return found


def _sources(graph: Graph, makers: dict[str, int]) -> list[list[int]]:
    return [sorted({makers[name] for name in node.reads() if name in makers}) for node in graph.nodes]


def _turned(edges: Edges) -> list[list[int]]:
    found: list[list[int]] = [[] for _ in edges]
    for index in reversed(range(len(edges))):
        for other in edges[index]:
            found[other].append(index)
    return found


def _depth_first(edges: Edges, roots: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Each node after those that its edges lead to, with the root that it was reached from."""
    seen = set()
    for root in roots:
        pending = [] if root in seen else [(root, iter(edges[root]))]
        seen.add(root)
        while pending:
            following = next((other for other in pending[-1][1] if other not in seen), None)
            if following is None:
                yield pending.pop()[0], root
            else:
                seen.add(following)
                pending.append((following, iter(edges[following])))


def _cycles(edges: Edges) -> dict[int, int]:
    finished = [index for index, _ in _depth_first(edges, range(len(edges)))]
    return dict(_depth_first(_turned(edges), reversed(finished)))


def cycles_of(graph: Graph) -> dict[int, int]:
    """A label for each node's index. Two nodes share one if each depends on the other."""
    return _cycles(_sources(graph, makers_of(graph)))


def staying(order: Sequence[int]) -> set[int]:
    """The most indexes that are already in rising order. All others have to move."""
    ends: list[int] = []
    before: dict[int, int] = {}
    for index in order:
        length = bisect_left(ends, index)
        before[index] = ends[length - 1] if length else -1
        ends[length : length + 1] = [index]
    found, index = set(), ends[-1] if ends else -1
    while index >= 0:
        found.add(index)
        index = before[index]
    return found


def _inner_names(node: Node) -> Iterator[str]:
    for _, graph in node.attributes.graphs:
        for inner in graph.nodes:
            yield from inner.outputs
            yield from _inner_names(inner)


def _without_cycles(edges: Edges) -> list[list[int]]:
    """Within a cycle, only the edges that agree with the written order are left."""
    cycles = _cycles(edges)
    return [
        [other for other in others if other < index or cycles[other] != cycles[index]]
        for index, others in enumerate(edges)
    ]


def sorted_order(graph: Graph) -> list[int] | None:
    """The nodes' indexes in an order that can run, but for cycles. None if no node has to move."""
    makers, count = makers_of(graph), len(graph.nodes)
    sources = _sources(graph, makers)
    # A lowered format has its own rules on order.
    if (
        all(not others or others[-1] <= index for index, others in enumerate(sources))
        or graph.nodes[0].lowering
    ):
        return None
    sources = _without_cycles(sources)
    # A subgraph may use a name that the graph around it defines later, so that must stay later if it can.
    wishes = [list(others) for others in sources]
    for index, node in enumerate(graph.nodes):
        for name in _inner_names(node):
            if makers.get(name, -1) > index:
                wishes[makers[name]].append(index)
    if wishes != sources and len(set(_cycles(wishes).values())) == count:
        sources = wishes
    raised = [index for index, _ in _depth_first(sources, range(count))]
    lowered = [index for index, _ in _depth_first(_turned(sources), reversed(range(count)))][::-1]
    order = max(raised, lowered, key=lambda each: len(staying(each)))
    return None if order == list(range(count)) else order


def sorted_graph(graph: Graph) -> Graph:
    """Its nodes keep their places in the file."""
    order, nodes = sorted_order(graph), graph.nodes
    if order is None:
        return graph
    starts = [nodes.starts[index] for index in order] if nodes.starts else []
    return replace(graph, nodes=Block((nodes[index] for index in order), starts), written=graph)


def sorted_model(model: Model, functions: Iterable[Graph] = ()) -> Model:
    """With the main graph and these functions' bodies sorted. The model itself, if they already are."""
    changed = {graph: new for graph in (model.graph, *functions) if (new := sorted_graph(graph)) is not graph}
    return with_graphs(model, lambda graph, _: changed.get(graph, graph)) if changed else model
