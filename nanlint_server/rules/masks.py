"""Tells a mask from another huge literal, and finds the finite value that it can safely have."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import has_zero, magnitude
from nanlint_server.facts.classes import INF
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.repairs import SetLiteral, Several
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Growth, MaskedRow, hazard_in, hazards_of
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.findings import CHANGES, Fix
from nanlint_server.rules.guards import Read, reads_of
from nanlint_server.rules.literal_fixes import rewritten, written

# Four masks can be added in float16, and millions in the wider types.
_HALF_MASK, _WIDE_MASK = 16000.0, 1e30
# A smaller one would let a masked score through.
_WEAKEST = 1000.0
_UNKNOWN_COUNT = 1e6
_MOST_VALUES, _VALUES_A_NODE = 4096, 8
_NEAR = 64


class _Carrier(NamedTuple):
    """A value that holds the literal's huge elements."""

    scope: Scope
    name: str
    sign: float  # 0 if it is not known
    gain: float = 1  # how many times as large they are here
    partial: bool = False  # something decides which elements they are
    chosen: bool = False  # they stand in for a value, as a fill does
    scales: bool = False  # they multiply data, and have not been added to scores since


class _NoMask(Exception):
    pass


class _Walks:
    """The walks from one graph's literals. Together they take a time in step with its size."""

    def __init__(self, scope: Scope) -> None:
        self.limits: dict[str, float] = {}
        self.left = _MOST_VALUES + _VALUES_A_NODE * len(scope.graph.nodes)

    def limit(self, literal: _Carrier) -> float:
        """The largest magnitude that a literal can have, or 0 if it is no mask."""
        if literal.name not in self.limits:
            try:
                self.limits[literal.name] = _limit(literal, self.spend)
            except _NoMask:
                self.limits[literal.name] = 0
        return self.limits[literal.name]

    def spend(self) -> None:
        self.left -= 1
        _require(self.left > 0)


_walks: WeakKeyDictionary[Scope, _Walks] = WeakKeyDictionary()


def finite_mask(scope: Scope, site: Site) -> tuple[Fix, ...]:
    """For a literal that holds Inf or a huge number. There is no fix unless every use of it is a mask's."""
    name = site.item.outputs[0] if isinstance(site.item, Node) else site.item.name
    read = written(site)
    stored = read() if read and scope.fact(name).dtype in dtypes.ARITHMETIC_FLOATS else None
    if stored is None or not stored.size or scope.fact(name).bounds.nan:
        return ()
    low, high, _ = scope.fact(name).bounds
    sign = -1 if -low > high else 1 if high > -low else 0
    # Beside its huge elements, an additive mask holds only zeros.
    ordinary = abs(stored.astype(np.float64)) < _WEAKEST
    partial = bool(ordinary.any() and not stored[ordinary].any())
    limit = _walks.setdefault(scope, _Walks(scope)).limit(_Carrier(scope, name, sign, partial=partial))
    if not _WEAKEST <= limit < max(-low, high) or min(-low, high) > limit:
        return ()
    title = f"Use the finite mask value {sign * limit:g} in `{site.item.value}`"
    return rewritten(scope, site, title, lambda values: np.clip(values, -limit, limit))


def finite_mask_if_asked(scope: Scope, site: Site) -> tuple[Fix, ...]:
    """For a hint. Healthy graphs have many, and must not wait for a walk from each. It may have no edits."""
    repair = Several(
        lambda _: [
            (site, fix.repair) for fix in finite_mask(scope, site) if isinstance(fix.repair, SetLiteral)
        ]
    )
    return (
        Fix(f"Use a finite mask value in `{site.item.value}`{CHANGES}", "unsafe", site, repair, scope.opsets),
    )


def masks_behind(scope: Scope, position: int, largest: float) -> tuple[Fix, ...]:
    """For an op that overflows because a finite mask leaves it no room."""
    pending = [(scope, name) for name in scope.graph.nodes[position].inputs]
    for owner, name in pending:
        found = owner.definition(name)
        if found is None or magnitude(owner.fact(name).bounds) <= min(largest / 4, _WIDE_MASK):
            continue
        if fixes := finite_mask(*found):
            return fixes
        if len(pending) < _NEAR:
            pending += [(found[0], source) for source in getattr(found[1].item, "inputs", ())]
    return ()


def _limit(literal: _Carrier, spend: Callable[[], None]) -> float:
    limit, pending, gains = _WIDE_MASK, [literal], {literal[:2]: 1.0}
    for carrier in pending:
        spend()
        largest = dtypes.FLOATS[carrier.scope.rounding(carrier.name)].largest
        # Half of the range is left for scores, or for another mask.
        limit = min(limit, _HALF_MASK if largest < _WIDE_MASK else limit, largest / 2 / carrier.gain)
        for onward in _carriers_after(carrier, gains):
            is_float = onward.scope.fact(onward.name).dtype in dtypes.FLOATS
            if is_float and onward.gain > gains.get(onward[:2], 0):
                gains[onward[:2]] = onward.gain
                pending.append(onward)
    step = 10.0 ** (math.floor(math.log10(limit)) - 1) if limit else 1
    return limit if limit in (_HALF_MASK, _WIDE_MASK) else limit // step * step


def _carriers_after(carrier: _Carrier, gains: dict[tuple[Scope, str], float]) -> Iterator[_Carrier]:
    scope, name = carrier[:2]
    for slot in (slot for slot, value in enumerate(scope.graph.outputs) if value.name == name):
        if scope.parent is None:
            _require(carrier.chosen or (carrier.partial and carrier.sign < 0 and not carrier.scales))
            continue
        holder = scope.parent.graph.nodes[scope.holder]
        control = entry_of(holder).control
        _require(not control or control.first_passed is None)  # a loop may add it any number of times
        yield from (
            carrier._replace(scope=scope.parent, name=each) for each in holder.outputs[slot : slot + 1]
        )
    for read in reads_of(scope, name):
        is_call = any(child.is_call and child.holder == read.position for child in read.scope.children)
        for slot in () if is_call else read.slots:
            if onward := _through(carrier, read, slot, gains):
                yield from (
                    onward._replace(scope=read.scope, name=each) for each in read.node.outputs if each
                )


def _require(holds: bool) -> None:
    if not holds:
        raise _NoMask


def _through(mask: _Carrier, read: Read, slot: int, gains: dict[tuple[Scope, str], float]) -> _Carrier | None:
    """What one op makes of a mask. None where its size no longer matters."""
    op, entry = read.scope.op(read.position), entry_of(read.node)
    role, row, growth = entry.role(slot), hazard_in(entry, MaskedRow), hazard_in(entry, Growth)
    if (row and row.operand == slot) or (growth and entry.elementwise and not growth.both_ways):
        _require(mask.sign <= 0 and not mask.scales)
        # The logarithm of a softmax still holds the mask.
        holds_it = entry.axes and read.scope.fact(read.node.outputs[0]).bounds.low < -_WEAKEST
        return mask._replace(sign=-1, chosen=True) if holds_it else None
    if entry.reads_sizes or entry.compares or (entry.casts and slot):
        return None
    if role & (Role.FLOOR | Role.CEILING):
        return None if (mask.sign < 0) == (Role.FLOOR in role) else mask
    if Role.CHOSEN in role or (entry.move and (slot or entry.move.joins or entry.move.adds_zeros)):
        return mask._replace(partial=True, chosen=mask.chosen or Role.CHOSEN in role or bool(slot))
    if entry.casts or entry.move:
        return mask
    if role & Role.TERM:
        gain = sum(
            gains.get((read.scope, name)) or _other_masks(read.scope, name, gains)
            for name in read.node.inputs
        )
        sign = -mask.sign if Role.SUBTRACTED in role and slot else mask.sign
        return mask._replace(sign=sign, gain=max(gain, mask.gain), scales=False)
    if Role.FACTOR in role and entry.elementwise and not op.same_operands:
        return _scaled(mask, read, slot)
    if Role.FACTOR in role and entry.axes:
        shape, axes = op[0].shape, op.combined_axes()
        sizes = None if shape is None or axes is None else dims.static([shape[axis] for axis in axes])
        count = _UNKNOWN_COUNT if sizes is None else max(math.prod(sizes), 1)
        return mask._replace(gain=mask.gain * (count if entry.hazards else 1))
    # What is left must pass over a mask, as a maximum or an activation does.
    _require(not hazards_of(op) and not role & ~Role.COPIED and bool(entry.bounds) and not mask.scales)
    result = read.scope.fact(read.node.outputs[0])
    return None if magnitude(result.bounds) < _WEAKEST or Role.COPIED in role else mask


def _other_masks(scope: Scope, name: str, own: dict[tuple[Scope, str], float]) -> float:
    """How many masks a term of a sum holds besides: those that are still Inf, and those made finite."""
    known = scope.fact(name)
    size = magnitude(known.clean or known.bounds)
    infinite = (taint.origin.name for taint in known.taints if taint.kinds & INF)
    finite = size / _HALF_MASK if _WEAKEST <= size < dtypes.FLOATS[dtypes.FLOAT16].largest else 0
    return finite + sum((scope, origin) not in own for origin in infinite)


def _scaled(mask: _Carrier, read: Read, slot: int) -> _Carrier:
    if len(read.node.inputs) == 1:  # a negation
        return mask._replace(sign=-mask.sign)
    other = read.scope.fact(read.node.inputs[1 - slot])
    low, high, _ = other.bounds
    sign = mask.sign if low >= 0 else -mask.sign if high <= 0 else 0
    if Role.DIVISOR in entry_of(read.node).role(1):
        _require(not has_zero(other.bounds))
        return mask._replace(sign=sign, gain=mask.gain / min(abs(low), abs(high)))
    size = magnitude(other.bounds)
    if size <= 1 and sign:
        return mask._replace(sign=sign, partial=mask.partial or has_zero(other.bounds))
    if other.is_constant:
        return mask._replace(sign=sign, gain=mask.gain * size)
    # Flags without a declared range, or a scale on masked scores. Only a softmax after it makes it a mask.
    flags = read.scope.fact(read.name).is_constant
    gain = mask.gain * (max(size, 1) if size < _WEAKEST else 1)
    return mask._replace(sign=sign, gain=gain, partial=False, chosen=False, scales=mask.scales or flags)
