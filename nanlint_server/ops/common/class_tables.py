"""Where NaN and Inf go in elementwise ops. The tables come from running each op's kernel on samples."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.facts.bounds import classes_of
from nanlint_server.facts.cells import UNSPOILED, certain, compressed, fit_together, is_set, spoiled, summary
from nanlint_server.facts.classes import ANY_CLASS, FINITE, INF, NAN, NON_FINITE, ZERO, classify
from nanlint_server.facts.fact import Fact, origins_of
from nanlint_server.facts.taints import Origin, Taint, cells_of, from_cells
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Operation
from nanlint_server.ops.common.flows import FlowRule, undecided
from nanlint_server.ops.kernels import KernelCall, run_kernel
from nanlint_server.ops.op_context import OpContext

_SAMPLES = np.array([np.nan, np.inf, -np.inf, 0.5, 1, 2, 3, -0.5, -1, -2, -3, 0.0, -0.0], np.float32)
_SETS = np.arange(ANY_CLASS + 1, dtype=np.uint8)
NO_CLASS = np.array(0, np.uint8)


def class_table(op: OpContext, count: int) -> Array:
    """The classes of an op's result, indexed by a set of classes for each operand."""
    return _kernel_table(op.operation, op.version, count)


@lru_cache(maxsize=256)
def _kernel_table(operation: Operation, version: int, count: int) -> Array:
    call = KernelCall(operation, {operation.domain: version})
    return table_of(lambda *operands: run_kernel(call, operands)[0], count)


def table_of(function: Callable[..., Any], count: int) -> Array:
    table = classify(function(*np.meshgrid(*[_SAMPLES] * count, indexing="ij")))
    member = is_set(_SETS[:, None], classify(_SAMPLES))
    for _ in range(count):
        # Replaces the first sample axis with a set axis at the end.
        table = np.bitwise_or.reduce(np.moveaxis(table, 0, -1)[..., None, :] * member, -1)
    return table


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


class ElementClasses(NamedTuple):
    """What each element of an operand may be: if one origin spoils it, and if it does not."""

    bad: Array
    rest: Array

    def summary(self) -> "ElementClasses":
        return ElementClasses(summary(self.bad), summary(self.rest))


def _split(operand: Fact, origin: Origin) -> ElementClasses:
    cells, others = cells_of(operand.taint_from(origin)), _other_classes(operand, origin)
    if not fit_together([cells, others]):
        others = summary(others)
    return ElementClasses(cells & NON_FINITE, others * is_set(cells, FINITE))


def combined(table: Array, a: ElementClasses, b: ElementClasses) -> ElementClasses:
    if not fit_together([*a, *b]):
        a, b = a.summary(), b.summary()
    result = table[a.bad, b.bad | b.rest] | table[a.rest, b.bad]
    untouched = is_set(a.rest, ANY_CLASS) & is_set(b.rest, ANY_CLASS)
    return ElementClasses(
        result & NON_FINITE, np.where(untouched | is_set(result, FINITE), UNSPOILED, NO_CLASS)
    )


# The classes of an op's result, from those of each operand.
Combine = Callable[[OpContext, list[ElementClasses]], ElementClasses]


def _by_kernel(op: OpContext, parts: list[ElementClasses]) -> ElementClasses:
    if len(parts) == 1 and not op.entry.broadcast:
        mapped = class_table(op, 1)[parts[0].bad]
        return ElementClasses(
            mapped & NON_FINITE, mapped & FINITE | is_set(parts[0].rest, ANY_CLASS) * UNSPOILED
        )
    return reduce(partial(combined, class_table(op, 2)), parts)


def by_classes(combine: Combine = _by_kernel, differs: Callable[[OpContext], bool] | None = None) -> FlowRule:
    """The flow through an elementwise op. `differs` says when backends disagree on a NaN."""

    def flow(op: OpContext, output: int, shape: Shape | None) -> Iterable[Taint | None]:
        if op.dtypes[0] not in dtypes.FLOATS or op.entry.broadcast == "legacy":
            return into_garbage(op)
        unsure = bool(differs and differs(op))
        return (_computed(op, origin, combine, unsure) for origin in origins_of(op.operands))

    return flow


def into_garbage(op: OpContext) -> Iterator[Taint | None]:
    """An integer made from a NaN or Inf is garbage. It is followed, but proves nothing."""
    if not op.dtypes[0]:
        yield from undecided(op)
        return
    for origin in origins_of(op.value_operands):
        parts = [cells_of(taint) for operand in op.value_operands if (taint := operand.taint_from(origin))]
        usable = fit_together(parts) and op.entry.broadcast != "legacy"
        yield from_cells(origin, reduce(np.bitwise_or, parts if usable else map(summary, parts)) | UNSPOILED)


def _computed(op: OpContext, origin: Origin, combine: Combine, unsure: bool) -> Taint | None:
    def cells_from(parts: list[ElementClasses]) -> Array:
        result = combine(op, parts)
        return spoiled(result.bad | result.rest)

    taints = [operand.taint_from(origin) for operand in op.operands]
    parts = [_split(operand, origin) for operand in op.operands]
    cells = cells_from(parts)
    if unsure and any(taint and taint.kinds & NAN for taint in taints):
        return from_cells(origin, cells | UNSPOILED)
    proven = 0
    for index, taint in enumerate(taints):
        if (
            taint
            and taint.proven
            and (taint.cells is None or not cells.ndim or not certain(taint.cells).any())
        ):
            # One element is known to be spoiled, but not which: it may meet anything in the other operands.
            anywhere = [part.summary() for part in parts]
            anywhere[index] = ElementClasses(np.array(taint.proven, np.uint8), NO_CLASS)
            found = int(cells_from(anywhere))
            proven = proven or (0 if found & FINITE else found)
    return from_cells(origin, cells, proven)
