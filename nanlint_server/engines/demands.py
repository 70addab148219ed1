"""What the graphs of one job ask of made-up inputs: values for their flags, and sizes that fit together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from nanlint_server.analysis.result import Analysis
from nanlint_server.engines.base import output_names
from nanlint_server.engines.branch_flags import Conditions, Flags, Outcome, distinct_values, has_branches
from nanlint_server.engines.consumers import Consumer, Consumers
from nanlint_server.engines.masks import is_named_mask
from nanlint_server.engines.size_equations import Equation, Relations, name_of, names_in
from nanlint_server.engines.size_relations import Appended, GraphRelations, is_sum, named_equations
from nanlint_server.engines.sizes import dims_of, open_dims
from nanlint_server.engines.sketch import Shapes, Sketch, dead_nodes, inputs_among, upstream
from nanlint_server.engines.specs import holds_positions, spec_of, tensor_type
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.graph import Model, Node, Value, nodes_of
from nanlint_server.ops.entry import Role
from nanlint_server.ops.resolved import entry_of

Ranges = Mapping[str, tuple[float, float]]


class Branch(NamedTuple):
    """What holds for one combination of the flags."""

    flags: Flags
    relations: Relations
    caches: Sequence[Appended] = ()
    dead: frozenset[Node] = frozenset()


class Demands:
    """Analyses a model only when it has to, and each at most once for each combination of the flags."""

    def __init__(self, models: Sequence[Model], ranges: Ranges) -> None:
        self.models = models
        self.ranges = ranges
        self._consumers = [Consumers(model) for model in models]
        self._analyses: dict[object, Analysis] = {}
        self._sketches: dict[int, Sketch] = {}
        self._owners: dict[str, tuple[Value, int]] = {}
        defaulted: dict[str, tuple[Value, int]] = {}
        for index, model in enumerate(models):
            stored, defaults = model.graph.initializers, model.defaults()
            for value in model.graph.inputs:
                # A range asks for an input to be varied, even one that has a default.
                if value.name not in stored or value.public_name in ranges:
                    self._owners.setdefault(value.public_name, (value, index))
                elif value.name in defaults and value.type and value.type.dtype == dtypes.BOOL:
                    defaulted.setdefault(value.public_name, (value, index))
        # Each input is as the first graph that has it declares it.
        self.open = [value for value, _ in self._owners.values()]
        self._owners |= {name: each for name, each in defaulted.items() if name not in self._owners}

    @cached_property
    def needed(self) -> list[Value]:
        """The inputs to make up. A boolean flag is one of them even if it has a default."""
        flags = (self._owners[name][0] for name in self.flag_values)
        return [*self.open, *(value for value in flags if value not in self.open)]

    def uses(self, value: Value, also: Role = Role.NONE) -> list[Consumer]:
        """In the first graph that has the input."""
        index = self._owners[value.public_name][1]
        return list(self._consumers[index].of(self.models[index].graph, value.name, also))

    def all_uses(self, value: Value) -> list[Consumer]:
        """In any of the graphs."""
        return [
            use
            for model, consumers in zip(self.models, self._consumers, strict=True)
            for own in model.graph.inputs
            if own.public_name == value.public_name
            for use in consumers.of(model.graph, own.name)
        ]

    def owner(self, value: Value) -> tuple[Model, Consumers]:
        index = self._owners[value.public_name][1]
        return self.models[index], self._consumers[index]

    def sketch(self, index: int) -> Sketch:
        if index not in self._sketches:
            self._sketches[index] = Sketch(self.models[index])
        return self._sketches[index]

    @cached_property
    def _shapes(self) -> Shapes:
        """A boolean with a default is left open where there are branches, since it may be a flag."""
        owned = [value for value, _ in self._owners.values()]
        return {
            v.public_name: dims_of(v) for v in (owned if any(map(has_branches, self.models)) else self.open)
        }

    def _analysis(self, index: int, flags: Flags) -> Analysis:
        key = (index, *flags.items())
        if key not in self._analyses:
            self._analyses[key] = self.sketch(index).analysed(self._shapes, flags)
        return self._analyses[key]

    @cached_property
    def flag_values(self) -> dict[str, list[float]]:
        """For each input that picks a branch, a value for each way it can, as far as its range allows."""
        branching = (index for index, model in enumerate(self.models) if has_branches(model))
        conditions = {index: Conditions(self._analysis(index, {})) for index in branching}
        found = {}
        for name, (value, _) in self._owners.items():
            readers = {index: each for index, each in conditions.items() if name in each.flags}
            if readers and not value.is_weight and (values := self._values(value, readers)):
                found[name] = values
        return found

    def _values(self, value: Value, readers: Mapping[int, Conditions]) -> list[float]:
        name, dtype = value.public_name, tensor_type(value).dtype
        spec = spec_of(value, (), [], {name: self.ranges.get(name, (-(2.0**53), 2.0**53))}, 1)
        landmarks = [number for each in readers.values() for number in each.landmarks()]
        numbers = (float(spec.fitted(number)) for number in (1, 0, *landmarks))
        candidates = [int(number) if number.is_integer() else number for number in numbers]
        if dtype == dtypes.BOOL or spec.low == spec.high:
            return list(dict.fromkeys(candidates))

        def outcome(number: float) -> Outcome:
            found = (
                (index, each.outcome(self._analysis(index, {name: number})))
                for index, each in readers.items()
            )
            return {(index, test): answer for index, answers in found for test, answer in answers.items()}

        values = distinct_values(candidates, outcome)
        return values if len(values) > 1 else []

    def branch(self, flags: Flags) -> Branch:
        names = list(open_dims(self.needed))
        shared = [*self._paired(), *((_size(dim), 1) for name in flags for dim in self._shapes[name])]
        if not flags and not self._may_have_relations:
            return Branch(flags, Relations([*shared, *named_equations(names)]))
        own, caches = self._read(flags)
        anywhere, all_caches = self._read({})
        pasts = frozenset(name for cache in all_caches if (name := name_of(cache.past)))
        empty = pasts - self._dims_read(flags) if flags else frozenset()
        # A caller keeps to a sum in the branches that do not need it, too.
        sums = [each for each in anywhere if any(map(is_sum, each))] + list(named_equations(names))
        # `past + 1` speaks of a step after the prompt, and would cut the prompt down to one token.
        sums = [each for each in sums if not (empty & names_in(*each) and _adds_a_number(each))]
        equations = [*shared, *own, *sums]
        equations += self._of_lone_masks(equations, all_caches)
        singles = [(cache.past, cache.single) for cache in caches if cache.single]
        dead = dead_nodes(self._analysis(0, flags))
        return Branch(flags, Relations(equations, pasts, empty, singles), caches, frozenset(dead))

    @cached_property
    def _may_have_relations(self) -> bool:
        """False for most encoders and image models, whose inputs all have the same open dims."""
        names = open_dims(self.needed).keys()
        nodes = (node for model in self.models for node in nodes_of(model))
        return (
            not all(names <= set(dims_of(value)) for value in self.needed if dims_of(value))
            or any(holds_positions(value, self.all_uses(value)) for value in self.needed)
            or any(entry_of(node).cache and len(node.outputs) > 1 for node in nodes)
        )

    @cached_property
    def _mask_dims(self) -> list[str]:
        masks = (
            value
            for value in self.needed
            if is_named_mask(value.public_name) or any(Role.KEY_MASK in u.role for u in self.all_uses(value))
        )
        return [dim for value in masks for dim in dims_of(value)[-1:] if isinstance(dim, str)]

    def _read(self, flags: Flags) -> tuple[list[Equation], list[Appended]]:
        axes = open_dims(self.needed)
        first, *others = (
            GraphRelations(self._analysis(index, flags), axes, self._mask_dims)
            for index in range(len(self.models))
        )
        # Where only a later graph needs two sizes to be equal, that may be the very fault to show.
        theirs = axes.keys() - open_dims([v for v, index in self._owners.values() if not index]).keys()
        later = (
            each
            for other in others
            for each in other.equations
            if any(map(is_sum, each)) or theirs & names_in(*each)
        )
        return [*first.equations, *later], [cache for each in (first, *others) for cache in each.caches]

    def _paired(self) -> Iterator[Equation]:
        """A later graph may fix a size that the first leaves open, or have its own name for it."""
        known = open_dims([value for value, index in self._owners.values() if not index])
        for value in (value for model in self.models[1:] for value in model.graph.inputs):
            if value.public_name in self._shapes and value.type and value.type.dims:
                for dim, theirs in zip(self._shapes[value.public_name], dims_of(value), strict=False):
                    if theirs not in known:
                        yield _size(dim), _size(theirs)

    def _dims_read(self, flags: Flags) -> set[str]:
        """The open dims of the inputs whose elements reach an output."""
        roots = (self._analysis(index, flags).root for index in range(len(self.models)))
        read = inputs_among(upstream((root, name) for root in roots for name in output_names(root.graph)))
        return {dim for name in read for dim in self._shapes.get(name, ()) if isinstance(dim, str)}

    def _of_lone_masks(self, equations: list[Equation], caches: list[Appended]) -> list[Equation]:
        """A mask whose length nothing else speaks of covers the cache and the new tokens."""
        sizes = [
            size for pair in (*equations, *((cache.past, cache.new) for cache in caches)) for size in pair
        ]
        elsewhere = Counter(dim for value in self.needed for dim in dims_of(value)) - Counter(self._mask_dims)
        lone = [name for name in self._mask_dims if name not in names_in(*sizes) and name not in elsewhere]
        totals = [each.past + each.new for each in sorted(caches, key=lambda each: not name_of(each.past))]
        return [(dims.symbol(name), total) for name in lone for total in totals[:1]]


def _size(dim: int | str) -> Dim:
    return dims.symbol(dim) if isinstance(dim, str) else dim


def _adds_a_number(equation: Equation) -> bool:
    return any(isinstance(size, dims.Sym) and () in size.terms for size in equation)
