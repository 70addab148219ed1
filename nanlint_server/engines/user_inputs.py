"""Checks the inputs that a user gives against what a graph declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nanlint_server.advice import option
from nanlint_server.engines.base import converted
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Value
from nanlint_server.ir.types import Type
from nanlint_server.settings.values import one_of


def fit_user_inputs(
    given: Mapping[str, Any], inputs: Sequence[Value], required: Sequence[Value], pinned: Mapping[str, int]
) -> tuple[dict[str, Any], dict[str, int]]:
    """The values in their declared types, and the sizes that they give to named dims."""
    names = list(dict.fromkeys(value.public_name for value in inputs))
    for name in given:
        if not names:
            raise NanlintError(f"the graph has no inputs, but `{name}` was given")
        one_of(name, names, "input")
    for value in required:
        if value.public_name not in given and not (value.type and value.type.kind == "optional"):
            raise NanlintError(f"the given inputs lack `{value.public_name}`")
    sizes = {name: (size, option("--dim")) for name, size in pinned.items()}
    feeds: dict[str, Any] = {value.public_name: None for value in required}
    for value in reversed(inputs):
        if value.public_name in given:
            feeds[value.public_name] = _fitted(value.public_name, given[value.public_name], value.type, sizes)
    return feeds, {name: size for name, (size, _) in sizes.items()}


def _fitted(name: str, given: Any, declared: Type | None, sizes: dict[str, tuple[int, str]]) -> Any:
    declared = declared or Type()
    if declared.kind == "optional":
        return None if given is None else _fitted(name, given, declared.element, sizes)
    if declared.kind == "map":
        return given
    try:
        if declared.kind == "seq":
            return [_fitted(name, item, declared.element, {}) for item in given]
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise NanlintError(f"the input `{name}` is not an array: {error}") from None
    if declared.dims is not None:
        _check_shape(name, array.shape, declared.dims, sizes)
    return _typed(name, array, declared.dtype)


def _check_shape(
    name: str, shape: tuple[int, ...], dims: Sequence[int | str | None], sizes: dict[str, tuple[int, str]]
) -> None:
    fixed = (dim == size for dim, size in zip(dims, shape, strict=False) if isinstance(dim, int) and dim >= 0)
    if len(dims) != len(shape) or not all(fixed):
        raise NanlintError(
            f"the input `{name}` has shape {shape_text(shape)}, but the graph declares {shape_text(dims)}"
        )
    for dim, size in zip(dims, shape, strict=True):
        if isinstance(dim, str) and dim:
            other, source = sizes.setdefault(dim, (size, f"`{name}`"))
            if other != size:
                raise NanlintError(
                    f"the dim `{dim}` is {size} in the input `{name}`, but {other} in {source}"
                )


def _typed(name: str, array: Array, dtype: int) -> Array:
    """Floats may be rounded. No other change of value is made."""
    array = array.astype(array.dtype.newbyteorder("="), copy=False) if array.dtype.kind in "iufc" else array
    found = dtypes.from_numpy(array.dtype)
    dtype = dtype or found
    wrong = f"the input `{name}` holds {dtypes.NAMES[found] if found else array.dtype} values"
    declared = f"the graph declares {dtypes.NAMES[dtype]}"
    if found == dtype == dtypes.STRING:
        return array.astype(str).astype(object)
    if found == dtype != dtypes.UNDEFINED:
        return array
    if found not in dtypes.INTEGERS and not (found in dtypes.FLOATS and dtype in dtypes.FLOATS):
        raise NanlintError(f"{wrong}, but {declared}")
    if dtype == dtypes.STRING:
        raise NanlintError(f"{wrong}, but {declared}")
    result = converted(array, dtype)
    lost = np.isfinite(array) & ~np.isfinite(result) if dtype in dtypes.FLOATS else result != array
    if lost.any():
        raise NanlintError(f"{wrong} such as {array[lost].flat[0]}, which do not fit: {declared}")
    return result
