"""Finds the value that each tensor of a dump stands for: by name, by module, or by its elements."""

import math
from collections.abc import Hashable, Mapping
from itertools import pairwise

from nanlint_server.engines.base import is_float, output_names
from nanlint_server.errors import NanlintError
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Graph
from nanlint_server.jobs.parity.modules import module_results, same_modules
from nanlint_server.jobs.parity.pairs import results_of
from nanlint_server.jobs.parity.samples import NEARER, RELATED, Likeness
from nanlint_server.ops.resolved import entry_of


class DumpKeys:
    """`likeness` is of the graph's values to the dump's tensors. A tensor of the wrong shape is refused."""

    def __init__(self, file: str, arrays: Mapping[str, Array], graph: Graph, likeness: Likeness) -> None:
        self.file, self.arrays, self.likeness = file, arrays, likeness
        self._moved = {name for node in graph.nodes if entry_of(node).move for name in node.outputs}
        values = {*results_of(graph), *output_names(graph)}
        self.of_value = {key: key for key in arrays if key in values}
        for key in self.of_value:
            self._check_shape(key, [key])
        placed = {*self.of_value, *self._by_module(graph)}
        if not placed:
            raise NanlintError(f"no tensor in {file} has the shape of the module that it is named after")
        placed |= self._by_folding(placed)
        # A module that only passes its operand on, as dropout does, repeats a tensor that has a place.
        contents = {self._content(key) for key in placed if key in likeness.second}
        placed |= {key for key in likeness.second if self._content(key) in contents}
        self.guessed = self._by_elements(placed)
        self.unused = [key for key in arrays if key not in placed and key not in self.guessed]

    def _by_module(self, graph: Graph) -> list[str]:
        results = module_results(graph)
        modules = same_modules(results, [key for key in self.likeness.second if key not in self.of_value])
        found = [key for key, module in modules.items() if self._is_result(key, results[module])]
        # A module gives what its last part does. The innermost name says the most.
        for key in sorted(found, key=lambda key: -key.count(".")):
            distances = {name: self.likeness.distance(name, key) for name in reversed(results[modules[key]])}
            self.of_value.setdefault(min(distances, key=distances.__getitem__), key)
        return found

    def _by_folding(self, placed: set[str]) -> set[str]:
        """A module that was folded into the one before, as a batch norm is, has left its value there."""
        following, found = dict(pairwise(self.arrays)), set()
        for name, key in self.of_value.items():
            later = following.get(key, key)
            own, folded = self.likeness.distance(name, key), self.likeness.distance(name, later)
            if key != name and later not in placed and own != folded < NEARER * own:
                self.of_value[name] = later
                found.add(later)
        return found

    def _by_elements(self, placed: set[str]) -> set[str]:
        found: set[str] = set()
        for distance, name, key in sorted(self.likeness.mutually_nearest(RELATED)):
            held = self.of_value.get(name)
            is_open = held is None or (held != name and self.likeness.distance(name, held) > 2 * distance)
            if is_open and key not in placed and key not in found:
                self.of_value[name] = key
                found.add(key)
        return found

    def _content(self, key: str) -> Hashable:
        return self.likeness.second[key].kind, self.likeness.second[key].elements.tobytes()

    def _is_result(self, key: str, names: list[str]) -> bool:
        """Whether the module gives such a tensor.

        If it gives several, the unused ones may be gone. Its last Transpose may have merged with the next.
        """
        if any(self.likeness.distance(name, key) < math.inf for name in names):
            return True
        moved = (self.likeness.first[name] for name in self._moved.intersection(names, self.likeness.first))
        if any(math.prod(sample.kind[0]) == self.arrays[key].size for sample in moved):
            return False
        sizes = _without_ones(self.arrays[key].shape)
        if all(sizes != _without_ones(sample.kind[0]) for sample in self.likeness.first.values()):
            self._check_shape(key, names)
        return False

    def _check_shape(self, key: str, names: list[str]) -> None:
        array = self.arrays[key]
        kinds = (self.likeness.first[name].kind for name in names if name in self.likeness.first)
        shapes = [shape for shape, holds_floats in kinds if holds_floats == is_float(array)]
        if shapes and array.shape not in shapes:
            raise NanlintError(
                f"`{key}` in {self.file} has shape {shape_text(array.shape)}, but the graph gives "
                f"{shape_text(shapes[-1])} there; was it saved on other inputs, or in another layout?"
            )


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
