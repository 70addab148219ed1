"""Hands one op to onnxruntime for the NumPy engines.

Nothing else implements its own ops. For `ai.onnx.ml`, ONNX's reference evaluator lacks many forms and is
wrong on others: a LinearRegressor without intercepts gives NaN there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from nanlint_server.engines import sessions
from nanlint_server.engines.base import converted, is_float
from nanlint_server.engines.worker_main import in_onnxruntime
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Block, Graph, Model, Node, Operation, Value
from nanlint_server.ir.types import Type
from nanlint_server.ops.kernels import KernelError, NoKernel
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.schemas import ML

_WIDTHS = (dtypes.DOUBLE, dtypes.FLOAT, *dtypes.PRECISIONS.values())


def by_runtime(node: Node, opsets: Mapping[str, int], operands: Sequence[Any]) -> list[Any]:
    """Most of these kernels exist for float32 alone, so the op runs in that and its results are rounded."""
    types = [dtypes.from_numpy(x.dtype) if is_float(x) else dtypes.UNDEFINED for x in operands]
    if node.domain == ML and dtypes.DOUBLE in types:
        # Rounding a feature could send it down a tree's other branch.
        with suppress(NoKernel):
            return _run(node, opsets, operands)
    singles = [
        converted(x, dtypes.FLOAT) if t in _WIDTHS else x for x, t in zip(operands, types, strict=True)
    ]
    results = _run(node, opsets, singles)
    if node.domain == ML and entry_of(node, opsets).fixed_types:
        return results
    width = next((dtype for dtype in types if dtype in _WIDTHS), dtypes.FLOAT)
    return [converted(x, width) if is_float(x) and x.itemsize == 4 else x for x in results]


def _run(node: Node, opsets: Mapping[str, int], operands: Sequence[Any]) -> list[Any]:
    fed = {f"in{slot}": operand for slot, operand in enumerate(operands) if operand is not None}
    if not all(isinstance(operand, np.ndarray) for operand in fed.values()):
        raise NoKernel("it can only be given tensors")
    if check_operands := entry_of(node, opsets).check_operands:
        check_operands(operands)
    types = tuple((name, dtypes.from_numpy(x.dtype), x.shape) for name, x in fed.items())
    try:
        with in_onnxruntime(f"in `{node.spelling}` (`{node.value}`), which the NumPy engines hand to it"):
            found = iter(sessions.run(_session(node.operation, tuple(opsets.items()), types), fed))
    except sessions.ERRORS as error:
        kind = NoKernel if sessions.lacks_op(error) else KernelError
        raise kind(f"onnxruntime says: {sessions.cause_of(error)}") from error
    return [next(found) if name else None for name in node.outputs]


@lru_cache(maxsize=1024)
def _session(
    operation: Operation,
    opsets: tuple[tuple[str, int], ...],
    types: tuple[tuple[str, int, tuple[int, ...]], ...],
) -> Any:
    """Inputs have their shapes, without which onnxruntime refuses the bias of MatMulNBits."""
    node = operation.node()
    graph = Graph("one_op", nodes=Block([node]))
    graph.inputs.extend(Value(name, Type(dtype, shape)) for name, dtype, shape in types)
    graph.outputs.extend(Value(name) for name in node.outputs if name)
    proto = to_proto(Model(graph, opsets=dict(opsets), ir_version=8))
    # A pool of threads for each node would be hundreds of threads.
    return sessions.start(proto.SerializeToString(), threads=1)
