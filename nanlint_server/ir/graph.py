"""The graph that every format is read into. It speaks ONNX's ops.

Nodes and values hold no position, so an edit above them leaves them reusable. Their `Block` does.
Nothing here changes once built: a transform makes new objects and shares the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nanlint_server.ir.details import Details
from nanlint_server.ir.misreads import Misread
from nanlint_server.ir.source import Layout, Span
from nanlint_server.ir.types import Tensor, Type


class Attribute(NamedTuple):
    """`kind` is int, float, string, tensor, graph, sparse_tensor or type_proto, or one with `s` added.

    A list is a tuple. With `ref`, the value comes from that attribute of the function's caller, and
    `kind` may be empty.
    """

    name: str
    kind: str
    value: Any
    ref: str = ""
    details: Details | None = None
    tensor_details: Details | None = None  # those of the tensor that it holds


class Attributes:
    """A node's attributes. Compared by identity: readers share one object between equal nodes."""

    __slots__ = ("graphs", "has_refs", "items", "values")

    def __init__(self, items: Iterable[Attribute] = ()) -> None:
        self.items = tuple(items)
        values: dict[str, Any] = {}
        self.values: Mapping[str, Any] = values
        self.has_refs = False
        self.graphs: tuple[tuple[str, Graph], ...] = ()
        for item in self.items:
            if item.ref:
                self.has_refs = True
                continue
            values[item.name] = item.value
            if item.kind in ("graph", "graphs"):
                held = item.value if item.kind == "graphs" else (item.value,)
                self.graphs += tuple((item.name, graph) for graph in held)

    @classmethod
    def of(cls, **values: Any) -> "Attributes":
        """Attributes typed after their Python values. An array becomes a tensor."""
        return cls(_typed(name, value) for name, value in values.items())


def _typed(name: str, value: Any) -> Attribute:
    if isinstance(value, list | tuple):
        return Attribute(name, (_typed(name, value[0]).kind if value else "int") + "s", tuple(value))
    if isinstance(value, np.ndarray):
        value = Tensor.of(value)
    kinds = {int: "int", float: "float", str: "string", Tensor: "tensor", Graph: "graph", Type: "type_proto"}
    return Attribute(name, kinds[type(value)], value)


NO_ATTRIBUTES = Attributes()


@lru_cache(maxsize=2048, typed=True)
def shared_attributes(**values: Any) -> Attributes:
    """As `Attributes.of`, with one object for equal values, so that their nodes share memoised results."""
    return Attributes.of(**values) if values else NO_ATTRIBUTES


class Lowering(NamedTuple):
    """Ties a node to the statement of another language that it was made from.

    A statement becomes one or more nodes with the same start. The last defines the statement's value.
    """

    op: str  # as the file spells it
    value: str  # the name that the statement defines
    operands: tuple[str, ...]  # the names that the statement reads, in the order of its layout
    label: str = ""
    # The backend broadcasts inside its own kernel, so the node is outside the broadcast rules.
    fused: bool = False
    part: str = ""  # what messages call the result of an inner node, if not after its first operand
    misread: Misread | None = None  # on the last node
    is_faulty: bool = False  # not lowered because of an error, in the statement or in an operand

    @property
    def note(self) -> str:
        """The label, where it says more than the value's name."""
        return "" if self.label == self.value[1:] else self.label


class Operation(NamedTuple):
    """All that a node says besides its names. Equal operations on equal operands give equal results."""

    op: str
    domain: str  # empty for the standard one, however the file spells it
    overload: str
    attributes: Attributes
    operands: int
    omitted: tuple[int, ...]  # the operand slots that are left out
    results: tuple[bool, ...]  # whether each is named
    same_operands: bool  # there are two, and they are one value
    lowered_from: str  # as in `Lowering.op`
    fused: bool

    def node(self) -> "Node":
        """A node of its own that reads `in0`, `in1`, ... and gives `out0`, `out1`, ..."""
        inputs = tuple(f"in{slot}" * (slot not in self.omitted) for slot in range(self.operands))
        outputs = tuple(f"out{slot}" * named for slot, named in enumerate(self.results))
        return Node(self.op, inputs, outputs, self.attributes, domain=self.domain)


_ONE_RESULT = (True,)


class Node:
    """One op. An empty name among `inputs` or `outputs` is a slot left out.

    `broken` holds the text of a statement that did not parse. Its `outputs` are then the names that
    could be made out, and it has no op. `kept` asks a transform to leave it in float32.
    """

    __slots__ = (
        "attributes", "broken", "details", "domain", "inputs", "kept", "layout", "lowering", "name", "op",
        "operation", "outputs", "overload",
    )  # fmt: skip

    def __init__(
        self,
        op: str,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        attributes: Attributes = NO_ATTRIBUTES,
        name: str = "",
        domain: str = "",
        overload: str = "",
        layout: Layout | None = None,
        lowering: Lowering | None = None,
        broken: str | None = None,
        kept: bool = False,
        details: Details | None = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.outputs = outputs
        self.attributes = attributes
        self.name = name
        self.domain = domain
        self.overload = overload
        self.layout = layout  # readers may leave it to `Parsed.layout`
        self.lowering = lowering
        self.broken = broken
        self.kept = kept
        self.details = details
        count = len(inputs)
        self.operation = Operation(
            op,
            "" if domain == "ai.onnx" else domain,
            overload,
            attributes,
            count,
            tuple([slot for slot, name in enumerate(inputs) if not name]) if "" in inputs else (),
            _ONE_RESULT if len(outputs) == 1 and outputs[0] else tuple(map(bool, outputs)),
            count == 2 and inputs[0] == inputs[1],
            lowering.op if lowering else "",
            lowering.fused if lowering else False,
        )

    def twin(self, inputs: tuple[str, ...], outputs: tuple[str, ...], name: str) -> "Node":
        """This plain node under other names that give the same `operation`. It costs a third of a new one."""
        node = object.__new__(Node)
        node.inputs = inputs
        node.outputs = outputs
        node.name = name
        node.op = self.op
        node.attributes = self.attributes
        node.operation = self.operation
        node.domain = node.overload = ""
        node.layout = node.lowering = node.broken = node.details = None
        node.kept = False
        return node

    def replace(self, **changes: Any) -> "Node":
        fields = {name: getattr(self, name) for name in self.__slots__ if name != "operation"}
        return Node(**fields | changes)

    @property
    def value(self) -> str:
        """The name that reports give this node."""
        if self.lowering:
            return self.lowering.value
        return next(filter(None, self.outputs), self.name)

    @property
    def spelling(self) -> str:
        return self.lowering.op if self.lowering else self.op

    @property
    def is_inner(self) -> bool:
        """Whether this is a step inside a lowered statement, whose result the file never names."""
        return self.lowering is not None and self.lowering.value not in self.outputs

    @property
    def has_own_kernel(self) -> bool:
        """Whether its statement's kernel reads the operands, so that no backend's broadcast does."""
        return self.lowering is not None and (self.lowering.fused or self.is_inner)

    def reads(self) -> tuple[str, ...]:
        """The operands, and the outer names that subgraphs use."""
        if not self.attributes.graphs:
            return self.inputs
        return (*self.inputs, *(name for _, graph in self.attributes.graphs for name in graph.free_names))

    def __repr__(self) -> str:
        return f"{', '.join(self.outputs)} = {self.op}({', '.join(self.inputs)})"


@dataclass(eq=False, slots=True)
class Value:
    """An input, an output, an initializer (it has a `tensor`) or a note of a computed value's type."""

    name: str
    type: Type | None = None
    tensor: Tensor | None = None
    layout: Layout | None = None
    broken: str | None = None
    alias: str = ""  # the name that callers and settings use for an input or an output, if any
    is_weight: bool = False  # an input that stands for a weight which the file does not hold
    kept: bool = False  # as in `Node`
    details: Details | None = None  # for an initializer, those of its tensor

    @property
    def value(self) -> str:
        return self.name

    @property
    def public_name(self) -> str:
        return self.alias or self.name

    @property
    def note(self) -> str:
        """The alias, where it says more than the name."""
        return "" if self.alias == self.name[1:] else self.alias


Item = TypeVar("Item", Node, Value)


class Block(list[Item], Generic[Item]):
    """Statements, and where each starts. `starts` is empty when they come from no text.

    In a subgraph, starts count from the start of the node that holds it; elsewhere, from the file's.
    """

    __slots__ = ("starts",)

    def __init__(self, items: Iterable[Item] = (), starts: Iterable[int] = ()) -> None:
        self += items
        self.starts = list(starts)

    def start(self, index: int, base: int | None = 0) -> int | None:
        return base + self.starts[index] if self.starts and base is not None else None

    def site(self, index: int, base: int | None = 0) -> "Site":
        return tuple.__new__(Site, (self[index], self.start(index, base)))  # half the time of `Site(...)`

    def mapped(self, change: Callable[[Item], Item]) -> "Block[Item]":
        """Other statements in the same places."""
        return Block(map(change, self), self.starts)


@dataclass(eq=False)
class Graph:
    name: str = ""
    inputs: Block[Value] = field(default_factory=Block)
    outputs: Block[Value] = field(default_factory=Block)
    values: Block[Value] = field(default_factory=Block)  # initializers and type notes
    nodes: Block[Node] = field(default_factory=Block)
    # Counted as the blocks' starts are.
    span: Span | None = None
    name_span: Span | None = None
    body_span: Span | None = None
    # Set on a copy whose nodes were sorted, and whose starts therefore do not rise: the graph as it was read.
    written: "Graph | None" = None
    details: Details | None = None
    # Each of `values` is the note of the node with its start, and was made with that node, as in RLX.
    # A copy does not inherit this.
    nodes_own_notes: bool = field(default=False, init=False)

    def holding(
        self, inputs: Block[Value], outputs: Block[Value], values: Block[Value], nodes: Block[Node]
    ) -> "Graph":
        """The same graph with other statements, and with no place in a file."""
        return Graph(self.name, inputs, outputs, values, nodes, details=self.details)

    @cached_property
    def initializers(self) -> dict[str, Tensor]:
        values = () if self.nodes_own_notes else self.values
        return {value.name: value.tensor for value in (*self.inputs, *values) if value.tensor}

    @cached_property
    def free_names(self) -> tuple[str, ...]:
        """The names that this graph reads from the graphs around it."""
        defined = {"", *(value.name for value in self.inputs), *self.initializers}
        free: dict[str, None] = {}
        for node in self.nodes:
            for name in node.reads():
                if name not in defined:
                    free[name] = None
            defined.update(node.outputs)
        free.update((value.name, None) for value in self.outputs if value.name not in defined)
        return tuple(free)


@dataclass(eq=False)
class Function:
    graph: Graph  # its name is the function's
    domain: str = ""
    overload: str = ""
    opsets: dict[str, int] = field(default_factory=dict)
    parameters: tuple[str, ...] = ()  # attributes without a default
    defaults: Attributes = NO_ATTRIBUTES
    doc_string: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.domain, self.graph.name, self.overload


@dataclass(eq=False)
class Model:
    graph: Graph
    opsets: dict[str, int] = field(default_factory=dict)
    ir_version: int = 0
    functions: tuple[Function, ...] = ()
    # The other header fields by their ONNX names. `metadata_props` is a tuple of pairs.
    header: dict[str, Any] = field(default_factory=dict)

    def defaults(self) -> set[str]:
        """The initializers that a caller may replace. They are not constants."""
        if 0 < self.ir_version < 4:
            return set()
        return self.graph.initializers.keys() & [value.name for value in self.graph.inputs]


class Placed(NamedTuple):
    """A graph, with the offset that its starts count from."""

    graph: Graph
    base: int | None
    parent: "Placed | None" = None
    holder: int = 0  # the index, in the parent, of the node that holds it
    function: Function | None = None


def top_level_graphs(model: Model) -> list[Placed]:
    """The main graph and the functions."""
    return [Placed(model.graph, 0), *(Placed(each.graph, 0, function=each) for each in model.functions)]


def graphs_of(model: Model) -> Iterator[Placed]:
    """The main graph, the functions and all their subgraphs, each before those it holds."""
    pending = top_level_graphs(model)[::-1]
    while pending:
        placed = pending.pop()
        yield placed
        nodes = placed.graph.nodes
        pending += [
            Placed(graph, nodes.start(index, placed.base), placed, index, placed.function)
            for index, node in enumerate(nodes)
            if node.attributes.graphs
            for _, graph in node.attributes.graphs
        ][::-1]


def nodes_of(model: Model) -> Iterator[Node]:
    """Of every graph, in the order of `graphs_of`."""
    return (node for placed in graphs_of(model) for node in placed.graph.nodes)


def with_subgraphs(node: Node, change: Callable[[Graph], Graph]) -> Node:
    if not node.attributes.graphs:
        return node
    items = [
        item
        if item.ref or item.kind not in ("graph", "graphs")
        else item._replace(
            value=change(item.value) if item.kind == "graph" else tuple(map(change, item.value))
        )
        for item in node.attributes.items
    ]
    return node.replace(attributes=Attributes(items))


def declarations_of(graph: Graph, base: int | None) -> "dict[str, Site]":
    """The inputs and initializers. An initializer stands for the input of its name."""
    return {
        value.name: block.site(index, base)
        for block in (graph.inputs, graph.values)
        for index, value in enumerate(block)
        if value.tensor or block is graph.inputs
    }


class Site(NamedTuple):
    """A statement, and its offset in the file if it has one."""

    item: Node | Value
    start: int | None
