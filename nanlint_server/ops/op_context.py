"""One op applied to facts: all that an entry's rules get to see.

Results are memoised on the operation, the operands' facts and the environment. A context is made from
those alone. The node's names are behind `NodeNames`, and reading them adds them to the key.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from operator import attrgetter
from typing import Any, NamedTuple

from nanlint_server.facts.bounds import Bounds
from nanlint_server.facts.constants import items_of
from nanlint_server.facts.fact import ABSENT, Fact
from nanlint_server.facts.taints import Origin
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, Source, Sym
from nanlint_server.ir.graph import Node
from nanlint_server.ops.adders import WIDE_ADDER
from nanlint_server.ops.any_order import AnyOrderAdder
from nanlint_server.ops.events import Broadcast, Event, Refusal, Refused, Skipped
from nanlint_server.ops.kernels import KernelCall, run_kernel
from nanlint_server.ops.resolved import ResolvedOp

_TAINTS = attrgetter("taints")


class Environment(NamedTuple):
    """All that an op's result depends on besides the operation and its operands."""

    opsets: Mapping[str, int]
    precision: int = 0
    may_fold: bool = True  # False once the file's folding budget is spent
    # The result types of the nodes that were found to fit their schema, by operation and operand types.
    accepted: dict[object, list[int]] | None = None
    half_sums: bool = False  # a float16 op sums in float16

    def effective(self, dtype: int) -> int:
        """The type that values of `dtype` are rounded to."""
        return self.precision if self.precision and dtype == dtypes.FLOAT else dtype


class NodeNames:
    """The names of a node's scope, operands and results. Remembers whether anything read them."""

    __slots__ = ("__names", "were_read")

    def __init__(self, node: Node, scope: str) -> None:
        self.__names = scope, node.inputs, node.outputs
        self.were_read = False

    def read(self) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
        self.were_read = True
        return self.__names


class OpContext(ResolvedOp):
    """Indexing gives an operand's fact. A shape rule may set `dtypes` and `containers`."""

    def __init__(self, node: Node, operands: tuple[Fact, ...], environment: Environment, scope: str) -> None:
        super().__init__(node.operation, environment.opsets)
        self.operands = operands
        self.environment = environment
        self.names = NodeNames(node, scope)
        self.dtypes = [dtypes.UNDEFINED] * len(node.outputs)
        self.containers: dict[int, tuple[str, ...]] = {}  # of the results that are no plain tensors
        self.events: list[Event] = []
        self.broadcast: Broadcast | None = None
        self.cost = 0

    def __getitem__(self, index: int) -> Fact:
        return self.operands[index] if index < len(self.operands) else ABSENT

    def __copy__(self) -> "OpContext":
        """A tenth of the time that `copy` takes by itself."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    @property
    def is_spoiled(self) -> bool:
        """Whether some operand may hold a NaN or Inf that is followed."""
        return any(map(_TAINTS, self.operands))

    @property
    def same_operands(self) -> bool:
        """Whether the op has two operands that are one value."""
        return self.operation.same_operands

    @property
    def value_operands(self) -> tuple[Fact, ...]:
        """The operands, without one that only gives a cast its type."""
        return self.operands[:1] if self.entry.casts else self.operands

    @property
    def rounding(self) -> int:
        """The type that the first result is rounded to."""
        return self.environment.effective(self.dtypes[0])

    @property
    def sums_in_half(self) -> bool:
        if not (self.environment.half_sums and self.dtypes):
            return False
        return self.rounding == dtypes.FLOAT16 and self.may_sum_in_half

    def with_wide_sums(self) -> "OpContext":
        changed = copy(self)
        changed.environment = self.environment._replace(half_sums=False)
        return changed

    def combined_axes(self) -> tuple[int, ...] | None:
        """The axes whose elements a reduction, a norm or a softmax combines, if they are known."""
        return self.entry.axes(self) if self.entry.axes and self[0].shape is not None else None

    def count_as_unmodelled(self) -> None:
        """For an op, or a form of one, whose effect on a NaN is not known."""
        domain = "" if self.operation.lowered_from else self.operation.domain
        self.events.append(Skipped("op", f"{domain}.{self.name}" if domain else self.spelling))

    def run(self, operands: Sequence[Any]) -> list[Any]:
        """The op's results on these arrays. Raises KernelError, also if the order of a sum decides them."""
        adder = AnyOrderAdder() if self.sums_in_half else WIDE_ADDER
        return run_kernel(KernelCall(self.operation, self.opsets, adder=adder), operands)

    def with_bounds(self, bounds: Mapping[int, Bounds]) -> "OpContext":
        """This context, with other bounds on some operands."""
        changed = copy(self)
        operands = list(self.operands)
        for index, narrowed in bounds.items():
            if index < len(operands) and operands[index].bounds != narrowed:
                operands[index] = operands[index].replace(bounds=narrowed)
        changed.operands = tuple(operands)
        return changed

    def given(self, index: int, attribute: str = "") -> bool:
        """Whether a list is given, as an operand in new opsets or an attribute in old ones."""
        return self[index] is not ABSENT or attribute in self.attributes.values

    def items(self, index: int, attribute: str = "") -> list[Dim | None] | None:
        """Such a list's elements, each None if unknown. None if even their number is."""
        if self[index] is ABSENT:
            found = self.attributes.values.get(attribute)
            return None if found is None else list(found) if isinstance(found, tuple) else [found]
        return items_of(self[index])

    def ints(self, index: int, attribute: str = "") -> tuple[int, ...] | None:
        return dims.static(self.items(index, attribute))

    def quoted(self, index: int) -> str:
        """An operand as messages name it."""
        return f"`{self.names.read()[1][index]}`"

    def subject(self, index: int) -> str:
        """An operand's name, unique among all scopes."""
        scope, inputs, _ = self.names.read()
        return f"{scope}\0{inputs[index]}"

    def origin(self, intended: bool = False) -> Origin:
        scope, _, outputs = self.names.read()
        return Origin(scope, next(filter(None, outputs), ""), intended)

    def attribute_origin(self, attribute: str, intended: bool) -> Origin:
        """An attribute counts as a scope, so that its fault is judged apart from the node's others."""
        scope, name, _ = self.origin()
        return Origin(f"{scope}\0{attribute}", name, intended)

    def fresh(self, tag: object, source: Source = Source.UNKNOWN, at_least: int = 0) -> Sym:
        """A symbol for a size that only this node has."""
        scope, name, _ = self.origin()
        text = "?" if source is Source.UNKNOWN else f"len({_shortened(name)})"
        return dims.symbol(f"{scope}\0{name}\0{tag}", source, text, at_least)

    def measured(self, measure: str, index: int) -> Sym:
        """A symbol for a size that follows from the elements of one operand alone."""
        text = f"{measure}({_shortened(self.names.read()[1][index])})"
        # A kept op reads a kept value as it is, and any other op reads it rounded.
        rounding = self.environment.effective(self[index].dtype)
        return dims.symbol(f"{self.subject(index)}\0\0{measure}\0{rounding}", Source.DATA, text)

    def axis(self, axis: int, rank: int, attribute: str = "axis", operand: int | None = None) -> int:
        """An axis counted from the front. Raises Refused for one that the rank lacks."""
        if -rank <= axis < rank:
            return axis % rank
        message = f"axis {axis} is outside a tensor of rank {rank}"
        if attribute in self.attributes.values:
            raise self.bad_attribute(attribute, message)
        raise self.mismatch(message, operand)

    def mismatch(self, message: str, operand: int | None = None, hint: str = "") -> Refused:
        return Refused(Refusal("shape-mismatch", message, operand, hint=hint))

    def bad_operands(self, message: str, operand: int | None = None) -> Refused:
        return Refused(Refusal("bad-operands", message, operand))

    def bad_attribute(self, name: str, message: str) -> Refused:
        return Refused(Refusal("bad-attribute", message, attribute=name))

    def shaped(self, index: int) -> str:
        """An operand and its shape, for a message."""
        return f"{self.quoted(index)} {dims.shape_text(self[index].shape)}"

    def ranked(self, index: int, least: int, most: int | None = None) -> Shape | None:
        """An operand's shape, once its rank is one that the op takes."""
        shape = self[index].shape
        if shape is not None and (len(shape) < least or (most is not None and len(shape) > most)):
            wanted = f"{least} or more" if most is None else least if most == least else f"{least} to {most}"
            message = f"`{self.spelling}` needs rank {wanted}, but {self.shaped(index)} has rank"
            raise self.mismatch(f"{message} {len(shape)}", index)
        return shape


def _shortened(name: str) -> str:
    return name.removesuffix("_output_0")[-24:]
