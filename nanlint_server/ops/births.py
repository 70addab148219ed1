"""Finds the ops where a NaN or Inf is born: their operands are finite, or hold an Inf that was meant."""

import math
from typing import Literal

import numpy as np

from nanlint_server.facts.bounds import Bounds, classes_of
from nanlint_server.facts.cells import (
    UNSPOILED,
    aligned,
    certain,
    compressed,
    fit_together,
    is_set,
    spoiled,
    summary,
    union,
)
from nanlint_server.facts.classes import FINITE, NAN, NON_FINITE, ZERO, classify
from nanlint_server.facts.fact import Fact
from nanlint_server.facts.taints import Taint, cells_of, from_cells, merged
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import bounds_of
from nanlint_server.ops.common.class_tables import class_table
from nanlint_server.ops.common.mask_rows import elementwise_rows, has_mask_rows, row_bounds
from nanlint_server.ops.events import Birth
from nanlint_server.ops.folding import fold
from nanlint_server.ops.hazards import Hazard, LimitedDomain, StoredVariance, failing_at_zero, hazards_of
from nanlint_server.ops.op_context import OpContext

Cause = Literal["literal", "fold", "always", "precision"]


def birth_of(taint: Taint, cause: Cause, shape: Shape | None, marked: Array | None = None) -> Birth:
    """The event for a new taint. `marked` says which of its cells to count; by default the certain ones."""
    cells = cells_of(taint)
    marked = certain(cells) if marked is None else marked
    if shape is None or not marked.any():
        return Birth(taint.origin, cause, taint.proven or taint.kinds)
    kinds = union(np.broadcast_to(cells, np.broadcast_shapes(cells.shape, marked.shape)) * marked)
    marked = aligned(marked, len(shape))
    index = tuple(map(int, np.unravel_index(marked.argmax(), marked.shape)))
    sizes = dims.static(shape)
    if sizes is None:
        return Birth(taint.origin, cause, kinds, index, everywhere=bool(marked.all()))
    total = math.prod(sizes)
    return Birth(taint.origin, cause, kinds, index, int(marked.sum()) * total // marked.size, total)


def reassigned(op: OpContext, taints: list[Taint], shape: Shape | None, folded: bool) -> list[Taint]:
    """Makes this op the origin of each intended Inf that it turns into NaN."""
    if op.entry.copies:
        return taints
    taken = [taint for taint in taints if taint.origin.intended and _may_turn_to_nan(op, taint)]
    kept = [taint for taint in taints if taint not in taken]
    for taint in merged(Taint(op.origin(), old.kinds, old.proven, old.cells) for old in taken):
        cells = cells_of(taint)
        birth = birth_of(taint, "fold" if folded else "always", shape, certain(cells) & is_set(cells, NAN))
        replaces = tuple(old.origin for old in taken)
        op.events.append(birth._replace(tentative=not any(map(_holds_nan, taken)), replaces=replaces))
        kept.append(taint)
    return kept


def _with_more(op: OpContext, taints: list[Taint], more: Taint | None, shape: Shape | None) -> list[Taint]:
    """For an op that makes NaN of an intended Inf, and spoils further elements by itself."""
    for at, event in enumerate(op.events):
        if more and isinstance(event, Birth) and event.replaces:
            taints = merged([*taints, more])
            (whole,) = (taint for taint in taints if taint.origin == more.origin)
            op.events[at] = birth_of(whole, event.cause, shape)._replace(replaces=event.replaces)
    return taints


def _holds_nan(taint: Taint) -> bool:
    return taint.proven == NAN or bool((cells_of(taint) == NAN).any())


def _may_turn_to_nan(op: OpContext, taint: Taint) -> bool:
    """Whether this op makes NaN of an intended Inf, or multiplies it by what may be 0."""
    if not op.entry.multiplies:
        return _holds_nan(taint)
    before = (operand.taint_from(taint.origin) for operand in op.operands)
    if any(old and old.proven & NAN for old in before):
        return False
    cells = cells_of(taint)
    return bool(taint.proven & NAN or (certain(cells) & is_set(cells, NAN)).any())


def from_values(
    op: OpContext, taints: list[Taint], values: Array, shape: Shape | None, exact: Array
) -> list[Taint]:
    """The taints of a folded result. `exact` is the result before rounding to the declared precision."""
    classes = classify(values)
    bad = is_set(classes, NON_FINITE)
    narrowed, covered = [], np.array(False)
    for taint in taints:
        cells = cells_of(taint)
        if np.broadcast_shapes(cells.shape, classes.shape) != classes.shape:
            cells = summary(cells)
        covered = covered | is_set(cells, NON_FINITE)
        narrowed.append(
            from_cells(taint.origin, np.where(bad, np.where(cells & classes, classes, cells), FINITE))
        )
    taints = reassigned(op, merged(narrowed), shape, folded=True)
    new = bad & ~covered
    if not new.any():
        return taints
    if any(isinstance(event, Birth) for event in op.events):
        return _with_more(op, taints, from_cells(op.origin(), np.where(new, classes, FINITE)), shape)
    # An Inf in an attribute, such as the value of an old Pad, was meant as much as one in a tensor.
    written = any(isinstance(value, float) and math.isinf(value) for value in op.attributes.values.values())
    meant = written and op.entry.copies
    if op.entry.copies and not meant:
        return taints  # it comes from an origin that is no longer followed
    born = from_cells(op.origin(meant), np.where(new, classes, FINITE))
    if born:
        narrowing = exact is not values and bool(np.isfinite(exact[new]).all())
        birth = birth_of(born, "literal" if meant else "precision" if narrowing else "fold", shape)
        in_sum = op.sums_in_half and _folds_with_wide_sums(op, new)
        op.events.append(birth._replace(before=exact if narrowing else None, in_sum=in_sum))
    return merged([*taints, born])


def _folds_with_wide_sums(op: OpContext, cells: Array) -> bool:
    """Whether float32 sums would give a number in some of these cells."""
    wide = op.with_wide_sums()
    found = fold(wide, [cells.shape, *[None] * (len(op.dtypes) - 1)])
    return found is not None and bool(np.isfinite(dtypes.round_to(found[0], op.rounding))[cells].any())


def _classes(operand: Fact) -> Array:
    """What each element is, with a NaN or Inf counted as any number: that has a culprit of its own."""
    if operand.elements is not None:
        classes = compressed(classify(operand.elements))
        return np.where(is_set(classes, FINITE), classes, UNSPOILED)
    classes = np.array(classes_of(operand.bounds) & FINITE or FINITE, np.uint8)
    return classes if operand.zeros is None else np.where(operand.zeros, np.uint8(ZERO), classes)


def _by_zero(op: OpContext, index: int) -> Array | None:
    """The cells of an op that has a pole at 0, where its operand is known to be 0."""
    cause = op[index]
    if not (cause.is_constant or cause.zeros is not None or cause.bounds[:2] == (0, 0)):
        return None
    if not op.entry.elementwise or op.entry.broadcast == "legacy":
        return None
    parts = tuple(_classes(operand) for operand in op.operands)
    if not is_set(parts[index], ZERO).any() or not fit_together(parts):
        return None
    return spoiled(class_table(op, len(parts))[parts])


def _by_variance(op: OpContext, index: int, shape: Shape | None) -> Array | None:
    variance, trains = op[index].value, op.get("training_mode") or len(op.dtypes) > 1
    if trains or variance is None or variance.ndim != 1 or shape is None or len(shape) < 2:
        return None
    guarded = variance.astype(np.float32 if variance.itemsize < 8 else np.float64) + op.get("epsilon")
    cells = np.select([~np.isfinite(guarded), guarded < 0, guarded == 0], [FINITE, NAN, NON_FINITE], FINITE)
    return cells.reshape(-1, *[1] * (len(shape) - 2))


def _doomed_by(hazard: Hazard, op: OpContext, shape: Shape | None) -> Array | None:
    """The cells that an operand with known elements dooms."""
    if isinstance(hazard, StoredVariance):
        return _by_variance(op, hazard.operand, shape)
    if isinstance(hazard, LimitedDomain) and hazard.doomed:
        return hazard.doomed(op)
    return None if (index := failing_at_zero(hazard)) is None else _by_zero(op, index)


def quantised_by_zero(op: OpContext, slot: int) -> list[Taint]:
    """For integers that are rounded from a quotient. Where that is NaN or Inf, they mean nothing."""
    scale = op[slot].elements
    if scale is None or scale.all():
        return []
    op.events.append(Birth(op.origin(), "always", NON_FINITE))
    return [Taint(op.origin(), NON_FINITE)]


def _by_bounds(op: OpContext, bounds: Bounds) -> Array | None:
    classes = classes_of(bounds)
    if not classes or classes & FINITE or op.entry.copies:
        return None
    # An operand that is never finite has a culprit of its own, further up.
    if not all(
        classes_of(operand.bounds) & FINITE for operand in op.operands if operand.dtype in dtypes.FLOATS
    ):
        return None
    return np.array(classes)


def _by_row(op: OpContext, shape: Shape | None) -> list[Taint]:
    """The fault of a first or last row whose number is known at every size, such as position 0."""
    if not op.entry.elementwise or not has_mask_rows(op) or op.entry.copies:
        return []
    for row in elementwise_rows(op, shape) if op.entry.mask_rows else ():
        operands = [row_bounds(known, row) for known in op.value_operands]
        if not all(classes_of(bounds) & FINITE for bounds in operands):
            continue
        kinds = classes_of(row.bounds)
        poles = map(failing_at_zero, hazards_of(op))
        if any(slot is not None and operands[slot][:2] == (0, 0) for slot in poles):
            parts = tuple(classes_of(bounds) & FINITE for bounds in operands)
            kinds = int(class_table(op, len(parts))[parts])
        if kinds and not kinds & FINITE:
            op.events.append(Birth(op.origin(), "always", kinds, from_zeros=True, row=row))
            return [Taint(op.origin(), kinds, kinds)]
    return []


def from_bounds(op: OpContext, taints: list[Taint], bounds: Bounds, shape: Shape | None) -> list[Taint]:
    """The taints of a result that depends on the inputs, with what it is proven to hold for all of them."""
    taints = reassigned(op, taints, shape, folded=False) if taints else taints
    hazards = hazards_of(op)
    cells, in_sum = None, False
    for hazard in hazards:
        cells = _doomed_by(hazard, op, shape) if cells is None else cells
    if cells is None and not (taints and any(taint.proven for taint in taints)):
        cells = _by_bounds(op, bounds)
        if cells is not None and op.sums_in_half:
            in_sum = bool(classes_of(bounds_of(op.with_wide_sums(), 0)) & FINITE)
    if 0 in (shape or ()):
        return taints
    taint = None if cells is None else from_cells(op.origin(), np.where(certain(cells), cells, FINITE))
    if op.events and any(isinstance(event, Birth) for event in op.events):
        return _with_more(op, taints, taint, shape)
    if taint is None:
        return taints + _by_row(op, shape)
    from_zeros = any(
        index is not None and op[index].zeros is not None for index in map(failing_at_zero, hazards)
    )
    op.events.append(birth_of(taint, "always", shape)._replace(from_zeros=from_zeros, in_sum=in_sum))
    return [*taints, taint]
