"""Types and shapes for the long tail of ops, from ONNX's own inference."""

import re

import onnx

from nanlint_server.formats.onnx_binary.proto import node_to_proto, type_from_proto, type_to_proto
from nanlint_server.ir.dims import Dim, Source, Sym
from nanlint_server.ir.types import Type
from nanlint_server.ops.facts import ABSENT, Fact
from nanlint_server.ops.shapes.registry import Draft
from nanlint_server.ops.step import Refusal, Refused
from nanlint_server.ops.use import MOST_ITEMS, Use

_DATA_DEPENDENT = ("Compress", "Unique", "NonMaxSuppression")
_REASON = re.compile(r"\[(Shape|Type)InferenceError\] *(.*)")


def infer_with_onnx(use: Use, domain: str) -> list[tuple[Draft, tuple[str, ...]]]:
    """Each result's shape and container. Sets the result types."""
    unknown: list[tuple[Draft, tuple[str, ...]]] = [(None, ())] * len(use.dtypes)
    given = {f"in{i}": known for i, known in enumerate(use.operands) if known is not ABSENT}
    if not all(known.dtype and {"seq", "optional"}.issuperset(known.container) for known in given.values()):
        return unknown
    symbols: dict[str, Sym] = {}
    node = use.node.replace(
        inputs=tuple(name and f"in{i}" for i, name in enumerate(use.node.inputs)),
        outputs=tuple(name and f"out{i}" for i, name in enumerate(use.node.outputs)),
        domain=domain,
    )
    data = {
        name: onnx.numpy_helper.from_array(known.value)
        for name, known in given.items()
        if known.value is not None and known.value.size <= MOST_ITEMS and known.value.dtype.kind in "iuf"
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(use.op, use.setting.opsets[domain], domain),
            node_to_proto(node),
            {name: type_to_proto(_type(known, symbols)) for name, known in given.items()},
            data,
        )
    except onnx.shape_inference.InferenceError as error:
        reason = _REASON.search(str(error))
        # Some of ONNX's rules take an unknown rank for rank 0.
        if reason and all(known.shape is not None for known in given.values()):
            rule = "shape-mismatch" if reason[1] == "Shape" else "type-mismatch"
            raise Refused(Refusal(rule, f"ONNX refuses this `{use.op}`: {reason[2].strip()[:300]}")) from None
        return unknown
    except (onnx.checker.ValidationError, ValueError, IndexError, RuntimeError):
        return unknown
    for index, name in enumerate(node.outputs):
        if name in found and (declared := type_from_proto(found[name])):
            element, container = declared.unwrapped()
            use.dtypes[index] = element.dtype
            unknown[index] = _draft(use, index, element, symbols), container
    return unknown


def _type(known: Fact, symbols: dict[str, Sym]) -> Type:
    symbols.update((size.key, size) for size in known.shape or () if isinstance(size, Sym))
    sizes = tuple(size.key if isinstance(size, Sym) else size for size in known.shape or ())
    result = Type(known.dtype, None if known.shape is None else sizes)
    for kind in reversed(known.container):
        result = Type(kind="seq" if kind == "seq" else "optional", element=result)
    return result


def _draft(use: Use, index: int, element: Type, symbols: dict[str, Sym]) -> Draft:
    def size(axis: int, dim: int | str | None) -> Dim | None:
        known = symbols.get(dim) if isinstance(dim, str) else dim
        if known is None and use.op in _DATA_DEPENDENT:
            return use.fresh((index, axis), Source.DATA)
        return known

    return None if element.dims is None else tuple(size(axis, dim) for axis, dim in enumerate(element.dims))
