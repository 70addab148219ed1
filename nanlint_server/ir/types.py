"""Declared types and stored tensors."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array

DeclaredDim = int | str | None


class Type(NamedTuple):
    """A type as a file declares it. `dims` is None for an unknown rank."""

    dtype: int = dtypes.UNDEFINED  # for a map, the key's
    dims: tuple[DeclaredDim, ...] | None = None
    kind: Literal["tensor", "seq", "optional", "map", "sparse_tensor", "opaque"] = "tensor"
    element: "Type | None" = None
    opaque: tuple[str, str] = ("", "")  # domain and name

    def unwrapped(self) -> "tuple[Type, tuple[str, ...]]":
        """The tensor type inside, and the kinds around it from the outside in."""
        if self.kind == "tensor":
            return self, ()
        inner, kinds = (self.element or Type()).unwrapped()
        return inner, (self.kind, *kinds)


def wrapped(text: str, kinds: tuple[str, ...]) -> str:
    """An element's type inside the kinds that `Type.unwrapped` gives, as in `optional(seq(float))`."""
    return "".join(f"{kind}(" for kind in kinds) + text + ")" * len(kinds)


class Tensor:
    """A literal or a weight. Its elements are decoded on first use."""

    __slots__ = ("__weakref__", "_data", "dtype", "external", "name", "shape")

    def __init__(
        self,
        dtype: int,
        shape: tuple[int, ...],
        data: Array | Callable[[], Array] | None = None,
        external: dict[str, str] | None = None,
        name: str = "",
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self._data = data
        self.external = external
        self.name = name

    @classmethod
    def of(cls, array: Array, name: str = "") -> "Tensor":
        return cls(dtypes.from_numpy(array.dtype), array.shape, array, name=name)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def array(self) -> Array | None:
        """The elements, or None when the file does not hold them. Strings are `str` objects."""
        if callable(self._data):
            self._data = self._data()
        return self._data

    def elements(self, weights: "Loader") -> Array | None:
        """As `array`, with external ones too."""
        return weights(self) if self.external and weights else self.array()


# Gives an external tensor's elements, or None when they are missing. May raise NanlintError.
Loader = Callable[[Tensor], Array | None] | None


class SparseTensor(NamedTuple):
    values: Tensor
    indices: Tensor
    shape: tuple[int, ...]
