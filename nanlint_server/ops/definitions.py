"""The functions by which ONNX defines some of its ops."""

from collections.abc import Sequence
from typing import Any

import onnx

from nanlint_server.formats.onnx_binary.proto import from_proto, node_to_proto, type_to_proto
from nanlint_server.ir.graph import Function, Node
from nanlint_server.ir.types import Type
from nanlint_server.ops.installed_onnx import require_in_onnx
from nanlint_server.ops.resolved import resolve


def definition_of(node: Node, version: int, types: Sequence[Type | None]) -> Function | None:
    """The body depends on the node's attributes and on the `types` of its operands.

    Raises NoKernel if the installed `onnx` is too old to have it.
    """
    require_in_onnx(resolve(node, {"": version}))
    protos = (type_to_proto(each) if each else onnx.TypeProto() for each in types)
    schema: Any = onnx.defs.get_schema(node.op, version)
    body = schema.get_context_dependent_function(
        node_to_proto(node).SerializeToString(), [each.SerializeToString() for each in protos]
    )
    if not body:
        return None
    (function,) = from_proto(onnx.ModelProto(functions=[onnx.FunctionProto.FromString(body)])).functions
    return function
