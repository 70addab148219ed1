"""A graph's inputs, and the sets of arrays that it is run on."""

from typing import NamedTuple

import numpy as np

from support.generator.builder import FLOATS, Value, need, numpy_type

MAP = "map(int64,float)"
NAMED_SIZES = ("N", "M", "L")
_RANGES = [None] * 6 + [(0, 1), (-1, 1), (-3, -1), (0.5, 2), (-100, 100), (90, 200), (0, 0), (0, 5)]
# An input without a range stays modest: a proof takes the runtime values around a fault to be finite.
_MODEST = (-8, 8)
# How the elements are chosen, and the named sizes.
_SETS = [
    ("zero", (1, 1, 1)),
    ("low", (2, 3, 4)),
    ("high", (3, 2, 2)),
    ("any", (2, 3, 4)),
    ("any", (1, 1, 1)),
    ("mixed", (4, 1, 7)),
    ("any", (2, 6, 3)),
]
_EMPTY_SETS = [("any", (0, 3, 4)), ("any", (2, 0, 4)), ("any", (2, 3, 0))]


class Input(NamedTuple):
    value: Value
    ends: tuple
    is_stated: bool  # whether a comment declares the range

    def comment(self):
        return f"# nanlint: range {self.value.name} {self.ends[0]} {self.ends[1]}"

    def array(self, manner, sizes, generator):
        type, (low, high) = self.value.type, self.ends
        if type == MAP:
            return {key: generator.uniform(low, high) for key in (0, 2)}
        shape = [sizes.get(size, size) for size in self.value.shape]
        if type == "string":
            return np.asarray(generator.choice(["a", "b", "c"], shape), object)
        ends = {"zero": min(max(0, low), high), "low": low, "high": high}
        if manner in ends:
            array = np.full(shape, ends[manner])
        elif manner == "mixed":
            array = generator.choice(list(ends.values()), shape)
        elif type in FLOATS:
            array = generator.uniform(*(self.ends if self.is_stated else (-2, 2)), shape)
        else:
            array = generator.integers(low, high, shape, endpoint=True)
        return np.asarray(array).astype(numpy_type(type))


def new_input(b, type, shape, ends=None):
    """A size that no input can have becomes 1, which still broadcasts to it."""
    need(not b.in_function)
    value = b.value(type, [s if isinstance(s, int) or s in NAMED_SIZES else 1 for s in shape], "x")
    if type in FLOATS:
        ends = ends or b.pick(*_RANGES)
        b.inputs.append(Input(value, ends or _MODEST, ends is not None))
    else:
        b.inputs.append(Input(value, ends or (0, 1), "int" in type and type != MAP and b.chance(0.6)))
    return value


def with_other_floats(inputs, feeds, manners):
    """Input sets like this one, in which only the elements of the float inputs differ."""
    generator, floats = np.random.default_rng(0), [each for each in inputs if each.value.type in FLOATS]
    sizes = {}
    for each in floats:
        sizes |= dict(zip(each.value.shape, feeds[each.value.name].shape, strict=True))
    return [feeds | {x.value.name: x.array(manner, sizes, generator) for x in floats} for manner in manners]


def has_size_one(inputs, feeds):
    pairs = (zip(each.value.shape, np.shape(feeds[each.value.name]), strict=True) for each in inputs)
    return any(size in NAMED_SIZES and number == 1 for pair in pairs for size, number in pair)


def input_sets(inputs, seed, empty=False):
    """With `empty`, the sets in which a named size is 0. Proofs do not cover those, but transforms do."""
    # A generator for each input, so that its elements stay when a graph is cut down.
    generators = [(each, np.random.default_rng([seed, int(each.value.name[1:])])) for each in inputs]
    used, sets = {size for each in inputs for size in each.value.shape}, []
    for manner, numbers in _EMPTY_SETS if empty else _SETS:
        sizes = dict(zip(NAMED_SIZES, numbers, strict=True))
        if not empty or any(sizes[name] == 0 for name in used & sizes.keys()):
            sets.append({each.value.name: each.array(manner, sizes, own) for each, own in generators})
    return sets
