"""The results of one op on its operands' facts, and what was noticed on the way."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from nanlint_server.facts.fact import Fact
from nanlint_server.facts.mask_rows import MaskRow
from nanlint_server.facts.taints import Origin
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.suspects import Suspect

SpellDtype = Callable[[int], str]


class Refusal(NamedTuple):
    """What ONNX's checker or runtime would refuse. It points at an operand, an attribute or the op."""

    rule: str
    message: str | Callable[[SpellDtype], str]
    operand: int | None = None
    attribute: str = ""
    hint: str = ""
    output: int | None = None


class Refused(Exception):
    def __init__(self, *refusals: Refusal) -> None:
        self.refusals = refusals


class Tolerated(NamedTuple):
    """What ONNX's definition rules out, but onnxruntime runs all the same."""

    refusal: Refusal


class Birth(NamedTuple):
    """A NaN or Inf appears. `first`, `bad` and `total` are None where the shape is not known."""

    origin: Origin
    cause: Literal["literal", "fold", "always", "precision"]
    kinds: int
    first: tuple[int, ...] | None = None  # the index of the first bad element
    bad: int | None = None
    total: int | None = None
    everywhere: bool = False  # every element is bad, though their number is not known
    # It takes over an intended Inf that only some inputs turn into NaN.
    tentative: bool = False
    # It comes of zeros among runtime values, which a test of those values may well select away.
    from_zeros: bool = False
    replaces: tuple[Origin, ...] = ()  # the intended Infs that it takes over
    before: Array | None = None  # for "precision", the values as they were
    attribute: str = ""  # for "literal", the attribute that holds it, unless that is the node's result
    row: MaskRow | None = None  # set where only a first or last row is known to be bad
    in_sum: bool = False  # a float16 sum inside the op overflows


class LostOrigins(NamedTuple):
    """These origins are no longer followed, so they cannot be called harmless."""

    origins: tuple[Origin, ...]


class Vanished(NamedTuple):
    """A small constant is zero in `dtype`. A `value` of 0 was written so, and may never have been more."""

    value: float
    dtype: int


class Broadcast(NamedTuple):
    """The shapes at an elementwise op, unless they are known to be equal. A target judges them.

    It is no event: most are of no concern to any target, and each event costs time on every keystroke.
    """

    operands: tuple[Shape | None, ...]
    result: Shape | None


class Skipped(NamedTuple):
    """Something that was not analysed, and so is counted."""

    what: Literal["op", "weights", "fold"]
    name: str = ""


class Failure(NamedTuple):
    """The analysis could not do its job here."""

    rule: Literal["not-analysed", "bad-weights"]
    message: str


class Contact(NamedTuple):
    """What an op does with the NaN or Inf of one origin.

    It `spoils` runtime data, which a mask on a part of it does not. It `absorbs` bad elements into numbers,
    `tests` them, or `replaces` them with another operand's. An op on constants alone `folds` them away, or
    `inverts` an Inf to 0.
    """

    origin: Origin
    kind: Literal["spoils", "absorbs", "tests", "replaces", "folds", "inverts"]


class Alternatives(NamedTuple):
    """The fault of one branch or of another, whichever runs. `origin` stands for them from here on."""

    origin: Origin
    members: tuple[Origin, ...]


Event = (
    Refusal
    | Tolerated
    | Birth
    | LostOrigins
    | Contact
    | Alternatives
    | Suspect
    | Vanished
    | Skipped
    | Failure
)


class Inferred:
    """One node's results. Equal operations on equal operands share one, unless it `uses_names`."""

    __slots__ = ("broadcast", "cost", "events", "only", "operands", "results", "uses_names")

    def __init__(
        self,
        operands: tuple[Fact, ...],
        results: tuple[Fact, ...],
        events: tuple[Event, ...] = (),
        uses_names: bool = False,
        cost: int = 0,
        broadcast: Broadcast | None = None,
    ) -> None:
        self.operands = operands
        self.results = results
        self.events = events
        self.uses_names = uses_names
        self.broadcast = broadcast
        self.cost = cost  # elements folded, towards the file's budget
        # Set where the walk has nothing to do but record this one result.
        self.only = results[0] if len(results) == 1 and not events and not cost else None
