"""The facts of literals and weights, and the NaN or Inf that they hold."""

from collections.abc import Callable

import numpy as np

from nanlint_server import limits
from nanlint_server.facts.bounds import finite_of, fitted
from nanlint_server.facts.cells import is_set, spoiled, union
from nanlint_server.facts.classes import FINITE, NAN, NON_FINITE, classify
from nanlint_server.facts.constants import bounds_of_values, comparable, known_fact
from nanlint_server.facts.fact import Fact, fact
from nanlint_server.facts.taints import Origin, Taint, from_cells
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import pieces, release
from nanlint_server.ops.births import birth_of
from nanlint_server.ops.events import Birth, Event, Vanished
from nanlint_server.ops.op_context import Environment


def at_precision(values: Array, dtype: int, environment: Environment) -> Array:
    return values if environment.effective(dtype) == dtype else dtypes.round_to(values, environment.precision)


def vanished(before: Array, after: Array, dtype: int) -> list[Event]:
    """An event if a conversion has turned every element of a small constant into zero."""
    if before is after or not 0 < before.size <= limits.SMALL_ELEMENTS or after.any() or not before.any():
        return []
    return [Vanished(float(before.reshape(-1)[np.flatnonzero(before)[0]]), dtype)]


def literal(
    dtype: int,
    shape: Shape | None,
    values: Array | None,
    origin: Callable[[bool], Origin],
    environment: Environment,
) -> tuple[Fact, list[Event]]:
    """A tensor written in the file or stored beside it. Missing values are taken to be finite.

    `origin` names the statement, given whether its Inf was meant. It is called only if there is a NaN or Inf.
    """
    if values is None:
        return fact(dtype, shape, bounds=finite_of(environment.effective(dtype))), []
    if values.size > limits.FOLD_ELEMENTS:
        return _large(dtype, values, origin, environment)
    rounded = at_precision(values, dtype, environment)
    found, events = known_fact(dtype, shape, rounded), vanished(values, rounded, environment.precision)
    release(values)
    if dtype in dtypes.FLOATS and values.size == 1 and not values.item():
        return found, [Vanished(0.0, dtype)]
    if found.bounds.finite or dtype not in dtypes.FLOATS:
        return found, events
    written, classes = classify(values), classify(rounded)
    narrowed = classes != written
    narrowed &= is_set(classes, NON_FINITE)
    has_nan = bool(union(written) & NAN)
    by_precision = bool(narrowed.any()) and not has_nan
    taint = from_cells(origin(not has_nan and not by_precision), spoiled(classes))
    if taint is None:
        return found, events
    if by_precision:
        birth = birth_of(taint, "precision", shape, narrowed)._replace(before=values)
    else:
        birth = birth_of(taint, "literal", shape)
    return known_fact(dtype, shape, rounded, (taint,)), [*events, birth]


def _large(
    dtype: int, values: Array, origin: Callable[[bool], Origin], environment: Environment
) -> tuple[Fact, list[Event]]:
    """A weight past the folding budget: it is scanned, and its elements are then forgotten."""
    written = bounds_of_values(values, dtype)
    bounds = written if environment.effective(dtype) == dtype else fitted(written, environment.precision)
    if bounds.finite or dtype not in dtypes.FLOATS:
        return fact(dtype, values.shape, bounds=bounds), []
    kinds, count, first = 0, 0, -1
    for start, piece in pieces(values):
        piece = at_precision(comparable(piece), dtype, environment)
        bad = np.flatnonzero(~np.isfinite(piece))
        kinds, count = kinds | union(classify(piece[bad])), count + bad.size
        first = start + int(bad[0]) if first < 0 and bad.size else first
    born = origin(not written.finite and not written.nan)
    cells = np.array(kinds | FINITE * (count < values.size), np.uint8)
    taint = Taint(born, kinds, NAN if kinds & NAN else kinds, cells if count == values.size else None)
    index = tuple(map(int, np.unravel_index(first, values.shape)))
    birth = Birth(born, "precision" if written.finite else "literal", kinds, index, count, values.size)
    return fact(dtype, values.shape, bounds=bounds, taints=(taint,)), [birth._replace(before=values)]
