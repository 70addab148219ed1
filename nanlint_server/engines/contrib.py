"""Runs one of onnxruntime's own ops for the NumPy engines. Nothing else implements them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from nanlint_server.engines import sessions
from nanlint_server.engines.base import converted, is_float
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Block, Graph, Model, Node, Operation, Value
from nanlint_server.ir.types import Type
from nanlint_server.ops.kernels import KernelError, NoKernel

_WIDTHS = (dtypes.DOUBLE, dtypes.FLOAT, *dtypes.PRECISIONS.values())


def by_runtime(node: Node, opsets: Mapping[str, int], operands: Sequence[Any]) -> list[Any]:
    """Most of these kernels exist for float32 alone, so the op runs in that and its results are rounded."""
    fed = {f"in{slot}": operand for slot, operand in enumerate(operands) if operand is not None}
    widths = {name: dtypes.from_numpy(x.dtype) for name, x in fed.items() if is_float(x)}
    widths = {name: dtype for name, dtype in widths.items() if dtype in _WIDTHS}
    fed |= {name: converted(fed[name], dtypes.FLOAT) for name in widths}
    types = tuple((name, dtypes.from_numpy(x.dtype)) for name, x in fed.items())
    try:
        found = iter(sessions.run(_session(node.operation, tuple(opsets.items()), types), fed))
    except sessions.ERRORS as error:
        kind = NoKernel if sessions.lacks_op(error) else KernelError
        raise kind(f"onnxruntime says: {sessions.cause_of(error)}") from error
    width = next(iter(widths.values()), dtypes.FLOAT)
    results: list[Any] = [next(found) if name else None for name in node.outputs]
    return [converted(x, width) if is_float(x) and x.itemsize == 4 else x for x in results]


@lru_cache(maxsize=1024)
def _session(
    operation: Operation, opsets: tuple[tuple[str, int], ...], types: tuple[tuple[str, int], ...]
) -> Any:
    node = operation.node()
    graph = Graph("one_op", nodes=Block([node]))
    graph.inputs.extend(Value(name, Type(dtype)) for name, dtype in types)
    graph.outputs.extend(Value(name) for name in node.outputs if name)
    proto = to_proto(Model(graph, opsets=dict(opsets), ir_version=8))
    # A pool of threads for each node would be hundreds of threads.
    return sessions.start(proto.SerializeToString(), threads=1)
