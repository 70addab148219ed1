"""Sparse tensors written out in full, for the places that hold only dense ones."""

import math

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dtypes
from nanlint_server.ir.types import SparseTensor, Tensor


def densified(sparse: SparseTensor) -> Tensor:
    """The same elements. They are unknown if the parts are absent, do not fit together or are too many."""
    dtype, shape, name = sparse.values.dtype, sparse.shape, sparse.values.name
    values, indices = sparse.values.array(), sparse.indices.array()
    if values is None or indices is None or math.prod(shape) > limits.DENSIFIED_ELEMENTS:
        return Tensor(dtype, shape, name=name)
    try:
        dense = np.full(shape, "" if dtype == dtypes.STRING else 0, values.dtype)
        dense.reshape(-1)[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = (
            values
        )
    except (IndexError, TypeError, ValueError):
        return Tensor(dtype, shape, name=name)
    return Tensor(dtype, shape, dense, name=name)
