"""Inputs for a model that reads tokens: padding on either side, and the extreme rows of its tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from nanlint_server.engines.specs import Spec
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.probe.patterns import Generator, Point
from nanlint_server.jobs.probe.tables import IndexedTable


def padded(specs: Sequence[Spec], typical: Point) -> Iterator[Point]:
    """The last entry of the batch padded on the left, then down to one token on the left and on the right."""
    return (_with_masks(specs, typical, real) for real in (slice(1, None), slice(-1, None), slice(1)))


def with_empty_row(specs: Sequence[Spec], typical: Point) -> Point:
    return _with_masks(specs, typical, slice(0))


def with_extreme_rows(
    specs: Sequence[Spec], typical: Point, tables: Sequence[IndexedTable]
) -> Iterator[Point]:
    """For each ranking, its first rows in place of all the ids."""
    for own in _rounds(specs, tables):
        for rankings in zip(*(table.rankings for table in own.values()), strict=True):
            ids = dict(zip(own, rankings, strict=True))
            yield tuple(
                spec.fitted(np.resize(ids[i], spec.shape)) if i in ids else _unpadded(spec, typical[i])
                for i, spec in enumerate(specs)
            )


def among_ordinary_rows(
    specs: Sequence[Spec], typical: Point, tables: Sequence[IndexedTable], generator: Generator
) -> Point:
    """Extreme rows of every kind, scattered. Some tokens grow large only with others to attend to them."""
    point = [_unpadded(spec, x) for spec, x in zip(specs, typical, strict=True)]
    for own in _rounds(specs, tables):
        for i, table in own.items():
            spec, ids = specs[i], specs[i].typical(generator)
            by_rank = list(dict.fromkeys(np.stack(table.rankings, 1).flat))
            places = generator.permutation(ids.size)[: min(len(by_rank), (2 * ids.size + 2) // 3)]
            ids.flat[places] = by_rank[: len(places)]
            point[i] = spec.fitted(ids)
    return tuple(point)


def with_one_extreme_row(
    specs: Sequence[Spec], point: Point, table: IndexedTable, generator: Generator
) -> Point:
    i = next(i for i, spec in enumerate(specs) if spec.name == table.input)
    ids, ranking = point[i].copy(), table.rankings[generator.integers(len(table.rankings))]
    ids.flat[generator.integers(ids.size)] = ranking[int(len(ranking) * generator.random() ** 2)]
    return (*point[:i], specs[i].fitted(ids), *point[i + 1 :])


def _with_masks(specs: Sequence[Spec], typical: Point, real: slice) -> Point:
    return tuple(_mask(spec, real) if _is_mask(spec) else x for spec, x in zip(specs, typical, strict=True))


def _rounds(specs: Sequence[Spec], tables: Sequence[IndexedTable]) -> Iterator[dict[int, IndexedTable]]:
    """A table for each input, by its position, until each table has had a turn. Positions stay in order."""
    own = {
        i: [t for t in tables if t.input == spec.name] for i, spec in enumerate(specs) if spec.usual is None
    }
    for turn in range(max(map(len, own.values()), default=0)):
        yield {i: each[turn] for i, each in own.items() if turn < len(each)}


def _is_mask(spec: Spec) -> bool:
    return spec.padding is not None and spec.basis != "index" and bool(spec.shape)


def _unpadded(spec: Spec, values: Array) -> Array:
    return spec.fitted(spec.high) if _is_mask(spec) and spec.padding and spec.padding.has_full_row else values


def _mask(spec: Spec, real: slice) -> Array:
    axis = spec.padding.axis if spec.padding else 0
    mask = np.full(spec.shape, spec.high)
    tokens = np.moveaxis(mask[-1:] if axis else mask, axis, 0)
    tokens[:] = spec.low
    tokens[real] = spec.high
    return spec.fitted(mask)
