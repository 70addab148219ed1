"""Finds the ops where a NaN or Inf is born: their operands are finite, or hold an Inf that was meant."""

import math
from typing import Literal

import numpy as np

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.bounds.intervals import classes_of
from nanlint_server.ops.facts import FINITE, INF, NAN, NON_FINITE, ZERO, Bounds, Fact, Origin, Taint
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
from nanlint_server.ops.taints.elementwise import class_table
from nanlint_server.ops.use import Use

Cause = Literal["literal", "fold", "always", "precision"]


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
    own, kept, taken, sure = [], [], [], False
    for taint in taints:
        before = [t for operand in use.operands for t in operand.taints if t.origin == taint.origin]
        cells = cells_of(taint)
        turned = taint.some == NAN or bool((cells == NAN).any())
        risky = use.op == "Mul" and bool(taint.some & NAN or (certain(cells) & is_set(cells, NAN)).any())
        if (
            taint.origin.intended
            and (turned or risky)
            and not any(t.some & NAN and use.op == "Mul" for t in before)
        ):
            own.append(Taint(use.origin(), taint.kinds, taint.some, taint.cells))
            sure = sure or turned
            taken.append(taint.origin)
        else:
            kept.append(taint)
    for taint in merged(own):
        cells = cells_of(taint)
        birth = birth_of(taint, "fold" if folded else "always", shape, certain(cells) & is_set(cells, NAN))
        use.events.append(birth._replace(tentative=not sure, replaces=tuple(taken)))
        kept.append(taint)
    return kept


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
    values = operand.value if operand.fill is None else operand.fill
    if values is None:
        return np.array(classes_of(operand.bounds) & FINITE or FINITE, np.uint8)
    classes = compressed(classify(values))
    return np.where(is_set(classes, FINITE), classes, UNSPOILED)


def _by_constant(use: Use, shape: Shape | None) -> Array | None:
    """The cells that a constant operand, or one that is always zero, dooms."""
    if use.op in ("Div", "Mod", "Pow") and use.version >= 7:
        cause = use[0 if use.op == "Pow" else 1]
        if cause.is_constant or cause.bounds[:2] == (0, 0):
            parts = [_classes(operand) for operand in use.operands]
            if is_set(parts[0 if use.op == "Pow" else 1], ZERO).any() and fit_together(parts):
                return spoiled(class_table(use.op, use.node.attributes, 2)[parts[0], parts[1]])
        exponent = use[1].value
        if (
            use.op == "Pow"
            and exponent is not None
            and -math.inf < use[0].bounds.low <= use[0].bounds.high < 0
        ):
            return np.where(np.isfinite(exponent) & (np.floor(exponent) != exponent), NAN, FINITE)
    if use.op == "Reciprocal" and use[0].bounds[:2] == (0, 0):
        return np.array(INF)
    variance = use[4].value
    if use.op == "BatchNormalization" and variance is not None and shape and len(use.dtypes) == 1:
        if use.get("training_mode") or variance.ndim != 1 or len(shape) < 2:
            return None
        guarded = variance.astype(np.float32 if variance.itemsize < 8 else np.float64) + use.get(
            "epsilon", 1e-5
        )
        cells = np.where(
            np.isfinite(guarded), np.select([guarded < 0, guarded == 0], [NAN, NON_FINITE], FINITE), FINITE
        )
        return cells.reshape(-1, *[1] * (len(shape) - 2))
    return None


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
    taints = reassigned(use, taints, shape, folded=False)
    cells = _by_constant(use, shape)
    if cells is None and not any(taint.some for taint in taints):
        cells = _by_bounds(use, bounds)
    if cells is None or 0 in (shape or ()) or any(isinstance(event, Birth) for event in use.events):
        return taints
    cells = np.where(certain(cells := cells.astype(np.uint8)), cells, UNSPOILED)
    taint = from_cells(Origin("", ""), cells)
    if taint is None:
        return taints
    taint = Taint(use.origin(), taint.kinds, taint.some, taint.cells)
    use.events.append(birth_of(taint, "always", shape))
    return [*taints, taint]


def unproven_if_empty(taints: list[Taint], shape: Shape | None) -> list[Taint]:
    if 0 in (shape or ()):
        return []
    return [Taint(t.origin, t.kinds, 0, t.cells) for t in taints] if may_be_empty(shape) else taints
