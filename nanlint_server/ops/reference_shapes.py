"""Types and shapes for the long tail of ops, from ONNX's own inference."""

import re

import onnx

from nanlint_server.facts.constants import MOST_ITEMS
from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.formats.onnx_binary.proto import node_to_proto, type_from_proto, type_to_proto
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim, Source, Sym
from nanlint_server.ir.types import Type
from nanlint_server.ops.events import Refusal, Refused
from nanlint_server.ops.op_context import OpContext

_REASON = re.compile(r"\[(Shape|Type)InferenceError\] *(.*)")
_CONTAINERS = frozenset({"seq", "optional", "map"})


def infer_with_onnx(op: OpContext) -> list[PartialShape]:
    """Each result's shape. Sets the results' types and containers."""
    shapes: list[PartialShape] = [None] * len(op.dtypes)
    given = {f"in{i}": known for i, known in enumerate(op.operands) if known is not ABSENT}
    if any(known.container for known in given.values()):
        op.dtypes = [dtypes.UNDEFINED] * len(shapes)  # or a sequence would pass for a tensor
    if not all(known.dtype and _CONTAINERS.issuperset(known.container) for known in given.values()):
        return shapes
    symbols: dict[str, Sym] = {}
    node = op.operation.node()
    data = {
        name: onnx.numpy_helper.from_array(known.value)
        for name, known in given.items()
        if known.value is not None and known.value.size <= MOST_ITEMS and known.value.dtype.kind in "iuf"
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op.name, op.version, node.domain),
            node_to_proto(node),
            {name: type_to_proto(_type(known, symbols)) for name, known in given.items()},
            data,
        )
    except onnx.shape_inference.InferenceError as error:
        reason = _REASON.search(str(error))
        # Some of ONNX's rules take an unknown rank for rank 0.
        if reason and all(k.shape is not None and "map" not in k.container for k in given.values()):
            rule = "shape-mismatch" if reason[1] == "Shape" else "type-mismatch"
            raise Refused(
                Refusal(rule, f"ONNX refuses this `{op.name}`: {reason[2].strip()[:300]}")
            ) from None
        return shapes
    except (onnx.checker.ValidationError, ValueError, IndexError, RuntimeError):
        return shapes
    for index, name in enumerate(node.outputs):
        if name in found and (declared := type_from_proto(found[name])):
            element, op.containers[index] = declared.unwrapped()
            op.dtypes[index] = element.dtype
            shapes[index] = _shape_of(op, index, element, symbols)
    return shapes


def _type(known: Fact, symbols: dict[str, Sym]) -> Type:
    symbols.update((size.key, size) for size in known.shape or () if isinstance(size, Sym))
    sizes = tuple(size.key if isinstance(size, Sym) else size for size in known.shape or ())
    result = Type(known.dtype, None if known.shape is None else sizes)
    for kind in reversed(known.container):
        if kind == "map":
            # Facts do not keep the type of the keys, and no result's type depends on it.
            result = Type(dtypes.STRING if known.dtype == dtypes.INT64 else dtypes.INT64, None, "map", result)
        else:
            result = Type(kind="seq" if kind == "seq" else "optional", element=result)
    return result


def _shape_of(op: OpContext, index: int, element: Type, symbols: dict[str, Sym]) -> PartialShape:
    def size(axis: int, dim: int | str | None) -> Dim | None:
        known = symbols.get(dim) if isinstance(dim, str) else dim
        if known is None and op.entry.sized_by_data:
            return op.fresh((index, axis), Source.DATA)
        return known

    return None if element.dims is None else tuple(size(axis, dim) for axis, dim in enumerate(element.dims))
