"""A binary in an editor: the text that shows it, and how that text is saved over it."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats import detection, kept_comments
from nanlint_server.formats.atomic import cache_refusal, is_cached, is_read_only, replacing, settle
from nanlint_server.formats.details import separated
from nanlint_server.formats.embedded import digest_of, reference_to
from nanlint_server.formats.encoding import decode
from nanlint_server.formats.external import tensors_of
from nanlint_server.formats.files import SourceFile, names_binary, read_source, syntax_for
from nanlint_server.formats.left_behind import left_behind, unprintable
from nanlint_server.formats.model_text import check_printable, left_out_of_text, model_text
from nanlint_server.formats.onnx_text.short_names import short_names
from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.formats.raw import size_of, write_parts
from nanlint_server.formats.saving import (
    Notes,
    as_onnx,
    binary_parts,
    check_target,
    loaded,
    save_model,
    sentences,
)
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.formats.unfinished_text import save_unfinished
from nanlint_server.formats.weights import DIGEST
from nanlint_server.ir.graph import Model, top_level_graphs
from nanlint_server.ir.rebuilding import with_tensors
from nanlint_server.ir.types import Tensor
from nanlint_server.words import counted, plain

_HEAD = 4096


class ChangedOnDisk(NanlintError):
    pass


class OpenedBuffer(NamedTuple):
    text: str
    stamp: str
    writable: bool
    warnings: list[str]


def stamp_of(path: Path) -> str:
    """Changes when the file is written. Empty for one that is not there."""
    with suppress(OSError):
        status = path.stat()
        return f"{status.st_size}-{status.st_mtime_ns}"
    return ""


def open_buffer(path: Path) -> OpenedBuffer:
    """A file that cannot be shown opens with the reason."""
    if not (stamp := stamp_of(path)):
        raise NanlintError(f"cannot read {path}: there is no such file")
    try:
        source = _saved(path)
        if source is None or not source.binary:
            warnings = [f"{path.name} holds text, not a binary; saving it writes the binary"] * bool(source)
            return OpenedBuffer(source.text if source else "", stamp, True, warnings)
        text, losses = _text_of(source), _losses(source)
        source.check_unchanged()
        if "\r" in text and not losses:
            cause = "an editor would change the carriage returns in its strings"
            losses = f"{path.name} cannot be saved over: {cause}"
        if is_cached(path) and not losses:
            losses = f"{path.name} {cache_refusal()}"
        if is_read_only(path) and not losses:
            losses = f"{path.name} is read-only"
        return OpenedBuffer(text, stamp, not losses, [losses] if losses else [])
    except NanlintError as error:
        message = " ".join(plain(str(error)).replace("#", "").split())
        return OpenedBuffer(
            f"# {message}\n# It is left as it is, and cannot be saved over.\n", stamp, False, [message]
        )


def _saved(path: Path) -> SourceFile | None:
    """None for a file that is absent or empty. An editor's Save As may have put text under `.onnx`."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    with suppress(OSError, NanlintError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(_HEAD)
            if not detection.is_onnx_binary(head) and detection.is_onnx_text(decode(head)[0]):
                return read_source(path, name=f"{path.name}txt")
    source = read_source(path, name=path.name)
    source.parse_whole()
    return source


def _text_of(source: SourceFile) -> str:
    def referred(tensor: Tensor, *_: object) -> Tensor:
        array = left_out_of_text(tensor)
        return tensor if array is None else reference_to(tensor, array, source.name)

    with source.naming_errors():
        model, comments = kept_comments.taken(source.parse().models[0])
        check_printable(model)
        return kept_comments.with_comments(model_text(with_tensors(model, referred), is_short=True), comments)


def _losses(source: SourceFile) -> str:
    """Why the text may not replace the binary, if it may not."""
    with source.naming_errors():
        losses = unprintable(source)
    refusal = f"{source.name} cannot be saved over, since text does not hold all of it"
    return f"{refusal} ({losses}); save it under another name" if losses else ""


def save_buffer(text: str, target: Path, origin: Path, stamp: str | None) -> list[str]:
    """`origin` is the file that the text came from. Gives warnings."""

    def check_stamp() -> None:
        if stamp is not None and stamp_of(target) != stamp:
            raise ChangedOnDisk(
                f"{target.name} has changed on disk since it was opened, so nothing was written"
            )

    check_stamp()
    syntax = syntax_for(origin)
    source = SourceFile(origin.name, origin, syntax if syntax and not syntax.is_binary else ONNX_TEXT, text)
    if not names_binary(target) or os.path.realpath(target) != os.path.realpath(origin):
        return _save_as(source, target)
    with replacing(target) as file:
        warnings = _write_over(file, source, target)
        # Windows does not replace a file that is mapped.
        del source
        gc.collect()
        check_stamp()
    return warnings


def _save_as(source: SourceFile, target: Path) -> list[str]:
    check_target(source, target)
    as_text, replaces = syntax_for(target) is ONNX_TEXT, target.exists()
    try:
        parsed = source.parse_whole()
        model, notes = _model_of(source, parsed)
    except NanlintError as error:
        if not as_text or source.syntax is not ONNX_TEXT:
            raise
        left = save_unfinished(source, target)
        lack = f", without {counted(left, 'weight')} that could not be copied" if left else ""
        return [f"{target.name} holds the text as it is{lack}: {error}"]
    comments = kept_comments.comments_in(parsed) if source.shows_binary else []
    # Two exports can have the very same text, and differ only in the weights files beside them.
    if replaces and source.weights and source.weights.folder != target.resolve().parent:
        notes |= {f"{target.name} now has the weights from {source.weights.folder}": []}
    if as_text:
        saved = save_model(model, source, target, comments, short_names=parsed.details is not None)
    else:
        saved = save_model(kept_comments.stored(model, comments), source, target)
    return sentences(({} if source.shows_binary else left_behind(source, parsed, ())) | notes | saved.notes)


def _model_of(source: SourceFile, parsed: Parsed) -> tuple[Model, Notes]:
    """With the weights that the text left inside a binary."""
    model, notes = as_onnx(parsed.models[0], source, parsed)
    if not model.opsets or not model.ir_version:
        raise NanlintError(
            f'{source.name}: the text needs a header, such as `<ir_version: 10, opset_import: ["": 21]>`'
        )

    def embedded(tensor: Tensor, owner: str, _: object) -> Tensor:
        if not tensor.external or DIGEST not in tensor.external:
            return tensor
        # The file may have been renamed since it was opened.
        with suppress(NanlintError):
            moved = tensor.external | {"location": source.name}
            return loaded(Tensor(tensor.dtype, tensor.shape, external=moved, name=tensor.name), owner, source)
        return loaded(tensor, owner, source)

    return with_tensors(model, embedded), notes


def _write_over(file: BinaryIO, source: SourceFile, target: Path) -> list[str]:
    """Each weight stays where it was: in the binary, or in a file beside it."""
    old = _saved(target)
    if old and old.binary and (losses := _losses(old)):
        raise NanlintError(losses)
    parsed = source.parse_whole()
    model, _ = _model_of(source, parsed)
    comments = kept_comments.comments_in(parsed)
    warnings = []
    if old and old.binary:
        with old.naming_errors():
            before, earlier = kept_comments.taken(old.binary.models[0])
        _check_references(model, before, source)
        warnings = [
            *_lost_weights(parsed.models[0], before, source.name),
            *_lost_details(parsed, before, source.name),
            *_new_settings(comments, earlier),
        ]
    parts = binary_parts(kept_comments.stored(model, comments))
    if size_of(parts) > limits.BINARY_BYTES:
        raise NanlintError(f"{source.name} would be larger than a binary can be; save it under another name")
    write_parts(file, parts)
    settle(file)
    return warnings


def _check_references(model: Model, before: Model, source: SourceFile) -> None:
    """A weights file may be absent only if it already was."""
    known = {tensor.external.get("location") for tensor, _ in tensors_of(before) if tensor.external}
    for tensor, owner in tensors_of(model):
        location = tensor.external.get("location") if tensor.external else None
        if (not tensor.external or location not in known) and loaded(tensor, owner, source).external:
            raise NanlintError(f"{source.name}: `{owner}`: the weights file `{location}` is absent")
        if location == source.name:
            raise NanlintError(f"{source.name}: `{owner}`: a weight in the model itself needs its `{DIGEST}`")


def _lost_weights(typed: Model, before: Model, name: str) -> list[str]:
    """An undo cannot bring back a weight once it is saved away, and its line may only have been cut."""
    staying = {digest for digest, _ in _digests(typed)}
    lost = [owner for digest, owner in _digests(before) if digest not in staying]
    if not lost:
        return []
    if undefined := [each for top in top_level_graphs(typed) for each in top.graph.free_names]:
        harm = f"saving would delete the weight `{lost[0]}` for good"
        raise NanlintError(f"{name}: `{undefined[0]}` is not defined, and {harm}")
    return [f"{counted(len(lost), 'weight was', 'weights were')} deleted from {name}, such as `{lost[0]}`"]


def _digests(model: Model) -> Iterator[tuple[str, str]]:
    """Of each weight that a text would leave inside the binary, with its owner."""
    for tensor, owner in tensors_of(model):
        if tensor.external and DIGEST in tensor.external:
            yield tensor.external[DIGEST], owner
        elif (array := left_out_of_text(tensor)) is not None:
            yield digest_of(array), owner


def _lost_details(parsed: Parsed, before: Model, name: str) -> list[str]:
    if parsed.details:
        return []
    names = Names(parsed.models).taken
    is_renamed = any(short in names and name not in names for name, short in short_names(before).items())
    if not (is_renamed or separated(before)[1]):
        return []
    return [
        f"the text has no `nanlint-details` block, so {name} has lost any original names, doc strings and "
        "metadata that were in it; to get them back, undo and save again"
    ]


def _new_settings(
    comments: Sequence[kept_comments.KeptComment], earlier: Sequence[kept_comments.KeptComment]
) -> list[str]:
    now, before = (any("nanlint:" in each.text for each in listed) for listed in (comments, earlier))
    remark = (
        "`nanlint:` comments in a binary hold only in the editor; the command line needs them in nanlint.toml"
    )
    return [remark] * (now and not before)
