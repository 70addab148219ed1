"""Which nodes of a graph to run, and when each value can be freed."""

from typing import NamedTuple

from nanlint_server.ir.graph import Graph, Node


class Task(NamedTuple):
    index: int  # type: ignore[assignment]
    node: Node
    frees: tuple[str, ...]  # the values that nothing reads after this node


def schedule(graph: Graph, wanted: frozenset[str] | None) -> list[Task]:
    """The nodes that `wanted` needs, or all of them. The graph's outputs are never freed."""
    needed = set(wanted or ())
    read_later = {"", *(value.name for value in graph.outputs)}
    tasks = []
    for index in reversed(range(len(graph.nodes))):
        node = graph.nodes[index]
        if wanted is not None and needed.isdisjoint(node.outputs):
            continue
        reads = node.reads()
        needed.update(filter(None, reads))
        frees = tuple(name for name in dict.fromkeys((*reads, *node.outputs)) if name not in read_later)
        read_later.update(reads)
        tasks.append(Task(index, node, frees))
    return tasks[::-1]
