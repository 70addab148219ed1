"""The number formats that a model works in, and how much each of them rounds."""

from collections.abc import Iterable
from typing import NamedTuple

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model, Node, graphs_of
from nanlint_server.ops.entry import Entry, Role
from nanlint_server.ops.resolved import entry_of, resolve


class NumberFormat(NamedTuple):
    """They sort from the widest to the narrowest."""

    noise: float  # the most that rounding moves a healthy model's values, as a share of their length
    name: str
    cos_min: float | None = None  # the default bound for a type that `strict` is too fine for
    is_quantized: bool = False


DOUBLE = NumberFormat(1e-6, "double")
SINGLE = NumberFormat(1e-4, "float")
_HALF = NumberFormat(0.02, "float16", 0.9998)
_BRAIN = NumberFormat(0.045, "bfloat16", 0.999)
_BY_FLOAT = {dtypes.DOUBLE: DOUBLE, dtypes.FLOAT: SINGLE, dtypes.FLOAT16: _HALF, dtypes.BFLOAT16: _BRAIN}
_BY_BITS = {
    4: NumberFormat(0.32, "4 bits", 0.95, is_quantized=True),
    8: NumberFormat(0.14, "8 bits", 0.99, is_quantized=True),
    16: NumberFormat(0.02, "16 bits", 0.9998, is_quantized=True),
}


def precisions_of(model: Model) -> frozenset[NumberFormat]:
    types: set[int] = set()
    quantized: set[NumberFormat] = set()
    graphs = [placed.graph for placed in graphs_of(model)]
    stored = {name: tensor.dtype for graph in graphs for name, tensor in graph.initializers.items()}
    for graph in graphs:
        for value in (*graph.inputs, *graph.outputs, *graph.values):
            types |= {part.dtype for part in (value.type, value.tensor) if part}
        types |= {node.attributes.values.get("to", 0) for node in graph.nodes if entry_of(node).casts}
        quantized |= {_of_bits(_bits_of(node, stored)) for node in graph.nodes if quantizes(node)}
    return frozenset(quantized | of_types(types))


def has_float16(model: Model) -> bool:
    return _HALF in precisions_of(model)


def of_types(types: Iterable[int]) -> set[NumberFormat]:
    floats = dtypes.FLOATS.keys() & set(types)
    return {_BY_FLOAT.get(dtype) or _of_bits(dtypes.BITS[dtype]) for dtype in floats}


def narrowest(precisions: Iterable[NumberFormat]) -> NumberFormat:
    return max(precisions, default=SINGLE)


def quantizes(node: Node) -> bool:
    """Whether the node makes, or works on, integers that stand for floats."""
    entry = entry_of(node)
    return entry.quantization is not None or any(Role.QUANTIZED in role for role in entry.roles.values())


def is_converter(entry: Entry) -> bool:
    """Whether the op only turns floats into such integers, or back."""
    return entry.quantization is not None and entry.quantization.converts and not entry.quantization.joins


def _bits_of(node: Node, stored: dict[str, int]) -> int:
    integers = (stored[name] for name in node.inputs if stored.get(name) in dtypes.INTEGERS)
    widths = [dtypes.BITS[dtype] for dtype in integers]
    return int(resolve(node).get("bits") or min(widths, default=8))


def _of_bits(bits: int) -> NumberFormat:
    return _BY_BITS[4 if bits < 8 else 8 if bits == 8 else 16]
