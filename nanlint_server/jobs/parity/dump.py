"""A .npz file of tensors from another program, as the second side."""

import statistics
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np

from nanlint_server.advice import advice, option
from nanlint_server.engines.base import Engine, Feeds, Frame, Step, Trace, is_float, output_names
from nanlint_server.engines.given_sets import without_folders
from nanlint_server.engines.npz import load_npz
from nanlint_server.engines.options import Given
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.dump_keys import DumpKeys
from nanlint_server.jobs.parity.modules import module_results, same_modules
from nanlint_server.jobs.parity.pairs import Pair, Pairing, Slot, member_of, results_of
from nanlint_server.jobs.parity.precisions import NumberFormat, of_types
from nanlint_server.jobs.parity.runs import RunSetup
from nanlint_server.jobs.parity.samples import Likeness, sample_of, survey
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.transforms.inline import inline
from nanlint_server.words import counted, listed

# Fewer numbers than this could all fit a half type by chance.
_ENOUGH_TO_TELL = 32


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

    def precisions(self) -> frozenset[NumberFormat]:
        """Those that it is stored in, and the one that most tensors fit: an embedding may by chance."""
        floats = [array for array in self.arrays.values() if is_float(array)]
        usual = statistics.multimode(filter(None, map(_apparent_type, floats)))
        stored = (dtypes.from_numpy(array.dtype) for array in floats)
        return frozenset(of_types([min(usual, default=dtypes.UNDEFINED), *stored]))

    def inputs_for(self, first: Side, options: JobOptions) -> Given:
        """Those given, or else those saved with the other tensors. Refuses what a dump cannot answer."""
        if options.transform or options.against:
            raise NanlintError(
                advice("`--transform` and `--against`", "`transform` and `against`")
                + f" act on a second graph, and {self.file} is none"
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
                f"give them with {option('--inputs')}, or save {listed(lacking)} in it"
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
        found = DumpKeys(self.file, self.arrays, graph, likeness)
        keys = found.of_value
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
            only_second=[key for key in found.unused if key not in inputs],
        )
        for index, name in enumerate(order):
            if name in computed:
                members = member_of(graph, computed[name], name), member_of(model.graph, index, keys[name])
                is_guess = keys[name] in found.guessed and keys[name] not in places
                pairing.pairs[Slot((), name)] = Pair(*members, is_guess)
        notes = []
        if pairing.only_second:
            unused = [f"`{key}`" for key in pairing.only_second]
            notes.append(
                f"no value of the graph pairs with {counted(len(unused), 'tensor')}: {listed(unused)}"
            )
        side = Side(self.file, first.side.sources, model, is_dump=True)
        return RunSetup(side, self, {}), pairing, notes

    def _fit_integers(self, keys: Mapping[str, str], likeness: Likeness) -> None:
        """Many backends have only 32-bit integers, or bytes for booleans."""
        for name, key in keys.items():
            mine, theirs = likeness.first.get(name), likeness.second.get(key)
            if mine and theirs and mine.kind == theirs.kind and not is_float(self.arrays[key]):
                fitted = self.arrays[key].astype(mine.dtype)
                if np.array_equal(fitted, self.arrays[key]):
                    self.arrays[key] = fitted


def _apparent_type(array: Array) -> int:
    """NumPy has no bfloat16, so half tensors are often saved as float32. Their low bits show it."""
    sample = sample_of(array)
    fractions = np.unique(sample.elements[sample.elements % 1 != 0] if sample else [])
    if fractions.size < _ENOUGH_TO_TELL:
        return dtypes.UNDEFINED
    fitting = (
        each
        for each in (dtypes.BFLOAT16, dtypes.FLOAT16)
        if (dtypes.round_to(fractions, each) == fractions).all()
    )
    return next(fitting, dtypes.FLOAT)
