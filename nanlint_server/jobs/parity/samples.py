"""A few elements of every value of a run: enough to tell which values of two graphs are alike."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines.base import is_float
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import release
from nanlint_server.jobs.parity.metrics import MASKED
from nanlint_server.jobs.parity.pairs import Path
from nanlint_server.jobs.parity.runs import Halted, RunSetup, Tracer, position_of

# Multiples of the golden ratio spread evenly over a tensor, and fall in step with none of its axes.
_PLACES = np.arange(256) * ((math.sqrt(5) - 1) / 2) % 1
# A shorter tensor of integers holds sizes, and many of those are equal by chance.
_LONGEST_SHAPE = 8
# Values of one shape are all compared with each other, which takes this squared in memory.
_LARGEST_GROUP = 3000
# Distances below this are rounding, and none is nearer than another.
_SAME = 1e-6
# Two unrelated values lie about 1.4 apart.
RELATED = 0.7
# Unrelated values of this many elements are hardly ever that near.
_LONG_ENOUGH = 32
# By these factors one value is nearer than another, or far nearer.
NEARER, _FAR_NEARER = 1.25, 3


class ValueSample(NamedTuple):
    kind: tuple[tuple[int, ...], bool]  # the shape, and whether it holds floats
    elements: Array  # in float64, with 0 for a masked score, a NaN or an Inf
    is_telling: bool  # another value is unlikely to be like it by chance
    dtype: np.dtype[Any]


Samples = Mapping[str, ValueSample]


def sample_of(value: Any) -> ValueSample | None:
    if not isinstance(value, np.ndarray):
        return None
    if not is_float(value) and dtypes.from_numpy(value.dtype) not in dtypes.INTEGERS:
        return None
    picked = value.ravel() if value.size <= _PLACES.size else value.flat[(_PLACES * value.size).astype(int)]
    elements = picked.astype(np.float64)
    release(value)
    elements[~((elements > MASKED) & (elements < np.finfo(np.float32).max))] = 0
    is_data = value.size > (1 if is_float(value) else _LONGEST_SHAPE)
    is_telling = is_data and elements.min() < elements.max()
    return ValueSample((value.shape, is_float(value)), elements, is_telling, value.dtype)


def survey(run: RunSetup, nested: bool, on_node: Callable[[int], None]) -> dict[Path, dict[str, ValueSample]]:
    """Runs a graph once. A loop's values are those of its first round."""
    found: dict[Path, dict[str, ValueSample]] = defaultdict(dict)
    with suppress(Halted):  # the comparison will come to the same op, and report it
        tracer = Tracer(run, nested)
        while step := tracer.step():
            on_node(position_of(step))
            seen = found[step.place[0]]
            for name, result in zip(step.node.outputs, step.results, strict=True):
                if name and name not in seen and not step.node.is_inner and (sample := sample_of(result)):
                    seen[name] = sample
    return found


class Nearest(NamedTuple):
    distance: float = math.inf
    name: str = ""


class Likeness:
    """Distances between the values of two graphs, each a share of the longer value's length."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self.first, self.second = first, second
        self.nearest_to_first: dict[str, Nearest] = defaultdict(Nearest)
        self.nearest_to_second: dict[str, Nearest] = defaultdict(Nearest)
        self._mutual: list[tuple[float, str, str]] = []
        self._first_order, self._second_order = (
            {name: place for place, name in enumerate(name for name in side if side[name].is_telling)}
            for side in (first, second)
        )
        theirs = _telling_by_kind(second)
        for kind, names in _telling_by_kind(first).items():
            if kind in theirs and len(names) * len(theirs[kind]) <= _LARGEST_GROUP**2:
                self._add_group(names, theirs[kind])

    def distance(self, name: str, other: str) -> float:
        """Infinite for values of other shapes or kinds, and for one that did not run."""
        a, b = self.first.get(name), self.second.get(other)
        if a is None or b is None or a.kind != b.kind:
            return math.inf
        longer = max(np.square(a.elements).sum(), np.square(b.elements).sum())
        return math.sqrt(np.square(a.elements - b.elements).sum() / longer) if longer else 0.0

    def are_telling(self, name: str, other: str) -> bool:
        return self.first[name].is_telling or self.second[other].is_telling

    def rivals(self, name: str, other: str) -> tuple[str, str]:
        """If either has a far nearer value in the other graph: for each, one that is nearer at all, or ""."""
        distance = self.distance(name, other)
        mine, theirs = self.nearest_to_first[name], self.nearest_to_second[other]
        if min(mine.distance, theirs.distance) >= distance / _FAR_NEARER - _SAME:
            return "", ""
        return mine.name * (mine.distance < distance / NEARER), theirs.name * (
            theirs.distance < distance / NEARER
        )

    def is_near_rival(self, name: str, other: str, most_steps: int) -> bool:
        """Whether just one of the two has a rival, which is computed within this many values of the other."""
        mine, theirs = self.rivals(name, other)
        if bool(mine) == bool(theirs):
            return False
        order, rival, displaced = (
            (self._second_order, mine, other) if mine else (self._first_order, theirs, name)
        )
        return abs(order[rival] - order.get(displaced, order[rival])) <= most_steps

    def mutually_nearest(self, within: float) -> Iterator[tuple[float, str, str]]:
        """Values that have nothing much nearer than each other. Copies give several such pairs."""
        return (each for each in self._mutual if each[0] <= within)

    def _add_group(self, names: list[str], others: list[str]) -> None:
        a = np.stack([self.first[name].elements for name in names])
        b = np.stack([self.second[name].elements for name in others])
        mine, theirs = np.square(a).sum(1)[:, None], np.square(b).sum(1)
        squares = (mine + theirs - 2 * (a @ b.T)) / np.maximum(np.maximum(mine, theirs), np.finfo(float).tiny)
        distances = np.sqrt(np.maximum(squares, _SAME**2))
        for row, column in enumerate(distances.argmin(1).tolist()):
            self.nearest_to_first[names[row]] = Nearest(float(distances[row, column]), others[column])
        for column, row in enumerate(distances.argmin(0).tolist()):
            self.nearest_to_second[others[column]] = Nearest(float(distances[row, column]), names[row])
        least = np.minimum(distances.min(1)[:, None], distances.min(0))
        rows, columns = np.nonzero(distances <= NEARER * least)
        # Any two values are near if they share a large offset, and short ones are near by chance.
        spreads = np.maximum(a.var(1)[rows], b.var(1)[columns]) * a.shape[1]
        lengths = np.maximum(mine[rows, 0], theirs[columns])
        doubts = np.sqrt(lengths / spreads) * max(1, _LONG_ENOUGH / a.shape[1])
        found = distances[rows, columns]
        found = np.where(found > _SAME, found * doubts, found)
        self._mutual += zip(
            found.tolist(), (names[i] for i in rows), (others[i] for i in columns), strict=True
        )


def _telling_by_kind(samples: Samples) -> dict[object, list[str]]:
    groups: dict[object, list[str]] = defaultdict(list)
    for name, sample in samples.items():
        if sample.is_telling:
            groups[sample.kind].append(name)
    return groups
