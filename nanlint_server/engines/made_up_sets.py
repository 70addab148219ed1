"""Seeded inputs that the graphs accept, one set for each combination of the flags that pick a branch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from nanlint_server.advice import option
from nanlint_server.engines import sizes as dims
from nanlint_server.engines.base import Feeds, Step, output_names
from nanlint_server.engines.branch_flags import combinations
from nanlint_server.engines.cached_tokens import after_cache, with_positions
from nanlint_server.engines.demands import Branch, Demands
from nanlint_server.engines.indices import with_valid_indices
from nanlint_server.engines.input_set import Inputs, LazySets
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.options import InputOptions
from nanlint_server.engines.size_equations import solve
from nanlint_server.engines.size_search import SizeSearch
from nanlint_server.engines.sketch import is_settled
from nanlint_server.engines.specs import Spec, holds_positions, spec_of, tensor_type, with_padding
from nanlint_server.engines.stand_ins import StandIns, generator_for
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Value
from nanlint_server.ops.entry import Role
from nanlint_server.words import listed

# With fewer elements in its weights and inputs, a graph is as quick to run as to analyse.
_QUICK_TO_RUN = 2**16


def stand_in_inputs(
    demands: Demands, stand_ins: StandIns, values: Sequence[Value], sizes: Mapping[str, int]
) -> dict[str, Any]:
    """For inputs that stand for weights."""
    found = {}
    for value in values:
        name, shape, (model, uses) = value.public_name, dims.shape_of(value, sizes), demands.owner(value)
        found[name] = stand_ins.promise(
            name, tensor_type(value).dtype, shape, uses, model.graph, value.name
        )()
    return found


class MadeUpSets(LazySets):
    """Without `try_sizes`, the first choice of sizes is taken untried."""

    def __init__(
        self,
        demands: Demands,
        options: InputOptions,
        stand_ins: StandIns,
        on_step: Callable[[], None],
        try_sizes: bool,
    ) -> None:
        self._demands, self._options, self._stand_ins = demands, options, stand_ins
        self._on_step, self._try_sizes = on_step, try_sizes
        self._combinations = combinations(demands.flag_values)
        self._branches: dict[int, Branch] = {}
        self._found: dict[int, Inputs] = {}  # without their arrays, which are quick to draw again

    def __len__(self) -> int:
        return len(self._combinations)

    def make(self, index: int) -> Inputs:
        if found := self._found.get(index):
            return replace(found, feeds=self._drawn(found.specs) | self._weights(found.dims))
        branch, pinned = self._branch(index), self._options.dims
        choices = partial(dims.choices, self._demands.needed, relations=branch.relations)
        first, *others = islice(choices(pinned), 2)
        inputs = self._at(branch, first)
        if others and self._try_sizes and not self._surely_runs(inputs):
            inputs = SizeSearch(choices, partial(self._at, branch), self._steps).starting_from(inputs, pinned)
        self._found[index] = replace(inputs, feeds={})
        return inputs

    def free_dims(self, index: int) -> list[str]:
        """Those that are neither pinned nor follow from others."""
        names = list(dims.open_dims(self._demands.needed))
        solved = solve(self._branch(index).relations, names, self._options.dims)
        return [name for name in names if name not in solved]

    def resized(self, index: int, wanted: Mapping[str, int]) -> Inputs:
        """A set with some free dims at other sizes, which are not tried. Those that follow move too."""
        branch, sizes = self._branch(index), (self._found.get(index) or self.make(index)).dims
        pinned = {**self._options.dims, **{each: sizes[each] for each in self.free_dims(index)}, **wanted}
        return self._at(branch, next(dims.choices(self._demands.needed, pinned, branch.relations)))

    def _branch(self, index: int) -> Branch:
        if index not in self._branches:
            self._branches[index] = self._demands.branch(self._combinations[index])
        return self._branches[index]

    def _surely_runs(self, inputs: Inputs) -> bool:
        sketch, shapes = (
            self._demands.sketch(0),
            {v.public_name: dims.shape_of(v, inputs.dims) for v in self._demands.needed},
        )
        is_large = sketch.stored + sum(map(math.prod, shapes.values())) >= _QUICK_TO_RUN
        return is_large and is_settled(sketch.analysed(shapes, inputs.flags))

    def _steps(self, feeds: Feeds) -> Iterator[Step]:
        model = self._demands.models[0]
        for step in NumpyEngine().trace(model, feeds, nested=True, only=output_names(model.graph)):
            self._on_step()
            yield step

    def _is_stored(self, value: Value) -> bool:
        # A range makes a weight an input like any other.
        return value.is_weight and value.public_name not in self._demands.ranges

    def _weights(self, sizes: Mapping[str, int]) -> dict[str, Any]:
        stored = list(filter(self._is_stored, self._demands.needed))
        return stand_in_inputs(self._demands, self._stand_ins, stored, sizes)

    def _drawn(self, specs: Sequence[Spec]) -> dict[str, Any]:
        seed = self._options.seed
        return {spec.name: spec.fed(spec.typical(generator_for(seed, spec.name))) for spec in specs}

    def _at(self, branch: Branch, sizes: dict[str, int]) -> Inputs:
        demands, axes = self._demands, dims.open_dims(self._demands.needed)
        values = [value for value in demands.needed if not self._is_stored(value)]
        shapes = [dims.shape_of(value, sizes) for value in values]
        later_axes = [size for name, size in sizes.items() if axes[name] and size]
        room = max(min(later_axes or [shape[1] for shape in shapes if len(shape) > 1] or [1]), 1)
        specs = [self._spec(v, shape, room, branch, sizes) for v, shape in zip(values, shapes, strict=True)]
        weights = self._weights(sizes)
        uses = {
            value.public_name: [use for use in demands.uses(value, Role.TERM) if use.node not in branch.dead]
            for value in values
        }
        uses |= {name: [] for name in branch.flags}
        specs = with_valid_indices(specs, uses, lambda least: self._steps(self._drawn(least) | weights))
        return Inputs(
            self._drawn(specs) | weights,
            sizes,
            self._options.seed,
            tuple(specs),
            self._label(specs, branch),
            flags=branch.flags,
            note=self._note(),
        )

    def _spec(
        self, value: Value, shape: tuple[int, ...], room: int, branch: Branch, sizes: Mapping[str, int]
    ) -> Spec:
        demands, name = self._demands, value.public_name
        # Values that suit a later graph, such as positive ones for its root, could hide its fault.
        spec, uses = spec_of(value, shape, demands.uses(value), demands.ranges, room), demands.all_uses(value)
        if name in branch.flags:
            ends = (spec.low, spec.high, *demands.flag_values[name])
            return spec._replace(low=min(ends), high=max(ends), usual=branch.flags[name])
        if spec.basis != "declared" and holds_positions(value, uses):
            return with_positions(spec, dims.dims_of(value), branch.caches, sizes)
        return after_cache(with_padding(spec, value, uses), branch.caches, sizes)

    def _label(self, specs: Sequence[Spec], branch: Branch) -> str:
        varied = (spec for spec in specs if len(self._demands.flag_values.get(spec.name, ())) > 1)
        return ", ".join(f"`{spec.name}` = {_flag_text(spec, branch.flags[spec.name])}" for spec in varied)

    def _note(self) -> str:
        values = self._demands.flag_values
        count = math.prod(map(len, values.values()))
        if count == len(self):
            return ""
        names = listed([f"`{name}`" for name, each in values.items() if len(each) > 1])
        pin = f"{option('--range')} pins a flag"
        return f"only {len(self)} of the {count:,} combinations of {names} are made up; {pin}"


def _flag_text(spec: Spec, value: float) -> str:
    return str(bool(value)).lower() if spec.dtype == dtypes.BOOL else str(value)
