"""The inputs of a run: the user's own, or seeded ones that the graph accepts."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines import sizes as dims
from nanlint_server.engines.base import RunError, Step, Unsupported, output_names
from nanlint_server.engines.consumers import Consumer, Consumers
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.engines.npz import load_npz
from nanlint_server.engines.options import InputOptions
from nanlint_server.engines.specs import Spec, spec_of, tensor_type
from nanlint_server.engines.stand_ins import StandIns, generator_for
from nanlint_server.engines.user_inputs import fit_user_inputs
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model, Value
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import TooLarge
from nanlint_server.ops.resolved import resolve
from nanlint_server.settings.values import one_of

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Inputs:
    feeds: dict[str, Any]  # by public name
    dims: dict[str, int]
    seed: int
    specs: tuple[Spec, ...] = ()  # of the inputs that were made up

    @property
    def generated(self) -> list[str]:
        return [spec.name for spec in self.specs]


def make_inputs(
    models: Sequence[Model],
    options: InputOptions,
    stand_ins: StandIns,
    ranges: Ranges | None = None,
    on_step: Callable[[], None] = lambda: None,
    try_sizes: bool = True,
) -> Inputs:
    """Inputs that suit all of `models`, which `stand_ins` has supplied.

    `ranges` takes the place of those in `options`. Finding valid sizes and indices may take a run, in which
    `on_step` is called after each op. Without `try_sizes`, the first choice of sizes is taken untried.
    """
    inputs = [value for model in models for value in model.graph.inputs]
    for name in options.ranges:
        _choose(name, [value.public_name for value in inputs], "input")
    maker = _Maker(models, options.seed, stand_ins, options.ranges if ranges is None else ranges, on_step)
    typed = [v for v in inputs if v.type and v.type.kind == "tensor" and v.type.dtype]
    for name in options.dims:
        _choose(
            name,
            list(dims.open_dims(typed if options.inputs is not None else [*typed, *maker.needed])),
            "dim",
        )
    if options.inputs is None:
        return maker.made_up(options.dims, try_sizes)
    given = load_npz(options.inputs) if isinstance(options.inputs, Path) else options.inputs
    stored = {name for model in models for name in model.graph.initializers}
    required = [value for value in maker.needed if not value.is_weight and value.name not in stored]
    feeds, sizes = fit_user_inputs(given, inputs, required, options.dims)
    absent = [value for value in maker.needed if value.is_weight and value.public_name not in feeds]
    return Inputs(feeds | maker.weights(absent, next(dims.choices(absent, sizes))), sizes, options.seed)


def _choose(name: str, names: list[str], what: str) -> None:
    if not names:
        raise NanlintError(
            f"unknown {what} `{name}`; the graph has no {'open dims' if what == 'dim' else 'inputs'}"
        )
    one_of(name, list(dict.fromkeys(names)), what)


class _Failure(NamedTuple):
    steps: int  # the ops that ran before it
    cause: str

    def is_past(self, other: "_Failure") -> bool:
        """Whether the run got further: to a later op, or to another of the same op's checks."""
        words, other_words = (re.sub(r"\d+", "", each.cause) for each in (self, other))
        return self.steps > other.steps or (self.steps == other.steps and words != other_words)


class _Maker:
    def __init__(
        self,
        models: Sequence[Model],
        seed: int,
        stand_ins: StandIns,
        ranges: Ranges,
        on_step: Callable[[], None],
    ) -> None:
        self.seed = seed
        self.stand_ins = stand_ins
        self.ranges = ranges
        self.on_step = on_step
        self.model = models[0]
        self.owners: dict[str, tuple[Value, Model, Consumers]] = {}
        for model in models:
            uses = Consumers(model)
            for value in model.graph.inputs:
                # A range asks for an input to be varied, even one that has a default.
                if value.name not in model.graph.initializers or value.public_name in ranges:
                    self.owners.setdefault(value.public_name, (value, model, uses))
        self.needed = [value for value, *_ in self.owners.values()]

    def uses(self, value: Value, also: Role = Role.NONE) -> list[Consumer]:
        _, model, uses = self.owners[value.public_name]
        return list(uses.of(model.graph, value.name, also))

    def weights(self, values: Sequence[Value], sizes: Mapping[str, int]) -> dict[str, Any]:
        found = {}
        for value in values:
            name, shape = value.public_name, dims.shape_of(value, sizes)
            _, model, uses = self.owners[name]
            dtype = tensor_type(value).dtype
            found[name] = self.stand_ins.promise(name, dtype, shape, uses, model.graph, value.name)()
        return found

    def made_up(self, pinned: Mapping[str, int], try_sizes: bool) -> Inputs:
        """Inputs at the first sizes that the graph runs with. If there are none, the real run says why."""
        candidates = list(dims.choices(self.needed, pinned))
        first = self.at(candidates[0])
        if len(candidates) == 1 or not try_sizes:
            return first
        try:
            failure = self.failure(first)
            return first if failure is None else self.searched(pinned, first, failure) or first
        except RunError:
            return first  # no other size would help

    def searched(self, pinned: Mapping[str, int], failed: Inputs, failure: _Failure) -> Inputs | None:
        """Tries the other choices. If none runs, fixes a dim at a size that the failing op asks for."""
        for sizes in dims.choices(self.needed, pinned):
            if sizes != failed.dims and self.failure(inputs := self.at(sizes)) is None:
                return inputs
        for name, size in dims.asked_for(failure.cause, failed.dims, pinned):
            more = {**pinned, name: size}
            inputs = self.at(next(dims.choices(self.needed, more)))
            later = self.failure(inputs)
            if later is None:
                return inputs
            if later.is_past(failure):
                return self.searched(more, inputs, later)
        return None

    def failure(self, inputs: Inputs) -> _Failure | None:
        """None if the graph runs. Raises RunError for a missing op, or a tensor that is too large."""
        done = 0
        try:
            for _ in self.steps(inputs.feeds):
                done += 1
        except RunError as error:
            if isinstance(error, Unsupported) or isinstance(error.__cause__, TooLarge):
                raise
            return _Failure(done, str(error.__cause__ or ""))
        return None

    def steps(self, feeds: Mapping[str, Any]) -> Iterator[Step]:
        for step in NumpyEngine().trace(self.model, feeds, nested=True, only=output_names(self.model.graph)):
            self.on_step()
            yield step

    def at(self, sizes: dict[str, int]) -> Inputs:
        # A range makes a weight an input like any other.
        stored = [v for v in self.needed if v.is_weight and v.public_name not in self.ranges]
        values = [value for value in self.needed if value not in stored]
        shapes = [dims.shape_of(value, sizes) for value in values]
        later_axes = [size for name, size in sizes.items() if dims.open_dims(self.needed)[name]]
        room = max(min(later_axes or [shape[1] for shape in shapes if len(shape) > 1] or [1]), 1)
        specs = [
            spec_of(v, shape, self.uses(v), self.ranges, room)
            for v, shape in zip(values, shapes, strict=True)
        ]
        weights = self.weights(stored, sizes)
        specs = self.with_valid_indices(values, specs, weights)
        return Inputs(self.drawn(specs) | weights, sizes, self.seed, tuple(specs))

    def drawn(self, specs: Sequence[Spec]) -> dict[str, Any]:
        return {spec.name: spec.fed(spec.typical(generator_for(self.seed, spec.name))) for spec in specs}

    def with_valid_indices(
        self, values: list[Value], specs: list[Spec], weights: dict[str, Any]
    ) -> list[Spec]:
        """Runs the graph with the least indices, far enough to see each table that they index."""
        lookups = {
            spec.name: found
            for value, spec in zip(values, specs, strict=True)
            if (found := [use for use in self.uses(value, Role.TERM) if _is_index(use, spec)])
        }
        if not lookups:
            return specs
        starts = {
            s.name: s.low if s.basis in ("declared", "length") else 0 for s in specs if s.name in lookups
        }
        least = [
            s._replace(low=starts[s.name], high=starts[s.name]) if s.name in starts else s for s in specs
        ]
        unseen = {use[:2] for found in lookups.values() for use in found}
        spare: dict[object, float] = {}
        try:
            for step in self.steps(self.drawn(least) | weights):
                node = step.frame.graph.nodes[step.index]
                for place in ((node, slot) for slot in range(len(node.inputs))):
                    if place in unseen or place in spare:
                        spare[place] = min(spare.get(place, math.inf), _spare_rows(step, place[1]))
                        unseen.discard(place)
                if not unseen:
                    break
        except RunError:
            pass  # the tables that were not reached are taken to have two rows

        def limited(spec: Spec) -> Spec:
            start = starts[spec.name]
            top = start + min(spare.get(use[:2], 1) for use in lookups[spec.name])
            if spec.basis in ("declared", "length"):
                return spec if spec.high <= top else spec.within(start, top, "index")
            return spec.within(start, top, "index")

        return [limited(spec) if spec.name in lookups else spec for spec in specs]


def _is_index(use: Consumer, spec: Spec) -> bool:
    is_number = spec.dtype in dtypes.INTEGERS or spec.is_float
    return Role.INDEX in use.role and is_number and spec.basis != "mask" and spec.dtype != dtypes.BOOL


def _spare_rows(step: Step, slot: int) -> int:
    """How far the largest index in an operand could still grow."""
    op = resolve(step.node, step.frame.opsets)
    rows = op.entry.table_rows(op, step.operands, slot) if op.entry.table_rows else 2
    return max(rows - 1 - int(np.max(step.operands[slot], initial=0)), 0)
