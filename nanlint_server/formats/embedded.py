"""Weights that a text leaves inside the binary which it shows.

It names each by a digest of its bytes. That holds across saves, renames and undo, where an offset or a name
would not, and it can never fetch the weights of a later export.
"""

import hashlib

import numpy as np

from nanlint_server.formats.external import tensors_of
from nanlint_server.formats.mapping import Content
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.raw import to_raw
from nanlint_server.formats.weights import DIGEST
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import map_behind, pieces
from nanlint_server.ir.types import Tensor

# By digest: where a tensor's bytes lie in the file, or the bytes of one that cannot be read in place.
WeightIndex = dict[str, slice | Array]


def reference_to(tensor: Tensor, array: Array, location: str) -> Tensor:
    external = {"location": location, DIGEST: digest_of(array)}
    return Tensor(tensor.dtype, tensor.shape, external=external, name=tensor.name)


def index_of(content: Content) -> WeightIndex:
    """It holds no view of a map. Raises NanlintError with a message that is to follow the file's name."""
    index: WeightIndex = {}
    origin = np.frombuffer(content, np.uint8).ctypes.data
    for tensor, _ in tensors_of(ONNX_BINARY.read(content).models[0]):
        if tensor.dtype != dtypes.STRING and (array := tensor.array()) is not None:
            raw = to_raw(array)
            start = raw.ctypes.data - origin
            index[digest_of(array)] = slice(start, start + raw.size) if map_behind(raw) else raw
    return index


def digest_of(array: Array) -> str:
    found = hashlib.sha1(usedforsecurity=False)
    for _, piece in pieces(to_raw(array)):
        found.update(piece.data)
    return found.hexdigest()[:16]
