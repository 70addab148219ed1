"""Holds facts against values that were really computed."""

import math

import numpy as np

from nanlint_server.facts.classes import FINITE
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Source

FUNCTIONS = {"min": min, "max": max, "div": lambda a, b: a // b, "either": lambda *s: min(s) and max(s)}


def size_of(dim, sizes):
    """The number that a dim stands for at these sizes of the named ones, or None."""
    if dim is None or isinstance(dim, int):
        return dim
    if dim.source is not Source.INPUT:
        return None

    def atom_size(atom):
        if atom.function:
            parts = [size_of(part, sizes) for part in atom.arguments]
            return None if None in parts else FUNCTIONS[atom.function](*parts)
        return sizes.get(atom.text)

    terms = [(factor, [atom_size(atom) for atom in atoms]) for atoms, factor in dim.terms.items()]
    if any(None in parts for _, parts in terms):
        return None
    return sum(factor * math.prod(parts) for factor, parts in terms)


def contradiction(fact, array, sizes=None, rtol=0.0, atol=0.0):
    """What a fact gets wrong about an array, or None."""
    sizes = sizes or {}
    if fact.dtype and fact.dtype != dtypes.from_numpy(array.dtype):
        return f"dtype {array.dtype}"
    if fact.shape is not None:
        known = [size_of(dim, sizes) for dim in fact.shape]
        if len(known) != array.ndim or any(
            a not in (None, b) for a, b in zip(known, array.shape, strict=True)
        ):
            return f"shape {array.shape}"
    if fact.items and any(
        size_of(a, sizes) not in (None, b) for a, b in zip(fact.items, array.flat, strict=True)
    ):
        return f"items {array}"
    constant = fact.value if fact.fill is None else fact.fill
    if fact.dtype not in dtypes.FLOATS and fact.dtype not in dtypes.INTEGERS:
        return None if constant is None or (constant == array).all() else f"value {array}"
    wide = array.astype(np.float64)
    if constant is not None and not np.allclose(
        constant.astype(np.float64), wide, rtol, atol, equal_nan=True
    ):
        return f"value {array}"
    return _outside_bounds(fact, wide, rtol, atol) or _unspoiled(fact, wide)


def _outside_bounds(fact, wide, rtol, atol):
    low, high, nan = fact.bounds
    numbers = wide[~np.isnan(wide)]
    slack = np.where(np.isfinite(numbers), atol + rtol * np.abs(np.nan_to_num(numbers)), 0)
    if (numbers + slack < float(low)).any() or (numbers - slack > float(high)).any():
        return f"bounds: {numbers.min()!r} to {numbers.max()!r}"
    return "bounds: NaN" if numbers.size < wide.size and not nan else None


def _unspoiled(fact, wide):
    finite = np.isfinite(wide)
    for taint in fact.taints:
        if taint.proven and finite.all():
            return f"no element is spoiled by {taint.origin}"
        if taint.cells is not None and (finite & (taint.cells & FINITE == 0)).any():
            return f"a cell of {taint.origin} is finite: {taint.cells} {wide}"
    return None
