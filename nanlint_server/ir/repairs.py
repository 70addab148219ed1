"""What a fix does to one statement. Rules choose a repair; each format writes it in its own syntax.

Operands are given by name, and every use of the name in the statement's operand list is replaced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes
from nanlint_server.ir.source import Span


class Operand(NamedTuple):
    name: str
    dtype: int
    shape: Shape | None


class ExpandOperands(NamedTuple):
    """Expands each of `stretched` to the shape that all of `operands` broadcast to."""

    stretched: tuple[Operand, ...]
    operands: tuple[Operand, ...]
    target: Shape
    fixed: bool  # `target` is static, and the same wherever this statement runs


class SqueezeOperand(NamedTuple):
    operand: Operand
    axes: tuple[int, ...]


class ClampOperand(NamedTuple):
    operand: Operand
    low: float | None
    high: float | None


class SetLiteral(NamedTuple):
    """Replaces the elements of an initializer or constant. `values` has its dtype and shape."""

    values: Callable[[], Array]


@dataclass(frozen=True)
class Rewrite:
    """Computes the statement's result with another ONNX op.

    A number among `inputs` is a scalar constant of `dtype`. A nested rewrite is an op to run first.
    """

    op: str
    inputs: "tuple[str | float | Rewrite, ...]"
    attributes: Attributes
    dtype: int


class RenameOperand(NamedTuple):
    """For a graph's output, renames the output itself."""

    old: str
    new: str


@dataclass(frozen=True)
class Remove:
    pass


class ReplaceText(NamedTuple):
    span: Span  # counted from the statement's start
    text: str


Repair = (
    ExpandOperands
    | SqueezeOperand
    | ClampOperand
    | SetLiteral
    | Rewrite
    | RenameOperand
    | Remove
    | ReplaceText
)
