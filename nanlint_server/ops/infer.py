"""The facts of one op's results, from those of its operands and from its entry."""

from operator import attrgetter
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import Bounds, has_zero, nearest, of_dtype
from nanlint_server.facts.constants import known_fact
from nanlint_server.facts.fact import ABSENT, UNKNOWN, Fact, fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, merged, scattered, unproven_if_empty
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape, TooComplex
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node
from nanlint_server.ops.attribute_faults import read_attributes, unfollowed
from nanlint_server.ops.births import from_bounds, from_values, quantised_by_zero, reassigned
from nanlint_server.ops.common.bounds import bounds_of
from nanlint_server.ops.common.checks import not_a_choice
from nanlint_server.ops.common.float_sizes import float_size_items
from nanlint_server.ops.common.flows import follow_fewer, undecided, worth_following
from nanlint_server.ops.common.known_booleans import booleans_of
from nanlint_server.ops.common.mask_rows import mask_rows_of
from nanlint_server.ops.common.saturation import saturated_and_zeros
from nanlint_server.ops.common.sizes import symbolic_fact
from nanlint_server.ops.common.zeros import zeros_of
from nanlint_server.ops.contacts import contacts
from nanlint_server.ops.emptiness import (
    has_empty_data,
    is_occupied,
    result_may_be_empty,
    unproven_by_empty_operand,
    with_occupancy,
)
from nanlint_server.ops.events import (
    Birth,
    Broadcast,
    Failure,
    Inferred,
    LostOrigins,
    Refusal,
    Refused,
    Tolerated,
    Vanished,
)
from nanlint_server.ops.folding import fold
from nanlint_server.ops.hazards import Epsilon, divided_scale, hazard_in
from nanlint_server.ops.literals import at_precision, vanished
from nanlint_server.ops.op_context import Environment, OpContext
from nanlint_server.ops.overlaps import unproven_beside_nan
from nanlint_server.ops.schemas import MICROSOFT, Schema, as_installed, is_known_opset, lookup, versions_of
from nanlint_server.ops.signature import check_signature, signature_of

_SHAPE = attrgetter("shape")


def infer(node: Node, operands: tuple[Fact, ...], environment: Environment, scope: str) -> Inferred:
    """For a node that holds no subgraph to walk and calls no local function."""
    op = OpContext(node, operands, environment, scope)
    try:
        results = _results(op) if fits_schema(op) else _unmodelled(op)
    except Refused as refused:
        op.events, op.broadcast = list(refused.refusals), None
        results = unknown_results(op)
    return Inferred(operands, tuple(results), tuple(op.events), op.names.were_read, op.cost, op.broadcast)


def unknown_results(op: OpContext) -> list[Fact]:
    return [fact(taints=worth_following(undecided(op), op.events))] * len(op.dtypes)


def check_domain(op: OpContext) -> None:
    domain = op.operation.domain
    if domain not in op.opsets and not op.operation.lowered_from:
        message = f"the domain `{domain}` is not imported"
        raise Refused(Refusal("unknown-op", message, hint=f'add `"{domain}" : 1` to `opset_import`'))


def fits_schema(op: OpContext) -> bool:
    """False for an op whose signature is not known. Raises Refused for a node that does not fit it."""
    accepted, signature = op.environment.accepted, signature_of(op)
    if accepted and (types := accepted.get(signature)) is not None:
        op.dtypes = types.copy()
        return True
    check_domain(op)
    domain, schema = op.operation.domain, op.schema
    if not is_known_opset(op.version, domain) or (schema is None and domain):
        return False
    if schema is None or not _is_in_opset(op, schema):
        raise Refused(Refusal("unknown-op", f"there is no op `{op.name}` in opset {op.version}"))
    try:
        check_signature(op, schema)
    except Refused:
        if domain == MICROSOFT and as_installed(op.name) != schema:
            return False
        raise
    # The key of a node with subgraphs would keep every edited version of them.
    if accepted is not None and not op.attributes.graphs:
        accepted[signature] = op.dtypes.copy()
    return True


def _is_in_opset(op: OpContext, schema: Schema) -> bool:
    if lookup(op.name, op.version, op.operation.domain) is None:
        # Only onnxruntime has it here. Where a later opset has it too, a file that shows no sign of
        # onnxruntime's optimiser just names too old an opset.
        return MICROSOFT in op.opsets or not versions_of(op.name)
    # Runtimes still run a version that was deprecated only so that a later one could replace it.
    return not schema.deprecated or not versions_of(op.name, op.operation.domain)[-1].deprecated


def _unmodelled(op: OpContext) -> list[Fact]:
    """Its results are taken to have elements if its operands have."""
    op.count_as_unmodelled()
    return [known.replace(occupied=not has_empty_data(op)) for known in unknown_results(op)]


def _results(op: OpContext) -> list[Fact]:
    entry = op.entry
    if entry.literal and not op.operands:
        return [entry.literal(op, None)]
    if op.attributes.graphs or op.attributes.has_refs:
        return unknown_results(op) if op.attributes.has_refs else _unmodelled(op)
    if (partial := _partial_shapes(op)) is None:
        return _unmodelled(op)
    shapes = [_completed(op, index, shape) for index, shape in enumerate(partial)]
    if entry.literal:
        return [entry.literal(op, shapes[0])]
    for name, choices in entry.unchecked_choices.items():
        if (word := op.attributes.values.get(name)) and word not in choices:
            op.events.append(Tolerated(not_a_choice(op, name, word, choices)))
    if entry.broadcast == "numpy" and not op.operation.fused and not op.operation.same_operands:
        sides = tuple(map(_SHAPE, op.operands))
        if len(sides) > 1 and (None in sides or sides.count(shapes[0]) < len(sides)):
            op.broadcast = Broadcast(sides, shapes[0])
    folded = None if op.containers and any(op.containers.values()) else fold(op, shapes)
    if not folded and entry.flow is None and _may_meet_nan(op):
        op.count_as_unmodelled()
    births = read_attributes(op) if op.attributes.items or entry.stored else []
    results = [UNKNOWN] * len(shapes)
    if spoiled := op.is_spoiled:
        follow_fewer(op)
    for index, shape in enumerate(shapes):
        if op.results[index]:
            own = unfollowed(op, births, index, shape) if births else []
            results[index] = (
                with_occupancy(op, index, _folded(op, index, shape, own, folded[index]))
                if folded
                else _computed(op, index, shape, own)
            )
    if spoiled or results[0].taints:
        op.events += list(contacts(op, results))
    # They come last, since a node that has a birth is not searched for another.
    op.events += births
    if entry.notices:
        op.events += entry.notices(op)
    return results


def _may_meet_nan(op: OpContext) -> bool:
    """False for one of ONNX's ops on integers or strings, which has no effect on a NaN to be known."""
    types = (operand.dtype for operand in op.operands if operand is not ABSENT)
    return bool(op.operation.domain) or any(not dtype or dtype in dtypes.FLOATS for dtype in types)


def _partial_shapes(op: OpContext) -> list[PartialShape] | None:
    """None for an op that is left to ONNX's inference, where the installed `onnx` is too old for it."""
    found: PartialShape | list[PartialShape] = None
    if op.entry.shape:
        try:
            found = op.entry.shape(op)
        except TooComplex:
            found = None
    elif op.operation.domain != MICROSOFT:
        from nanlint_server.ops.installed_onnx import onnx_shortfall
        from nanlint_server.ops.reference_shapes import infer_with_onnx

        if onnx_shortfall(op):
            return None
        found = infer_with_onnx(op)
    each = found if isinstance(found, list) else [found]
    missing = len(op.dtypes) - len(each)
    return [*each, *[None] * missing][: len(op.dtypes)] if missing else each


def _completed(op: OpContext, index: int, partial_shape: PartialShape) -> Shape | None:
    if partial_shape is None:
        return None
    # New symbols would make each repeated layer after a half-typed line differ, and so be worked out anew.
    if None in partial_shape and any(
        operand.shape is None and operand is not ABSENT for operand in op.operands
    ):
        return None
    if len(partial_shape) > limits.RANK:
        message = f"the result has rank {len(partial_shape)}, past the limit of {limits.RANK}"
        op.events.append(Failure("not-analysed", message))
        return None
    sizes: list[Any] = list(partial_shape)
    for axis, size in enumerate(sizes):
        if size is None or (isinstance(size, int) and not 0 <= size < 2**63):
            sizes[axis] = op.fresh((index, axis))
    return tuple(sizes)


def _followed(op: OpContext, index: int, taints: list[Taint], shape: Shape | None) -> tuple[Taint, ...]:
    if not taints:
        return ()
    may_be_empty = result_may_be_empty(op, index, shape)
    return worth_following(unproven_if_empty(taints, shape, may_be_empty), op.events)


def _folded(op: OpContext, index: int, shape: Shape | None, own: list[Taint], exact: Array) -> Fact:
    dtype = op.dtypes[index]
    shape = shape if exact.size == 1 and not exact.ndim and shape != () else exact.shape
    values = at_precision(exact, dtype, op.environment)
    found, taints = known_fact(dtype, shape, values), _inherited(op, index, shape) + own
    if dtype in dtypes.FLOATS:
        before = op[0].value if op.entry.casts and op[0].dtype in dtypes.FLOATS else exact
        op.events += vanished(before, values, op.environment.effective(dtype)) if before is not None else []
        taints = [] if found.bounds.finite else from_values(op, taints, values, shape, exact)
    return known_fact(dtype, shape, values, _followed(op, index, taints, shape)) if taints else found


def _inherited(op: OpContext, index: int, shape: Shape | None) -> list[Taint]:
    if not op.is_spoiled:
        return []
    if op.entry.flow is None:
        return undecided(op)
    taints = unproven_beside_nan(op, index, shape, merged(op.entry.flow(op, index, shape)))
    return unproven_by_empty_operand(op, taints)


def _computed(op: OpContext, index: int, shape: Shape | None, own: list[Taint]) -> Fact:
    """`own` holds the taints from attributes that the entry's rules do not follow."""
    entry, dtype, spoiled = op.entry, op.dtypes[index], op.is_spoiled
    taints = _inherited(op, index, shape) + own if spoiled else own
    if container := op.containers.get(index):
        taints = [scattered(taint, taint.proven) for taint in taints]
        return fact(
            dtype,
            shape,
            bounds=bounds_of(op, index),
            taints=worth_following(taints, op.events),
            container=container,
        )
    if own and any(taint.proven or not taint.origin.intended for taint in own):
        # The other rules take an attribute for a number, and cannot be trusted with such a fault.
        followed = _followed(op, index, taints, shape)
        return with_occupancy(op, index, fact(dtype, shape, bounds=of_dtype(dtype), taints=followed))
    if entry.sizes and not taints and (found := symbolic_fact(op, index, shape)):
        return with_occupancy(op, index, found)
    bounds, is_float = bounds_of(op, index), dtype in dtypes.FLOATS
    if index == 0 and dtype not in dtypes.ARITHMETIC_FLOATS and (slot := divided_scale(entry)) is not None:
        taints += quantised_by_zero(op, slot)
    elif index == 0 and is_float:
        op.events += _lost_guard(op, bounds) if entry.casts or entry.hazards else ()
        taints = from_bounds(op, taints, bounds, shape)
    elif taints and is_float and op.dtypes[0] not in dtypes.FLOATS:
        taints = reassigned(op, taints, shape, folded=False)
    followed, clean = _followed(op, index, taints, shape) if taints else (), None
    if spoiled and not any(isinstance(event, Birth | LostOrigins) for event in op.events):
        clean = _clean_bounds(op, index, bool(followed))
    if clean and not followed:
        bounds, clean = clean, None
    if dtype in dtypes.INTEGERS and bounds.low == bounds.high and not followed:
        return with_occupancy(
            op, index, known_fact(dtype, shape, np.array(bounds.low, dtypes.to_numpy(dtype)))
        )
    occupied = is_occupied(op, index, shape)
    if index:
        return fact(dtype, shape, bounds=bounds, taints=followed, clean=clean, occupied=occupied)
    saturated = zeros = None
    if is_float and not (followed and any(taint.proven for taint in followed)):
        saturated, zeros = saturated_and_zeros(op)
        zeros = zeros_of(op, shape) if zeros is None else zeros
    return fact(
        dtype,
        shape,
        items=None if followed or not entry.float_sizes else float_size_items(op, shape, bounds),
        bounds=bounds,
        taints=followed,
        clean=clean,
        relation=entry.relation(op) if entry.relation else None,
        zeros=zeros,
        occupied=occupied,
        saturated=saturated,
        booleans=booleans_of(op, shape) if dtype == dtypes.BOOL else None,
        mask_rows=mask_rows_of(op, shape, bounds) if entry.mask_rows else (),
    )


def _lost_guard(op: OpContext, bounds: Bounds) -> list[Vanished]:
    """An event if a cast rounds its operand's floor to 0, or a norm its epsilon."""
    if op.entry.casts and op[0].bounds.low > 0 and bounds.low == 0:
        return [Vanished(op[0].bounds.low, op.rounding)]
    guard = hazard_in(op.entry, Epsilon) if op.entry.hazards else None
    if guard is None or not (guard.centred or has_zero(op[0].bounds)):
        return []
    epsilon, stash = op.get("epsilon"), op.get("stash_type", dtypes.FLOAT)
    return [Vanished(epsilon, stash)] if stash in dtypes.FLOATS and nearest(epsilon, stash) == 0 else []


def _clean_bounds(op: OpContext, index: int, still_spoiled: bool) -> Bounds | None:
    """The bounds of the result's elements that no taint spoils."""
    spoiled = {i: operand.clean for i, operand in enumerate(op.operands) if operand.taints}
    known = {i: bounds for i, bounds in spoiled.items() if bounds}
    if not op.entry.clean or len(known) < len(spoiled) or op.dtypes[index] not in dtypes.FLOATS:
        return None
    return op.entry.clean(op, bounds_of(op.with_bounds(known), index), still_spoiled)
