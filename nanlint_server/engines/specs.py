"""What each input of a graph may hold, and typical values for it."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from nanlint_server.engines.base import converted
from nanlint_server.engines.consumers import Consumer
from nanlint_server.engines.masks import Padding, is_named_mask, padding_of, scattered
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Value
from nanlint_server.ir.types import Type
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelError, reserve

# A float without a declared range. The whole type would overflow every sum, and say nothing of the graph.
ASSUMED_REACH = 10.0
_LENGTH = re.compile("(?:^|[^a-z])(?:seq)?len(?:gth)?s?(?:$|[^a-z])", re.IGNORECASE)
_POSITIONS = re.compile(
    "pos(?:ition)?_?ids?$|(?:cache|input|start)_pos(?:ition)?s?$|^positions?$", re.IGNORECASE
)
_SEQUENCE_ITEMS = 2

Basis = Literal["declared", "type", "index", "mask", "length", "position", "assumed"]


class Spec(NamedTuple):
    """An input, with inclusive bounds that its dtype can hold. `basis` says where they come from."""

    name: str
    dtype: int
    shape: tuple[int, ...]
    low: float
    high: float
    basis: Basis
    positive: bool = False  # typical values are above zero, though the bounds allow others
    is_sequence: bool = False
    padding: Padding | None = None  # set for a mask
    usual: Any = None  # what a caller gives, where that is known; it broadcasts to the shape

    @property
    def is_float(self) -> bool:
        return self.dtype in dtypes.FLOATS

    @property
    def is_mask(self) -> bool:
        two_valued = not self.is_float or is_named_mask(self.name)
        return two_valued and (self.low, self.high) == (0, 1)

    def fitted(self, values: Any) -> Array:
        """The nearest valid input."""
        if self.dtype == dtypes.STRING:
            return np.full(self.shape, "text", object)
        values = np.broadcast_to(np.asarray(values, np.float64), self.shape)
        inside = np.clip(values if self.is_float else np.rint(values), self.low, self.high)
        return converted(np.array(inside, order="C"), self.dtype)

    def within(self, low: float, high: float, basis: Basis, dtype: int = 0) -> "Spec":
        """With these bounds, each moved inward to a value that `dtype`, or the input's own, holds."""
        ends = _inward(low, high, dtype or self.dtype)
        if ends is None:
            kind = dtypes.NAMES[dtype or self.dtype]
            raise NanlintError(f"the range of `{self.name}`, {low:g} to {high:g}, holds no {kind} value")
        return self._replace(low=ends[0], high=ends[1], basis=basis)

    def fed(self, array: Array) -> Any:
        return [array] * _SEQUENCE_ITEMS if self.is_sequence else array

    def typical(self, generator: np.random.Generator) -> Array:
        if self.usual is not None:
            return self.fitted(self.usual)
        if self.padding and self.basis != "index":
            # A mask that is added to the scores keeps a token with 0, and hides it with its lowest value.
            return self.fitted(np.where(self.padding.drawn(self.shape, generator), self.high, self.low))
        if self.is_mask:
            return self.fitted(scattered(self.shape, generator))
        if not self.is_float:
            return self.fitted(generator.uniform(self.low - 0.5, self.high + 0.5, self.shape))
        if (
            self.basis in ("declared", "index")
            and max(-self.low, self.high) < dtypes.FLOATS[self.dtype].largest
        ):
            return self.fitted(self.between(generator.random(self.shape)))
        normal = generator.standard_normal(self.shape)
        if self.basis == "declared" and not self.low < -1 < 1 < self.high:
            # One end is open, so the values stay near the other.
            lower = abs(self.low) < abs(self.high)
            return self.fitted(self.low + abs(normal) if lower else self.high - abs(normal))
        return self.fitted(0.5 + abs(normal) / 2 if self.positive else normal)

    def between(self, share: Any) -> Any:
        """The point that lies a share of the way from `low` to `high`."""
        return self.low * (1 - share) + self.high * share


def tensor_type(value: Value) -> Type:
    """The type of an input, or of the tensors inside it."""
    declared = value.type
    while declared and declared.kind in ("seq", "optional"):
        declared = declared.element
    if not declared or declared.kind != "tensor" or not declared.dtype:
        raise NanlintError(f"cannot make up the input `{value.public_name}`: it has no tensor type")
    return declared


def spec_of(
    value: Value,
    shape: tuple[int, ...],
    uses: list[Consumer],
    ranges: Mapping[str, tuple[float, float]],
    room: int,
) -> Spec:
    """`room` is the size that an input which holds lengths may not pass."""
    name, dtype = value.public_name, tensor_type(value).dtype
    try:
        reserve(shape, 8)
    except KernelError as error:
        raise NanlintError(f"cannot make up the input `{name}`: {error}") from None
    outer = value.type.element if value.type and value.type.kind == "optional" else value.type
    # A lone number is mostly a setting: a temperature, a scale, a rate.
    positive = any(use.needs_positive for use in uses) or math.prod(shape) == 1 or _is_settings(shape, uses)
    spec = Spec(name, dtype, shape, 0, 1, "type", positive, outer is not None and outer.kind == "seq")
    if dtype not in dtypes.FLOATS and dtype not in dtypes.INTEGERS and dtype != dtypes.BOOL:
        return spec
    return _bounded(spec, uses, ranges, room)


def with_padding(spec: Spec, value: Value, uses: list[Consumer]) -> Spec:
    is_added = is_named_mask(spec.name) and spec.low < spec.high == 0
    return spec._replace(padding=padding_of(value, spec.shape, uses)) if spec.is_mask or is_added else spec


def holds_positions(value: Value, uses: list[Consumer]) -> bool:
    is_used_so = any(Role.POSITION in use.role for use in uses)
    return tensor_type(value).dtype in dtypes.INTEGERS and (
        is_used_so or bool(_POSITIONS.search(value.public_name))
    )


def _bounded(spec: Spec, uses: list[Consumer], ranges: Mapping[str, tuple[float, float]], room: int) -> Spec:
    name, dtype, shape = spec.name, spec.dtype, spec.shape
    if name in ranges:
        return spec.within(*ranges[name], "declared")
    if dtype == dtypes.BOOL:
        return spec
    if is_named_mask(name):
        return spec._replace(basis="mask")
    if dtype in dtypes.INTEGERS and dtypes.BITS[dtype] <= 8:
        return spec.within(*dtypes.INTEGERS[dtype], "type")
    if spec.is_float:
        return spec.within(-ASSUMED_REACH, ASSUMED_REACH, "assumed")
    if _LENGTH.search(name):
        return spec.within(1, room, "length")
    counts = len(shape) < 2 or any(use.needs_positive for use in uses)
    return spec.within(1, 3, "assumed") if counts else spec._replace(basis="assumed")


def _is_settings(shape: tuple[int, ...], uses: list[Consumer]) -> bool:
    """Whether this is a few numbers, each picked out for a use of its own."""
    return (
        len(shape) == 1
        and shape[0] <= 8
        and bool(uses)
        and all(u.through and Role.TABLE in u.through[0].role for u in uses)
    )


def _inward(low: float, high: float, dtype: int) -> tuple[float, float] | None:
    if dtype not in dtypes.FLOATS:
        least, most = dtypes.INTEGERS.get(dtype, (0, 1))
        # Values are drawn as float64, which holds every integer only this far.
        least, most = max(least, -(2**53)), min(most, 2**53)
        low, high = math.ceil(min(max(low, least), most + 1)), math.floor(max(min(high, most), least - 1))
        return (low, high) if low <= high else None
    largest = dtypes.FLOATS[dtype].largest
    if low > largest or high < -largest:
        return None
    wanted = np.clip([low, high], -largest, largest)
    nearest = converted(wanted, dtype)
    outside = np.array([float(nearest[0]) < low, float(nearest[1]) > high])
    with np.errstate(all="ignore"):
        stepped = np.nextafter(nearest, converted(np.array([largest, -largest]), dtype))
    first, last = map(float, np.where(outside, stepped, nearest))
    # A range such as 0.1 to 0.1 means the value that the type has for it.
    return (first, last) if first <= last else (float(nearest[0]), float(nearest[0]))
