"""Ops that look each element up in a table of categories."""

from collections.abc import Iterator

import numpy as np

from nanlint_server.facts.bounds import Bounds, hull, point
from nanlint_server.facts.cells import union
from nanlint_server.facts.classes import NON_FINITE, classify
from nanlint_server.facts.constants import bounds_of_values
from nanlint_server.facts.fact import ABSENT
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape
from nanlint_server.ops.attribute_faults import anywhere
from nanlint_server.ops.common.bounds import zero_to_one
from nanlint_server.ops.common.flows import may_pass
from nanlint_server.ops.onnx_ml.attributes import check_same_length, first_given, integers, length, only_given
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.registry import define
from nanlint_server.ops.schemas import ML

_LIST_TYPES = {"strings": dtypes.STRING, "int64s": dtypes.INT64, "floats": dtypes.FLOAT}
_OPPOSITES = {dtypes.STRING: dtypes.INT64, dtypes.INT64: dtypes.STRING}

_ENCODER = define(domain=ML, fixed_types=True, flow=may_pass)


def _swapped_shape(op: OpContext) -> PartialShape:
    """Strings become integers, and integers strings."""
    op.dtypes[0] = _OPPOSITES.get(op[0].dtype, dtypes.UNDEFINED)
    return op[0].shape


def _mapper_shape(op: OpContext) -> PartialShape:
    check_same_length(op, "cats_strings", "cats_int64s")
    return _swapped_shape(op)


define(
    "CategoryMapper",
    like=_ENCODER,
    shape=_mapper_shape,
    examples=[
        f'CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [1, 5]>({operand}[2,3])'
        for operand in ("string", "int64")
    ],
)
define(
    "LabelEncoder",
    like=_ENCODER,
    until=1,
    shape=_swapped_shape,
    examples=['LabelEncoder<classes_strings = ["a", "b"]>(string[3])'],
)


def _column(op: OpContext, side: str) -> tuple[str, int]:
    """The attribute that holds the keys or the values, and their type."""
    names = [f"{side}_{kind}" for kind in (*_LIST_TYPES, "tensor")]
    name = next((name for name in names if name in op.attributes.values), "") or first_given(op, *names)
    return name, _LIST_TYPES.get(name.partition("_")[2]) or op.get(name).dtype


def _table_shape(op: OpContext) -> PartialShape:
    (keys, key_type), (values, value_type) = _column(op, "keys"), _column(op, "values")
    check_same_length(op, keys, values)
    if op[0].dtype and op[0].dtype != key_type:
        raise op.bad_attribute(keys, f"`{keys}` must have the type of {op.quoted(0)}")
    op.dtypes[0] = value_type
    return op[0].shape


def _table_bounds(op: OpContext) -> Bounds:
    parts = [known.bounds for known in op.operands[1:] if known is not ABSENT]
    if op.dtypes[0] in dtypes.INTEGERS:
        parts += [
            bounds_of_values(integers(op, "values_int64s"), dtypes.INT64),
            point(op.get("default_int64")),
        ]
    return hull(parts)


def _table_flow(op: OpContext, output: int, shape: Shape | None) -> Iterator[Taint]:
    """A NaN or Inf that is a key is meant to be looked up. Any other falls to the default unnoticed."""
    name, key_type = _column(op, "keys")
    keys = op.get(name) if key_type in dtypes.FLOATS else ()
    elements = np.array(keys, np.float32) if isinstance(keys, tuple) else keys.array()
    listed = 0 if elements is None else union(classify(elements))
    for slot, known in enumerate(op.operands):
        yield from (scattered(t, 0, NON_FINITE) for t in known.taints if slot or t.kinds & ~listed)


define(
    "LabelEncoder",
    like=_ENCODER,
    since=2,
    stored=("values_floats", "values_tensor", "default_float", "default_tensor"),
    by_design={"keys_floats": anywhere, "keys_tensor": anywhere},
    shape=_table_shape,
    bounds=_table_bounds,
    flow=_table_flow,
    examples=[
        "LabelEncoder<keys_floats: floats = [0.0, nan], values_floats = [2.0, 3.0], default_float = -5.0>(x)",
        'LabelEncoder<keys_strings = ["a", "b"], values_int64s = [4, 7]>(string[2,3])',
        'LabelEncoder<keys_int64s = [0], values_strings = ["a"]>(int64[3])',
        "LabelEncoder<keys_floats = [0.0], values_tensor = float[1] {2}, default_tensor = float[1] {9}>(x)",
    ],
)


def _one_hot_shape(op: OpContext) -> PartialShape:
    count, shape = length(op, only_given(op, "cats_int64s", "cats_strings")), op[0].shape
    return None if shape is None else (*shape, count)


define(
    "OneHotEncoder",
    like=_ENCODER,
    shape=_one_hot_shape,
    bounds=zero_to_one,
    examples=[
        "OneHotEncoder<cats_int64s = [0, 1, 5]>([2,1])",
        'OneHotEncoder<cats_strings = ["a"]>(string[3])',
    ],
)
