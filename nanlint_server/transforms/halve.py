"""Turns every float32 tensor into float16 or bfloat16, by plain rounding: nothing is clamped.

An op that the opset does not define for the narrow type stays in float32, between casts. So do the
ops on sequences and optionals, whose elements cannot be cast. Kept statements stay too, with a cast only
where they meet the others.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nanlint_server import limits
from nanlint_server.analysis.keep import NOTHING_KEPT, Keep
from nanlint_server.analysis.kept_statements import kept_statements
from nanlint_server.analysis.result import Scope
from nanlint_server.analysis.walk import analyze
from nanlint_server.errors import NanlintError
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value, with_subgraphs
from nanlint_server.ir.mapped import release
from nanlint_server.ir.rebuilding import renamed
from nanlint_server.ir.types import Loader, Tensor, Type
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.writer import NodeWriter
from nanlint_server.transforms.editing import Transformed, with_nodes
from nanlint_server.transforms.half_forms import (
    FIRST_OPSETS,
    half_form,
    is_float32,
    is_mapped,
    maps_sequences,
)
from nanlint_server.transforms.inline import inline_all
from nanlint_server.transforms.keep_marks import marked_names
from nanlint_server.transforms.opsets import raised
from nanlint_server.transforms.schema import refused_slots
from nanlint_server.words import counted


def halve(model: Model, dtype: int, weights: Loader = None) -> Transformed:
    """`keep_marks.marked` tells it what the user asks to keep."""
    flat = inline_all(model)
    newer = raised(flat, FIRST_OPSETS[dtype])
    keep = Keep() if newer.model is flat else Keep(results=marked_names(flat))
    halver = _Halver(newer.model, dtype, weights, keep)
    result = replace(newer.model, graph=halver.graph(halver.root, None))
    if dtype == dtypes.BFLOAT16 and 0 < result.ir_version < 4:
        # bfloat16 came with version 4, where an initializer among the inputs is no longer a constant.
        graph = result.graph
        stored = (Value(name, Type(t.dtype, t.shape), t) for name, t in graph.initializers.items())
        values = Block([*stored, *(value for value in graph.values if not value.tensor)])
        inputs = Block(value for value in graph.inputs if value.name not in graph.initializers)
        result = replace(result, graph=replace(graph, inputs=inputs, values=values), ir_version=4)
    notes = list(newer.notes)
    if halver.untyped:
        count = counted(len(halver.untyped), "value")
        notes.append(f"{count} of unknown type, starting with `{halver.untyped[0]}`, got no Cast")
    if halver.overflowed:
        notes.append(
            f"{counted(len(halver.overflowed), 'constant')} overflowed {dtypes.NAMES[dtype]} to Inf, "
            f"starting with `{halver.overflowed[0]}`"
        )
    return Transformed(model, result, halver.changed, notes=tuple(notes))


@dataclass
class _Widths:
    """The values that one graph sees."""

    scope: Scope
    wide: set[str]  # those that kept statements define
    twins: dict[str, str]  # each that was cast to the other width, and the result of that cast


class _Halver:
    def __init__(self, model: Model, dtype: int, weights: Loader, keep: Keep) -> None:
        self.opsets = model.opsets
        self.dtype = dtype
        self.weights = weights
        analysis = analyze(model)
        self.root = analysis.root
        self.kept = kept_statements(analysis, keep)
        self.names = Names([model])
        self.changed = 0
        self.overflowed: list[str] = []
        self.untyped: list[str] = []

    def graph(self, scope: Scope, outer: _Widths | None, gives_half: bool = False) -> Graph:
        """With `gives_half`, the outputs are narrow even where a kept statement defines them."""
        graph, kept = scope.graph, self.kept.get(scope.path, NOTHING_KEPT)
        widths = _Widths(scope, set(kept.defined), {})
        if outer:
            widths.wide |= outer.wide.intersection(graph.free_names)
            widths.twins |= {name: outer.twins[name] for name in graph.free_names if name in outer.twins}
        inputs, outputs, values = (
            Block(value if value.name in widths.wide else self.value(value) for value in block)
            for block in (graph.inputs, graph.outputs, graph.values)
        )
        held: dict[int, dict[Graph, Scope]] = defaultdict(dict)
        for child in scope.children:
            held[child.holder][child.graph] = child
        writer = NodeWriter(self.names, self.opsets, graph.name)
        for index, node in enumerate(graph.nodes):
            if len(held[index]) < len({inner for _, inner in node.attributes.graphs}):
                raise NanlintError(f"the types inside `{node.value}` are unknown, so it cannot be converted")
            if kept.holds(node):
                writer.nodes.append(self.kept_node(node, widths, held[index], writer))
            else:
                read = tuple(self.in_width(name, False, widths, writer) for name in node.inputs)
                writer.nodes += self.node(node, read, widths, held[index])
        for index, value in enumerate(graph.outputs if gives_half else ()):
            outputs[index] = replace(self.value(value), name=self.in_width(value.name, False, widths, writer))
        return graph.holding(inputs, outputs, values, Block(writer.nodes))

    def in_width(self, name: str, wide: bool, widths: _Widths, writer: NodeWriter) -> str:
        """The name of a value in float32, or in the narrow type. One cast serves all its readers."""
        if (name in widths.wide) == wide or not is_float32(widths.scope.fact(name)):
            return name
        if name not in widths.twins:
            dtype = dtypes.FLOAT if wide else self.dtype
            widths.twins[name] = writer.cast(name, dtype, self.names.fresh(f"{name}_{dtypes.NAMES[dtype]}"))
        return widths.twins[name]

    def kept_node(self, node: Node, widths: _Widths, held: dict[Graph, Scope], writer: NodeWriter) -> Node:
        entry = entry_of(node)
        takes_either = int(entry.casts or entry.reads_sizes)
        read = (self.in_width(name, True, widths, writer) for name in node.inputs[takes_either:])
        node = node.replace(inputs=(*node.inputs[:takes_either], *read), kept=False)
        return with_subgraphs(node, lambda inner: self.graph(held[inner], widths))

    def graph_between_casts(self, scope: Scope, outer: _Widths) -> Graph:
        """A subgraph whose inputs and outputs stay float32."""
        graph = scope.graph
        inputs, outputs = (
            [value for value in block if is_float32(scope.fact(value.name))]
            for block in (graph.inputs, graph.outputs)
        )
        head, tail = (NodeWriter(self.names, self.opsets, graph.name) for _ in range(2))
        cast = {value.name: head.cast(value.name, self.dtype) for value in inputs}
        narrow = renamed(self.graph(scope, outer, gives_half=True), cast)
        for index, value in enumerate(graph.outputs):
            if value in outputs:
                wide = tail.cast(narrow.outputs[index].name, dtypes.FLOAT)
                narrow.outputs[index] = replace(value, name=wide)
        narrow.inputs = graph.inputs
        return with_nodes(narrow, [*head.nodes, *narrow.nodes, *tail.nodes])

    def value(self, value: Value) -> Value:
        declared = value.type
        if declared and declared.kind == "tensor" and declared.dtype == dtypes.FLOAT:
            declared = declared._replace(dtype=self.dtype)
        return replace(value, type=declared, tensor=value.tensor and self.tensor(value.tensor, value.name))

    def tensor(self, tensor: Tensor, name: str) -> Tensor:
        if tensor.dtype != dtypes.FLOAT:
            return tensor
        array = tensor.elements(self.weights)
        if array is None:
            # The absent file holds float32 at these offsets, and must not be read as the new type.
            location = f"{(tensor.external or {}).get('location', '')}.{dtypes.NAMES[self.dtype]}"
            return Tensor(self.dtype, tensor.shape, external={"location": location}, name=tensor.name)
        with np.errstate(all="ignore"):
            narrow = array.astype(dtypes.to_numpy(self.dtype))
        if np.count_nonzero(np.isinf(narrow)) > np.count_nonzero(np.isinf(array)):
            self.overflowed.append(name)
        release(array)
        return Tensor.of(narrow, tensor.name)

    def node(
        self, node: Node, read: tuple[str, ...], widths: _Widths, held: dict[Graph, Scope]
    ) -> list[Node]:
        """A node that is not kept. `read` names its operands in the narrow type."""
        operands, results = ([widths.scope.fact(n) for n in names] for names in (node.inputs, node.outputs))
        node = node if read == node.inputs else node.replace(inputs=read)
        floats = [
            [slot for slot, fact in enumerate(facts) if is_float32(fact)] for facts in (operands, results)
        ]
        self.changed += any(floats)
        self.untyped += (n for n, fact in zip(node.outputs, results, strict=True) if n and not fact.dtype)
        refused = refused_slots(node, self.opsets, self.dtype, floats[0], floats[1])
        # An op that has no schema is left to take the narrow type.
        if refused is None or (
            entry_of(node).control and not any(refused) and not maps_sequences(node, operands)
        ):
            return [with_subgraphs(node, lambda inner: self.graph(held[inner], widths, gives_half=True))]
        if not any(floats) and not node.attributes.graphs:
            return [node]
        is_refused = any(refused) or (floats[0] and is_mapped(widths.scope))
        narrowed = partial(self.tensor, name=node.value)
        if not is_refused and (
            narrow := half_form(node, self.opsets, self.dtype, operands, results, narrowed)
        ):
            return [narrow]
        writer = NodeWriter(self.names, self.opsets, node.value)
        inputs, outputs = list(node.inputs), list(node.outputs)
        for slot in floats[0]:
            known = operands[slot].value
            # Scales and the like: rounded, they would change the result's shape.
            if slot in refused[0] and known is not None and known.size <= limits.SMALL_ELEMENTS:
                inputs[slot] = writer.constant(known, dtypes.FLOAT)
            else:
                inputs[slot] = writer.cast(inputs[slot], dtypes.FLOAT)
        for slot in floats[1]:
            outputs[slot] = self.names.fresh(f"{outputs[slot]}_float")
        wide = with_subgraphs(node, lambda inner: self.graph_between_casts(held[inner], widths))
        writer.nodes.append(wide.replace(inputs=tuple(inputs), outputs=tuple(outputs)))
        for slot in floats[1]:
            writer.cast(outputs[slot], self.dtype, into=node.outputs[slot])
        return writer.nodes
