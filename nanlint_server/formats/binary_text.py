"""A binary as the text that fixes are applied to, and the binary that such a text gives.

Unlike an editor's buffer this text never leaves the process. So it can point at the weights where they lie,
and only what differs in it goes back into the binary.
"""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from nanlint_server import limits
from nanlint_server.advice import advice
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.formats.embedded import digest_of
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.left_behind import unprintable
from nanlint_server.formats.model_text import check_printable, left_out_of_text
from nanlint_server.formats.onnx_binary.merging import merge
from nanlint_server.formats.onnx_binary.messages import ModelProto
from nanlint_server.formats.onnx_binary.serialized import SerializedOnnx
from nanlint_server.formats.onnx_binary.splicing import Tickets
from nanlint_server.formats.onnx_binary.syntax import ONNX_BINARY
from nanlint_server.formats.onnx_binary.wire import decode_model
from nanlint_server.formats.onnx_binary.writer import to_proto
from nanlint_server.formats.onnx_text.literals import HELD
from nanlint_server.formats.onnx_text.printer import print_data, print_elements, print_model
from nanlint_server.formats.onnx_text.syntax import OnnxText
from nanlint_server.formats.raw import joined
from nanlint_server.formats.saving import loaded
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir import dtypes
from nanlint_server.ir.details import Details
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Model, nodes_of
from nanlint_server.ir.rebuilding import renamed_model, with_tensors
from nanlint_server.ir.source import line_end_of
from nanlint_server.ir.types import Tensor


class BinaryText(OnnxText):
    """The syntax of one binary's text. A tensor that is `held` is written as its key."""

    keeps_comments = False

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.held: dict[str, Tensor] = {}
        self._details: dict[str, Details] = {}  # by the node's name, since a fix may rename its result
        model = source.parse().models[0]
        check_printable(model)
        self._names_nodes = all(node.name for node in nodes_of(model))
        shown = renamed_model(with_tensors(model, self._referred), {})  # a copy, whose nodes may be changed
        names, seen = Names((), (node.name for node in nodes_of(model))), set()
        for node in nodes_of(shown):
            if node.name in seen if node.name else node.details:
                node.name = names.fresh(node.name or "node")
            seen.add(node.name)
            if node.details:
                self._details[node.name] = node.details
        self.text = print_model(replace(shown, header={}))

    def _referred(self, tensor: Tensor, owner: str, _: object) -> Tensor:
        # A mask may have gone into the weights file, and rules rewrite only elements that they can read.
        if tensor.external and tensor.dtype in dtypes.FLOATS and tensor.size <= limits.FOLD_ELEMENTS:
            with suppress(NanlintError):  # a finding says why
                tensor = loaded(tensor, owner, self.source)
        if left_out_of_text(tensor) is None:
            return tensor
        key = str(len(self.held) + 1)
        self.held[key] = tensor
        return Tensor(tensor.dtype, tensor.shape, external={HELD: key}, name=tensor.name)

    def spell_elements(self, array: Array) -> str:
        if array.size <= limits.SMALL_ELEMENTS:
            return print_elements(array)
        # Two masks may have the same bytes and differ in shape.
        key = "-".join([digest_of(array), array.dtype.name, *map(str, array.shape)])
        tensor = self.held.setdefault(key, Tensor.of(array))
        shown = {HELD: key, "from": f"{float(array.min()):g}", "to": f"{float(array.max()):g}"}
        return print_data(Tensor(tensor.dtype, tensor.shape, external=shown))

    def parse(self, text: str, previous: Parsed | None = None) -> Parsed:
        parsed = super().parse(text, previous)
        for node in nodes_of(parsed.models[0]) if self._details else ():
            node.details = self._details.get(node.name)
        return parsed

    def binary(self, text: str) -> SourceFile:
        """Raises NanlintError with the cause, if the binary cannot take this text's changes."""
        if losses := unprintable(self.source):
            raise NanlintError(
                f"fixes are made in text, which does not hold all of it ({losses}){_copying()}"
            )
        tickets, changed = Tickets(), self._model(text)
        names = Names((), (node.name for node in nodes_of(changed)))
        # Quantisers and converters go by node names, and some refuse a node that has none.
        for node in nodes_of(changed) if self._names_nodes else ():
            node.name = node.name or names.fresh(node.value)
        proto, _ = decode_model(self.source.content, tickets)
        merge(proto, self._proto(self._model(self.text), tickets), self._proto(changed, tickets))
        parts = tickets.parts(proto.SerializeToString())
        parsed = ONNX_BINARY.from_message(proto, tickets.views(parts))
        if not isinstance(syntax := self.source.syntax, SerializedOnnx):
            return self.source.with_changes(binary=parsed, parts=parts)
        if syntax.comments(self.source.text):
            raise NanlintError(f"it would be printed anew, without its comments{_copying()}")
        text = syntax.to_text(joined(parts)).replace("\n", line_end_of(self.source.text))
        return self.source.with_changes(binary=parsed, text=text)

    def _model(self, text: str) -> Model:
        parsed = self.parse(text)
        if parsed.problems:
            raise NanlintError(
                f"fixes are made in text, which cannot spell it ({parsed.problems[0].message})"
            )
        return parsed.models[0]

    def _proto(self, model: Model, tickets: Tickets) -> ModelProto:
        held = set(self.held.values())
        return to_proto(
            with_tensors(model, lambda each, *_: tickets.standing_in(each) if each in held else each)
        )


def editable(source: SourceFile) -> SourceFile:
    """The text that the file's fixes are edits to: its own, if it has one."""
    if source.binary and not source.as_text:
        source.parse_whole()
        with _refusing(source):
            syntax = BinaryText(source)
        source.as_text = source.with_changes(syntax=syntax, text=syntax.text, binary=None, parts=())
    return source.as_text or source


def with_text(source: SourceFile, text: str) -> SourceFile:
    """The file as it will be once `text` has replaced its `editable` one. Nothing is written."""
    old = editable(source)
    if not isinstance(old.syntax, BinaryText):
        return source.with_text(text)
    if text == old.text:
        return source
    with _refusing(source):
        fixed = old.syntax.binary(text)
    fixed.as_text = old.with_text(text)
    return fixed


def _refusing(source: SourceFile) -> AbstractContextManager[None]:
    return prefixed(f"{source.name} cannot be fixed, and is left as it is:")


def _copying() -> str:
    return advice("; `nanlint convert` writes a copy without those, which can be fixed")
