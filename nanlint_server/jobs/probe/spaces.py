"""The spaces of made-up inputs to search: one for each combination of the flags that pick a branch."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from nanlint_server.engines.base import Feeds
from nanlint_server.engines.inputs import Inputs
from nanlint_server.engines.made_up_sets import MadeUpSets
from nanlint_server.engines.sizes import dims_of
from nanlint_server.engines.specs import Spec
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Graph
from nanlint_server.jobs.probe.climb import Space

# A dim of 1 leaves a variance no freedom, and a long one makes a sum overflow.
_OTHER_SIZES = (1, 256)
_RESIZED_DIMS = 4
# A float16 sum of 16s overflows at the first of these lengths, and one of ones at the last.
_LONG_SUMS = (2**12, 2**14, 2**17)


class Spaces:
    """`narrowed` gives an input's spec in the precision of the job."""

    def __init__(self, graph: Graph, sets: Sequence[Inputs], narrowed: Callable[[Spec], Spec]) -> None:
        self._declared = {value.public_name: value for value in graph.inputs}
        self._source, self._narrowed = sets, narrowed
        self.sets = [self._in_precision(each) for each in sets]

    def _in_precision(self, inputs: Inputs) -> Inputs:
        return replace(inputs, specs=tuple(map(self._narrowed, inputs.specs)))

    def __iter__(self) -> Iterator[tuple[Space, Inputs]]:
        yield from ((_space(each), each) for each in self.sets)
        first = self.sets[0]
        # The sets hold only some values of a flag that is a number, and only some combinations of many.
        if first.note or any(spec.name in first.flags and spec.dtype != dtypes.BOOL for spec in first.specs):
            specs = (spec._replace(usual=None) if spec.name in first.flags else spec for spec in first.specs)
            yield _space(replace(first, specs=tuple(specs), flags={})), first

    def resized(self, long_too: bool) -> Iterator[Space]:
        if not isinstance(sets := self._source, MadeUpSets):
            return
        for size in _OTHER_SIZES[: 1 + long_too]:
            for index in range(len(sets)):
                for name in sets.free_dims(index)[:_RESIZED_DIMS]:
                    with suppress(NanlintError):  # too large
                        yield _space(self._in_precision(sets.resized(index, {name: size})))

    def with_long_sums(self, summed: Collection[str]) -> Iterator[Space]:
        """With the free dims among those that one sum runs along all large at once."""
        if not isinstance(sets := self._source, MadeUpSets):
            return
        for terms, index in product(_LONG_SUMS, range(len(sets))):
            if names := [name for name in sets.free_dims(index) if name in summed]:
                sizes = dict.fromkeys(names, round(terms ** (1 / len(names))))
                with suppress(NanlintError):  # too large
                    yield _space(self._in_precision(sets.resized(index, sizes)))

    def lengthened(self, looked_up: Collection[str], size: int) -> Iterator[tuple[Space, Feeds]]:
        """With each free dim that counts tokens at this size: a mask's, or the last of an input of ids."""
        if not isinstance(sets := self._source, MadeUpSets):
            return
        for index, inputs in enumerate(self.sets):
            tokens = {
                dims_of(self._declared[spec.name])[spec.padding.axis if spec.padding else -1]
                for spec in inputs.specs
                if spec.shape and (spec.padding or spec.name in looked_up)
            }
            for name in [name for name in sets.free_dims(index) if name in tokens][:_RESIZED_DIMS]:
                try:
                    long = self._in_precision(sets.resized(index, {name: size}))
                except NanlintError:
                    continue  # too large
                yield _space(long), long.feeds

    def covering(self) -> Inputs:
        """The first set, with ranges that hold those of all."""
        specs = (
            max(alike, key=lambda spec: spec.high - spec.low)._replace(
                low=min(spec.low for spec in alike), high=max(spec.high for spec in alike)
            )
            for alike in zip(*(each.specs for each in self.sets), strict=True)
        )
        return replace(self.sets[0], specs=tuple(specs))

    def notes(self) -> Iterator[str]:
        first = self.sets[0]
        if first.note:
            yield f"{first.note}; the search tries others at random"
        elif len(self.sets) > 1:
            yield f"the search covers {'; '.join(_described(each, first) for each in self.sets)}"


def _described(inputs: Inputs, first: Inputs) -> str:
    own = ", ".join(f"{name}={size}" for name, size in inputs.dims.items() if size != first.dims[name])
    return inputs.label + f" (at {own})" * bool(own)


def _space(inputs: Inputs) -> Space:
    specs = [spec for spec in inputs.specs if spec.name not in inputs.flags and all(spec.shape)]
    varied = {spec.name for spec in specs}
    fixed = {name: fed for name, fed in inputs.feeds.items() if name not in varied}
    return Space(specs, fixed, tuple(inputs.flags.values()))
