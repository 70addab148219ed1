"""The NaN and Inf that a node holds in its attributes. Each such attribute is an origin of its own.

An entry's rules follow the attributes that it lists as `stored`, as they would a constant operand.
One in `acts_on` is followed as if it lay in an operand. Any other only may reach the results.
"""

import math
from copy import copy
from typing import Any

import numpy as np

from nanlint_server.facts.bounds import finite_of
from nanlint_server.facts.cells import spoiled
from nanlint_server.facts.classes import FINITE, NAN, NON_FINITE, classify
from nanlint_server.facts.constants import known_fact
from nanlint_server.facts.fact import ABSENT, Fact, fact
from nanlint_server.facts.taints import Taint, from_cells, merged, unproven_if_empty
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attribute
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.births import birth_of
from nanlint_server.ops.common.bounds import bounds_of
from nanlint_server.ops.events import Birth
from nanlint_server.ops.hazards import Epsilon, StoredVariance
from nanlint_server.ops.op_context import OpContext


def anywhere(op: OpContext, values: Array) -> Array:
    """For `Entry.by_design`: every NaN and Inf in the attribute is meant."""
    return np.array(True)


def _elements(value: Any) -> Array | None:
    """A tensor is read as a list, whatever its shape."""
    if not isinstance(value, Tensor):
        return np.array(value, np.float32)
    values = value.array()
    return None if values is None else values.reshape(-1)


def _may_be_faulty(item: Attribute) -> bool:
    """A quick test, since every attribute of every node gets it."""
    if item.kind == "float":
        return not math.isfinite(item.value)
    if item.kind == "floats":
        return not math.isfinite(sum(item.value))
    return item.kind == "tensor" and item.value.dtype in dtypes.FLOATS


def _taint_in(op: OpContext, name: str, values: Array) -> Taint | None:
    cells = spoiled(classify(values))
    if name in op.entry.by_design:
        cells = np.where(op.entry.by_design[name](op, values), FINITE, cells)
    faults = cells[cells != FINITE]
    if not faults.size:
        return None
    return from_cells(op.attribute_origin(name, intended=not (faults == NAN).any()), cells)


def _is_plain_limit(op: OpContext) -> bool:
    """Whether an Inf in an attribute only pads, or is a bound that leaves finite operands finite."""
    if op.entry.copies:
        return True
    finite = {
        slot: finite_of(op.environment.effective(known.dtype))
        for slot, known in enumerate(op.operands)
        if known is not ABSENT and not known.bounds.finite
    }
    return bounds_of(op.with_bounds(finite), 0).finite


def _as_operand(value: Any, taint: Taint | None) -> Fact:
    if value is None or value == ():
        return ABSENT
    values = _elements(value)
    if values is None:
        return fact(value.dtype, (value.size,), bounds=finite_of(value.dtype))
    return known_fact(dtypes.from_numpy(values.dtype), values.shape, values, (taint,) if taint else ())


def read_attributes(op: OpContext) -> list[Birth]:
    """A birth for each attribute with a NaN or Inf. Adds the `stored` attributes to the op's operands."""
    stored, taints, births = op.entry.stored, {}, []
    for item in filter(_may_be_faulty, op.attributes.items):
        values = _elements(item.value)
        if values is not None and (taint := _taint_in(op, item.name, values)):
            taints[item.name] = taint
            births.append(birth_of(taint, "literal", values.shape)._replace(attribute=item.name))
    if stored and op.schema:
        omitted = [ABSENT] * (len(op.schema.inputs) - len(op.operands))
        op.operands += (*omitted, *(_as_operand(op.get(name), taints.get(name)) for name in stored))
    return [b for b in births if b.attribute in stored or not (b.origin.intended and _is_plain_limit(op))]


def _through_operand(op: OpContext, birth: Birth, shape: Shape | None) -> Taint | None:
    """What the entry's flow makes of an attribute that acts on an operand."""
    acts, is_nan = op.entry.acts_on.get(birth.attribute), birth.kinds == NAN
    if not (acts and op.entry.flow and op.has_operand(acts.operand) and (is_nan or acts.inf_too)):
        return None
    known, spoiled_op = op[acts.operand], copy(op)
    everywhere = from_cells(birth.origin, np.array(NAN if is_nan else NON_FINITE))
    taints = unproven_if_empty(merged([*known.taints, everywhere]), known.shape, known.may_be_empty)
    operands = list(op.operands)
    operands[acts.operand] = fact(known.dtype, known.shape, taints=tuple(taints), occupied=known.occupied)
    spoiled_op.operands = tuple(operands)
    found = merged(op.entry.flow(spoiled_op, 0, shape))
    return next((taint for taint in found if taint.origin == birth.origin), None)


def _in_first_result(op: OpContext, birth: Birth, shape: Shape | None) -> Taint | None:
    is_guard = any(isinstance(hazard, Epsilon | StoredVariance) for hazard in op.entry.hazards)
    if is_guard and birth.attribute == "epsilon" and birth.kinds == NAN:
        return from_cells(birth.origin, np.array(NAN))
    return _through_operand(op, birth, shape)


def unfollowed(op: OpContext, births: list[Birth], index: int, shape: Shape | None) -> list[Taint]:
    """The taints that a result gets from the attributes which are not `stored`."""
    may_prove = index == 0 and op.dtypes[0] in dtypes.FLOATS
    return [
        (_in_first_result(op, birth, shape) if may_prove else None) or Taint(birth.origin, NON_FINITE)
        for birth in births
        if birth.attribute not in op.entry.stored
    ]
