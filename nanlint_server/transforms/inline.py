"""Puts the body of each local function in place of its calls. Nodes keep their places in the file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.calls import Functions, arguments_of, bound
from nanlint_server.ir.graph import (
    Attribute,
    Block,
    Function,
    Graph,
    Model,
    Node,
    Value,
    nodes_of,
    with_subgraphs,
)
from nanlint_server.ops.schemas import lookup
from nanlint_server.ops.writer import copy_node


class _Call(NamedTuple):
    rename: Callable[[str], str] = str
    arguments: Mapping[str, Attribute] = {}
    prefix: str = ""
    depth: int = 0


def inline(model: Model) -> Model:
    """A value inside a call is named `CALL/NAME`. A function on an opset of its own stays as it is."""
    if not model.functions:
        return model
    opsets = dict(model.opsets)
    fitting = [function for function in model.functions if _join(function, opsets)]
    inliner = _Inliner(Names([model]), fitting)
    graph = inliner.graph(model.graph, _Call(), 0, 0)
    functions = () if len(fitting) == len(model.functions) else model.functions
    return replace(model, graph=graph, opsets=opsets, functions=functions)


def inline_all(model: Model) -> Model:
    """For transforms that depend on types, which may differ from one call of a function to the next."""
    flat = inline(model)
    if flat.functions:
        raise NanlintError("this transform inlines functions, but one uses other op versions than the model")
    return flat


def inline_call(call: Node, function: Function, names: Names) -> list[Node]:
    """The nodes of one call."""
    body: Block[Node] = Block()
    _Inliner(names, []).call(call, function, 0, body, 0)
    return list(body)


def _join(function: Function, opsets: dict[str, int]) -> bool:
    """Adds the function's domains to `opsets`, if its ops mean the same there."""
    joined = {**function.opsets, **opsets}
    for node in nodes_of(Model(function.graph)):
        domain = node.operation.domain
        own, shared = function.opsets.get(domain, 0), joined.get(domain, 0)
        if (
            own != shared
            and len({getattr(lookup(node.op, v, domain), "since", 0) for v in (own, shared)}) > 1
        ):
            return False
    opsets.update(joined)
    return True


class _Inliner:
    def __init__(self, names: Names, functions: list[Function]) -> None:
        self.names = names
        self.functions = Functions(functions)
        self.expanded = 0

    def graph(self, graph: Graph, call: _Call, base: int | None, origin: int) -> Graph:
        """The graph's starts count from `base`, and those of its copy from `origin`."""

        def copied(block: Block[Value]) -> Block[Value]:
            return block.mapped(lambda value: replace(value, name=call.rename(value.name)))

        body: Block[Node] = Block()
        self.nodes(graph, call, base, body, origin)
        if len(body.starts) != len(body):
            body.starts.clear()
        inputs, outputs, values = map(copied, (graph.inputs, graph.outputs, graph.values))
        return graph.holding(inputs, outputs, values, body)

    def nodes(self, graph: Graph, call: _Call, base: int | None, body: Block[Node], origin: int) -> None:
        for index, original in enumerate(graph.nodes):
            start = graph.nodes.start(index, base)
            node = self.node(original, call, start)
            if function := self.functions.called_by(node):
                self.call(node, function, call.depth, body, origin, start)
            else:
                _append(body, node, start, origin)

    def node(self, node: Node, call: _Call, start: int | None) -> Node:
        node = with_subgraphs(node, lambda inner: self.graph(inner, call, start, start or 0))
        if not call.depth:
            return node
        return bound(node, call.arguments).replace(
            inputs=tuple(map(call.rename, node.inputs)),
            outputs=tuple(map(call.rename, node.outputs)),
            name=node.name and call.prefix + node.name,
        )

    def call(
        self,
        node: Node,
        function: Function,
        depth: int,
        body: Block[Node],
        origin: int,
        start: int | None = None,
    ) -> None:
        graph = function.graph
        self.expanded += len(graph.nodes)
        if depth >= limits.CALL_DEPTH or self.expanded > limits.EXPANDED_NODES:
            raise NanlintError(
                f"the calls of `{graph.name}` go past the limit of {limits.CALL_DEPTH} levels "
                f"or {limits.EXPANDED_NODES:,} nodes"
            )
        given = dict(enumerate(node.inputs))
        names = {"": "", **{value.name: given.get(i, "") for i, value in enumerate(graph.inputs)}}
        results = [
            (value.name, name) for value, name in zip(graph.outputs, node.outputs, strict=False) if name
        ]
        for inner, outer in results:
            names.setdefault(inner, outer)

        def rename(name: str) -> str:
            if name not in names:
                names[name] = self.names.fresh(f"{node.value}/{name}")
            return names[name]

        self.nodes(
            graph, _Call(rename, arguments_of(node, function), f"{node.value}/", depth + 1), 0, body, origin
        )
        for inner, outer in results:
            if names[inner] != outer:  # the function returns an input, or one value twice
                _append(body, copy_node(names[inner], outer), start, origin)


def _append(body: Block[Node], node: Node, start: int | None, origin: int) -> None:
    body.append(node)
    if start is not None:
        body.starts.append(start - origin)
