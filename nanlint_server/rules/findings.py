"""What rules report."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.repairs import Repair
from nanlint_server.ir.source import Span, TextEdit

Severity = Literal["error", "warning", "hint"]
# The end of an unsafe fix's title.
CHANGES = " (changes the result)"
# In a larger graph, a fix that takes a walk to find is worked out only when it is asked for.
FEW_NODES = 256


class Fix(NamedTuple):
    """A safe fix changes no result. An unsafe one says so in its title.

    A guess (the nearest name) is offered in editors and never applied in bulk.
    """

    title: str
    safety: Literal["safe", "unsafe", "guess"]
    site: Site | None  # None with a plain text edit
    repair: Repair | TextEdit
    opsets: Mapping[str, int] = {}
    also: tuple[Site, ...] = ()  # other statements that get the same repair


class PathStep(NamedTuple):
    value: str
    span: Span | None
    role: Literal["cause", "culprit", "carrier", "output"]
    note: str  # a few words on what happens there
    notable: bool = False  # it does more than pass a fault or a mask on
    skipped: int = 0  # the statements just before it that a long path leaves out


class Finding(NamedTuple):
    """Messages are plain text, with names and code between backticks."""

    rule: str
    severity: Severity
    span: Span | None  # None in a binary file
    value: str
    message: str
    hint: str = ""
    path: tuple[PathStep, ...] = ()
    fixes: tuple[Fix, ...] = ()  # the best first
    group: str = ""  # findings of a rule that share it repeat one pattern
    where: str = ""  # the node and its subgraph in words, for a file without lines
    statement: Span | None = None  # the whole statement: an `ignore` comment may be on any of its lines
    nodes: tuple[Node, ...] = ()  # the one that it is on, then those that hold or call that one
    readers: tuple[Node, ...] = ()  # of a constant: those that are not accepted or ignored, if some are

    @property
    def node(self) -> Node | None:
        return self.nodes[0] if self.nodes else None
