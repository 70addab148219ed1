"""The shapes that the scales and zero points of quantised operands may have."""

from collections.abc import Iterable, Sequence

from nanlint_server.facts.shapes import PartialShape
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ops.common.checks import check_shape, may_be_single, may_have_shape
from nanlint_server.ops.op_context import OpContext


def may_be_per_tensor(shape: Shape | None) -> bool:
    return len(shape or ()) <= 1 and may_be_single(shape)


def check_scales(op: OpContext, slots: Iterable[int], each: str = "", *shapes: Sequence[Dim | None]) -> None:
    """Each of these operands holds one number, or has one of `shapes` and so one for `each`."""
    for slot in slots:
        shape = op[slot].shape
        if not may_be_per_tensor(shape) and not any(may_have_shape(shape, wanted) for wanted in shapes):
            other = f", or {dims.shape_text(shapes[0])} with one value for each {each}" if shapes else ""
            raise op.mismatch(f"{op.shaped(slot)} must be a scalar{other}", slot)


def check_matrix_scales(op: OpContext, slots: Iterable[int], matrix: PartialShape, *lines: str) -> None:
    """For one side of a matrix product, or its result. `lines` is "row", "column" or both."""
    if matrix is None or len(matrix) < 2:
        return
    *batch, rows, columns = matrix
    shapes = {"row": [(rows,), (*batch, rows, 1)], "column": [(columns,), (*batch, 1, columns)]}
    # A vector goes with a plain matrix only.
    fitting = [shape for line in lines for shape in shapes[line][bool(batch) and line == "column" :]]
    check_scales(op, slots, " or ".join(lines), *fitting)


def check_linear_scales(op: OpContext) -> None:
    """For an op on a tensor, its scale and its zero point: one in all, one along an axis, or one a block."""
    data, scale, block = op[0].shape, op[1].shape, op.get("block_size", 0)
    if block < 0:
        raise op.bad_attribute("block_size", "`block_size` cannot be negative")
    if data is not None and (block or not may_be_per_tensor(scale)):
        axis = op.axis(op.get("axis", 1), len(data), operand=1)
        if block:
            wanted = (*data[:axis], dims.ceil_div(data[axis], block), *data[axis + 1 :])
            for slot in (1, 2):
                check_shape(op, slot, f"one value for each block of {block} along axis {axis}", wanted)
        else:
            check_scales(op, [1], f"index along axis {axis}", (data[axis],))
    if scale is not None and not (may_be_per_tensor(scale) and may_be_per_tensor(op[2].shape)):
        check_shape(op, 2, "the shape of the scale", scale)


def check_block_size(op: OpContext) -> None:
    """For the block-quantised ops of onnxruntime."""
    size = op.get("block_size")
    if size < 16 or size.bit_count() != 1:
        raise op.bad_attribute("block_size", f"`block_size` must be a power of 2 from 16 up, not {size}")
