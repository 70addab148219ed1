"""Finds the local function that a node calls, and passes its attributes in."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

from nanlint_server.ir.graph import Attribute, Attributes, Function, Graph, Model, Node
from nanlint_server.ops.schemas import lookup
from nanlint_server.ops.step import Refusal, Refused


class Functions:
    def __init__(self, model: Model) -> None:
        self.by_key = {function.key: function for function in model.functions}
        self.keys = frozenset(self.by_key)
        self.stack: list[Function] = []

    def called_by(self, node: Node, opsets: Mapping[str, int]) -> Function | None:
        function = self.by_key.get((node.domain, node.op, node.overload))
        return (
            None if function is None or lookup(node.op, opsets.get(node.domain, 0), node.domain) else function
        )

    @contextmanager
    def running(self, function: Function) -> Iterator[None]:
        self.stack.append(function)
        try:
            yield
        finally:
            self.stack.pop()

    def arguments(self, node: Node, function: Function) -> dict[str, Attribute]:
        """The attributes that the body sees. Raises Refused for a call that cannot be made."""
        if function in self.stack:
            raise Refused(Refusal("unknown-op", f"`{node.op}` calls itself, and ONNX allows no recursion"))
        sides = (
            ("takes", "operand", node.inputs, function.graph.inputs),
            ("gives", "result", node.outputs, function.graph.outputs),
        )
        for verb, noun, given, declared in sides:
            if len(given) > len(declared):
                count = f"{len(declared)} {noun}{'s' * (len(declared) != 1)}"
                raise Refused(Refusal("bad-operands", f"`{node.op}` {verb} {count}, not {len(given)}"))
        return {item.name: item for item in (*function.defaults.items, *node.attributes.items)}


def bound_nodes(graph: Graph, arguments: Mapping[str, Attribute]) -> list[Node]:
    """A function's nodes, with each `@name` replaced by what this call passes."""
    return [
        _bound(node, tuple(arguments.get(item.ref) for item in node.attributes.items if item.ref))
        if node.attributes.has_refs
        else node
        for node in graph.nodes
    ]


@lru_cache(maxsize=4096)
def _bound(node: Node, given: tuple[Attribute | None, ...]) -> Node:
    # Cached so that equal calls give the same attributes object, and so share their steps.
    references = [item.ref for item in node.attributes.items if item.ref]
    passed = {name: item for name, item in zip(references, given, strict=True) if item}
    attributes: Attributes = node.attributes.bound(passed)
    return node.replace(attributes=attributes)
