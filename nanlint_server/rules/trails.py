"""Follows a NaN or Inf back through the statements that hold it."""

from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.fact import Fact
from nanlint_server.facts.taints import Origin
from nanlint_server.ir.graph import Node, Site


class Definition(NamedTuple):
    """A value, and its statement in one walk of its graph."""

    scope: Scope
    site: Site
    name: str

    @property
    def fact(self) -> Fact:
        return self.scope.fact(self.name)

    @property
    def statement(self) -> object:
        return self.scope, self.site.item

    @property
    def is_named(self) -> bool:
        """False for a step inside a lowered statement."""
        return not (isinstance(self.site.item, Node) and self.site.item.is_inner)


def trail(scope: Scope, name: str, origin: Origin) -> Iterator[Definition]:
    """From a value back to where its NaN or Inf is born, by the shortest hops."""
    seen = set()
    while (found := scope.definition(name)) and (found[0], name) not in seen:
        scope, site = found
        seen.add((scope, name))
        node = site.item
        if not isinstance(node, Node) and origin[:2] != (scope.id, name) and scope.parent:
            node = scope.parent.graph.nodes[scope.holder]
            scope = scope.parent
        else:
            yield Definition(scope, site, name)
            if not isinstance(node, Node) or (origin.scope == scope.id and origin.name in node.outputs):
                return
        following = spoiled_operand(scope, node, origin)
        if following is None:
            return
        scope, name = following


def spoiled_operand(scope: Scope, node: Node, origin: Origin) -> tuple[Scope, str] | None:
    choices = [(scope, name) for name in node.reads()]
    for child in scope.children if node.attributes.graphs or node.domain else ():
        if scope.graph.nodes[child.holder] is node:
            choices += [(child, value.name) for value in child.graph.outputs]
    spoiled = [
        (owner, name, taint) for owner, name in choices if (taint := owner.fact(name).taint_from(origin))
    ]
    if not spoiled:
        return None
    return min(spoiled, key=lambda c: (not c[2].proven, c[0] is not scope, c[0].producers.get(c[1], -1)))[:2]
