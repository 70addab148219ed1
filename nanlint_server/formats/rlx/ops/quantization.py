"""Between f32 and i8, with the scales in the payload."""

from typing import Any, NamedTuple

import numpy as np

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed, dims_text
from nanlint_server.formats.rlx.fields import is_number
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ir.dtypes import Array

_EXAMPLE = '{"axis":null,"scales":[0.1],"zero_points":[0]}'
_LEAST, _MOST = -128, 127
# Past this, f32 does not hold each step, and RLX's kernel soon overflows its i32.
_LARGEST_ZERO_POINT = 2**22


class _Grid(NamedTuple):
    """One scale and zero point for the tensor, or a vector of each along `axis`."""

    scales: Array
    zero_points: Array
    axis: int
    rank: int

    @property
    def fits_i8(self) -> bool:
        return bool(((self.zero_points >= _LEAST) & (self.zero_points <= _MOST)).all())

    def aligned(self, values: Array) -> Array:
        return values.reshape(-1, *[1] * (self.rank - 1 - self.axis)) if values.ndim else values


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_number, value))


def _grid(b: Builder, x: Typed) -> _Grid:
    axis = b.fields.axis(len(x.dims)) if b.fields.has("axis") else None
    with np.errstate(over="ignore"):
        scales = np.array(b.fields.get("scales", _is_numbers, "a list of numbers"), np.float64).astype("f4")
    zero_points = np.array(b.fields.integers("zero_points", -(2**31)), np.int64)
    size = 1 if axis is None else x.dims[axis]
    for name, values in (("scales", scales), ("zero_points", zero_points)):
        if not len(values) or differ(len(values), size if isinstance(size, int) else len(scales)):
            each = f"one for each place on axis {axis} of {dims_text(x.dims)}"
            wanted = "one, since there is no `axis`" if axis is None else each
            raise b.fields.fault(
                name, f"holds {len(values)} number{'s' * (len(values) != 1)}, but needs {wanted}"
            )
    if np.abs(zero_points).max() > _LARGEST_ZERO_POINT:
        raise Unmodelled
    shape = () if axis is None else (-1,)
    return _Grid(scales.reshape(shape), zero_points.reshape(shape), axis or 0, len(x.dims))


def _tensor(b: Builder, values: Array, dtype: int) -> str:
    return b.literal(np.asarray(values, dtypes.to_numpy(dtype)).tobytes(), dtype, np.shape(values))


@op("Quantize", "x", "round(x / scale) + zero_point, limited to i8; ties go away from 0", _EXAMPLE)
def _quantize(b: Builder, x: Typed) -> Typed:
    grid = _grid(b, x)
    if x.dtype not in (dtypes.FLOAT, dtypes.FLOAT16, dtypes.BFLOAT16):
        raise Unmodelled
    source, scales = b.cast(x, dtypes.FLOAT).name, b.written_field("scales", grid.scales)
    zero_points = _tensor(b, grid.zero_points.clip(_LEAST, _MOST), dtypes.INT8)
    linear = b.emit("QuantizeLinear", source, scales, zero_points, axis=grid.axis)
    with np.errstate(all="ignore"):
        factors = np.float32(1) / grid.scales
    # With such a scale there is nothing left to round.
    if not (np.isfinite(factors) & (factors != 0)).all():
        return Typed(linear, dtypes.INT8, x.dims)
    # Rules judge `QuantizeLinear`, but it can be a step away from RLX's kernel near a tie.
    nearly, exact = b.emit("Cast", linear, to=dtypes.INT32), _as_rlx_rounds(b, source, factors, grid)
    chosen = b.emit("Where", b.emit("Equal", nearly, exact), nearly, exact)
    return Typed(b.emit("Cast", chosen, to=dtypes.INT8), dtypes.INT8, x.dims)


def _as_rlx_rounds(b: Builder, x: str, factors: Array, grid: _Grid) -> str:
    """It multiplies by 1 / scale in f32. The product is made in f64, where no step can overflow."""
    wide = b.emit("Cast", x, to=dtypes.DOUBLE)
    product = b.emit("Mul", wide, _tensor(b, grid.aligned(factors), dtypes.DOUBLE))
    reach = int(np.abs(grid.zero_points).max()) - 2 * _LEAST
    limited = b.emit("Clip", product, b.constant(-reach, dtypes.DOUBLE), b.constant(reach, dtypes.DOUBLE))
    steps = b.emit("Cast", limited, to=dtypes.FLOAT)
    # Twice the part behind the point is cut to 1 or -1 from a half on. Adding 0.5 would itself round.
    cut = b.emit("Cast", steps, to=dtypes.INT32)
    rest = b.emit("Sub", steps, b.emit("Cast", cut, to=dtypes.FLOAT))
    whole = b.emit("Add", cut, b.emit("Cast", b.emit("Add", rest, rest), to=dtypes.INT32))
    shifted = b.emit("Add", whole, _tensor(b, grid.aligned(grid.zero_points), dtypes.INT32))
    return b.emit("Clip", shifted, b.constant(_LEAST, dtypes.INT32), b.constant(_MOST, dtypes.INT32))


@op("Dequantize", "q", "(q - zero_point) · scale, from i8 to f32", _EXAMPLE)
def _dequantize(b: Builder, q: Typed) -> Typed:
    grid = _grid(b, q)
    if q.dtype != dtypes.INT8:
        raise Unmodelled
    scales = b.written_field("scales", grid.scales)
    if grid.fits_i8:
        operands = [q.name, scales, _tensor(b, grid.zero_points, dtypes.INT8)]
    else:
        zero_points = _tensor(b, grid.aligned(grid.zero_points), dtypes.INT32)
        operands = [b.emit("Sub", b.cast(q, dtypes.INT32).name, zero_points), scales]
    return Typed(b.emit("DequantizeLinear", *operands, axis=grid.axis), dtypes.FLOAT, q.dims)
