"""Finds the op that uses a small constant as a guard, and the op that the guard was to protect."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import has_zero, point
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import MaskedRow, failing_at_zero, hazard_in, is_present
from nanlint_server.ops.resolved import entry_of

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

    @property
    def slots(self) -> list[int]:
        return [slot for slot, name in enumerate(self.node.inputs) if name == self.name]

    def has_role(self, roles: Role) -> bool:
        entry = entry_of(self.node)
        return any(entry.role(slot) & roles for slot in self.slots)

    @property
    def is_passed_whole(self) -> bool:
        return entry_of(self.node).keeps_values and 0 in self.slots


def reads_of(scope: Scope, name: str) -> Iterator[Read]:
    """Every read of a value, in subgraphs and called functions too."""
    for position in scope.readers_of(name):
        read = Read(scope, position, name)
        if read.node.outputs:
            yield read
        for child in scope.children if read.node.attributes.graphs or read.node.domain else ():
            if child.holder == position and child.taken:
                control = None if child.is_call else entry_of(read.node, scope.opsets).control
                passed = list(zip(read.node.inputs, child.graph.inputs, strict=False))
                passed = passed[control.first_passed :] if control else passed
                inner = [value.name for given, value in passed if given == name]
                for inner_name in inner if child.is_call else [*inner, name]:
                    yield from reads_of(child, inner_name)


def _returned_as(scope: Scope, name: str) -> Iterator[tuple[Scope, str]]:
    """What a result of a subgraph or function is called outside it, and in a loop's next round."""
    if scope.parent is None:
        return
    holder = scope.parent.graph.nodes[scope.holder]
    control = None if scope.is_call else entry_of(holder, scope.parent.opsets).control
    for slot in (slot for slot, value in enumerate(scope.graph.outputs) if value.name == name):
        if (result := slot - (control.first_returned if control else 0)) >= 0:
            yield from ((scope.parent, outer) for outer in holder.outputs[result : result + 1] if outer)
            if control and control.first_passed is not None:
                carried = list(scope.graph.inputs)[control.first_passed + result :]
                yield from ((scope, value.name) for value in carried[:1])


def _onward(scope: Scope, name: str, passes: Callable[[Read], bool], returns: bool = False) -> Iterator[Read]:
    """The reads of a value, and of the results of those that pass it on. `returns` lets it leave a body."""
    pending = [(scope, name)]
    for value in pending:
        pending += [outer for outer in _returned_as(*value) if outer not in pending] if returns else []
        for read in reads_of(*value):
            yield read
            if passes(read) and len(pending) < _REACH:
                pending.append((read.scope, read.node.outputs[0]))


def _keeps_value(read: Read) -> bool:
    """True too of arithmetic on the constant alone, as in `2 * eps`."""
    result = read.scope.fact(read.node.outputs[0])
    scaled = result.is_constant and result.bounds == point(0) and read.has_role(Role.FACTOR | Role.BASE)
    return scaled or read.is_passed_whole


def _keeps_zero(read: Read) -> bool:
    return read.is_passed_whole or (0 in read.slots and read.has_role(Role.BASE | Role.CEILING))


def _stays_zero(read: Read) -> bool:
    known = read.scope.fact
    if read.has_role(Role.TERM):
        # More terms of the guarded sum, unless one is a guard that holds.
        unguarded = not any(known(name).is_constant for name in read.node.inputs)
        return unguarded and has_zero(known(read.node.outputs[0]).bounds)
    return _keeps_zero(read) or read.has_role(Role.FACTOR | Role.CEILING)


def _needs_non_zero(read: Read) -> bool:
    hazards = (hazard for hazard in entry_of(read.node).hazards if failing_at_zero(hazard) in read.slots)
    return any(is_present(hazard, read.scope.op(read.position)) for hazard in hazards)


def _guards(read: Read, surely_meant: bool) -> bool:
    scope, node = read.scope, read.node
    if read.has_role(Role.FLOOR):
        # A floor of 0 on something that can be negative does its job.
        return surely_meant or all(scope.fact(name).bounds.low >= 0 for name in node.inputs[:2])
    return read.has_role(Role.ADDED | Role.CHOSEN if surely_meant else Role.ADDED)


def protected_op(scope: Scope, name: str, surely_meant: bool = True) -> Read | None:
    """An op that cannot take 0, and that gets 0 where this value is."""
    reads = _onward(scope, name, _stays_zero if surely_meant else _keeps_zero)
    return next(filter(_needs_non_zero, reads), None)


def _leaves_out_known_zeros(read: Read) -> bool:
    """Whether the op is known to crop or fill the elements that are always 0."""
    if read.scope.fact(read.name).zeros is None:
        return False
    op = read.scope.op(read.position)
    flags = op.entry.zeros(op, read.scope.fact(read.node.outputs[0]).shape) if op.entry.zeros else None
    return flags is not None and not flags.any()


def _may_keep_a_zero(read: Read) -> bool:
    """True of an op that picks or maps elements, or mixes them with nothing but one another or a factor."""
    entry, known = entry_of(read.node), read.scope.fact
    floats = [name for name in read.node.inputs if known(name).dtype in dtypes.FLOATS]
    is_alone = floats == [read.name] and not entry.reads_sizes and hazard_in(entry, MaskedRow) is None
    is_product = len(floats) == 2 and Role.WEIGHT in entry.role(1)
    picks = entry.copies or entry.sized_by_data or read.has_role(Role.COPIED)
    maps = entry.elementwise and not read.has_role(Role.TERM)
    result = known(read.node.outputs[0])
    # Another fault may stand where the 0 would be.
    has_room = has_zero(result.bounds) or bool(result.taints)
    may_be_zero = (picks or maps or is_alone or is_product) and has_room
    return (may_be_zero or _stays_zero(read)) and not _leaves_out_known_zeros(read)


def poles_after(scope: Scope, name: str) -> Iterator[Read]:
    """The ops that cannot take 0, and that may get one from among this value's elements."""
    return filter(_needs_non_zero, _onward(scope, name, _may_keep_a_zero, returns=True))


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
        entry = entry_of(node)
        if not (entry.keeps_values or (Role.BASE in entry.role(0) and len(node.inputs) == 1)):
            reads = (
                Read(scope, position, source) for source in node.inputs if scope.fact(source).is_constant
            )
            return next((read for read in reads if _guards(read, surely_meant=True)), None)
        if scope.producers.get(name := node.inputs[0], -1) >= position:
            break
    return None
