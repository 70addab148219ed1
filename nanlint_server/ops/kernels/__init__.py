"""Computes one op on arrays. Folding and the NumPy engines share these kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nanlint_server.ir.graph import Node
from nanlint_server.ops.kernels import (  # noqa: F401 (importing a family registers its kernels)
    activations,
    arithmetic,
    creation,
    indexing,
    linear,
    movement,
    norms,
    recurrent,
    reductions,
    resizing,
    sequences,
    windows,
)
from nanlint_server.ops.kernels.call import (
    KERNELS,
    Call,
    KernelError,
    NotCovered,
    TooLarge,
    is_half,
    version_in,
    widen,
)

__all__ = ["STANDARD_DOMAINS", "KernelError", "TooLarge", "evaluate", "has_own_kernel"]

STANDARD_DOMAINS = ("", "ai.onnx")


def has_own_kernel(op: str) -> bool:
    """Whether a standard op runs without ONNX's reference implementations, which are slow to load."""
    return op in KERNELS


def evaluate(node: Node, opsets: Mapping[str, int], inputs: Sequence[Any]) -> list[Any]:
    """The results of an op without subgraphs, one for each output slot. A sequence is a list."""
    try:
        with np.errstate(all="ignore"):
            results = _dispatch(node, opsets, inputs)
    except MemoryError:
        raise TooLarge("there is not enough memory for its result") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise KernelError.of(error) from error
    if any(node.outputs[len(results) :]):
        raise KernelError(f"it gives {len(results)} results, not {len(node.outputs)}")
    results += [None] * (len(node.outputs) - len(results))
    return [_settled(result) for result in results[: len(node.outputs)]]


def _dispatch(node: Node, opsets: Mapping[str, int], inputs: Sequence[Any]) -> list[Any]:
    if node.domain in STANDARD_DOMAINS and node.op in KERNELS:
        function, wide = KERNELS[node.op]
        call = Call(node, version_in(opsets))
        try:
            results = function(call, *(map(widen, inputs) if wide else inputs))
        except NotCovered:
            pass
        else:
            first, *rest = results if isinstance(results, tuple) else (results,)
            if wide and (is_half(inputs[0]) or first.dtype != inputs[0].dtype):
                first = first.astype(inputs[0].dtype)
            return [first, *rest]
    from nanlint_server.ops.kernels.reference import by_reference

    return by_reference(node, opsets, inputs)


def _settled(result: Any) -> Any:
    # NumPy sums in memory order, so equal values in two layouts could reduce to different bits.
    if result is None or isinstance(result, list | dict):
        return result
    return np.asarray(result, order="C")
