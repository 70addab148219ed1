"""Writes the model that a plan describes. Each value is converted once for each form that it is read in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap

import numpy as np

from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value, graphs_of, with_subgraphs
from nanlint_server.ir.mapped import pieces
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.jobs.halve.plan import WIDE, Form, HalfPlan
from nanlint_server.ops.resolved import entry_of, is_constant
from nanlint_server.ops.writer import NodeWriter, constant_node
from nanlint_server.transforms.dce import dce
from nanlint_server.transforms.editing import inheriting
from nanlint_server.transforms.half_forms import half_form


class HalfWeights:
    """Converts a weight when it is first read, and only once for all the plans that are tried."""

    def __init__(self) -> None:
        self._made: dict[tuple[Tensor, Form], Tensor] = {}

    def in_form(self, tensor: Tensor, form: Form) -> Tensor:
        if form == WIDE:
            return tensor
        new = Tensor(form.dtype, tensor.shape, partial(_converted, tensor, form))
        return self._made.setdefault((tensor, form), new)


def _converted(tensor: Tensor, form: Form) -> Array:
    array = tensor.array()
    assert array is not None
    result = np.empty(array.shape, dtypes.to_numpy(form.dtype))
    with np.errstate(all="ignore"):
        for start, piece in pieces(array):
            result.reshape(-1)[start : start + piece.size] = (
                np.ldexp(piece, -form.power) if form.power else piece
            )
    return result


@dataclass
class Rewritten:
    model: Model
    # For each float tensor of the new model: the value that it stands for, and how it holds that.
    origins: dict[str, tuple[str, Form]] = field(default_factory=dict)


def rewritten(flow: Dataflow, plan: HalfPlan, ends: Mapping[str, int], weights: HalfWeights) -> Rewritten:
    rewriter = _Rewriter(flow, plan, ends, weights)
    model = dce(replace(flow.model, graph=rewriter.graph(flow.model.graph))).model
    graphs = [placed.graph for placed in graphs_of(model)]
    live = {name for graph in graphs for node in graph.nodes for name in (*node.inputs, *node.outputs)}
    return Rewritten(model, {new: origin for origin, new in rewriter.held.items() if new in live})


class _Rewriter:
    def __init__(self, flow: Dataflow, plan: HalfPlan, ends: Mapping[str, int], weights: HalfWeights) -> None:
        self.flow, self.plan, self.ends, self.weights = flow, plan, ends, weights
        self.names = Names([flow.model])
        self.ops = {op.node: op for op in flow.ops}
        self.held: dict[tuple[str, Form], str] = {}  # the name of each value in each of its forms
        self.wanted: dict[str, dict[Form, None]] = defaultdict(dict)
        for name in flow.returned:
            self.wanted[name][self.end_form(name)] = None
        for op in flow.ops:
            for slot, name in op.operands.items():
                self.wanted[name][self.form_read(op, slot)] = None

    def end_form(self, name: str) -> Form:
        return Form(self.ends.get(name, dtypes.FLOAT))

    def form_read(self, op: FloatOp, slot: int) -> Form:
        """A cast takes its operand as it comes."""
        made = self.plan.made.get(op.operands[slot])
        return made if op.entry.casts and made and not made.power else self.plan.form_read(op, slot)

    def name_for(self, name: str, form: Form, first: Form) -> str:
        """The name stays with the output, or else with the first form that has the value's own numbers."""
        if (name, form) not in self.held:
            plain = (each for each in (first, *self.wanted[name]) if not each.power)
            owner = self.end_form(name) if name in self.flow.returned else next(plain, None)
            suffix = (
                f"_scaled{'_float' * (form.dtype == dtypes.FLOAT)}"
                if form.power
                else f"_{dtypes.NAMES[form.dtype]}"
            )
            self.held[name, form] = name if form == owner else self.names.fresh(name + suffix)
        return self.held[name, form]

    def graph(self, graph: Graph) -> Graph:
        writer = NodeWriter(self.names, self.flow.model.opsets, "")
        values: list[Value] = []
        for value in graph.inputs:
            self.define(value.name, writer)
        for value in graph.values:
            if value.tensor and value.name in self.flow.constants:
                forms = self.constant_forms(value.name)
                values += (
                    Value(name, Type(each.dtype, each.shape), each, details=value.details)
                    for name, each in forms.items()
                )
            elif value.tensor:
                values.append(self.retyped(value))
        for node in graph.nodes:
            if is_constant(node) and node.value in self.flow.constants:
                writer.nodes += inheriting(
                    [*starmap(constant_node, self.constant_forms(node.value).items())], node
                )
                continue
            writer.nodes.append(new := self.node(node))
            for name in node.outputs:
                self.define(name, writer, new)
        values += (self.retyped(value) for value in graph.values if not value.tensor)
        inputs, outputs = (Block(map(self.retyped, block)) for block in (graph.inputs, graph.outputs))
        return graph.holding(inputs, outputs, Block(values), Block(writer.nodes))

    def retyped(self, value: Value) -> Value:
        """A declaration, or an input's default, in the type that its name now has."""
        forms = (self.plan.made.get(value.name), *self.wanted.get(value.name, ()))
        form = next(
            (each for each in forms if each and self.held.get((value.name, each)) == value.name), WIDE
        )
        if form == WIDE:
            return value
        tensor = value.tensor and self.weights.in_form(value.tensor, form)
        return replace(value, type=value.type and value.type._replace(dtype=form.dtype), tensor=tensor)

    def constant_forms(self, name: str) -> dict[str, Tensor]:
        forms = list(self.wanted[name]) or [WIDE]
        tensor = self.flow.constants[name]
        return {self.name_for(name, form, forms[0]): self.weights.in_form(tensor, form) for form in forms}

    def node(self, node: Node) -> Node:
        op, made = self.ops.get(node), self.plan.made
        inputs = list(node.inputs)
        for slot, name in enumerate(inputs):
            if op and slot in op.operands:
                inputs[slot] = self.held[name, self.form_read(op, slot)]
            elif name in self.flow.scopes:  # only its shape is read
                inputs[slot] = self.held[name, made.get(name) or next(iter(self.wanted[name]), WIDE)]
        outputs = (
            self.name_for(name, made[name], made[name]) if name in made else name for name in node.outputs
        )
        new = with_subgraphs(node, self.graph).replace(
            inputs=tuple(inputs), outputs=tuple(outputs), kept=False
        )
        if not op or not op.results or (form := made[op.results[0]]) == WIDE:
            return new
        results = [op.scope.fact(name) for name in node.outputs]
        narrowed = partial(self.weights.in_form, form=form)
        return half_form(new, op.scope.opsets, form.dtype, op.context.operands, results, narrowed) or new

    def define(self, name: str, writer: NodeWriter, maker: Node | None = None) -> None:
        """Writes the other forms of a value right behind it, where every subgraph can read them."""
        if made := self.plan.made.get(name):
            self.name_for(name, made, made)
            writer.stem = name
            for form in self.wanted[name]:
                self.convert(name, made, form, writer, maker)

    def convert(self, name: str, made: Form, form: Form, writer: NodeWriter, maker: Node | None) -> str:
        """A scale is put on or taken off in float32, unless both forms have one half type."""
        if (name, form) in self.held:
            return self.held[name, form]
        if form.power == made.power:
            source = maker.inputs[0] if maker and entry_of(maker).casts else self.held[name, made]
            return writer.cast(source, form.dtype, self.name_for(name, form, made))
        if form.dtype == made.dtype or form.dtype == dtypes.FLOAT:
            source = self.convert(name, made, Form(form.dtype, made.power), writer, maker)
            factor = writer.constant(2.0 ** (made.power - form.power), form.dtype)
            return writer.multiply(source, factor, self.name_for(name, form, made))
        source = self.convert(name, made, Form(dtypes.FLOAT, form.power), writer, maker)
        return writer.cast(source, form.dtype, self.name_for(name, form, made))
