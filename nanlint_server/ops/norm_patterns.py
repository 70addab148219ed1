"""Recognises a value that is divided by its own size. The quotient is small, which intervals cannot see."""

from collections.abc import Callable
from typing import NamedTuple

from nanlint_server.facts.fact import Fact
from nanlint_server.ir.graph import Node
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Pole, hazard_in
from nanlint_server.ops.resolved import entry_of

_LONGEST = 16
# The power of its operand's magnitude that each of these gives.
_MAGNITUDES = {"ReduceL1": 1, "ReduceL2": 1, "ReduceSumSquare": 2}


class Surroundings(NamedTuple):
    fact: Callable[[str], Fact]
    producer: Callable[[str], Node | None]


class _Power(NamedTuple):
    operand: str
    exponent: float
    unsigned: bool = False  # the operand's sign is dropped


def _power_of(node: Node, fact: Callable[[str], Fact]) -> _Power | None:
    """How a result grows with the one operand that varies, if it grows as a power of it."""
    entry = entry_of(node)
    varying = [slot for slot, name in enumerate(node.inputs) if name and not fact(name).is_constant]
    if not varying:
        return None
    name, role = node.inputs[varying[0]], entry.role(varying[0])
    if entry.keeps_values:
        return _Power(node.inputs[0], 1)
    if node.operation.same_operands and entry.multiplies:
        return _Power(name, 2, True)
    if len(varying) > 1:
        return None
    if node.op in _MAGNITUDES:
        return _Power(name, _MAGNITUDES[node.op], True)
    if Role.BASE in role and len(node.inputs) == 2:
        low, high, _ = fact(node.inputs[1]).bounds
        return _Power(name, low, low % 2 == 0) if low == high else None
    if Role.BASE in role:  # a root, or an absolute value
        return _Power(name, 0.5) if entry.hazards else _Power(name, 1, True)
    if (pole := hazard_in(entry, Pole)) and pole.operand == varying[0]:
        return _Power(name, -1)
    floors = Role.FLOOR in entry.role(1) and not any(node.inputs[2:])
    return _Power(name, 1) if floors or role & (Role.ADDED | Role.FACTOR | Role.COPIED) else None


def _identity(name: str, around: Surroundings) -> object:
    """The same for a value, its casts, and a second node that computes it again."""
    for _ in range(_LONGEST):
        node = around.producer(name)
        if node is None or not node.inputs:
            break
        if not entry_of(node).casts:
            return node.operation, node.inputs, node.outputs.index(name)
        name = node.inputs[0]
    return name


def steps_to_own_size(node: Node, around: Surroundings) -> list[str] | None:
    """If this node divides a value by its own size, the values on the way from that size back to it."""
    entry = entry_of(node)
    if len(node.inputs) != 2 or not entry.elementwise or Role.FACTOR not in entry.role(0):
        return None
    forms = [(0, -1.0), (1, -1.0)] if entry.multiplies else [(0, 1.0)]
    for slot, wanted in forms:
        subject, name = _identity(node.inputs[slot], around), node.inputs[1 - slot]
        steps: list[str] = []
        exponent, unsigned = 1.0, around.fact(node.inputs[slot]).bounds.low >= 0
        while len(steps) < _LONGEST and (source := around.producer(name)):
            if not (power := _power_of(source, around.fact)):
                break
            steps.append(name)
            name, exponent, unsigned = power.operand, exponent * power.exponent, unsigned or power.unsigned
            if exponent == wanted and unsigned and _identity(name, around) == subject:
                return steps
    return None
