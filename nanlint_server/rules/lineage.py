"""Follows a value back to the statement that makes it, into and out of functions and subgraphs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.errors import NanlintError
from nanlint_server.facts.fact import Fact
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node, Site, Value
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.entry import Entry
from nanlint_server.ops.events import Birth
from nanlint_server.ops.registry import NOTHING_KNOWN
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.review import E, Review, shown

# The most statements that are followed back from one value. It also ends a cycle in a broken graph.
DEPTH = 64


class Made(NamedTuple):
    """A value, in the scope that defines it."""

    scope: Scope
    name: str
    position: int  # of its node, or -1 for an input, an initializer or a name that leads nowhere

    @property
    def fact(self) -> Fact:
        return self.scope.fact(self.name)

    @property
    def shown(self) -> str:
        return shown(self.scope, self.name)

    @property
    def node(self) -> Node:
        return self.scope.graph.nodes[self.position]

    @property
    def site(self) -> Site:
        return self.scope.site(self.position)

    @property
    def entry(self) -> Entry:
        return NOTHING_KNOWN if self.position < 0 else entry_of(self.node, self.scope.opsets)

    @property
    def declaration(self) -> Value | None:
        site = self.scope.declarations.get(self.name) if self.position < 0 else None
        return site.item if site and isinstance(site.item, Value) else None

    @property
    def tensor(self) -> Tensor | None:
        """What the file stores for it, as an initializer or in a node."""
        if declaration := self.declaration:
            return declaration.tensor
        found = (
            self.node.attributes.values.get("value") if self.entry.literal and not self.node.inputs else None
        )
        return found if isinstance(found, Tensor) else None

    def operand(self, slot: int) -> "Made":
        inputs = self.node.inputs
        return made(self.scope, inputs[slot] if slot < len(inputs) else "")


def has_birth(scope: Scope, position: int) -> bool:
    """Whether the rules for NaN and Inf speak of a node."""
    return any(isinstance(event, Birth) for event in scope.steps[position].events)


def suspects(
    review: Review, kind: type[E], wanted: Callable[[E], bool] = lambda event: True
) -> Iterator[tuple[Made, E]]:
    """The events of one kind, each with its node's first result. Branches that never run are left out."""
    for scope, _, index, event in review.events(kind):
        if scope.taken and wanted(event):
            yield Made(scope, scope.graph.nodes[index].outputs[0], index), event


def made(scope: Scope, name: str) -> Made:
    for _ in range(DEPTH):
        position = scope.producers.get(name, -1)
        outer = _passed_in(scope, name) if position < 0 else _returned(scope, name, position)
        if outer is None:
            return Made(scope, name, position)
        scope, name = outer
    return Made(scope, name, -1)


def _passed_in(scope: Scope, name: str) -> tuple[Scope, str] | None:
    if scope.parent is None or not name:
        return None
    if not scope.is_call:
        return None if name in scope.declarations else (scope.parent, name)
    passed = zip(scope.graph.inputs, scope.parent.graph.nodes[scope.holder].inputs, strict=False)
    return next(((scope.parent, given) for value, given in passed if value.name == name), None)


def _returned(scope: Scope, name: str, position: int) -> tuple[Scope, str] | None:
    node = scope.graph.nodes[position]
    for child in scope.children if node.domain else ():
        if child.holder == position and child.is_call:
            returned = zip(node.outputs, child.graph.outputs, strict=False)
            return next(((child, value.name) for result, value in returned if result == name), None)
    return None


def elements(review: Review, value: Made) -> Array | None:
    """A constant's elements. Facts forget those of a large weight, so that is read again."""
    if (known := value.fact.elements) is not None or (tensor := value.tensor) is None:
        return known
    try:
        return tensor.elements(review.analysis.assumptions.weights)
    except NanlintError:
        return None  # `bad-weights` says so
