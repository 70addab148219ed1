"""Saves a text that does not parse with a copy of its weights, so that it can outlive its model."""

import re
from contextlib import suppress
from pathlib import Path

from nanlint_server.errors import NanlintError
from nanlint_server.formats.external import WeightsFile
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.onnx_text.cursor import STRING, WORD, unquote
from nanlint_server.formats.onnx_text.printer import print_data
from nanlint_server.formats.saving import loaded, write_model
from nanlint_server.ir import dtypes
from nanlint_server.ir.source import Span, TextEdit, apply_edits
from nanlint_server.ir.types import Tensor

_LOCATION = '["location"'
_WEIGHT = re.compile(
    rf"\b({'|'.join(dtypes.NAMES)})(\[[\d, ]{{0,999}}\])? *+(?:{WORD}|{STRING})? *+= *+"
    rf'({re.escape(_LOCATION)}(?:[^\]"\n]|{STRING})*+\])'
)


def save_unfinished(source: SourceFile, target: Path) -> int:
    """Gives the number of weights that it could not copy. Their lines stay as they are."""
    store, references = WeightsFile(), {}
    for found in _WEIGHT.finditer(source.text):
        shape = tuple(map(int, re.findall(r"\d+", found[2] or "")))
        words = [unquote(each) for each in re.findall(STRING, found[3])]
        tensor = Tensor(
            dtypes.NAMES.index(found[1]), shape, external=dict(zip(words[::2], words[1::2], strict=False))
        )
        with suppress(NanlintError):
            if (array := loaded(tensor, "", source).array()) is not None:
                references[Span(*found.span(3))] = store.add(tensor, array)
    weights = store.place(target, ()) if store else None
    text = apply_edits(source.text, (TextEdit(span, print_data(each)) for span, each in references.items()))
    write_model(target, [text.encode()], store, weights, source)
    return source.text.count(_LOCATION) - len(references)
