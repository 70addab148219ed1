"""Which local function a node calls, and how the call's operands and attributes reach its body."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from nanlint_server.ir.graph import Attribute, Attributes, Function, Node

# The attributes that a body's `@name` references stand for.
Arguments = Mapping[str, Attribute]


class Functions:
    def __init__(self, functions: Iterable[Function]) -> None:
        self.by_key = {function.key: function for function in functions}

    def called_by(self, node: Node) -> Function | None:
        return self.by_key.get((node.domain, node.op, node.overload))


def arguments_of(call: Node, function: Function) -> Arguments:
    return {item.name: item for item in (*function.defaults.items, *call.attributes.items)}


def bound(node: Node, arguments: Arguments) -> Node:
    """A node of a body inside one call. A reference to an attribute that is not passed is left out."""
    if not node.attributes.has_refs:
        return node
    return _bound(
        node, tuple(arguments.get(item.ref) if item.ref else None for item in node.attributes.items)
    )


@lru_cache(maxsize=4096)
def _bound(node: Node, passed: tuple[Attribute | None, ...]) -> Node:
    # Cached so that equal calls give one attributes object, and so share their memoised results.
    pairs = zip(node.attributes.items, passed, strict=True)
    items = (
        given._replace(name=item.name) if given else item for item, given in pairs if given or not item.ref
    )
    return node.replace(attributes=Attributes(items))


def without(node: Node, absent: Iterable[bool]) -> Node:
    """A node of a body, without the operands that the function's caller left out."""
    inputs = tuple("" if is_absent else name for name, is_absent in zip(node.inputs, absent, strict=True))
    return node if inputs == node.inputs else node.replace(inputs=inputs)
