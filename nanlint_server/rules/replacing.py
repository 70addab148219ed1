"""Replaces nodes by other expressions, and removes what only they read."""

from collections.abc import Iterator, Mapping

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.repairs import Remove, Rewrite, Several, Steps


def type_notes(scope: Scope) -> dict[str, Site]:
    """The declarations of computed values, besides the outputs."""
    block = scope.graph.values
    return {each.name: block.site(index, scope.base) for index, each in enumerate(block) if not each.tensor}


def replacing(scope: Scope, rewrites: Mapping[Node, Rewrite]) -> Several:
    def steps(_: object) -> Steps:
        places = {scope.producers[node.outputs[0]]: rewrite for node, rewrite in rewrites.items()}
        needed = {name for rewrite in rewrites.values() for name in names_in(rewrite)}
        removals = ((site, Remove()) for site in _left_unread(scope, set(places), needed))
        return [*((scope.site(index), rewrite) for index, rewrite in places.items()), *removals]

    return Several(steps)


def names_in(rewrite: Rewrite) -> Iterator[str]:
    for part in rewrite.inputs:
        yield from names_in(part) if isinstance(part, Rewrite) else [part] if isinstance(part, str) else ()


def _left_unread(scope: Scope, gone: set[int], needed: set[str]) -> Iterator[Site]:
    graph, notes = scope.graph, type_notes(scope)
    needed = needed | {value.name for value in (*graph.inputs, *graph.outputs)}

    def is_unread(name: str) -> bool:
        return name not in needed and gone.issuperset(scope.readers.get(name, ()))

    pending = [name for index in sorted(gone) for name in graph.nodes[index].inputs]
    for name in pending:
        index = scope.producers.get(name)
        if name in scope.declarations and is_unread(name):
            needed.add(name)
            yield scope.declarations[name]
        elif index is not None and index not in gone and all(map(is_unread, graph.nodes[index].outputs)):
            gone.add(index)
            node = graph.nodes[index]
            pending += node.reads()
            yield from [scope.site(index)] * (not node.is_inner)
            yield from (notes[result] for result in node.outputs if result in notes)
