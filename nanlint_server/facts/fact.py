"""All that is known about one value. Facts are immutable, interned and compared by identity."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from nanlint_server.facts.bounds import ANYTHING, Bounds, hull, of_dtype
from nanlint_server.facts.cells import array_key
from nanlint_server.facts.mask_rows import MaskRow
from nanlint_server.facts.relations import Relation
from nanlint_server.facts.shapes import Differing, join_shapes, sizes_allow_empty
from nanlint_server.facts.taints import Origin, Taint, join_taints
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.interning import Interned

FIELDS = (
    "dtype", "shape", "value", "fill", "items", "bounds", "taints", "relation", "container", "clean", "zeros",
    "booleans", "mask_rows", "occupied", "saturated",
)  # fmt: skip
_fields_of = attrgetter(*FIELDS)


class Fact:
    """Made by `fact`. A dtype of 0 or a shape of None is unknown.

    `value` holds a constant. `fill` is set instead for a tensor of one repeated element whose shape
    is symbolic or too large to hold. `items` holds the elements of a small integer tensor, some of
    them symbols or unknown, and of a float one that is computed from sizes.
    A sequence or an optional has `container` set and describes its element.
    `clean`, where known, bounds the elements that no taint spoils. `zeros` broadcasts to a value that
    is no constant, and flags the elements that are 0 as long as its operands are finite. `booleans` does
    the same for a boolean, with a class for each element. `occupied` is set where a tensor has elements
    although its shape does not show that. `saturated` is like `zeros`, and holds the number that a mask's Inf
    has become, or else NaN.
    """

    __slots__ = ("__weakref__", "is_constant", "may_be_empty", *FIELDS)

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
    booleans: Array | None
    mask_rows: tuple[MaskRow, ...]
    occupied: bool
    saturated: Array | None
    # These follow from the others.
    is_constant: bool
    may_be_empty: bool

    @property
    def elements(self) -> Array | None:
        """A constant's elements, in an array that broadcasts to it."""
        return self.value if self.fill is None else self.fill

    def taint_from(self, origin: Origin) -> Taint | None:
        for taint in self.taints:
            if taint.origin == origin:
                return taint
        return None

    def replace(self, **changes: Any) -> "Fact":
        fields = list(_fields_of(self))
        for name, value in changes.items():
            fields[FIELDS.index(name)] = value
        return fact(*fields)

    def __repr__(self) -> str:
        known = {name: getattr(self, name) for name in sorted(FIELDS)}
        return f"Fact({', '.join(f'{name}={value}' for name, value in known.items() if value is not None)})"


_interned: Interned[Fact] = Interned()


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
    booleans: Array | None = None,
    mask_rows: tuple[MaskRow, ...] = (),
    occupied: bool = False,
    saturated: Array | None = None,
) -> Fact:
    """The one object that stands for this knowledge."""
    spoiled = tuple([taint.key for taint in taints]) if taints else ()
    if fill is None and zeros is None and booleans is None and saturated is None:
        arrays = None if value is None else array_key(value)
    else:
        arrays = tuple(map(array_key, (value, fill, zeros, booleans, saturated)))
    key = (dtype, shape, arrays, items, bounds, spoiled, relation, container, clean, mask_rows, occupied)
    found = _interned.get(key)
    if found is None:
        found = Fact()
        found.dtype, found.shape, found.value, found.fill, found.items = dtype, shape, value, fill, items
        found.bounds, found.taints, found.relation, found.container = bounds, taints, relation, container
        found.clean, found.zeros, found.booleans, found.mask_rows = clean, zeros, booleans, mask_rows
        found.occupied, found.saturated = occupied, saturated
        found.is_constant = value is not None or fill is not None
        found.may_be_empty = not occupied and sizes_allow_empty(shape)
        found = _interned.add(key, found)
    return found


UNKNOWN = fact()
# An optional operand that was left out.
ABSENT = fact(container=("absent",))


def origins_of(operands: Sequence[Fact]) -> list[Origin]:
    return list(dict.fromkeys(taint.origin for operand in operands for taint in operand.taints))


def join(a: Fact, b: Fact, differing: Differing) -> Fact:
    """One fact that covers two: the branches of an If, or the rounds of a loop."""
    if a is b:
        return a
    taints = join_taints(a.taints, b.taints, a.shape is not None and a.shape == b.shape)
    if not a.dtype or (b.dtype and a.container != b.container):
        return fact(taints=taints)
    bounds = hull([a.bounds, b.bounds]) if a.dtype == b.dtype else of_dtype(a.dtype)
    shape = join_shapes(a.shape, b.shape, differing)
    occupied = sizes_allow_empty(shape) and not (a.may_be_empty or b.may_be_empty)
    return fact(a.dtype, shape, bounds=bounds, taints=taints, container=a.container, occupied=occupied)
