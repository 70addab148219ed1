"""A whole model as ONNX text that converts back with nothing lost."""

from collections.abc import Iterator

import numpy as np

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats.details import separated
from nanlint_server.formats.onnx_text.headings import headings_for
from nanlint_server.formats.onnx_text.printer import print_model
from nanlint_server.formats.onnx_text.short_names import short_names
from nanlint_server.formats.sparse import densified
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attribute, Model, graphs_of, nodes_of
from nanlint_server.ir.types import Tensor

_DECIMAL_FLOATS = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.COMPLEX64, dtypes.COMPLEX128)
_UNPRINTED_LISTS = ("sparse_tensors", "tensors", "graphs", "type_protos")


def model_text(model: Model, is_short: bool = False) -> str:
    """Raises NanlintError for a string that text cannot hold."""
    shown, block = separated(model, short_names(model) if is_short else None)
    pairs = zip(graphs_of(shown), graphs_of(model), strict=True)
    headings = {new.graph: headings_for(old.graph.nodes) for new, old in pairs} if is_short else None
    text = print_model(shown, headings)
    try:
        text.encode()
        at, cause = text.find("\0"), "a NUL character"
    except UnicodeEncodeError as error:
        at, cause = error.start, "bytes that are not UTF-8"
    if at >= 0:
        line = text[text.rfind("\n", 0, at) + 1 : at].strip()
        raise NanlintError(f"ONNX text cannot hold a string with {cause}, as in `{line[:80]}...`")
    return text + block


def left_out_of_text(tensor: Tensor) -> Array | None:
    """The elements, if text is to refer to them."""
    array = None if tensor.dtype == dtypes.STRING else tensor.array()
    return array if array is not None and stays_out_of_text(array) else None


def stays_out_of_text(array: Array) -> bool:
    """Whether it is large, or holds a NaN that the text `nan` would not give back."""
    if array.size > limits.SMALL_ELEMENTS:
        return True
    if dtypes.from_numpy(array.dtype) not in _DECIMAL_FLOATS:
        return False
    parts = np.ascontiguousarray(array).reshape(-1).view(array.real.dtype)
    nans = np.abs(parts[np.isnan(parts)])
    return bool(nans.tobytes() != np.full_like(nans, np.nan).tobytes())


def check_printable(model: Model) -> dict[str, list[str]]:
    """Notes what text changes without changing a result. Refuses what would."""
    notes: dict[str, list[str]] = {}
    for (name, kind, value, *_), owner, is_constant in _attributes(model):
        if kind == "sparse_tensor" and is_constant and densified(value).array() is not None:
            notes.setdefault("sparse constants are written out in full", []).append(owner)
        elif kind == "sparse_tensor" or (kind in _UNPRINTED_LISTS and value):
            raise NanlintError(f"ONNX text cannot hold the {kind} attribute `{name}` of `{owner}`")
        elif kind == "sparse_tensors":
            notes.setdefault("empty lists of sparse tensors are left out", []).append(owner)
    return notes


def _attributes(model: Model) -> Iterator[tuple[Attribute, str, bool]]:
    """Each attribute that has a value, its owner, and whether that is a Constant."""
    for function in model.functions:
        yield from ((item, function.graph.name, False) for item in function.defaults.items)
    for node in nodes_of(model):
        is_constant = (node.domain, node.op) == ("", "Constant")
        yield from ((item, node.value, is_constant) for item in node.attributes.items if not item.ref)
