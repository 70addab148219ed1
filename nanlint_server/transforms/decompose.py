"""Writes Attention, the normalisations and Softmax in primitive ops.

A half-precision op is computed in float32 and rounded once, as the op itself is.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Graph, Model, Node, graphs_of
from nanlint_server.ir.types import Type
from nanlint_server.ops.facts import Fact
from nanlint_server.transforms.dce import without_unread
from nanlint_server.transforms.editing import Transformed, Writer, is_standard, rewrite_nodes
from nanlint_server.transforms.inline import inline_all, inline_call
from nanlint_server.transforms.knowledge import Knowledge
from nanlint_server.transforms.opsets import raised
from nanlint_server.words import counted

# Negative axes in reductions came with this opset.
_OPSET = 11


def decompose(model: Model) -> Transformed:
    if not _composites(model):
        return Transformed(model, model, 0)
    newer = raised(inline_all(model), _OPSET)
    before = _composites(newer.model)
    # Attention's body has a Softmax of its own, so it goes first.
    result = _expand(newer.model, _attention) if "Attention" in before else newer.model
    result = _expand(result, _by_formula)
    left = _composites(result)
    notes = [
        f"kept {counted(n, op + ' node')}: unknown types or ranks, or training" for op, n in left.items()
    ]
    return Transformed(model, result, before.total() - left.total(), notes=(*newer.notes, *notes))


def _composites(model: Model) -> Counter[str]:
    nodes = (node for placed in graphs_of(model) for node in placed.graph.nodes)
    return Counter(node.op for node in nodes if is_standard(node, ("Attention", *_FORMULAS)))


def _expand(model: Model, write: Callable[[Node, list[Fact], Writer], bool]) -> Model:
    knowledge = Knowledge(model)

    def rewrite(node: Node, graph: Graph, writer: Writer) -> bool:
        if not is_standard(node, ("Attention", *_FORMULAS)):
            return False
        facts = [knowledge.fact(graph, name) for name in node.inputs]
        is_typed = all(fact.dtype for name, fact in zip(node.inputs, facts, strict=True) if name)
        return is_typed and write(node, facts, writer)

    return rewrite_nodes(model, rewrite).model


def _attention(node: Node, facts: list[Fact], writer: Writer) -> bool:
    """Takes the body from ONNX, which defines the op by it."""
    if node.op != "Attention":
        return False
    import onnx

    from nanlint_server.formats.onnx_binary.proto import from_proto, node_to_proto, type_to_proto

    types = [
        type_to_proto(Type(fact.dtype, None if fact.shape is None else (None,) * len(fact.shape)))
        if name
        else onnx.TypeProto()
        for name, fact in zip(node.inputs, facts, strict=True)
    ]
    schema: Any = onnx.defs.get_schema(node.op, writer.version)
    body = schema.get_context_dependent_function(
        node_to_proto(node).SerializeToString(), [type.SerializeToString() for type in types]
    )
    if not body:
        return False
    (function,) = from_proto(onnx.ModelProto(functions=[onnx.FunctionProto.FromString(body)])).functions
    graph = Graph()
    graph.nodes += inline_call(node, function, writer.names)
    writer.nodes += without_unread(graph, lambda name: name not in node.outputs).nodes
    return True


class _Formula:
    """One op being written out. Its `operands` are float32 or float64."""

    def __init__(self, node: Node, facts: list[Fact], writer: Writer) -> None:
        self.node, self.writer = node, writer
        self.op, self.reduce, self.get = writer.op, writer.reduce, node.attributes.values.get
        self.dtype = dtypes.DOUBLE if facts[0].dtype == dtypes.DOUBLE else dtypes.FLOAT
        self.rank = None if facts[0].shape is None else len(facts[0].shape)
        self.operands = [
            name if fact.dtype == self.dtype else self.op("Cast", name, to=self.dtype)
            for name, fact in zip(node.inputs, facts, strict=True)
            if name
        ]

    def number(self, value: float) -> str:
        return self.writer.constant(value, self.dtype)

    def last_axes(self) -> list[int]:
        axis = self.get("axis", -1)
        return list(range(axis, 0 if axis < 0 else self.rank or 0))

    def root(self, mean_square: str) -> str:
        return self.op("Sqrt", self.op("Add", mean_square, self.number(self.get("epsilon", 1e-5))))

    def standardised(self, x: str, axes: list[int]) -> tuple[str, str, str]:
        # ONNX's own bodies take the variance as E[x²] - E[x]², which can come out negative.
        mean = self.reduce("ReduceMean", x, axes)
        centred = self.op("Sub", x, mean)
        deviation = self.root(self.reduce("ReduceMean", self.op("Mul", centred, centred), axes))
        return self.op("Div", centred, deviation), mean, deviation

    def reshaped(self, x: str, *sizes: int) -> str:
        return self.op("Reshape", x, self.writer.constant(sizes))

    def like_input(self, x: str) -> str:
        return self.op("Reshape", x, self.op("Shape", self.operands[0]))

    def scaled_rows(self, rows: str) -> str:
        """Applies the scale and bias of each channel or group to `[N, rows, rest]`."""
        scale, bias = (self.reshaped(name, -1, 1) for name in self.operands[1:3])
        return self.like_input(self.op("Add", self.op("Mul", rows, scale), bias))


def _softmax(f: _Formula) -> list[str]:
    # Before opset 13 the op works on all the axes from `axis` on, as one.
    is_old = f.writer.version < 13
    axis = f.get("axis", 1 if is_old else -1)
    flattens = is_old and axis not in (-1, f.rank and f.rank - 1)
    x, axes = (f.op("Flatten", f.operands[0], axis=axis), [1]) if flattens else (f.operands[0], [axis])
    shifted = f.op("Sub", x, f.reduce("ReduceMax", x, axes))
    powers = f.op("Exp", shifted)
    total = f.reduce("ReduceSum", powers, axes)
    result = (
        f.op("Div", powers, total) if f.node.op == "Softmax" else f.op("Sub", shifted, f.op("Log", total))
    )
    return [f.like_input(result) if flattens else result]


def _layer_norm(f: _Formula) -> list[str]:
    x, scale, *bias = f.operands
    if not f.last_axes():
        return []
    unit, mean, deviation = f.standardised(x, f.last_axes())
    inverse = [f.op("Reciprocal", deviation)] if any(f.node.outputs[2:]) else []
    result = f.op("Mul", unit, scale)
    return [f.op("Add", result, *bias) if bias else result, mean, *inverse]


def _rms_norm(f: _Formula) -> list[str]:
    x, scale = f.operands
    if not f.last_axes():
        return []
    root = f.root(f.reduce("ReduceMean", f.op("Mul", x, x), f.last_axes()))
    return [f.op("Mul", f.op("Div", x, root), scale)]


def _instance_norm(f: _Formula) -> list[str]:
    return [f.scaled_rows(f.standardised(f.reshaped(f.operands[0], 0, 0, -1), [2])[0])]


def _group_norm(f: _Formula) -> list[str]:
    unit = f.standardised(f.reshaped(f.operands[0], 0, f.get("num_groups", 1), -1), [2])[0]
    # From opset 21 the scale is per channel, not per group.
    return [f.scaled_rows(unit if f.writer.version < 21 else f.reshaped(f.like_input(unit), 0, 0, -1))]


def _batch_norm(f: _Formula) -> list[str]:
    if f.get("training_mode") or any(f.node.outputs[1:]):
        return []
    x = f.reshaped(f.operands[0], *((0, 1, 1) if f.rank == 1 else (0, 0, -1)))
    mean, variance = (f.reshaped(name, -1, 1) for name in f.operands[3:])
    return [f.scaled_rows(f.op("Div", f.op("Sub", x, mean), f.root(variance)))]


def _lp_norm(f: _Formula) -> list[str]:
    (x,), zero = f.operands, f.number(0)
    norm = f.reduce("ReduceL1" if f.get("p", 2) == 1 else "ReduceL2", x, [f.get("axis", -1)])
    return [f.op("Where", f.op("Equal", norm, zero), zero, f.op("Div", x, norm))]


def _mean_variance_norm(f: _Formula) -> list[str]:
    (x,), axes = f.operands, f.get("axes", (0, 2, 3))
    centred = f.op("Sub", x, f.reduce("ReduceMean", x, axes))
    deviation = f.op("Sqrt", f.reduce("ReduceMean", f.op("Mul", centred, centred), axes))
    return [f.op("Div", centred, f.op("Add", deviation, f.number(f.get("epsilon", 1e-9))))]


# Each gives the op's results, or none where it cannot be written out.
_FORMULAS: dict[str, Callable[[_Formula], list[str]]] = {
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "BatchNormalization": _batch_norm,
    "LpNormalization": _lp_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
}


def _by_formula(node: Node, facts: list[Fact], writer: Writer) -> bool:
    if node.op not in _FORMULAS:
        return False
    formula = _Formula(node, facts, writer)
    results = _FORMULAS[node.op](formula)
    for slot, (result, name) in enumerate(zip(results, node.outputs, strict=False)):
        wanted = (
            formula.get("stash_type", dtypes.FLOAT) if slot else facts[node.op == "RMSNormalization"].dtype
        )
        if name and wanted != formula.dtype:
            writer.op("Cast", result, into=name, to=wanted)
        elif name and writer.nodes[-1].outputs == (result,):
            writer.nodes[-1] = writer.nodes[-1].replace(outputs=(name,))
        elif name:
            writer.op("Identity", result, into=name)
    return bool(results)
