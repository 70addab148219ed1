"""A .npz file of tensors from another program, as the second side."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np

from nanlint_server.engines.base import Engine, Feeds, Frame, Step, Trace, is_float, output_names
from nanlint_server.engines.given_sets import without_folders
from nanlint_server.engines.npz import load_npz
from nanlint_server.engines.options import Given
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.modules import module_results, same_modules
from nanlint_server.jobs.parity.pairs import Pair, Pairing, Slot, member_of, results_of
from nanlint_server.jobs.parity.precisions import Precision, of_types
from nanlint_server.jobs.parity.runs import RunSetup
from nanlint_server.jobs.parity.samples import RELATED, Likeness, sample_of, survey
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.transforms.inline import inline
from nanlint_server.words import counted, listed

# Fewer numbers than this could all fit a half type by chance.
_ENOUGH_TO_TELL = 64
_AS_NEAR = 1.25


def is_dump(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".npz"


class Dump(Engine):
    """As an engine, it runs a graph with one node for each tensor."""

    name = "dump"

    def __init__(self, path: Path) -> None:
        self.file = str(path)
        self.arrays = load_npz(path)
        for key, array in self.arrays.items():
            if not dtypes.from_numpy(array.dtype):
                raise NanlintError(f"`{key}` in {path} has the dtype {array.dtype}; save it as float32")
            if not array.dtype.isnative:
                self.arrays[key] = array.astype(array.dtype.newbyteorder("="))

    def trace(
        self, model: Model, feeds: Feeds, nested: bool = False, only: Collection[str] | None = None
    ) -> Trace:
        frame = Frame(model.graph, model.opsets)
        for index, node in enumerate(model.graph.nodes):
            yield Step(frame, index, node, [], [self.arrays[node.value]])
        return [self.arrays[name] for name in output_names(model.graph)]

    def precisions(self) -> frozenset[Precision]:
        """NumPy has no bfloat16, so half tensors are often saved as float32. Their low bits show it."""
        floats = [array for array in self.arrays.values() if is_float(array)]
        samples = [sample.elements for sample in map(sample_of, floats) if sample]
        elements = np.unique(np.concatenate([np.zeros(0), *samples]))
        fractions = elements[elements % 1 != 0]
        fitting = (
            dtype
            for dtype in (dtypes.BFLOAT16, dtypes.FLOAT16)
            if fractions.size >= _ENOUGH_TO_TELL and (dtypes.round_to(fractions, dtype) == fractions).all()
        )
        return frozenset(of_types([next(fitting, 0), *(dtypes.from_numpy(array.dtype) for array in floats)]))

    def inputs_for(self, first: Side, options: JobOptions) -> Given:
        """Those given, or else those saved with the other tensors. Refuses what a dump cannot answer."""
        if options.transform or options.against:
            raise NanlintError(
                f"`--transform` and `--against` act on a second graph, and {self.file} is none"
            )
        if first.missing_weights:
            raise NanlintError(f"{first.file} lacks its weights, so it cannot give the values in {self.file}")
        self._check_names(inline(first.model).graph)
        given = without_folders(options.given)
        if len(given) > 1:
            raise NanlintError(f"{self.file} was made from one set of inputs, but {len(given):,} were given")
        return given[0] if given else self._saved_inputs(first.model.graph)

    def _check_names(self, graph: Graph) -> None:
        computed = {*results_of(graph), *output_names(graph)}
        modules = module_results(graph)
        if computed.isdisjoint(self.arrays) and not same_modules(modules, self.arrays):
            keys = listed([f"`{key}`" for key in self.arrays]) or "nothing"
            names = listed([f"`{name}`" for name in (*output_names(graph)[:1], *list(modules)[:2])])
            raise NanlintError(
                f"{self.file} has no name in common with the graph: it holds {keys}, "
                f"and its keys must name values or modules, such as {names}"
            )

    def _saved_inputs(self, graph: Graph) -> dict[str, Array]:
        names = [value.public_name for value in graph.inputs]
        required = (
            v.public_name for v in graph.inputs if v.name not in graph.initializers and not v.is_weight
        )
        if lacking := [f"`{name}`" for name in required if name not in self.arrays]:
            raise NanlintError(
                f"{self.file} can only be compared on the inputs that made it: "
                f"give them with `--inputs`, or save {listed(lacking)} in it"
            )
        return {name: self.arrays[name] for name in names if name in self.arrays}

    def paired_with(
        self, first: RunSetup, on_node: Callable[[int], None]
    ) -> tuple[RunSetup, Pairing, list[str]]:
        """The second run, its pairs, and notes on them."""
        graph = first.graph
        inputs = {value.public_name for value in graph.inputs} - set(output_names(graph))
        samples = {
            key: sample for key in self.arrays.keys() - inputs if (sample := sample_of(self.arrays[key]))
        }
        likeness = Likeness(survey(first, False, on_node)[()], dict(sorted(samples.items())))
        keys, repeated = self._keys_of_values(graph, likeness)
        self._fit_integers(keys, likeness)
        computed = results_of(graph)
        order = sorted(keys, key=lambda name: computed.get(name, -1))
        nodes = Block(Node("", (), (keys[name],)) for name in order)
        outputs = Block(Value(keys[name]) for name in dict.fromkeys(output_names(graph)) if name in keys)
        model = Model(Graph(outputs=outputs, nodes=nodes))
        places = {value.name: place for place, value in enumerate(outputs)}
        pairing = Pairing(
            outputs=[places.get(keys.get(name, "")) for name in output_names(graph)],
            only_first=[name for name in computed if name not in keys],
            only_second=[key for key in self.arrays if key not in {*inputs, *keys.values(), *repeated}],
        )
        for index, name in enumerate(order):
            if name in computed:
                members = member_of(graph, computed[name], name), member_of(model.graph, index, keys[name])
                is_guess = keys[name] != name and keys[name] not in places
                pairing.pairs[Slot((), name)] = Pair(*members, is_guess)
        notes = []
        if lacking := [f"`{name}`" for name in output_names(graph) if name not in keys]:
            notes.append(f"{self.file} lacks {counted(len(lacking), 'output')}: {listed(lacking)}")
        if pairing.only_second:
            unused = [f"`{key}`" for key in pairing.only_second]
            notes.append(f"the graph has no value for {counted(len(unused), 'tensor')}: {listed(unused)}")
        side = Side(self.file, first.side.parsed, model, is_dump=True)
        return RunSetup(side, self, {}), pairing, notes

    def _keys_of_values(self, graph: Graph, likeness: Likeness) -> tuple[dict[str, str], set[str]]:
        """For values of the graph, the key that holds each: by its name, by its module, or by its elements.

        Also gives the keys of modules whose value another key holds.
        """
        named = {*results_of(graph), *output_names(graph)}
        keys = {key: key for key in self.arrays if key in named}
        for key in keys:
            self._check_shape(key, [key], likeness)
        results = module_results(graph)
        modules = {
            key: results[module]
            for key, module in same_modules(
                results, [key for key in likeness.second if key not in keys]
            ).items()
            if self._is_result(key, results[module], likeness)
        }
        # A module gives what its last part does. The innermost name says the most.
        for key in sorted(modules, key=lambda key: -key.count(".")):
            keys.setdefault(min(reversed(modules[key]), key=lambda name: likeness.distance(name, key)), key)
        # A module that was folded into the one before, as a batch norm is, has left its value there.
        later = dict(pairwise(self.arrays))
        for name, key in keys.items():
            folded = later.get(key, key)
            distances = likeness.distance(name, folded), likeness.distance(name, key)
            is_nearer = distances[0] < _AS_NEAR * distances[1] and distances[0] != distances[1]
            if key != name and folded not in modules and folded not in named and is_nearer:
                keys[name] = folded
        # One that only passes its operand on, as dropout does, holds a tensor that has its place already.
        placed = {_content(likeness, key) for key in (*keys.values(), *modules) if key in likeness.second}
        copies = {key for key in likeness.second if _content(likeness, key) in placed}
        for distance, name, key in sorted(likeness.mutually_nearest(RELATED)):
            is_open = name not in keys or (
                keys[name] != name and likeness.distance(name, keys[name]) > 2 * distance
            )
            if is_open and key not in copies and key not in keys.values():
                keys[name] = key
        return keys, copies

    def _is_result(self, key: str, names: list[str], likeness: Likeness) -> bool:
        """Whether the module gives such a tensor. If it gives several, the unused ones may be gone."""
        if any(likeness.distance(name, key) < math.inf for name in names):
            return True
        size = [dim for dim in self.arrays[key].shape if dim != 1]
        if all(size != [dim for dim in sample.kind[0] if dim != 1] for sample in likeness.first.values()):
            self._check_shape(key, names, likeness)
        return False

    def _fit_integers(self, keys: Mapping[str, str], likeness: Likeness) -> None:
        """Many backends have only 32-bit integers, or bytes for booleans."""
        for name, key in keys.items():
            mine, theirs = likeness.first.get(name), likeness.second.get(key)
            if mine and theirs and mine.kind == theirs.kind and not is_float(self.arrays[key]):
                fitted = self.arrays[key].astype(mine.dtype)
                if np.array_equal(fitted, self.arrays[key]):
                    self.arrays[key] = fitted

    def _check_shape(self, key: str, names: list[str], likeness: Likeness) -> None:
        array = self.arrays[key]
        kinds = (likeness.first[name].kind for name in names if name in likeness.first)
        shapes = [shape for shape, holds_floats in kinds if holds_floats == is_float(array)]
        if shapes and array.shape not in shapes:
            raise NanlintError(
                f"`{key}` in {self.file} has shape {shape_text(array.shape)}, but the graph gives "
                f"{shape_text(shapes[-1])} there; was it saved on other inputs, or in another layout?"
            )


def _content(likeness: Likeness, key: str) -> Hashable:
    return likeness.second[key].kind, likeness.second[key].elements.tobytes()
