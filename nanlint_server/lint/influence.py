"""Whose numbers go into whose, in a main graph. A call or a subgraph counts as one node."""

from collections.abc import Collection, Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dtypes
from nanlint_server.ops.entry import Role
from nanlint_server.ops.resolved import entry_of


def outermost(scope: Scope, index: int) -> tuple[Scope, int]:
    """The node that holds or calls this one, through every level."""
    while scope.parent:
        scope, index = scope.parent, scope.holder
    return scope, index


def downstream(scope: Scope, nodes: Collection[int]) -> set[int]:
    """The nodes that read what those nodes give, directly or not."""
    found: set[int] = set()
    reached: set[str] = set()
    for index, node in enumerate(scope.graph.nodes if nodes else ()):
        if not reached.isdisjoint(node.reads()) and not entry_of(node, scope.opsets).reads_sizes:
            found.add(index)
        if index in found or index in nodes:
            reached.update(filter(None, node.outputs))
    return found


def inputs_behind(scope: Scope, nodes: Collection[int]) -> set[str]:
    """The inputs for which a range could narrow the results of those nodes."""
    seen: set[str] = set()
    for index in range(max(nodes, default=-1), -1, -1):
        if index in nodes or not seen.isdisjoint(scope.graph.nodes[index].outputs):
            seen.update(_magnitudes_read(scope, index))
    return seen & {value.name for value in scope.graph.inputs if not scope.fact(value.name).is_constant}


def _magnitudes_read(scope: Scope, index: int) -> Iterator[str]:
    node = scope.graph.nodes[index]
    entry = entry_of(node, scope.opsets)
    for slot, name in enumerate(() if entry.reads_sizes else node.reads()):
        only_picks = Role.INDEX in entry.role(slot) or scope.fact(name).dtype in (dtypes.BOOL, dtypes.STRING)
        if name and not only_picks:
            yield name
