"""Finds the op that uses a small constant as a guard, and the op that the guard was to protect."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ops.bounds.intervals import has_zero, point
from nanlint_server.ops.families import CASTS, RESHAPES

KEEPS_VALUE = CASTS | RESHAPES | {"Expand", "Transpose", "Tile"}
_KEEPS_ZERO = KEEPS_VALUE | {"Sqrt", "Abs", "Pow", "Min"}
_SCALES = frozenset({"Div", "Neg", "ReduceSum", "ReduceMean"})
# The most values that are followed from one constant.
_REACH = 16


class Read(NamedTuple):
    """A node, and one value that it reads."""

    scope: Scope
    position: int
    name: str

    @property
    def node(self) -> Node:
        return self.scope.graph.nodes[self.position]

    @property
    def site(self) -> Site:
        return self.scope.site(self.position)

    def is_operand(self, *indices: int) -> bool:
        return any(self.node.inputs[index : index + 1] == (self.name,) for index in indices)


def _reads(scope: Scope, name: str) -> Iterator[Read]:
    """Every read of a value, in subgraphs and called functions too."""
    for position in scope.readers.get(name, ()):
        read = Read(scope, position, name)
        if read.node.outputs:
            yield read
        for child in scope.children if read.node.attributes.graphs or read.node.domain else ():
            if child.holder == position and child.taken:
                passed = zip(read.node.inputs, child.graph.inputs, strict=False)
                inner = [value.name for given, value in passed if given == name] if child.is_call else [name]
                for inner_name in inner:
                    yield from _reads(child, inner_name)


def _onward(scope: Scope, name: str, passes: Callable[[Read], bool]) -> Iterator[Read]:
    """The reads of a value, and of the results of those that pass it on."""
    pending = [(scope, name)]
    for value in pending:
        for read in _reads(*value):
            yield read
            if passes(read) and len(pending) < _REACH:
                pending.append((read.scope, read.node.outputs[0]))


def _keeps_value(read: Read) -> bool:
    """True too of arithmetic on the constant alone, as in `2 * eps`."""
    result = read.scope.fact(read.node.outputs[0])
    scaled = (
        read.node.op in ("Mul", "Div", "Sqrt", "Pow") and result.is_constant and result.bounds == point(0)
    )
    return scaled or (read.node.op in KEEPS_VALUE and read.is_operand(0))


def _keeps_zero(read: Read) -> bool:
    return read.node.op in _KEEPS_ZERO and read.is_operand(0)


def _stays_zero(read: Read) -> bool:
    op, known = read.node.op, read.scope.fact
    if op in ("Add", "Sub"):
        # More terms of the guarded sum, unless one is a guard that holds.
        unguarded = not any(known(name).is_constant for name in read.node.inputs)
        return unguarded and has_zero(known(read.node.outputs[0]).bounds)
    return _keeps_zero(read) or op in ("Mul", "Min") or (op in _SCALES and read.is_operand(0))


def _needs_non_zero(read: Read) -> bool:
    node = read.node
    if node.op == "Pow" and len(node.inputs) == 2:
        return read.is_operand(0) and read.scope.fact(node.inputs[1]).bounds.high < 0
    if node.op in ("Div", "Mod", "QuantizeLinear"):
        return read.is_operand(1)
    return node.op in ("Reciprocal", "Log", "ReduceLogSum") and read.is_operand(0)


def _is_floor(read: Read) -> bool:
    return read.node.op == "Max" or (read.node.op == "Clip" and read.is_operand(1))


def _guards(read: Read, surely_meant: bool) -> bool:
    scope, node = read.scope, read.node
    if _is_floor(read):
        # A floor of 0 on something that can be negative does its job.
        return surely_meant or all(scope.fact(name).bounds.low >= 0 for name in node.inputs[:2])
    return node.op in ("Add", "Sum") or (surely_meant and node.op == "Where")


def protected_op(scope: Scope, name: str, surely_meant: bool = True) -> Read | None:
    """An op that cannot take 0, and that gets 0 where this value is."""
    reads = _onward(scope, name, _stays_zero if surely_meant else _keeps_zero)
    return next(filter(_needs_non_zero, reads), None)


def guard_and_protected(scope: Scope, name: str, surely_meant: bool) -> tuple[Read, Read] | None:
    """For a constant that is 0. Unless it was surely meant to be more, only the plainest forms count."""
    for read in _onward(scope, name, _keeps_value):
        result = read.node.outputs[0]
        fails = _guards(read, surely_meant) and has_zero(read.scope.fact(result).bounds)
        if fails and (protected := protected_op(read.scope, result, surely_meant)):
            return read, protected
    return None


def guard_behind(scope: Scope, name: str) -> Read | None:
    """The read of the small constant that keeps a runtime value above 0."""
    while (position := scope.producers.get(name)) is not None:
        node = scope.graph.nodes[position]
        if node.op not in KEEPS_VALUE | {"Sqrt"}:
            reads = (
                Read(scope, position, source) for source in node.inputs if scope.fact(source).is_constant
            )
            return next((read for read in reads if _guards(read, surely_meant=True)), None)
        if scope.producers.get(name := node.inputs[0], -1) >= position:
            break
    return None
