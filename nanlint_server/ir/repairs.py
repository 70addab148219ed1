"""What a fix does to a statement. Rules choose a repair; each format writes it in its own syntax.

Operands are given by name, and every use of the name in the statement's operand list is replaced.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attributes, Site
from nanlint_server.ir.source import Span


class Operand(NamedTuple):
    name: str
    dtype: int
    shape: Shape | None


class ExpandOperands(NamedTuple):
    """Expands each of `stretched` to the shape that all of `operands` broadcast to."""

    stretched: tuple[Operand, ...]
    operands: tuple[Operand, ...]
    shape: Shape
    fixed: bool  # `shape` is static, and the same wherever this statement runs
    kept: bool = False  # a pattern keeps the statement in float32, and would not match the new ones


# In the place of a slot: the result of the op at its lower rank.
MERGED_RESULT = -1


class Extent(NamedTuple):
    """A size: a number, times the sizes along some axes of the statement's operands."""

    number: int = 1
    axes: tuple[tuple[int, int], ...] = ()  # each an operand's slot, and an axis of it


class Reshaping(NamedTuple):
    old: tuple[Extent, ...]
    new: tuple[Extent, ...]
    stretches: bool = False  # the elements repeat along a size of 1, instead of only being regrouped


class MergeAxes(NamedTuple):
    """Runs an elementwise op at a lower rank, and reshapes its result back."""

    operands: tuple[tuple[Reshaping, ...], ...]  # the steps that each goes through, by slot
    result: Reshaping
    may_be_empty: bool
    kept: bool = False  # as in `ExpandOperands`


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

    A number among `inputs` is a scalar constant of `dtype`, and a tuple is a list of axes. A nested rewrite
    is an op to run first, once however often it is named.
    """

    op: str
    inputs: "tuple[str | float | tuple[int, ...] | Rewrite, ...]"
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


class Converted(NamedTuple):
    """A new value of `dtype`: a cast of another, or a constant. Without a dtype it is a plain copy."""

    name: str
    source: str | Array
    dtype: int
    like: str = ""  # a value that gives the type, in a function that is called with several


class Rewire(NamedTuple):
    """Makes a statement work on values of another type, with conversions around it."""

    before: tuple[Converted, ...]
    names: Mapping[str, str]  # new names for its operands and results
    dtype: int  # the new type of its result, or 0 if that stays
    after: tuple[Converted, ...] = ()


class Convert(NamedTuple):
    """Puts a conversion in the statement's place, after the ones that it needs."""

    steps: tuple[Converted, ...]


class Retype(NamedTuple):
    """Gives a declaration another element type. An initializer gets `values`."""

    dtype: int
    values: Array | None = None


@dataclass(frozen=True)
class MarkKept:
    """Writes a `keep` comment."""


Steps = Sequence[tuple[Site, "Repair"]]


class Several(NamedTuple):
    """Repairs that only work together. They are worked out when the fix is asked for.

    `steps` is given a function that turns a wish into an unused name. It gives none if there is no fix.
    """

    steps: Callable[[Callable[[str], str]], Steps]


Repair = (
    ExpandOperands
    | MergeAxes
    | SqueezeOperand
    | ClampOperand
    | SetLiteral
    | Rewrite
    | RenameOperand
    | Remove
    | ReplaceText
    | Rewire
    | Convert
    | Retype
    | MarkKept
    | Several
)
