"""Inputs that pick rows of a table, as token ids do. Ids have no order, so the rows must guide the search."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines.base import Place, Step, converted
from nanlint_server.engines.consumers import Consumers
from nanlint_server.engines.interpreter import computed
from nanlint_server.engines.specs import Spec
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Model, Node
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelError
from nanlint_server.ops.resolved import resolve

_RANKED = 64  # rows kept of each ranking
_BLOCK_ELEMENTS = 2**21
_SWAPPED_PLACES = 32


class Swap(NamedTuple):
    """Another id for some elements of an input, and the distance to the goal that the slope predicts."""

    distance: float
    places: Array  # flat indices
    row: int


class IndexedTable:
    """The `rows` that the input of `spec` picks from, in the op at `place`."""

    def __init__(self, spec: Spec, place: Place, slot: int, rows: Array) -> None:
        self.input, self.place, self.slot, self.rows = spec.name, place, slot, rows
        self._low, self._end = max(int(spec.low), 0), min(int(spec.high) + 1, len(rows))

    def __len__(self) -> int:
        return max(self._end - self._low, 0)

    def _blocks(self) -> Iterator[tuple[int, Array]]:
        """The rows that the input may pick, in float32. A copy of all could be larger than the model."""
        count = max(_BLOCK_ELEMENTS // self.rows[0].size, 1)
        for first in range(self._low, self._end, count):
            yield first, _flat(self.rows[first : min(first + count, self._end)])

    @cached_property
    def rankings(self) -> list[Array]:
        """Ids, the most extreme first, by each measure in both directions.

        Small rows count too: a norm magnifies them, and the commonest tokens have them. Special tokens lie
        at the ends of a vocabulary.
        """
        with np.errstate(all="ignore"):
            parts = [(x.max(1), -x.min(1), np.einsum("ij,ij->i", x, x)) for _, x in self._blocks()]
        highs, depths, squares = map(np.concatenate, zip(*parts, strict=True))
        # NaN sorts last, so a row that holds one counts as the largest.
        peaks, lengths = (np.argsort(x, kind="stable") for x in (np.maximum(highs, depths), squares))
        signed, ids = [np.argsort(x, kind="stable")[::-1] for x in (highs, depths)], np.arange(len(self))
        orders = (peaks[::-1], lengths[::-1], lengths, peaks, ids, ids[::-1], *signed)
        return [self._low + order[:_RANKED] for order in orders]

    def swaps(self, step: Step, fed: Array, slope: Array, distance: float, to_zero: bool) -> list[Swap]:
        """For the places that matter most, the row that the slope at the op's result favours. Best first."""
        ids, width = step.operands[self.slot].reshape(-1).astype(np.int64), self.rows[0].size
        axis = _row_axis(step, self.slot)
        if not ids.size or slope.size != ids.size * width or not slope.any():
            return []
        rank = step.operands[self.slot].ndim
        slope = np.moveaxis(slope, range(axis, axis + rank), range(rank)).reshape(ids.size, width)
        steepest = np.argsort(-abs(slope).sum(1), kind="stable")[:_SWAPPED_PLACES]
        steepest = steepest[slope[steepest].any(1)]
        scale = abs(slope).max()  # float32 could not hold every slope
        unit, each = (slope[steepest] / scale).astype(np.float32), np.arange(len(steepest))
        best, chosen = np.full(len(each), np.inf), ids[steepest]
        with np.errstate(all="ignore"):
            # A table that is computed may have been shorter when it was first seen.
            now = (unit * _flat(self.rows[ids[steepest] % len(self.rows)])).sum(1)
            for first, block in self._blocks():
                predicted = distance + scale * (block @ unit.T - now).astype(np.float64)
                predicted = np.nan_to_num(abs(predicted) if to_zero else predicted, nan=np.inf)
                rows = predicted.argmin(0)
                chosen = np.where(predicted[rows, each] < best, first + rows, chosen)
                best = np.minimum(best, predicted[rows, each])
        # Behind an op that moves the ids, their places in the input are known only by their values.
        in_order = np.array_equal(fed.reshape(-1), ids)
        found = (
            Swap(float(left), np.array([at]) if in_order else np.flatnonzero(fed == ids[at]), int(row))
            for left, at, row in zip(best, steepest, chosen, strict=True)
            if row != ids[at]
        )
        return sorted(found, key=lambda swap: swap.distance)


class Tables:
    """Finds the tables in the steps of a run, since one may be computed."""

    def __init__(self, model: Model, specs: Sequence[Spec]) -> None:
        self.found: list[IndexedTable] = []
        self._unseen: dict[Node, list[tuple[Spec, int]]] = {}
        names = {value.public_name: value.name for value in model.graph.inputs}
        indices = [spec for spec in specs if spec.basis in ("index", "declared") and not spec.is_sequence]
        consumers = Consumers(model) if indices else None
        for spec in indices:
            for use in consumers.of(model.graph, names[spec.name]) if consumers else ():
                if Role.INDEX in use.role and any(Role.TABLE in role for role in use.entry.roles.values()):
                    self._unseen.setdefault(use.node, []).append((spec, use.slot))

    def see(self, step: Step) -> None:
        for spec, slot in self._unseen.pop(step.frame.graph.nodes[step.index], ()) if self._unseen else ():
            rows = _rows(step, slot)
            if (
                rows is not None
                and rows.size
                and len(table := IndexedTable(spec, step.place, slot, rows)) > 1
            ):
                self.found.append(table)


def _flat(rows: Array) -> Array:
    return converted(rows, dtypes.FLOAT).reshape(len(rows), -1)


def _row_axis(step: Step, slot: int) -> int:
    """The table's axis that is indexed. The axes of the ids take its place in the result."""
    op = resolve(step.node, step.frame.opsets)
    return int(op.get("axis", 0)) % step.operands[0].ndim if op.entry.move else 0


def _rows(step: Step, slot: int) -> Array | None:
    op = resolve(step.node, step.frame.opsets)
    count = op.entry.table_rows(op, step.operands, slot) if op.entry.table_rows else 0
    for position, table in enumerate(step.operands):
        role = op.entry.role(position)
        if Role.TABLE not in role or table is None or table.dtype.kind in "Oc":
            continue
        if Role.QUANTIZED in role:
            return _unpacked(step, slot, count)
        if table.shape[axis := _row_axis(step, slot)] == count:
            return np.moveaxis(np.asarray(table), axis, 0)
    return None


def _unpacked(step: Step, slot: int, count: int) -> Array | None:
    """The op itself knows how its table is packed."""
    operands: list[Any] = list(step.operands)
    operands[slot] = np.arange(count, dtype=operands[slot].dtype)
    try:
        rows: Array = computed(step.node, step.frame.opsets, operands)[0]
    except KernelError:
        return None
    return rows if len(rows) == count else None
