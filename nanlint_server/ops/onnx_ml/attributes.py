"""Reading and checking the lists that these ops hold their whole model in."""

from typing import Any

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.events import Refused
from nanlint_server.ops.op_context import OpContext


def length(op: OpContext, name: str) -> int:
    """How many elements a list or a tensor has. One that is left out has none."""
    value = op.get(name, ())
    return value.size if isinstance(value, Tensor) else len(value)


def integers(op: OpContext, name: str) -> Array:
    values: Any = op.get(name, ())
    return np.fromiter(values, np.int64, len(values))


def wrong_length(op: OpContext, name: str, wanted: str) -> Refused:
    count = length(op, name)
    found = f"has {count:,} element{'s' * (count != 1)}" if name in op.attributes.values else "is left out"
    return op.bad_attribute(name, f"`{name}` {found}, but `{op.spelling}` needs {wanted}")


def check_at_least(op: OpContext, name: str, least: int, reason: str = "") -> None:
    if length(op, name) < least:
        raise wrong_length(op, name, f"at least {least:,}{reason and f', {reason}'}")


def check_same_length(op: OpContext, first: str, *others: str) -> None:
    for name in others:
        if length(op, name) != length(op, first):
            raise wrong_length(op, name, f"{length(op, first):,}, as in `{first}`")


def first_given(op: OpContext, *names: str) -> str:
    """The first of some lists that is not empty. Raises Refused if all are."""
    found = next((name for name in names if length(op, name)), None)
    if found is None:
        listed = " or ".join(f"`{name}`" for name in names if op.schema and name in op.schema.attributes)
        raise op.bad_attribute("", f"`{op.spelling}` needs {listed}")
    return found


def only_given(op: OpContext, *names: str) -> str:
    """The one of some lists that is not empty. Raises Refused if there are more, or none."""
    first = first_given(op, *names)
    for name in names:
        if name != first and length(op, name):
            raise op.bad_attribute(name, f"`{op.spelling}` takes `{first}` or `{name}`, but not both")
    return first


def check_range(op: OpContext, name: str, values: Array, count: int, things: str) -> None:
    """Each of `values`, which come from an attribute, must be the index of one of `count` things."""
    outside = values[(values < 0) | (values >= count)]
    if outside.size:
        raise op.bad_attribute(name, f"`{name}` holds {outside[0]}, but {things} go from 0 to {count - 1}")
