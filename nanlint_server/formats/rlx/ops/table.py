"""The table that the op families fill."""

import json
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from nanlint_server.formats.rlx.dtypes import Typed

# Takes a Builder and the operands. Raises StatementError or Unmodelled.
Lower = TypeVar("Lower", bound=Callable[..., Typed])


class Op(NamedTuple):
    lower: Callable[..., Typed]
    example: str  # the body of a payload, in JSON
    fields: tuple[str, ...]
    operands: tuple[str, ...]  # an optional one is in brackets, and "..." stands for any number more
    summary: str

    def takes(self, count: int) -> bool:
        least = sum(name[0] not in "[." for name in self.operands)
        return count >= least and (count <= len(self.operands) or "..." in self.operands)


OPS: dict[str, Op] = {}


def op(name: str, operands: str, summary: str, example: str = "") -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        fields = tuple(json.loads(example)) if example.startswith("{") else ()
        OPS[name] = Op(lower, example, fields, tuple(operands.split()), summary)
        return lower

    return register
