"""The expressions that fixes write in the place of an op."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeGuard

from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import NO_ATTRIBUTES, Node
from nanlint_server.ir.repairs import Rewrite
from nanlint_server.ops.op_context import OpContext


class Neighbourhood(Protocol):
    """A node in its graph, for an entry that looks for a known unstable pattern around it."""

    @property
    def node(self) -> Node: ...

    @property
    def position(self) -> int: ...

    @property
    def op(self) -> OpContext: ...

    @property
    def result(self) -> str: ...

    def fact(self, name: str) -> Fact: ...

    def maker(self, name: str) -> "Neighbourhood | None":
        """The node that gives a value, here or in a graph around this one."""

    def readers(self, name: str) -> "Iterator[Neighbourhood]":
        """The nodes of this graph that have a value as an operand."""


class Replacement(NamedTuple):
    """An expression that computes what a pattern was meant to. It takes the place of `replaced`."""

    replaced: Node
    rewrite: Rewrite
    op: str  # the op that it is known by, if it is one
    hint: str
    mends: tuple[str, ...]  # the values of the pattern, any of which may be the one that fails


# One value may feed several patterns, and is rid of its fault only when all are replaced.
StableForm = tuple[Replacement, ...]


def is_standard(node: Node | None, op: str) -> TypeGuard[Node]:
    return node is not None and node.op == op and not node.operation.domain


SELECT = "Where"


def away_from_zero(name: str, floor: float, dtype: int) -> Rewrite:
    """A value with `floor` in the place of elements that are nearly 0. The others keep their sign."""
    tiny = Rewrite("Less", (Rewrite("Abs", (name,), NO_ATTRIBUTES, dtype), floor), NO_ATTRIBUTES, dtype)
    return Rewrite(SELECT, (tiny, floor, name), NO_ATTRIBUTES, dtype)
