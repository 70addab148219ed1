"""Runs the long tail of ops through ONNX's reference implementations."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.kernels.call import KernelError, NoKernel, is_half, widen

# These read or set the width of a type, so their operands stay as they are.
_KEEP_WIDTH = ("Cast", "BitCast", "Quantize", "Dequantize", "QLinear", "Pack", "Unpack", "Dropout")

Signature = tuple[tuple[int, int] | None, ...]  # each tensor operand's dtype and rank


@lru_cache(maxsize=256)
def _evaluator(node: Node, opsets: tuple[tuple[str, int], ...], signature: Signature) -> ReferenceEvaluator:
    from nanlint_server.formats.onnx_binary.proto import node_to_proto

    inputs = tuple(name and f"in{i}" for i, name in enumerate(node.inputs))
    outputs = tuple(name and f"out{i}" for i, name in enumerate(node.outputs))
    domain = "" if node.domain == "ai.onnx" else node.domain
    graph = helper.make_graph(
        [node_to_proto(node.replace(inputs=inputs, outputs=outputs, domain=domain))],
        "one_op",
        [
            helper.make_tensor_value_info(name, typed[0], [None] * typed[1])
            if typed
            else helper.make_empty_tensor_value_info(name)
            for name, typed in zip(inputs, signature, strict=True)
            if name
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    versions = {"" if name == "ai.onnx" else name: version for name, version in opsets}
    if node.op == "DequantizeLinear":
        # The reference starts at this version, which only adds types to the earlier ones.
        versions[""] = max(versions.get("", 0), 19)
    return ReferenceEvaluator(graph, opsets=versions)


def by_reference(node: Node, opsets: Mapping[str, int], inputs: Sequence[Any]) -> list[Any]:
    half = inputs[0].dtype if inputs and is_half(inputs[0]) and not node.op.startswith(_KEEP_WIDTH) else None
    if half is not None and any(isinstance(x, np.ndarray) and x.dtype == np.float32 for x in inputs[1:]):
        half = None  # a float32 result could then be meant as one
    operands = inputs if half is None else [widen(x) for x in inputs]
    signature = tuple(
        (dtypes.from_numpy(x.dtype), x.ndim) if isinstance(x, np.ndarray) else None for x in operands
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            evaluator = _evaluator(node, tuple(opsets.items()), signature)
            found = iter(evaluator.run(None, {f"in{i}": x for i, x in enumerate(operands) if node.inputs[i]}))
    except MemoryError:
        raise
    except NotImplementedError as error:
        raise NoKernel("there is no implementation of this op") from error
    except Exception as error:  # the reference implementations raise every kind
        raise KernelError.of(error.__cause__ or error) from error
    return [_narrowed(next(found), half) if name else None for name in node.outputs]


def _narrowed(result: Any, half: np.dtype[Any] | None) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        return result
    if result.dtype.kind in "UT":
        return result.astype(object)
    return result.astype(half) if half is not None and result.dtype == np.float32 else result
