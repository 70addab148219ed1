"""A graph's layers repeat, so most statements differ from an earlier one in their labels alone."""

import re
from collections.abc import Mapping

from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.lowering import INPUT_OPS
from nanlint_server.formats.rlxmodel.statements import StatementReader, Written, node_name
from nanlint_server.formats.rlxmodel.tokens import LABEL, FreeScanner, name_of

_AROUND_LABELS = re.compile(f"({LABEL.pattern})")


class LookAlikes:
    """Parses one statement of each form. Where labels are as long, all spans are the same too."""

    def __init__(self, dims: Mapping[str, str]) -> None:
        self._dims = dims
        self._by_form: dict[tuple[str | int, ...], Written] = {}

    def statement(self, text: str) -> Written:
        parts = _AROUND_LABELS.split(text)
        labels = parts[1::2]
        form = *parts[::2], *map(len, labels)
        if known := self._by_form.get(form):
            return _relabelled(known, text, labels)
        written = StatementReader(FreeScanner(text), self._dims).statement()
        # A label may also stand in a string, a comment or a body. And it names an input, or a node
        # that has no `name`.
        is_plain = len(labels) == 1 + len(written.statement.operands) and "name" not in text
        if is_plain and written.statement.payload.op not in INPUT_OPS:
            self._by_form[form] = written
        return written


def _relabelled(known: Written, text: str, labels: list[str]) -> Written:
    (name, *operands), old = map(name_of, labels), known.statement
    result = Typed(name, old.result.dtype, old.result.dims)
    statement = old._replace(result=result, operands=tuple(operands), label=node_name(name))
    return known._replace(text=text[: len(known.text)], statement=statement)
