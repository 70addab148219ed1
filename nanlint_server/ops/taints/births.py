"""Finds the ops where a NaN or Inf is born: their operands are finite, or hold an Inf that was meant."""

import math
from typing import Literal

import numpy as np

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.bounds.intervals import classes_of
from nanlint_server.ops.facts import FINITE, NAN, NON_FINITE, ZERO, Bounds, Fact, Taint
from nanlint_server.ops.families import MOVES
from nanlint_server.ops.step import Birth
from nanlint_server.ops.taints.cells import (
    UNSPOILED,
    aligned,
    cells_of,
    certain,
    classify,
    compressed,
    fit_together,
    from_cells,
    is_set,
    may_be_empty,
    merged,
    spoiled,
    summary,
    union,
)
from nanlint_server.ops.taints.elementwise import class_table, taint_in
from nanlint_server.ops.use import Use

Cause = Literal["literal", "fold", "always", "precision"]
# Ops that are not finite where one operand is 0, and that operand.
_POLES = {"Div": 1, "Mod": 1, "Pow": 0, "Reciprocal": 0, "Log": 0}


def birth_of(taint: Taint, cause: Cause, shape: Shape | None, marked: Array | None = None) -> Birth:
    """The event for a new taint. `marked` says which of its cells to count; by default the certain ones."""
    cells = cells_of(taint)
    marked = certain(cells) if marked is None else marked
    if shape is None or not marked.any():
        return Birth(taint.origin, cause, taint.some or taint.kinds)
    kinds = union(np.broadcast_to(cells, np.broadcast_shapes(cells.shape, marked.shape)) * marked)
    marked = aligned(marked, len(shape))
    index = tuple(map(int, np.unravel_index(marked.argmax(), marked.shape)))
    sizes = dims.static(shape)
    if sizes is None:
        return Birth(taint.origin, cause, kinds, index, everywhere=bool(marked.all()))
    total = math.prod(sizes)
    return Birth(taint.origin, cause, kinds, index, int(marked.sum()) * total // marked.size, total)


def reassigned(use: Use, taints: list[Taint], shape: Shape | None, folded: bool) -> list[Taint]:
    """Makes this op the origin of each intended Inf that it turns into NaN."""
    if use.op in MOVES or use.op == "Where":
        return taints
    taken = [taint for taint in taints if taint.origin.intended and _may_turn_to_nan(use, taint)]
    kept = [taint for taint in taints if taint not in taken]
    for taint in merged(Taint(use.origin(), old.kinds, old.some, old.cells) for old in taken):
        cells = cells_of(taint)
        birth = birth_of(taint, "fold" if folded else "always", shape, certain(cells) & is_set(cells, NAN))
        replaces = tuple(old.origin for old in taken)
        use.events.append(birth._replace(tentative=not any(map(_holds_nan, taken)), replaces=replaces))
        kept.append(taint)
    return kept


def _holds_nan(taint: Taint) -> bool:
    return taint.some == NAN or bool((cells_of(taint) == NAN).any())


def _may_turn_to_nan(use: Use, taint: Taint) -> bool:
    """Whether this op makes NaN of an intended Inf, or multiplies it by what may be 0."""
    if use.op != "Mul":
        return _holds_nan(taint)
    before = (taint_in(operand, taint.origin) for operand in use.operands)
    if any(old and old.some & NAN for old in before):
        return False
    cells = cells_of(taint)
    return bool(taint.some & NAN or (certain(cells) & is_set(cells, NAN)).any())


def from_values(
    use: Use, taints: list[Taint], values: Array, shape: Shape | None, exact: Array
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
    taints = reassigned(use, merged(narrowed), shape, folded=True)
    new = bad & ~covered
    if not new.any() or any(isinstance(event, Birth) for event in use.events):
        return taints
    # An Inf in an attribute, such as the value of an old Pad, was meant as much as one in a tensor.
    written = any(
        isinstance(value, float) and math.isinf(value) for value in use.node.attributes.values.values()
    )
    meant = written and use.op in MOVES
    born = from_cells(use.origin(meant), np.where(new, classes, FINITE))
    if born:
        narrowing = exact is not values and bool(np.isfinite(exact[new]).all())
        birth = birth_of(born, "literal" if meant else "precision" if narrowing else "fold", shape)
        use.events.append(birth._replace(before=exact if narrowing else None))
    return merged([*taints, born])


def _classes(operand: Fact) -> Array:
    """What each element is, with a NaN or Inf counted as any number: that has a culprit of its own."""
    if operand.elements is not None:
        classes = compressed(classify(operand.elements))
        return np.where(is_set(classes, FINITE), classes, UNSPOILED)
    classes = np.array(classes_of(operand.bounds) & FINITE or FINITE, np.uint8)
    return classes if operand.zeros is None else np.where(operand.zeros, np.uint8(ZERO), classes)


def _by_zero(use: Use) -> Array | None:
    """The cells of an op that has a pole at 0, where its operand is known to be 0."""
    index = _POLES[use.op]
    cause = use[index]
    if not (cause.is_constant or cause.zeros is not None or cause.bounds[:2] == (0, 0)):
        return None
    parts = tuple(_classes(operand) for operand in use.operands)
    if (
        not is_set(parts[index], ZERO).any()
        or not fit_together(parts)
        or (len(parts) > 1 and use.version < 7)
    ):
        return None
    return spoiled(class_table(use.op, use.node.attributes, len(parts))[parts])


def _by_negative_base(use: Use) -> Array | None:
    base, exponent = use[0].bounds, use[1].value
    if exponent is None or use.version < 7 or not -math.inf < base.low <= base.high < 0:
        return None
    return np.where(np.isfinite(exponent) & (np.floor(exponent) != exponent), NAN, FINITE)


def _by_variance(use: Use, shape: Shape | None) -> Array | None:
    variance, trains = use[4].value, use.get("training_mode") or len(use.dtypes) > 1
    if trains or variance is None or variance.ndim != 1 or shape is None or len(shape) < 2:
        return None
    guarded = variance.astype(np.float32 if variance.itemsize < 8 else np.float64) + use.get("epsilon", 1e-5)
    cells = np.select([~np.isfinite(guarded), guarded < 0, guarded == 0], [FINITE, NAN, NON_FINITE], FINITE)
    return cells.reshape(-1, *[1] * (len(shape) - 2))


def _by_constant(use: Use, shape: Shape | None) -> Array | None:
    """The cells that an operand with known elements dooms."""
    if use.op == "BatchNormalization":
        return _by_variance(use, shape)
    cells = _by_zero(use) if use.op in _POLES else None
    return _by_negative_base(use) if cells is None and use.op == "Pow" else cells


def _quantised_by_zero(use: Use) -> list[Taint]:
    """The quotient is NaN or Inf, and what it is rounded to means nothing."""
    scale = use[1].elements
    if scale is None or scale.all():
        return []
    use.events.append(Birth(use.origin(), "always", NON_FINITE))
    return [Taint(use.origin(), NON_FINITE)]


def _by_bounds(use: Use, bounds: Bounds) -> Array | None:
    classes = classes_of(bounds)
    if not classes or classes & FINITE or use.op in MOVES or use.op == "Where":
        return None
    # An operand that is never finite has a culprit of its own, further up.
    if not all(
        classes_of(operand.bounds) & FINITE for operand in use.operands if operand.dtype in dtypes.FLOATS
    ):
        return None
    return np.array(classes)


def from_bounds(use: Use, taints: list[Taint], bounds: Bounds, shape: Shape | None) -> list[Taint]:
    """The taints of a result that depends on the inputs, with what it is proven to hold for all of them."""
    if use.op == "QuantizeLinear":
        return taints + _quantised_by_zero(use)
    taints = reassigned(use, taints, shape, folded=False) if taints else taints
    cells = _by_constant(use, shape)
    if cells is None and not any(taint.some for taint in taints):
        cells = _by_bounds(use, bounds)
    if cells is None or 0 in (shape or ()) or any(isinstance(event, Birth) for event in use.events):
        return taints
    doomed = certain(cells)
    taint = from_cells(use.origin(), np.where(doomed, cells, FINITE)) if doomed.any() else None
    if taint is None:
        return taints
    from_zeros = use.op in _POLES and use[_POLES[use.op]].zeros is not None
    use.events.append(birth_of(taint, "always", shape)._replace(from_zeros=from_zeros))
    return [*taints, taint]


def unproven_if_empty(taints: list[Taint], shape: Shape | None) -> list[Taint]:
    if 0 in (shape or ()):
        return []
    return [Taint(t.origin, t.kinds, 0, t.cells) for t in taints] if may_be_empty(shape) else taints
