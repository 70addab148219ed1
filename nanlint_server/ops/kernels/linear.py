"""Matrix products."""

from typing import Any

import numpy as np

from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels.call import Call, KernelError, joint_shape, kernel, reserve


@kernel("MatMul", wide=True)
def matmul(call: Call, a: Array, b: Array) -> Any:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise KernelError(f"the shapes {shape_text(a.shape)} and {shape_text(b.shape)} do not multiply")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    shape = reserve(joint_shape(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns, a.itemsize)
    if np.may_share_memory(a, b):
        # NumPy has another routine for a matrix times itself, which may round differently.
        b = b.copy()
    if a.ndim > 2 and b.ndim == 2 and a.size:
        # One large product reads the weight once, not once for each batch entry.
        a = a.reshape(-1, a.shape[-1])
    return np.matmul(a, b).reshape(shape)


@kernel("Gemm", wide=True)
def gemm(call: Call, a: Array, b: Array, c: Array | None = None) -> Any:
    if (a.ndim != 2 and call.version < 29) or b.ndim != 2:
        raise KernelError(f"it needs two matrices, not {shape_text(a.shape)} and {shape_text(b.shape)}")
    result = matmul(call, a.mT if call.get("transA") and a.ndim > 1 else a, b.T if call.get("transB") else b)
    alpha, beta = call.get("alpha", 1.0), call.get("beta", 1.0)
    if alpha != 1:
        result = result * alpha
    if c is None or beta == 0:
        return result
    return result + np.broadcast_to(c if beta == 1 else c * beta, result.shape)


@kernel("Einsum", wide=True)
def einsum(call: Call, *operands: Array) -> Any:
    equation = call.need("equation").replace(" ", "")
    terms, arrow, output = equation.partition("->")
    sizes: dict[str, int] = {}
    rest: list[tuple[int, ...]] = [()]
    for term, x in zip(terms.split(","), operands, strict=True):
        head, _, tail = term.partition("...")
        rest.append(x.shape[len(head) : x.ndim - len(tail)])
        named = x.shape[: len(head)] + x.shape[x.ndim - len(tail) :]
        sizes |= {
            letter: max(size, sizes.get(letter, 0)) for letter, size in zip(head + tail, named, strict=True)
        }
    kept = [
        size for letter, size in sizes.items() if (letter in output if arrow else terms.count(letter) == 1)
    ]
    reserve([*joint_shape(*rest), *kept], operands[0].itemsize)
    return np.einsum(equation, *operands, optimize=len(operands) > 1)
