"""Where NaN and Inf go in elementwise ops. The tables come from running each op's kernel on samples."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Node
from nanlint_server.ops.bounds.elementwise import clip_bound
from nanlint_server.ops.bounds.intervals import classes_of
from nanlint_server.ops.facts import (
    ABSENT,
    ANY_CLASS,
    FINITE,
    INF,
    NAN,
    NON_FINITE,
    POSITIVE,
    ZERO,
    Fact,
    Origin,
    Taint,
)
from nanlint_server.ops.families import CASTS, COMPARISONS
from nanlint_server.ops.kernels import evaluate
from nanlint_server.ops.relations import branch_classes
from nanlint_server.ops.taints.cells import (
    UNSPOILED,
    cells_of,
    classify,
    compressed,
    fit_together,
    from_cells,
    is_set,
    loose,
    spoiled,
    summary,
    truths_in,
)
from nanlint_server.ops.use import Use

_SAMPLES = np.array([np.nan, np.inf, -np.inf, 0.5, 1, 2, 3, -0.5, -1, -2, -3, 0.0, -0.0], np.float32)
_SETS = np.arange(ANY_CLASS + 1, dtype=np.uint8)
_NEVER = np.array(0, np.uint8)
_PAIRWISE = {"Sum": "Add", "Mean": "Add"}


@lru_cache(maxsize=256)
def class_table(op: str, attributes: Attributes, count: int) -> Array:
    """The classes of an op's result, indexed by a set of classes for each operand."""
    operands = np.meshgrid(*[_SAMPLES] * count, indexing="ij")
    node = Node(op, ("a", "b")[:count], ("y",), attributes)
    table = classify(evaluate(node, {}, operands)[0])
    member = is_set(_SETS[:, None], classify(_SAMPLES))
    for _ in range(count):
        # Replaces the first sample axis with a set axis at the end.
        table = np.bitwise_or.reduce(np.moveaxis(table, 0, -1)[..., None, :] * member, -1)
    return table


def origins_of(operands: Sequence[Fact]) -> list[Origin]:
    return list(dict.fromkeys(taint.origin for operand in operands for taint in operand.taints))


def taint_in(operand: Fact, origin: Origin) -> Taint | None:
    return next((taint for taint in operand.taints if taint.origin == origin), None)


def _other_classes(operand: Fact, origin: Origin) -> Array:
    """What an operand's elements are where `origin` does not spoil them.

    Another fault counts as an ordinary number, so that each is judged on its own. So does an overflow.
    """
    others = [taint for taint in operand.taints if taint.origin != origin]
    kept = 0
    for taint in others:
        kept |= taint.kinds & INF if taint.origin.intended or not origin.intended else 0
    values = operand.elements
    if values is None or operand.dtype not in dtypes.FLOATS:
        finite = classes_of(operand.clean or operand.bounds) & FINITE
        classes = np.array((finite or FINITE) | kept, np.uint8)
        return classes if operand.zeros is None else np.where(operand.zeros, np.uint8(ZERO), classes)
    classes = compressed(classify(values))
    return np.where(is_set(classes, FINITE | kept), classes, UNSPOILED)


class Split(NamedTuple):
    """What each element of an operand may be: if one origin spoils it, and if it does not."""

    bad: Array
    rest: Array

    def summary(self) -> "Split":
        return Split(summary(self.bad), summary(self.rest))


def _split(operand: Fact, origin: Origin) -> Split:
    cells, others = cells_of(taint_in(operand, origin)), _other_classes(operand, origin)
    if not fit_together([cells, others]):
        others = summary(others)
    return Split(cells & NON_FINITE, others * is_set(cells, FINITE))


def _combined(table: Array, a: Split, b: Split) -> Split:
    if not fit_together([*a, *b]):
        a, b = a.summary(), b.summary()
    result = table[a.bad, b.bad | b.rest] | table[a.rest, b.bad]
    untouched = is_set(a.rest, ANY_CLASS) & is_set(b.rest, ANY_CLASS)
    return Split(result & NON_FINITE, np.where(untouched | is_set(result, FINITE), UNSPOILED, _NEVER))


def _clipped(use: Use, parts: list[Split]) -> Split:
    result = parts[0]
    for index, op in ((1, "Max"), (2, "Min")):
        bound = Split(_NEVER, np.array(classes_of(clip_bound(use, index)), np.uint8))
        bound = bound if use[index] is ABSENT else parts[index]
        result = _combined(class_table(op, NO_ATTRIBUTES, 2), result, bound)
    return result


def _arithmetic(use: Use, parts: list[Split]) -> Array:
    if use.op == "Clip":
        result = _clipped(use, parts)
    elif len(parts) == 1 and use.op not in ("Sum", "Mean", "Max", "Min"):
        mapped = class_table(use.op, use.node.attributes, 1)[parts[0].bad]
        result = Split(mapped & NON_FINITE, mapped & FINITE | parts[0].rest)
    else:
        table = class_table(_PAIRWISE.get(use.op, use.op), use.node.attributes, 2)
        result = reduce(lambda a, b: _combined(table, a, b), parts)
    return spoiled(result.bad | result.rest)


def _selected(use: Use, origin: Origin) -> Taint | None:
    taints = [taint_in(use[index], origin) for index in (1, 2)]
    if use[0].bounds.low == use[0].bounds.high:
        return taints[0 if use[0].bounds.low else 1]
    passing = [branch_classes(use, index) | FINITE for index in (1, 2)]
    for taint, other, classes in zip(taints, taints[::-1], passing, strict=True):
        # The condition tests this very operand, and chooses it wherever it is spoiled.
        if taint and classes != ANY_CLASS and not taint.kinds & ~classes:
            return loose(taint, taint.some and NON_FINITE, NON_FINITE) if other else taint
    if taint := taint_in(use[0], origin):
        return loose(taint)
    truths, sides = truths_in(use[0]), [cells_of(taint) for taint in taints]
    if not fit_together([truths, *sides]):
        truths, sides = summary(truths), [summary(side) for side in sides]
    either = sides[0] & passing[0] | sides[1] & passing[1]
    if passing != [ANY_CLASS] * 2:
        either = either | UNSPOILED
    return from_cells(origin, np.select([truths == POSITIVE, truths == ZERO], sides, either))


def _may_differ(use: Use) -> bool:
    """Whether backends disagree on what this op does with a NaN."""
    if use.op == "Clip":
        return any(taint.kinds & NAN for operand in use.operands[1:] for taint in operand.taints)
    return use.op in ("Max", "Min") and use.node.lowering is not None


def through_elementwise(use: Use) -> Iterator[Taint | None]:
    op, target = use.op, use.dtypes[0]
    if op in COMPARISONS or op in ("IsNaN", "IsInf") or (op in CASTS and target == dtypes.BOOL):
        return
    operands = use.operands[:1] if op in CASTS else use.operands
    for origin in origins_of(operands):
        taints = [taint_in(operand, origin) for operand in operands]
        if op == "Where":
            yield _selected(use, origin)
        elif op in CASTS and target in dtypes.ARITHMETIC_FLOATS:
            yield taints[0]
        elif op in CASTS or target not in dtypes.FLOATS or (use.version < 7 and len(operands) > 1):
            # An integer made from a NaN or Inf is garbage. It is followed, but proves nothing.
            parts = [cells_of(taint) for taint in taints if taint]
            usable = fit_together(parts) and use.version >= 7
            yield from_cells(
                origin, reduce(np.bitwise_or, parts if usable else map(summary, parts)) | UNSPOILED
            )
        else:
            yield _computed(use, origin, taints)


def _computed(use: Use, origin: Origin, taints: list[Taint | None]) -> Taint | None:
    parts = [_split(operand, origin) for operand in use.operands]
    cells = _arithmetic(use, parts)
    if _may_differ(use) and any(taint and taint.kinds & NAN for taint in taints):
        return from_cells(origin, cells | UNSPOILED)
    some = 0
    for index, taint in enumerate(taints):
        if taint and taint.some and (taint.cells is None or not cells.ndim):
            # One element is known to be spoiled, but not which: it may meet anything in the other operands.
            anywhere = [part.summary() for part in parts]
            anywhere[index] = Split(np.array(taint.some, np.uint8), _NEVER)
            found = int(_arithmetic(use, anywhere))
            some = some or (0 if found & FINITE else found)
    return from_cells(origin, cells, some)
