"""The expressions that fixes write in the place of an op."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeGuard

from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import NO_ATTRIBUTES, Node
from nanlint_server.ir.repairs import Rewrite


class Neighbourhood(Protocol):
    """A node in its graph, for an entry that looks for a known unstable pattern around it."""

    @property
    def node(self) -> Node: ...

    def fact(self, name: str) -> Fact: ...

    def producer(self, name: str) -> Node | None: ...

    def readers(self) -> "Iterator[Neighbourhood]":
        """The nodes that read this one's first result."""


class StableForm(NamedTuple):
    """An op that computes what a pattern was meant to. It takes the place of `replaced`."""

    replaced: Node
    rewrite: Rewrite
    hint: str


def is_standard(node: Node | None, op: str) -> TypeGuard[Node]:
    return node is not None and node.op == op and not node.operation.domain


def away_from_zero(name: str, floor: float, dtype: int) -> Rewrite:
    """A value with `floor` in the place of elements that are nearly 0. The others keep their sign."""
    tiny = Rewrite("Less", (Rewrite("Abs", (name,), NO_ATTRIBUTES, dtype), floor), NO_ATTRIBUTES, dtype)
    return Rewrite("Where", (tiny, floor, name), NO_ATTRIBUTES, dtype)
