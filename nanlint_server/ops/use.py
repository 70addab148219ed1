"""One op applied to facts: the view of a node that shape, bounds and taint rules get."""

from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, Source, Sym
from nanlint_server.ir.graph import Node
from nanlint_server.ops.facts import ABSENT, Bounds, Fact, Origin
from nanlint_server.ops.step import Event, Refusal, Refused

# The most elements of an integer tensor that are followed one by one.
MOST_ITEMS = 128


class Setting(NamedTuple):
    """All that an op's result depends on besides the node and its operands."""

    opsets: Mapping[str, int]
    precision: int = 0
    may_fold: bool = True  # False once the file's folding budget is spent
    # The result types of the uses that were found to fit their schema, by node and operand types.
    accepted: dict[object, list[int]] | None = None

    def effective(self, dtype: int) -> int:
        """The type that values of `dtype` are rounded to."""
        return self.precision if self.precision and dtype == dtypes.FLOAT else dtype


class Use:
    def __init__(self, node: Node, operands: tuple[Fact, ...], setting: Setting, scope: str) -> None:
        self.node = node
        self.op = node.op
        self.operands = operands
        self.setting = setting
        self.version = setting.opsets.get("", 0)
        self.scope = scope
        self.dtypes = [dtypes.UNDEFINED] * len(node.outputs)
        self.events: list[Event] = []
        self.specific = False  # set by whatever reads the node's names
        self.cost = 0

    def __getitem__(self, index: int) -> Fact:
        return self.operands[index] if index < len(self.operands) else ABSENT

    @property
    def twice(self) -> bool:
        """Whether the op has two operands that are one value."""
        return self.node.key[-1]

    @property
    def rounding(self) -> int:
        """The type that the first result is rounded to."""
        return self.setting.effective(self.dtypes[0])

    def with_bounds(self, bounds: Mapping[int, Bounds]) -> "Use":
        """This use, with other bounds on some operands."""
        changed = copy(self)
        changed.operands = tuple(
            known.replace(bounds=bounds[index]) if index in bounds else known
            for index, known in enumerate(self.operands)
        )
        return changed

    def get(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.values.get(name, default)

    def given(self, index: int, attribute: str = "") -> bool:
        """Whether a list is given, as an operand in new opsets or an attribute in old ones."""
        return self[index] is not ABSENT or self.get(attribute) is not None

    def items(self, index: int, attribute: str = "") -> list[Dim | None] | None:
        """Such a list's elements, each None if unknown. None if even their number is."""
        if self[index] is ABSENT:
            found = self.get(attribute)
            return None if found is None else list(found) if isinstance(found, tuple) else [found]
        return items_of(self[index])

    def ints(self, index: int, attribute: str = "") -> tuple[int, ...] | None:
        return dims.static(self.items(index, attribute))

    def name(self, index: int) -> str:
        """An operand as messages name it."""
        self.specific = True
        return f"`{self.node.inputs[index]}`"

    def subject(self, index: int) -> str:
        """An operand's name, unique among all scopes."""
        self.specific = True
        return f"{self.scope}\0{self.node.inputs[index]}"

    def origin(self, intended: bool = False) -> Origin:
        self.specific = True
        return Origin(self.scope, next(filter(None, self.node.outputs), ""), intended)

    def fresh(self, tag: object, source: Source = Source.UNKNOWN, at_least: int = 0) -> Sym:
        name = self.origin().name
        text = "?" if source is Source.UNKNOWN else f"len({name.removesuffix('_output_0')[-24:]})"
        return dims.symbol(f"{self.scope}\0{name}\0{tag}", source, text, at_least)

    def axis(self, axis: int, rank: int, attribute: str = "axis", operand: int | None = None) -> int:
        if -rank <= axis < rank:
            return axis % rank
        message = f"axis {axis} is outside a tensor of rank {rank}"
        if self.get(attribute) is not None:
            raise Refused(Refusal("bad-attribute", message, attribute=attribute))
        raise self.mismatch(message, operand)

    def mismatch(self, message: str, operand: int | None = None, hint: str = "") -> Refused:
        return Refused(Refusal("shape-mismatch", message, operand, hint=hint))

    def bad_attribute(self, name: str, message: str) -> Refused:
        return Refused(Refusal("bad-attribute", message, attribute=name))

    def shaped(self, index: int) -> str:
        """An operand and its shape, for a message."""
        return f"{self.name(index)} {dims.shape_text(self[index].shape)}"

    def ranked(self, index: int, least: int, most: int | None = None) -> Shape | None:
        """An operand's shape, once its rank is one that the op takes."""
        shape = self[index].shape
        if shape is not None and (len(shape) < least or (most is not None and len(shape) > most)):
            wanted = f"{least} or more" if most is None else least if most == least else f"{least} to {most}"
            message = f"`{self.node.spelling}` needs rank {wanted}, but {self.shaped(index)} has rank"
            raise self.mismatch(f"{message} {len(shape)}", index)
        return shape


def items_of(known: Fact) -> list[Dim | None] | None:
    """The elements of a small integer tensor, in order."""
    if known.items is not None and known.dtype not in dtypes.FLOATS:
        return list(known.items)
    shape = dims.static(known.shape)
    if shape is None or known.container or not isinstance(size := dims.product(shape), int):
        return None
    if size > MOST_ITEMS:
        return None
    if known.value is not None and known.dtype in dtypes.INTEGERS:
        return list(map(int, known.value.reshape(-1).tolist()))
    return [None] * size
