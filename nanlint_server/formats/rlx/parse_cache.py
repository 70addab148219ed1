"""What one parse leaves for the next, and for fixes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from nanlint_server.formats.rlx.builder import Sources
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.lowering import Lowered
from nanlint_server.formats.rlx.statements import Statement
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.graph import Node

# A statement's last lowering, after the operand types and sources that it holds for.
Memo = tuple[list[Typed | None], Sources, Lowered]


class CachedLine(NamedTuple):
    start: int
    line: str  # the statement's text
    statement: Statement


@dataclass
class Body:
    """The statements of one graph that parse. They are listed only when a fix asks for them."""

    listed: Callable[[], Iterable[CachedLine]]
    nodes: Sequence[Node]

    @cached_property
    def entries(self) -> list[CachedLine]:
        return list(self.listed())

    @cached_property
    def types(self) -> dict[str, Typed]:
        return {entry.statement.result.name: entry.statement.result for entry in reversed(self.entries)}

    @cached_property
    def steps(self) -> dict[str, Node]:
        """The nodes inside statements, by the inner value that each defines."""
        return {node.outputs[0]: node for node in self.nodes if node.is_inner}


@dataclass
class RlxParseCache:
    parsed: dict[str, Statement | Problem | None] = field(default_factory=dict)  # by a line's text
    lowered: dict[str, Memo] = field(default_factory=dict)
    bodies: list[Body] = field(default_factory=list)

    @cached_property
    def first_free_id(self) -> int:
        ids = (name[1:] for body in self.bodies for name in body.types)
        return 1 + max(map(int, filter(str.isdigit, ids)), default=0)
