"""What is known about one value, for every input. Facts are immutable and compared by identity."""

import math
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from nanlint_server import limits
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array

# Classes of element, as bits. A set of them says what an element may be.
NAN, POS_INF, NEG_INF, POSITIVE, NEGATIVE, ZERO = 1, 2, 4, 8, 16, 32
INF = POS_INF | NEG_INF
NON_FINITE = NAN | INF
FINITE = POSITIVE | NEGATIVE | ZERO
ANY_CLASS = FINITE | NON_FINITE


class Origin(NamedTuple):
    """The statement where a NaN or Inf is born."""

    scope: str
    name: str
    intended: bool = False  # an Inf literal: whatever turns it into NaN takes the blame


class Taint:
    """The NaN or Inf of one origin inside a value.

    `kinds` is what it may be there. `some`, unless 0, is a set of classes that at least one element
    is proven to fall in. `cells`, where kept, broadcasts to the value and holds each element's
    classes, with FINITE standing for "not spoiled by this origin".
    """

    __slots__ = ("cells", "key", "kinds", "origin", "some")

    def __init__(self, origin: Origin, kinds: int, some: int = 0, cells: Array | None = None) -> None:
        self.origin = origin
        self.kinds = kinds
        self.some = some
        self.cells = cells
        self.key = (origin, kinds, some, _array_key(cells))


class Bounds(NamedTuple):
    """Every element is within `low` and `high`, which may be infinite, or else NaN if `nan` is set."""

    low: float = -math.inf
    high: float = math.inf
    nan: bool = True

    @property
    def finite(self) -> bool:
        return not self.nan and self.low > -math.inf and self.high < math.inf


ANYTHING = Bounds()
# No number at all: the bounds of an empty tensor, and with `nan` set, of one that is all NaN.
NOTHING = Bounds(math.inf, -math.inf, False)


class Relation(NamedTuple):
    """How a value was computed from `subject`, where a later op can use that.

    A test is true exactly where the subject is in `classes`. A peak is the subject's maximum along axes.
    """

    kind: Literal["test", "peak"]
    subject: str
    classes: int = 0


class Edge(NamedTuple):
    """The bounds of the elements at one end, 0 or -1, of an axis that is counted from the last."""

    axis: int
    end: int
    bounds: Bounds


class Fact:
    """Made by `fact`. A dtype of 0 or a shape of None is unknown.

    `value` holds a constant. `fill` is set instead for a tensor of one repeated element whose shape
    is symbolic or too large to hold. `items` holds the elements of a small integer tensor, some of
    them symbols or unknown, and of a float one that is computed from sizes.
    A sequence or an optional has `container` set and describes its element.
    `clean`, where known, bounds the elements that no taint spoils. `zeros` broadcasts to a value that
    is no constant, and flags the elements that are 0 as long as its operands are finite. `truths` does
    the same for a boolean, with a class for each element.
    """

    __slots__ = (
        "__weakref__", "bounds", "clean", "container", "dtype", "edges", "fill", "items", "relation",
        "shape", "taints", "truths", "value", "zeros",
    )  # fmt: skip

    dtype: int
    shape: Shape | None
    value: Array | None
    fill: Array | None
    items: tuple[Dim | None, ...] | None
    bounds: Bounds
    taints: tuple[Taint, ...]
    relation: Relation | None
    container: tuple[str, ...]
    clean: Bounds | None
    zeros: Array | None
    truths: Array | None
    edges: tuple[Edge, ...]

    @property
    def elements(self) -> Array | None:
        """A constant's elements, in an array that broadcasts to it."""
        return self.value if self.fill is None else self.fill

    @property
    def is_constant(self) -> bool:
        return self.value is not None or self.fill is not None

    def replace(self, **changes: Any) -> "Fact":
        return fact(**{name: getattr(self, name) for name in self.__slots__[1:]} | changes)

    def __repr__(self) -> str:
        known = {name: getattr(self, name) for name in self.__slots__[1:]}
        return f"Fact({', '.join(f'{name}={value}' for name, value in known.items() if value is not None)})"


def _array_key(array: Array | None) -> object:
    if array is None:
        return None
    if array.size > limits.SMALL_ELEMENTS:
        # The fact keeps the array alive, so no other array can take its id meanwhile.
        return id(array)
    return array.shape, tuple(array.flat) if array.dtype.kind == "O" else array.tobytes()


_interned: WeakValueDictionary[object, Fact] = WeakValueDictionary()


def fact(
    dtype: int = dtypes.UNDEFINED,
    shape: Shape | None = None,
    value: Array | None = None,
    fill: Array | None = None,
    items: tuple[Dim | None, ...] | None = None,
    bounds: Bounds = ANYTHING,
    taints: tuple[Taint, ...] = (),
    relation: Relation | None = None,
    container: tuple[str, ...] = (),
    clean: Bounds | None = None,
    zeros: Array | None = None,
    truths: Array | None = None,
    edges: tuple[Edge, ...] = (),
) -> Fact:
    """The one object that stands for this knowledge."""
    spoiled = tuple(taint.key for taint in taints) if taints else ()
    plain = value is None and fill is None and zeros is None and truths is None
    arrays = None if plain else tuple(map(_array_key, (value, fill, zeros, truths)))
    key = (dtype, shape, arrays, items, bounds, spoiled, relation, container, clean, edges)
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Fact()
        found.dtype, found.shape, found.value, found.fill, found.items = dtype, shape, value, fill, items
        found.bounds, found.taints, found.relation, found.container = bounds, taints, relation, container
        found.clean, found.zeros, found.truths, found.edges = clean, zeros, truths, edges
    return found


UNKNOWN = fact()
# An optional operand that was left out.
ABSENT = fact(container=("absent",))
