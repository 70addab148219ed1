"""Replaces each op whose result is the same for every input with a constant."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import static
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value, with_subgraphs
from nanlint_server.ir.rebuilding import with_graphs
from nanlint_server.ir.types import Loader, Tensor, Type
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.resolved import Opsets, entry_of, is_constant
from nanlint_server.ops.writer import constant_node
from nanlint_server.transforms.dce import without_orphans, without_unread
from nanlint_server.transforms.editing import Transformed, defined_in, is_pure, with_nodes
from nanlint_server.transforms.knowledge import Knowledge
from nanlint_server.transforms.schema import refused_slots

# Constants are read only when an op needs them. None is a value that is not one.
Constants = ChainMap[str, Callable[[], Array | None] | None]


def fold(model: Model, weights: Loader = None) -> Transformed:
    folder = _Folder(model, weights)
    result = with_graphs(model, lambda graph, opsets: folder.graph(graph, opsets, ChainMap()))
    return Transformed(model, without_orphans(model, result), folder.changed)


class _Folder:
    def __init__(self, model: Model, weights: Loader) -> None:
        self.model = model
        self.weights = weights
        self.knowledge = Knowledge(model)
        self.changed = 0

    def graph(self, graph: Graph, opsets: Opsets, constants: Constants) -> Graph:
        inputs = {value.name for value in graph.inputs}
        replaceable = self.model.defaults() if graph is self.model.graph else inputs
        constants.update(dict.fromkeys(inputs))
        for name, tensor in graph.initializers.items():
            constants[name] = None if name in replaceable else partial(tensor.elements, self.weights)
        nodes = []
        for node in graph.nodes:
            if is_constant(node) and not node.attributes.has_refs:
                constants[node.outputs[0]] = cache(partial(self.literal, node, opsets))
                nodes.append(node)
            elif results := self.results(node, graph, opsets, constants):
                self.changed += 1
                for name, tensor in results.items():
                    constants[name] = tensor.array
                    nodes.append(constant_node(name, tensor))
            else:
                nodes.append(
                    with_subgraphs(node, lambda inner: self.graph(inner, opsets, constants.new_child()))
                )
        # What only folded ops read goes with them. What was dead before is left to `dce`.
        was_live = set(defined_in(without_unread(graph, lambda _: True)))
        return without_unread(with_nodes(graph, nodes), was_live.__contains__)

    def literal(self, node: Node, opsets: Opsets) -> Array | None:
        tensor: Tensor | None = node.attributes.values.get("value")
        return tensor.elements(self.weights) if tensor else _evaluated(node, opsets, [])[0]

    def results(self, node: Node, graph: Graph, opsets: Opsets, constants: Constants) -> dict[str, Tensor]:
        """The node's results by name, or nothing if it stays."""
        if not is_pure(node) or node.attributes.has_refs:
            return {}
        if all(constants.get(name) for name in node.inputs if name):
            arrays = self.computed(node, graph, opsets, constants)
        else:
            arrays = self.from_shapes(node, graph, constants)
        results = {name: array for name, array in zip(node.outputs, arrays, strict=False) if name}
        tensors = {name: Tensor.of(array) for name, array in results.items() if array is not None}
        fits = all(
            refused_slots(constant_node(name, t), opsets, t.dtype, (), (0,)) == ([], [])
            for name, t in tensors.items()
        )
        return tensors if fits and len(tensors) == len(results) else {}

    def computed(self, node: Node, graph: Graph, opsets: Opsets, constants: Constants) -> list[Array | None]:
        operands = [read() if (read := constants.get(name)) else None for name in node.inputs]
        if any(name and array is None for name, array in zip(node.inputs, operands, strict=True)):
            return []
        # A result may be as large as the weights it replaces, but a fill must not bloat the file.
        budget = max(limits.FOLD_ELEMENTS, sum(array.size for array in operands if array is not None))
        shapes = (static(self.knowledge.fact(graph, name).shape) for name in node.outputs)
        if any(np.prod(shape, dtype=float) > budget for shape in shapes if shape):
            return []
        arrays = _evaluated(node, opsets, operands)
        return arrays if all(array is None or array.size <= budget for array in arrays) else []

    def from_shapes(self, node: Node, graph: Graph, constants: Constants) -> list[Array | None]:
        """Sizes are constant where the declared shapes fix them, whatever the tensors hold."""
        operands = [
            self.knowledge.fact(graph, name) for name in node.inputs if name and not constants.get(name)
        ]
        if not entry_of(node).reads_sizes and any(fact.items is None for fact in operands):
            return []
        facts = [self.knowledge.fact(graph, name) for name in node.outputs]
        arrays = [fact.value if fact.dtype in dtypes.INTEGERS else None for fact in facts]
        if any(array is None for array in arrays):
            return arrays
        # The analysis takes a named size to be at least 1, but the model may be run on an empty batch.
        emptied, knowledge = self.when_empty
        there = emptied if graph is self.model.graph else graph
        others = (knowledge.fact(there, name).value for name in node.outputs)
        pairs = zip(arrays, others, strict=True)
        return [a if a is not None and (b is None or np.array_equal(a, b)) else None for a, b in pairs]

    @cached_property
    def when_empty(self) -> tuple[Graph, Knowledge]:
        """The main graph with 0 for each size that its inputs leave open, and what is known of that."""
        graph = self.model.graph
        inputs = list(map(_emptied, graph.inputs))
        if all(new is old for new, old in zip(inputs, graph.inputs, strict=True)):
            return graph, self.knowledge
        emptied = graph.holding(Block(inputs), graph.outputs, graph.values, graph.nodes)
        return emptied, Knowledge(replace(self.model, graph=emptied))


def _emptied(value: Value) -> Value:
    if not value.type or not value.type.dims or all(isinstance(size, int) for size in value.type.dims):
        return value
    sizes = tuple(size if isinstance(size, int) else 0 for size in value.type.dims)
    return replace(value, type=Type(value.type.dtype, sizes))


def _evaluated(node: Node, opsets: Opsets, operands: list[Array | None]) -> list[Array | None]:
    """None stands for a result that is no tensor, or that cannot be computed."""
    if node.operation.domain and not entry_of(node, opsets).kernel:
        return [None]
    try:
        return [x if isinstance(x, np.ndarray) else None for x in evaluate(node, opsets, operands)]
    except KernelError:
        return [None]
