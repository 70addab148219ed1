"""What an analysis is given and what it finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from nanlint_server.analysis.keep import NOTHING_KEPT, GraphPath, Keep, Kept, KeptNames
from nanlint_server.analysis.runs import Broadcasts, NodeRun
from nanlint_server.facts.fact import UNKNOWN, Fact
from nanlint_server.ir.graph import Function, Graph, Model, Node, Site, declarations_of
from nanlint_server.ir.types import Loader
from nanlint_server.ops.events import Broadcast, Event, Inferred, Refusal
from nanlint_server.ops.op_context import Environment, OpContext

_FEW_LOOKUPS = 256


@dataclass(frozen=True)
class Assumptions:
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # by an input's public name
    precision: int = 0  # the dtype that every float32 is treated as, or 0
    weights: Loader = None
    keep: Keep = field(default_factory=Keep)  # the exceptions to `precision`
    half_sums: str = ""  # why a float16 op sums in float16, as a clause; empty if it sums in float32


class Noticed(NamedTuple):
    """An event, and the statement that it is about."""

    site: Site
    position: int  # of the node in its graph; -1 for a declaration
    event: Event


@dataclass(eq=False)
class WideValue:
    """The result of a kept statement."""

    scope: "Scope"
    name: str
    position: int  # as in `Noticed`
    rounding: Inferred | None = None  # set once an op that is not kept has read it


@dataclass(eq=False)
class Scope:
    """One walk through one graph. A function has a scope for each call."""

    graph: Graph
    base: int | None
    opsets: Mapping[str, int]
    id: str = ""
    parent: "Scope | None" = None  # the scope around a subgraph, or the caller's
    holder: int = 0  # the index there of the node that holds or calls it
    function: Function | None = None  # set on the body and on its subgraphs
    taken: bool = True  # False in a branch that is proven never to run
    precision: int = 0  # as in `Assumptions`
    half_sums: str = ""  # likewise
    path: GraphPath = ()
    kept: KeptNames = NOTHING_KEPT
    wide: dict[str, WideValue] = field(default_factory=dict)  # with those that come from other scopes
    facts: dict[str, Fact] = field(default_factory=dict)
    steps: list[Inferred] = field(default_factory=list)  # one for each node
    events: list[Noticed] = field(default_factory=list)
    runs: list[NodeRun] = field(default_factory=list)
    run_broadcasts: list[tuple[int, Broadcasts]] = field(default_factory=list)  # by each run's first index
    children: "list[Scope]" = field(default_factory=list)
    lookups: int = 0  # calls of `readers_of`

    def site(self, index: int) -> Site:
        return self.graph.nodes.site(index, self.base)

    @cached_property
    def broadcasts(self) -> list[tuple[int, Broadcast]]:
        """Each with its node's index."""
        return [(first + at, each) for first, run in self.run_broadcasts for at, each in run.found]

    @property
    def is_call(self) -> bool:
        return self.function is not None and self.function.graph is self.graph

    @cached_property
    def producers(self) -> dict[str, int]:
        return {name: index for index, node in enumerate(self.graph.nodes) for name in node.outputs if name}

    @cached_property
    def declarations(self) -> dict[str, Site]:
        return declarations_of(self.graph, self.base)

    @cached_property
    def readers(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, node in enumerate(self.graph.nodes):
            for name in node.reads():
                found.setdefault(name, []).append(index)
        return found

    def readers_of(self, name: str) -> list[int]:
        """For a few names, a look at each run is far quicker than `readers`, which goes over every node."""
        self.lookups += 1
        if self.lookups > _FEW_LOOKUPS:
            return self.readers.get(name, [])
        found, first = [], 0
        for run in self.runs:
            if name in run.defined or name in run.free:
                found += [index for index, node in enumerate(run.nodes, first) if name in node.reads()]
            first += len(run.nodes)
        return found

    def definition(self, name: str) -> "tuple[Scope, Site] | None":
        """The statement that defines a name seen from here."""
        if name in self.declarations:
            return self, self.declarations[name]
        if name in self.producers:
            return self, self.site(self.producers[name])
        return self.parent.definition(name) if self.parent and not self.is_call else None

    def fact(self, name: str) -> Fact:
        return self.facts.get(name, UNKNOWN)

    def rounding(self, name: str) -> int:
        """The type that a value is rounded to."""
        precision = 0 if name in self.wide else self.precision
        return Environment(self.opsets, precision).effective(self.fact(name).dtype)

    def narrowest(self, name: str) -> Fact:
        """The fact of a value, or of its rounding if it is kept and an op that is not kept reads it."""
        wide = self.wide.get(name)
        return wide.rounding.results[0] if wide and wide.rounding else self.fact(name)

    @cached_property
    def bound_nodes(self) -> list[Node]:
        """The nodes, with the caller's attributes in place of `@name` references."""
        return [node for run in self.runs for node in run.nodes] if self.function else self.graph.nodes

    def op(self, index: int) -> OpContext:
        """A node with what was inferred of it, for asking its entry."""
        step, node = self.steps[index], self.bound_nodes[index]
        precision = 0 if self.kept.holds(node) else self.precision
        environment = Environment(self.opsets, precision, half_sums=bool(self.half_sums))
        # An entry may take it that the operands fit, so it is told nothing of those that do not.
        is_refused = any(isinstance(event, Refusal) for event in step.events)
        operands = (UNKNOWN,) * len(step.operands) if is_refused else step.operands
        op = OpContext(node, operands, environment, self.id)
        op.dtypes = [known.dtype for known in step.results]
        return op

    def producer(self, name: str) -> Node | None:
        found = self.definition(name)
        return found[1].item if found and isinstance(found[1].item, Node) else None

    def walk(self) -> "Iterator[Scope]":
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(eq=False)
class Analysis:
    model: Model
    assumptions: Assumptions
    root: Scope
    uncalled: list[Scope] = field(default_factory=list)  # functions that nothing calls
    kept: Kept = field(default_factory=dict)  # empty without a precision

    @cached_property
    def scopes(self) -> list[Scope]:
        return [scope for top in (self.root, *self.uncalled) for scope in top.walk()]
