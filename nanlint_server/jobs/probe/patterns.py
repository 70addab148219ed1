"""Structured inputs: the values that people's NaNs come from."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nanlint_server.engines.specs import Spec
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array

Generator = np.random.Generator
Pattern = Callable[[Spec, Generator], Any]
# One array for each spec.
Point = tuple[Array, ...]

# Nearer to zero than this, a value would overflow every guarded division and say nothing of the graph.
_TINY = 1e-12
_ALONE = 4
_CANCELLATIONS = 24
_MIXTURES = 60


def valid(spec: Spec, values: Any) -> Array:
    """The nearest input that the search may use."""
    if spec.is_float:
        reach = min(max(-spec.low, spec.high), 1)
        least = max(_TINY * reach, dtypes.FLOATS[spec.dtype].smallest_normal)
        values = np.nan_to_num(np.asarray(values, np.float64))
        values = np.where(abs(values) < least, 0, values)
    # A float that is taken for a mask only by its name stays a mask.
    return spec.fitted(np.rint(values) if spec.basis == "mask" else values)


def _typical(spec: Spec, generator: Generator) -> Any:
    # A caller's usual mask or positions are where the search starts. From there on they may be anything.
    return spec._replace(padding=None, usual=None).typical(generator)


def _uniform(spec: Spec, generator: Generator) -> Any:
    return spec.between(generator.random(spec.shape))


def _corners(spec: Spec, generator: Generator) -> Any:
    return spec.between(generator.integers(0, 2, spec.shape))


def _columns(spec: Spec) -> Array:
    """Each element's place along the last axis, from 0 to just under 1."""
    return np.arange(spec.shape[-1]) / spec.shape[-1] if spec.shape else np.zeros(())


def _one_slice(spec: Spec, generator: Generator, axis: int) -> Array:
    """True in one slice across an axis."""
    chosen = np.zeros(spec.shape, bool)
    if chosen.ndim and chosen.size:
        axis %= chosen.ndim
        np.moveaxis(chosen, axis, 0)[generator.integers(spec.shape[axis])] = True
    return chosen


def _one_element(spec: Spec, generator: Generator) -> Any:
    size = math.prod(spec.shape)
    return (np.arange(size) == generator.integers(max(size, 1))).reshape(spec.shape)


def _levels(spec: Spec, generator: Generator) -> Any:
    """A constant for each row: along the last axis mostly, else along any."""
    level = generator.random()
    kind = generator.integers(4)
    if kind < 2 or not spec.shape:
        # Cancellation is worst far from zero.
        return spec.between(level if kind else 0.5 + math.copysign(0.5 - level / 8, spec.low + spec.high))
    axis = len(spec.shape) - 1 if kind == 2 else generator.integers(len(spec.shape))
    return spec.between(generator.random([1 if i == axis else size for i, size in enumerate(spec.shape)]))


def jittered(spec: Spec, values: Any, generator: Generator) -> Any:
    """The values, each moved by a few units in its last place, or by up to some thousands."""
    if not spec.is_float:
        return values + generator.integers(-1, 2, spec.shape)
    epsilon = dtypes.FLOATS[spec.dtype].epsilon
    return values * (1 + epsilon ** generator.uniform(0.5, 1) * generator.standard_normal(spec.shape))


def _nearly_level(spec: Spec, generator: Generator) -> Any:
    return jittered(spec, _levels(spec, generator), generator)


def _equal_rows(spec: Spec, generator: Generator) -> Any:
    rows = max(len(spec.shape) - 1, 0)
    return spec.between(generator.random(spec.shape[rows:]))


def _small(spec: Spec, generator: Generator) -> Any:
    return generator.standard_normal(spec.shape) * 10 ** generator.uniform(-8, -1)


def _scaled(spec: Spec, generator: Generator) -> Any:
    """A size between 1 and the range's end, for faults that the end itself overshoots."""
    return generator.standard_normal(spec.shape) * max(-spec.low, spec.high, 1) ** generator.random()


def _with(fill: Callable[[Spec], float], where: Pattern, rest: Pattern) -> Pattern:
    return lambda spec, generator: np.where(
        where(spec, generator), fill(spec), np.float64(rest(spec, generator))
    )


def _row(spec: Spec, generator: Generator) -> Any:
    return _one_slice(spec, generator, -2)


PATTERNS: tuple[Pattern, ...] = (
    lambda spec, _: 0,
    lambda spec, _: spec.high,
    lambda spec, _: spec.low,
    _corners,
    lambda spec, _: spec.between(_columns(spec) >= 0.5),  # padded on the left
    lambda spec, _: spec.between(_columns(spec) < 0.5),
    _with(lambda spec: 0, _row, _typical),
    _nearly_level,
    _levels,
    _equal_rows,
    lambda spec, generator: jittered(spec, _equal_rows(spec, generator), generator),
    lambda spec, generator: spec.between(_one_element(spec, generator)),
    lambda spec, generator: spec.between(~_one_element(spec, generator)),
    _with(lambda spec: spec.high, _row, _typical),
    _with(lambda spec: spec.high, _one_element, lambda spec, _: 0),
    _with(lambda spec: 0, _one_element, _typical),
    _with(lambda spec: 0, lambda spec, generator: _one_slice(spec, generator, -1), _typical),
    lambda spec, _: 1,
    lambda spec, _: -1,
    _uniform,
    _small,
    _scaled,
    _typical,
)


# Those that hold only the ends of a range and zero, so that clipping one keeps its form.
EXTREMES: tuple[Pattern, ...] = (
    _corners,
    lambda spec, _: spec.high,
    lambda spec, _: spec.low,
    lambda spec, generator: spec.between(_one_element(spec, generator)),
    lambda spec, generator: spec.between(~_one_element(spec, generator)),
    _with(lambda spec: spec.high, _one_element, lambda spec, _: 0),
)


def drawn(spec: Spec, pattern: Pattern, generator: Generator) -> Array:
    if spec.dtype == dtypes.STRING:
        return spec.fitted(0)
    with np.errstate(all="ignore"):
        return valid(spec, pattern(spec, generator))


def mixture(specs: Sequence[Spec], generator: Generator) -> Point:
    """A pattern for each input, or one for all with the same draws, which makes like inputs equal."""
    if generator.random() < 0.4:
        return together(specs, PATTERNS[generator.integers(len(PATTERNS))], generator)
    return tuple(drawn(spec, PATTERNS[generator.integers(len(PATTERNS))], generator) for spec in specs)


def together(specs: Sequence[Spec], pattern: Pattern, generator: Generator) -> Point:
    seed = generator.integers(2**63)
    return tuple(drawn(spec, pattern, np.random.default_rng(seed)) for spec in specs)


def structured(
    specs: Sequence[Spec], typical: Point, landmarks: Sequence[float], generator: Generator
) -> Iterator[Point]:
    """Each pattern on one input at a time, masks first, and on all at once. Then landmarks and mixtures."""
    for pattern in PATTERNS:
        order = sorted(generator.permutation(len(specs)).tolist(), key=lambda i: not specs[i].is_mask)
        for i in order[:_ALONE]:
            yield (*typical[:i], drawn(specs[i], pattern, generator), *typical[i + 1 :])
        if len(specs) > 1:
            yield together(specs, pattern, generator)
    for landmark in landmarks:
        inside = [i for i, spec in enumerate(specs) if spec.low < landmark < spec.high]
        for i in inside[:_ALONE]:
            yield (*typical[:i], valid(specs[i], landmark), *typical[i + 1 :])
    # Whether a cancellation rounds below zero is luck, so it gets many tries.
    for _ in range(_CANCELLATIONS):
        yield together(specs, _nearly_level, generator)
        if len(specs) > 1:
            alike = zip(specs, together(specs, _uniform, generator), strict=True)
            yield tuple(
                valid(s, jittered(s, x.astype(np.float64), generator)) if s.is_float else x for s, x in alike
            )
    for _ in range(_MIXTURES):
        yield mixture(specs, generator)


def mutated(specs: Sequence[Spec], point: Point, generator: Generator) -> Point:
    """One input with some of its elements changed."""
    i = int(generator.integers(len(specs)))
    spec = specs[i]
    if spec.dtype == dtypes.STRING or not point[i].size:
        return point
    values = point[i].astype(np.float64)
    twins = [x for x in point if x.shape == spec.shape and x is not point[i] and x.dtype != object]
    kind = generator.integers(6)
    with np.errstate(all="ignore"):
        if kind == 0:
            other = jittered(spec, values, generator)
        elif kind == 1:
            width = (spec.high / 2 - spec.low / 2) * 10 ** generator.uniform(-4, 0)
            other = values + width * generator.standard_normal(spec.shape)
        elif kind == 2 and twins:
            other = twins[generator.integers(len(twins))].astype(np.float64)
        elif kind == 2 and spec.shape:
            other = np.roll(values, 1, generator.integers(values.ndim))
        else:
            other = drawn(spec, PATTERNS[generator.integers(len(PATTERNS))], generator).astype(np.float64)
    reach = generator.integers(4)
    if reach == 0:
        chosen = _one_element(spec, generator)
    elif reach == 1:
        chosen = _one_slice(spec, generator, int(generator.integers(64)))
    else:
        chosen = np.asarray(generator.random(spec.shape) < (0.3 if reach == 2 else 1))
    return (*point[:i], valid(spec, np.where(chosen, other, values)), *point[i + 1 :])
