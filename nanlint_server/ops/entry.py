"""An entry holds all that is known of one op. Each part is optional, and one left out claims nothing."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Flag, auto
from math import inf
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from nanlint_server.facts.bounds import Bounds
    from nanlint_server.facts.envelopes import Envelope
    from nanlint_server.facts.fact import Fact
    from nanlint_server.facts.mask_rows import MaskRow
    from nanlint_server.facts.relations import Relation
    from nanlint_server.facts.shapes import PartialShape
    from nanlint_server.facts.taints import Taint
    from nanlint_server.ir.dims import Dim, Shape
    from nanlint_server.ir.dtypes import Array
    from nanlint_server.ir.graph import Graph
    from nanlint_server.ops.common.gradients import Backward
    from nanlint_server.ops.events import Event
    from nanlint_server.ops.expansion import Expansion
    from nanlint_server.ops.hazards import Hazard
    from nanlint_server.ops.kernels import KernelCall
    from nanlint_server.ops.loop_nest import LoopNest
    from nanlint_server.ops.op_context import OpContext
    from nanlint_server.ops.proof_step import ProofStep
    from nanlint_server.ops.resolved import ResolvedOp
    from nanlint_server.ops.rewrites import Neighbourhood, StableForm

# As a key of `Entry.roles`: every operand that has no key of its own.
EVERY = -1


class Role(Flag):
    """What an op does with one operand. Rules follow guards by it, and engines choose plausible values."""

    NONE = 0
    COPIED = auto()  # its elements reach the result unchanged, or as good as
    CHOSEN = auto()  # a condition decides where it is taken
    ADDED = auto()
    SUBTRACTED = auto()  # either side of a difference
    FACTOR = auto()  # the result is proportional to it
    DIVISOR = auto()
    BASE = auto()  # the result is a power or the magnitude of it
    FLOOR = auto()  # the result is at least this
    CEILING = auto()  # the result is at most this
    WEIGHT = auto()  # the stored side of a sum of products
    GAIN = auto()  # a learnt scale, near 1
    TABLE = auto()  # rows are picked from it
    INDEX = auto()  # it picks rows, as many as `Entry.table_rows` says
    QUANTIZED = auto()  # integers that stand for floats, or their zero point
    QUANTIZER_SCALE = auto()
    KEY_MASK = auto()  # it says which tokens are padding
    POSITION = auto()  # each token's place in its sequence

    TERM = ADDED | SUBTRACTED


class Move(NamedTuple):
    """How an op rearranges elements without looking at them."""

    # The operands that it moves, or None for a form of the op that does more than move.
    data: Callable[[ResolvedOp], list[int] | None] = lambda op: [0]
    # The axes, at this rank, along which it needs its data at full size.
    axes: Callable[[OpContext, int], list[int]] = lambda op, rank: list(range(rank))
    keeps_all: bool = False  # every element of the data is in the result
    keeps_operand: Callable[[OpContext, int], bool] | None = None  # the same, where the node decides it
    adds_zeros: Callable[[ResolvedOp], bool] | None = None  # it also writes what comes from no operand
    in_order: bool = False  # the elements stay in their order
    in_place: bool = False  # the data broadcasts to the result
    picks: bool = False  # it takes whole slices across `axes`
    joins: bool = False  # it puts all its operands side by side along `axes`
    transposes: bool = False


class Scaled(NamedTuple):
    """The slots of an operand and of its scale, and which of its numbers share one element of that."""

    data: int
    scale: int
    axis: int = -1  # a vector of scales, or the blocks, run along this axis of the data
    block: int = 0
    bits: int = 8  # below 8, several numbers are packed into each byte
    length: int = 0  # where set, each index of the first axis holds this many numbers, and then padding
    centred: bool = False  # a stored 0 stands for 0


class Quantization(NamedTuple):
    """How an op scales its operands. The scale of its result is the operand of its `Pole`."""

    operands: Callable[[OpContext], Iterable[Scaled]]
    converts: bool = False  # its result stands for the same numbers as those operands
    joins: bool = False  # it converts several, and puts them side by side
    result_range: Bounds | None = None  # of the numbers that its result stands for, whatever the operands
    bias: int | None = None  # the slot that may hold an int32 bias


class ActsOn(NamedTuple):
    """A NaN in a float attribute spoils the first result as one in every element of this operand would."""

    operand: int
    inf_too: bool = False


class Summing(NamedTuple):
    """The sums inside an op, which some devices hold in float16.

    Where one of those may overflow, the op's `bounds` are not finite, or else `hidden` says so.
    """

    terms: Callable[[OpContext], float] = lambda op: inf  # the most in one sum
    hidden: Callable[[OpContext], float] | None = None  # the size of a sum that the result does not show
    stays_wide: Callable[[ResolvedOp], bool] | None = None  # the node's own attributes rule float16 out
    # An entry's `kernel` sums with `call.adder`. Without one, either of these runs the float16 sums.
    kernel: Callable[..., Any] | None = None  # as with `Entry.wide`
    by_definition: bool = False  # the ops of the function by which ONNX defines it


class KeyCache(NamedTuple):
    """How an attention op appends new tokens to a cache. A size is None where it is not known."""

    past: Dim | None
    new: Dim | None
    totals: Sequence[Dim | None] = ()  # the sizes that are the sum of those two
    equal: Sequence[tuple[Dim | None, Dim | None]] = ()  # other sizes that must agree
    single: Sequence[Dim | None] = ()  # with a past, one of these must be 1
    counts: Mapping[int, int] = {}  # the operands that hold the sum, by slot, and what they add to it


class Walked(NamedTuple):
    """What the analysis found in a subgraph."""

    outputs: list[Fact]
    refused: bool  # some node in it cannot run


class WalkBody(Protocol):
    """Analyses the subgraph in an attribute. A later walk of the same one replaces the earlier."""

    def __call__(
        self, attribute: str, graph: Graph, inputs: Sequence[Fact], taken: bool = True
    ) -> Walked: ...


class Bodies(NamedTuple):
    """What the analysis lends to an op that holds subgraphs."""

    walk: WalkBody
    loops: LoopNest


# Yields whatever the engine shows of each op, and returns the outputs.
Running = Generator[Any, None, list[Any]]
# Runs the subgraph in an attribute on some values, as one round of its holder.
RunBody = Callable[[str, list[Any], int], Running]


class Control(NamedTuple):
    """An op that holds subgraphs."""

    infer: Callable[[OpContext, Bodies], list[Fact]] | None
    run: Callable[[KernelCall, RunBody, list[Any]], Running]
    first_passed: int | None = None  # from this operand on, each is the input of `body` at its own index
    first_returned: int = 0  # the output of `body` that becomes the first result
    branches: bool = False  # its first operand picks the subgraph that runs


@dataclass(eq=False, repr=False, slots=True)
class Entry:
    """A rule that may give a list gives one item for each result. A lone item is the first result's."""

    name: str = ""
    _: KW_ONLY
    domain: str = ""
    since: int = 1
    until: int | None = None  # the last opset that it holds for
    like: Entry | None = None  # what is not stated is taken from this entry
    # Nodes for the generated tests. `tests/support/examples.py` says how they are written.
    examples: Sequence[str] = ()

    # What kind of op it is.
    elementwise: bool = False
    broadcast: Literal["", "numpy", "legacy"] = ""  # before opset 7, an attribute aligns the operands
    move: Move | None = None
    control: Control | None = None
    roles: Mapping[int, Role] = field(default_factory=dict)
    hazards: Sequence[Hazard] = ()
    quantization: Quantization | None = None
    summing: Summing | None = None
    casts: bool = False  # it converts its first operand to another type
    exact: bool = False  # a float type that holds its first operand's elements holds its first result's
    needs_digits: bool = False  # the last digits of a large operand decide its result
    batch_first: bool = False  # converters take axis 0 of its first operand and result for the batch
    compares: bool = False
    counts: bool = False  # its result is a run of positions
    reads_sizes: bool = False  # its result comes from its operand's shape alone
    random: bool = False
    random_in_training: bool = False
    sized_by_data: bool = False  # the values of its operands decide the result's shape
    fixed_types: bool = False  # its result's type does not follow its operands'
    # Whether it cannot work in this half type, although its schema lists the type.
    lacks_half: Callable[[ResolvedOp, int], bool] | None = None

    # NaN and Inf in attributes. Any that is not there by design is reported.
    # Attributes of floats that `bounds` and `flow` get as constant operands, in the slots after the schema's.
    stored: Sequence[str] = ()
    acts_on: Mapping[str, ActsOn] = field(default_factory=dict)
    # For an attribute's elements, flags those where a NaN or Inf marks a missing value or can do no harm.
    by_design: Mapping[str, Callable[[OpContext, Array], Array]] = field(default_factory=dict)

    # Signature and shape. Without `shape`, ONNX's inference is asked, which knows no symbolic sizes.
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each string attribute
    # The same, where onnxruntime runs any word, so that a wrong one is only a warning.
    unchecked_choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    shape: Callable[[OpContext], PartialShape | list[PartialShape]] | None = None
    axes: Callable[[OpContext], tuple[int, ...] | None] | None = None  # those whose elements it combines

    # Values. Without `kernel`, ONNX's reference evaluator or onnxruntime runs the op.
    kernel: Callable[..., Any] | None = None  # (call, *operands) to one result or a tuple of them
    # The kernel gets half floats as float32, and its first result is rounded to its first operand's type.
    wide: bool = False
    keeps_width: bool = False  # it reads the width of a type, so the reference gets half floats as they are
    reference_since: int = 0  # the reference starts at this opset, which only adds types to earlier ones
    # The first release of `onnx` whose inference, reference and definition are right for this form of the op.
    onnx_mended_in: Callable[[ResolvedOp], str | None] | None = None
    # Raises KernelError for operands on which an older onnxruntime hangs, where a newer one refuses them.
    check_operands: Callable[[Sequence[Any]], None] | None = None
    literal: Callable[[OpContext, Shape | None], Fact] | None = None  # its result is written in the node
    foldable: Callable[[OpContext], bool] | None = None  # False where backends differ on the result
    work: Callable[[OpContext, float], float] | None = None  # multiply-adds, for this many result elements

    # Facts. Bounds must hold under rounding. Without `flow`, the op is counted as not modelled.
    bounds: Callable[[OpContext], Bounds | list[Bounds | None] | None] | None = None
    # The taints that one result, given by its index and shape, inherits from the operands.
    flow: Callable[[OpContext, int, Shape | None], Iterable[Taint | None]] | None = None
    # The bounds of the elements that no taint spoils. See `common.bounds.clean_from_clean`.
    clean: Callable[[OpContext, Bounds, bool], Bounds | None] | None = None
    sizes: Callable[[OpContext, int, tuple[int, ...]], list[Dim | None] | None] | None = None
    float_sizes: bool = False  # exporters compute sizes with it in floats
    zeros: Callable[[OpContext, Shape | None], Array | None] | None = None
    booleans: Callable[[OpContext, Shape | None], Array | None] | None = None
    mask_rows: Callable[[OpContext, Shape | None], list[MaskRow]] | None = None
    relation: Callable[[OpContext], Relation | None] | None = None
    notices: Callable[[OpContext], Iterable[Event]] | None = None  # what a rule should look at

    # For half precision. Neither is taken from `like`, since a fused op does more than its pattern.
    # Bounds from the real weights. Without it, `bounds` is asked, with the operands' tighter intervals.
    envelope: Callable[[ProofStep], Envelope | list[Envelope | None] | None] | None = None
    bilinear: bool = False  # its result is a sum of products of the first two operands, plus the third

    # For the search, the fixes and the transforms.
    gradient: Callable[[Backward], Any] | None = None
    trend: Callable[[Backward], Any] | None = None  # a rough gradient, where the true one is 0 or costly
    stable_form: Callable[[Neighbourhood], StableForm | None] | None = None
    expansion: Callable[[Expansion], list[str]] | None = None  # its results in primitive ops, or none
    expands_by_schema: bool = False  # ONNX defines it by a function, which serves as its expansion

    # For made-up inputs and weights.
    # How many elements of a weight, given by its slot and shape, are summed into one result.
    fan_in: Callable[[ResolvedOp, int, tuple[int, ...], bool], int] | None = None
    table_rows: Callable[[ResolvedOp, list[Any], int], int] | None = None  # for an index, by its slot
    cache: Callable[[OpContext], KeyCache | None] | None = None

    def role(self, slot: int) -> Role:
        return self.roles.get(slot, self.roles.get(EVERY, Role.NONE))

    @property
    def copies(self) -> bool:
        """Whether each element of the result is one of an operand's, so that no fault is born here."""
        return self.move is not None or Role.CHOSEN in self.role(1)

    @property
    def keeps_values(self) -> bool:
        """Whether the result holds every element of the first operand, and no other."""
        return self.casts or (self.move is not None and self.move.keeps_all and not self.move.joins)

    @property
    def runs_half_sums(self) -> bool:
        """Whether the NumPy engines can hold its sums in float16."""
        return self.summing is not None and bool(
            self.kernel or self.summing.kernel or self.summing.by_definition
        )

    @property
    def multiplies(self) -> bool:
        return Role.FACTOR in self.role(1)
