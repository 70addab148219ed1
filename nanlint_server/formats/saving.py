"""Writes a model as ONNX text or as a binary, and names whatever does not survive."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nanlint_server import limits
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.formats import detection
from nanlint_server.formats.atomic import replacing, settle
from nanlint_server.formats.details import restored
from nanlint_server.formats.encoding import decode
from nanlint_server.formats.external import WeightsFile
from nanlint_server.formats.files import SourceFile, read_source, syntax_for
from nanlint_server.formats.kept_comments import KeptComment, with_comments
from nanlint_server.formats.model_text import check_printable, model_text, stays_out_of_text
from nanlint_server.formats.onnx_binary.serialized import ONNX_JSON, serialized_for
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.raw import Piece, byte_count, joined, raw_size, write_parts
from nanlint_server.formats.syntax import Parsed
from nanlint_server.formats.weights import DIGEST
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model
from nanlint_server.ir.rebuilding import with_tensors
from nanlint_server.ir.types import Tensor
from nanlint_server.words import listed

# For each remark, the names that it is about.
Notes = dict[str, list[str]]

# Well under protobuf's limit, since most programs take several times a message's size to load it.
INLINE_BYTES = 2**30
# Protobuf text spells a byte of a weight with up to four characters, and is slow to read.
_SPELT_BYTES = 2**21


@dataclass
class Saved:
    weights: Path | None = None
    external: int = 0  # tensors in that file
    notes: Notes = field(default_factory=lambda: defaultdict(list))


def sentences(notes: Notes) -> list[str]:
    named = (
        (note, [f"`{name}`" for name in dict.fromkeys(owners) if name]) for note, owners in notes.items()
    )
    return [f"{note}: {listed(names)}" if names else note for note, names in named]


def as_onnx(model: Model, source: SourceFile, parsed: Parsed) -> tuple[Model, Notes]:
    """A model of this file as a binary can hold it, under its original names and with its details."""
    with source.naming_errors():
        return source.syntax.to_onnx(restored(model, parsed))


def check_target(source: SourceFile, target: Path) -> None:
    """Refuses a target that is not ONNX, or whose loss the user cannot have meant."""
    # Whoever names a `.json` for a model of another format most likely expects a report in it.
    is_report = target.suffix.lower() == ".json" and source.syntax is not ONNX_JSON
    if is_report or not (syntax_for(target) in (ONNX_TEXT, ONNX_BINARY) or serialized_for(target)):
        raise NanlintError(
            f"cannot write {target}: its extension must be .onnx, .onnxtxt, .textproto or .onnxjson"
        )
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
    if head and not syntax_for(target):  # a `.json` is more often a model's configuration than a model
        with prefixed("only a model is replaced, and"):
            read_source(target)


def save_model(
    model: Model,
    source: SourceFile,
    target: Path,
    comments: Sequence[KeptComment] = (),
    short_names: bool = False,
) -> Saved:
    """`model` came from `source`. Until all is written, no file that exists is touched.

    `comments` and `short_names` are for a text.
    """
    as_text, saved = syntax_for(target) is ONNX_TEXT, Saved()
    model, missing, total = _resolved(model, source, saved.notes)
    if source.weights and Path(os.path.realpath(target)) in source.weights.sought:
        raise NanlintError(f"{target} holds the weights of the input; give the output another name")
    store = WeightsFile()

    def stored(tensor: Tensor, *_: object) -> Tensor:
        array = tensor.array()
        if array is None or tensor.dtype == dtypes.STRING:
            return tensor
        goes_out = stays_out_of_text(array) if as_text else array.size > limits.SMALL_ELEMENTS
        return store.add(tensor, array) if goes_out else tensor

    if as_text:
        saved.notes |= check_printable(model)
    serialized = serialized_for(target)
    if as_text or total > (_SPELT_BYTES if serialized else INLINE_BYTES):
        model = with_tensors(model, stored)
    if store:
        saved.weights, saved.external = store.place(target, missing), len(store)
    parts = (
        [with_comments(model_text(model, short_names), comments).encode()] if as_text else binary_parts(model)
    )
    if serialized:
        parts = [serialized.to_text(joined(parts)).encode()]
    write_model(target, parts, store, saved.weights, source)
    return saved


def write_model(
    target: Path, parts: Sequence[Piece], store: WeightsFile, weights: Path | None, source: SourceFile
) -> None:
    with replacing(target) as file:
        write_parts(file, parts)
        settle(file)
        source.check_unchanged()
        # The weights are in place before the model that needs them.
        if weights and not weights.exists():
            with replacing(weights) as stored:
                store.write(stored)
                source.check_unchanged()


def loaded(tensor: Tensor, owner: str, source: SourceFile) -> Tensor:
    """The tensor with its elements, unless their file is absent."""
    with prefixed(f"{source.name}: `{owner}`:"):
        array = source.weights(tensor) if source.weights else tensor.array()
        if array is None and tensor.external and DIGEST in tensor.external:
            raise NanlintError(
                f"the model `{tensor.external.get('location')}` that holds this weight is absent"
            )
    if array is None and not tensor.external and tensor.size:
        raise NanlintError(f"{source.name}: `{owner}` has no data that can be written out")
    return tensor if array is None else Tensor(tensor.dtype, tensor.shape, array, name=tensor.name)


def _resolved(model: Model, source: SourceFile, notes: Notes) -> tuple[Model, set[str], int]:
    """The model with its external weights mapped, the locations that are absent, and its weights' size."""
    missing, total = set(), 0

    def resolved(tensor: Tensor, owner: str, _: object) -> Tensor:
        nonlocal total
        tensor = loaded(tensor, owner, source)
        if tensor.external:
            missing.add(os.path.normpath(tensor.external.get("location", "")))
            notes["weights whose file is absent stay references to it"].append(owner)
        elif tensor.dtype in dtypes.BITS:
            total += byte_count(tensor.dtype, tensor.shape)
        return tensor

    return with_tensors(model, resolved), missing, total


def binary_parts(model: Model) -> Sequence[Piece]:
    """The file's parts. Protobuf encodes all but the elements of large tensors, which it would copy twice."""
    from nanlint_server.formats.onnx_binary.splicing import LARGE_BYTES, Tickets
    from nanlint_server.formats.onnx_binary.writer import to_proto

    tickets = Tickets()

    def with_ticket(tensor: Tensor, *_: object) -> Tensor:
        array = tensor.array()
        is_small = array is None or tensor.dtype == dtypes.STRING or raw_size(array) < LARGE_BYTES
        return tensor if is_small else tickets.standing_in(tensor)

    return tickets.parts(to_proto(with_tensors(model, with_ticket)).SerializeToString())
