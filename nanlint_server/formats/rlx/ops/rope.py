"""Rotary position embedding."""

import math

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed, dims_text, element_count, shapes_differ
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.ir import dtypes


@op(
    "Rope",
    "x cos sin",
    "Rotates the first `n_rot` numbers of each head, in pairs, by the row of its position",
    '{"head_dim":4,"n_rot":4,"style":"NeoX"}',
)
def _rope(b: Builder, x: Typed, cos: Typed, sin: Typed) -> Typed:
    head, rotated = _widths(b)
    # Files from before `style` pair the halves of a head.
    adjacent = b.fields.has("style") and b.fields.choice("style", ("NeoX", "GptJ")) == "GptJ"
    width = x.dims[-1] if x.dims else None
    if isinstance(width, int) and width % head:
        raise b.mismatch(f"cannot split the last axis of {dims_text(x.dims)} into heads of {head}")
    pairs = rotated // 2
    stride = cos.dims[-1] if len(cos.dims) > 1 else pairs
    if len(x.dims) < 2 or not isinstance(width, int) or not isinstance(stride, int) or not width * pairs:
        raise Unmodelled
    for table in (cos, sin):
        _refuse_short_table(b, x, table, stride, pairs)
    value, *tables = b.floats(x, cos, sin)
    count = element_count(cos.dims) or 0
    if stride < pairs or count % stride or shapes_differ(cos.dims, sin.dims) or value.dtype == dtypes.DOUBLE:
        raise Unmodelled

    rows = [_leading_columns(b, table, stride, pairs) for table in tables]
    name = b.emit(
        "RotaryEmbedding",
        *_in_sequences(b, value, rows, width),
        num_heads=width // head,
        rotary_embedding_dim=rotated,
        interleaved=int(adjacent),
    )
    return b.cast(value._replace(name=b.shaped_like(name, x)), x.dtype)


def _widths(b: Builder) -> tuple[int, int]:
    head, rotated = b.fields.integer("head_dim", 1), b.fields.integer("n_rot")
    for name, size in (("head_dim", head), ("n_rot", rotated)):
        if size % 2:
            raise b.fields.fault(name, "must be even")
    if rotated > head:
        raise b.fields.fault("n_rot", f"must be at most `head_dim`, which is {head}")
    return head, rotated


def _refuse_short_table(b: Builder, x: Typed, table: Typed, stride: int, pairs: int) -> None:
    positions, count = x.dims[-2], element_count(table.dims)
    if not isinstance(positions, int) or count is None:
        return
    if positions and (positions - 1) * stride + pairs > count:
        raise b.mismatch(
            f"reads past the end of `{table.name}` {dims_text(table.dims)}: {dims_text(x.dims)} needs "
            f"a row of {pairs} for each of the {positions} positions on axis {len(x.dims) - 2}"
        )


def _leading_columns(b: Builder, table: Typed, stride: int, pairs: int) -> str:
    name = table.name if len(table.dims) == 2 else b.emit("Reshape", table.name, b.constant([-1, stride]))
    bounds = ([0], [pairs], [1])
    return name if stride == pairs else b.emit("Slice", name, *map(b.constant, bounds))


def _in_sequences(b: Builder, x: Typed, tables: list[str], width: int) -> list[str]:
    """The operands of ONNX's op. A table with a row for each token of the batch is read as one sequence."""
    if math.prod(size for size in x.dims if isinstance(size, int)) > 2**61:
        raise Unmodelled
    sizes = b.emit("Shape", x.name, end=-1)
    tokens, positions = b.emit("ReduceProd", sizes), b.emit("Gather", sizes, b.constant([-1]))
    is_per_token = b.emit("Equal", b.emit("Shape", tables[0], end=1), tokens)
    length = (
        positions if element_count(x.dims[:-2]) == 1 else b.emit("Where", is_per_token, tokens, positions)
    )
    shape = b.emit("Concat", b.constant([-1]), length, b.constant([width]), axis=0)
    sequences, start = b.emit("Reshape", x.name, shape), b.constant([0])
    each = b.emit("Concat", b.emit("Shape", sequences, end=2), b.constant([1]), axis=0)
    return [sequences, *(b.emit("Expand", b.emit("Slice", table, start, length), each) for table in tables)]
