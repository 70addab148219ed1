"""Runs the long tail of ops through ONNX's reference implementations."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from nanlint_server.formats.onnx_binary.proto import node_to_proto
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Operation
from nanlint_server.ops.installed_onnx import require_in_onnx, upgrade_hint
from nanlint_server.ops.kernels import KernelCall, KernelError, NoKernel, widen
from nanlint_server.ops.schemas import opset_of

_OperandTypes = tuple[tuple[int, int] | None, ...]  # each tensor operand's dtype and rank


@contextmanager
def _in_the_reference() -> Iterator[None]:
    """The reference raises every kind of error for a bad graph, so no code of nanlint's belongs in here."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except MemoryError:
        raise
    except NotImplementedError as error:
        raise NoKernel(f"there is no implementation of this op{upgrade_hint()}") from error
    except Exception as error:
        raise KernelError(f"{KernelError.of(error.__cause__ or error)}{upgrade_hint()}") from error


@lru_cache(maxsize=256)
def _evaluator(
    operation: Operation, opsets: tuple[tuple[str, int], ...], types: _OperandTypes
) -> ReferenceEvaluator:
    node = operation.node()
    graph = helper.make_graph(
        [node_to_proto(node)],
        "one_op",
        [
            helper.make_tensor_value_info(name, typed[0], [None] * typed[1])
            if typed
            else helper.make_empty_tensor_value_info(name)
            for name, typed in zip(node.inputs, types, strict=True)
            if name
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.outputs if name],
    )
    with _in_the_reference():
        return ReferenceEvaluator(graph, opsets=dict(opsets))


def by_reference(call: KernelCall, inputs: Sequence[Any]) -> list[Any]:
    require_in_onnx(call)
    half = inputs[0].dtype if inputs and dtypes.is_half(inputs[0]) and not call.entry.keeps_width else None
    if half is not None and any(isinstance(x, np.ndarray) and x.dtype == np.float32 for x in inputs[1:]):
        half = None  # a float32 result could then be meant as one
    operands = inputs if half is None else [widen(x) for x in inputs]
    types = tuple(
        (dtypes.from_numpy(x.dtype), x.ndim) if isinstance(x, np.ndarray) else None for x in operands
    )
    opsets = {**call.opsets, "": max(opset_of(call.opsets), call.entry.reference_since)}
    evaluator = _evaluator(call.operation, tuple(opsets.items()), types)
    feeds = {f"in{i}": x for i, x in enumerate(operands) if call.has_operand(i)}
    with _in_the_reference():
        found = iter(evaluator.run(None, feeds))
    return [_narrowed(next(found), half) if named else None for named in call.results]


def _narrowed(result: Any, half: np.dtype[Any] | None) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        return result
    if result.dtype.kind in "UT":
        return result.astype(object)
    return result.astype(half) if half is not None and result.dtype == np.float32 else result
