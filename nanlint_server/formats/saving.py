"""Writes a model as ONNX text or as a binary, and names whatever does not survive."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats import detection
from nanlint_server.formats.atomic import replacing, settle
from nanlint_server.formats.encoding import decode
from nanlint_server.formats.external import WeightsFile, with_tensors
from nanlint_server.formats.files import SourceFile, syntax_for
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.onnx_text.printer import is_word, print_model, subgraph_name
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.raw import byte_count, raw_size, write_raw
from nanlint_server.formats.sparse import densified
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attribute, Model, graphs_of
from nanlint_server.ir.types import Tensor

# For each remark, the names that it is about.
Notes = dict[str, list[str]]

# Well under protobuf's limit, since most programs take several times a message's size to load it.
INLINE_BYTES = 2**30
_DECIMAL_FLOATS = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.COMPLEX64, dtypes.COMPLEX128)


@dataclass
class Saved:
    weights: Path | None = None
    external: int = 0  # tensors in that file
    notes: Notes = field(default_factory=lambda: defaultdict(list))


def check_target(source: SourceFile, target: Path) -> None:
    """Refuses a target that is not ONNX, or whose loss the user cannot have meant."""
    if syntax_for(target) not in (ONNX_TEXT, ONNX_BINARY):
        raise NanlintError(f"cannot write {target}: its extension must be .onnx, .onnxtxt or .onnxtext")
    if not os.path.isfile(target):
        return
    if source.path and source.path.exists() and target.samefile(source.path):
        raise NanlintError(f"{target} is the input; give the output another name")
    with target.open("rb") as file:
        head = file.read(4096)
    if not detection.is_onnx_binary(head) and detection.is_binary_data(decode(head)[0]):
        raise NanlintError(
            f"{target} holds data that is not a model, and may be weights; it is left as it is"
        )


def save_model(model: Model, source: SourceFile, target: Path, comments: Sequence[str] = ()) -> Saved:
    """`model` came from `source`. Until all is written, no file that exists is touched.

    `comments` head a text.
    """
    as_text, saved = syntax_for(target) is ONNX_TEXT, Saved()
    model, missing, total = _resolved(model, source, saved.notes)
    if source.weights and Path(os.path.realpath(target)) in source.weights.sought:
        raise NanlintError(f"{target} holds the weights of the input; give the output another name")
    store = WeightsFile()

    def stored(tensor: Tensor, owner: str) -> Tensor:
        array = tensor.array()
        if array is None or tensor.dtype == dtypes.STRING:
            return tensor
        is_large = array.size > limits.SMALL_ELEMENTS
        return store.add(tensor, array) if is_large or (as_text and _has_nan_payload(array)) else tensor

    if as_text:
        _check_printable(model, saved.notes)
    if as_text or total > INLINE_BYTES:
        model = with_tensors(model, stored)
    if store:
        saved.weights, saved.external = store.place(target, missing), len(store)
    parts = [_text(model, comments)] if as_text else _binary(model)
    with replacing(target) as file:
        for part in parts:
            if isinstance(part, bytes):
                file.write(part)
            else:
                write_raw(file, part)
        settle(file)
        source.check_unchanged()
        # The weights are in place before the model that needs them.
        if saved.weights and not saved.weights.exists():
            with replacing(saved.weights) as weights:
                store.write(weights)
                source.check_unchanged()
    return saved


def _resolved(model: Model, source: SourceFile, notes: Notes) -> tuple[Model, set[str], int]:
    """The model with its external weights mapped, the locations that are absent, and its weights' size."""
    missing, total = set(), 0

    def resolved(tensor: Tensor, owner: str) -> Tensor:
        nonlocal total
        try:
            array = source.weights(tensor) if source.weights else tensor.array()
        except NanlintError as error:
            raise NanlintError(f"{source.name}: `{owner}`: {error}") from None
        if array is not None:
            total += byte_count(tensor.dtype, tensor.shape) if tensor.dtype in dtypes.BITS else 0
            return Tensor(tensor.dtype, tensor.shape, array, name=tensor.name)
        if tensor.external:
            location = tensor.external.get("location", "")
            missing.add(os.path.normpath(location))
            notes["weights whose file is absent stay references to it"].append(owner)
        elif tensor.size:
            raise NanlintError(f"{source.name}: `{owner}` has no data that can be written out")
        return tensor

    return with_tensors(model, resolved), missing, total


def _has_nan_payload(array: Array) -> bool:
    """Whether it holds a NaN that the text `nan` would not give back."""
    if dtypes.from_numpy(array.dtype) not in _DECIMAL_FLOATS:
        return False
    parts = np.ascontiguousarray(array).reshape(-1).view(array.real.dtype)
    nans = np.abs(parts[np.isnan(parts)])
    return bool(nans.tobytes() != np.full_like(nans, np.nan).tobytes())


def _attributes(model: Model) -> Iterator[tuple[Attribute, str, bool]]:
    """Each attribute that has a value, its owner, and whether that is a Constant."""
    for function in model.functions:
        yield from ((item, function.graph.name, False) for item in function.defaults.items)
    for node in (node for placed in graphs_of(model) for node in placed.graph.nodes):
        is_constant = (node.domain, node.op) == ("", "Constant")
        yield from ((item, node.value, is_constant) for item in node.attributes.items if not item.ref)


def _check_printable(model: Model, notes: Notes) -> None:
    """Notes what text changes without changing a result. Refuses what would."""
    for (name, kind, value, _), owner, is_constant in _attributes(model):
        if kind == "sparse_tensor" and is_constant and densified(value).array() is not None:
            notes["sparse constants are written out in full"].append(owner)
        elif kind == "sparse_tensor" or (
            kind in ("sparse_tensors", "tensors", "graphs", "type_protos") and value
        ):
            raise NanlintError(f"ONNX text cannot hold the {kind} attribute `{name}` of `{owner}`")
        elif kind == "graph" and subgraph_name(value.name) != value.name:
            notes["subgraphs whose names would need quotes are renamed"].append(value.name)
        elif kind == "tensor" and value.name and not is_word(value.name):
            notes["tensors in attributes lose names that would need quotes"].append(value.name)


def _text(model: Model, comments: Sequence[str]) -> bytes:
    text = "".join(f"# {comment}\n" for comment in comments) + print_model(model)
    try:
        content, at, cause = text.encode(), text.find("\0"), "a NUL character"
    except UnicodeEncodeError as error:
        content, at, cause = b"", error.start, "bytes that are not UTF-8"
    if at >= 0:
        line = text[text.rfind("\n", 0, at) + 1 : at].strip()
        raise NanlintError(f"ONNX text cannot hold a string with {cause}, as in `{line[:80]}...`")
    return content


def _binary(model: Model) -> Sequence[bytes | Array]:
    """The file's parts. Protobuf encodes all but the elements of large tensors, which it would copy twice."""
    from nanlint_server.formats.onnx_binary.splicing import LARGE_BYTES, new_prefix, with_weights
    from nanlint_server.formats.onnx_binary.writer import to_proto

    prefix = new_prefix()
    arrays: dict[bytes, Array] = {}

    def with_ticket(tensor: Tensor, owner: str) -> Tensor:
        array = tensor.array()
        if array is None or tensor.dtype == dtypes.STRING or raw_size(array) < LARGE_BYTES:
            return tensor
        ticket = b"%b%d" % (prefix, len(arrays))
        arrays[ticket] = array
        return Tensor(tensor.dtype, tensor.shape, np.frombuffer(ticket, np.uint8), name=tensor.name)

    return with_weights(to_proto(with_tensors(model, with_ticket)).SerializeToString(), prefix, arrays)
