"""Writes the statements that run an op at a lower rank."""

from collections.abc import Sequence

from nanlint_server.formats.rlx.builder import Unmodelled
from nanlint_server.formats.rlx.dialect import Call
from nanlint_server.formats.rlx.dtypes import Dims, Typed
from nanlint_server.formats.rlx.writer import LineWriter, payload
from nanlint_server.ir.repairs import MERGED_RESULT, Extent, Reshaping


class AxisMerger:
    """Raises Unmodelled for a size that the file has no way to declare."""

    def __init__(self, writer: LineWriter, operands: Sequence[Typed]) -> None:
        self.writer, self.operands = writer, operands

    def after(self, x: Typed, steps: Sequence[Reshaping]) -> Typed:
        for step in steps:
            like = x._replace(dims=self.dims(step.new))
            x = (
                self.writer.expanded(x, like)
                if step.stretches
                else self.writer.add(self.reshape(x, like), like)
            )
        return x

    def reshape(self, x: Typed, like: Typed) -> Call:
        sizes = list(like.dims)
        if sum(not isinstance(size, int) for size in sizes) == 1 and 0 not in sizes:
            sizes = [size if isinstance(size, int) else -1 for size in sizes]
        if not (self.writer.dialect.has_formulas or all(isinstance(size, int) for size in sizes)):
            raise Unmodelled
        return payload("Reshape", new_shape=sizes), [x]

    def dims(self, sizes: Sequence[Extent]) -> Dims:
        return tuple(map(self._size, sizes))

    def _size(self, size: Extent) -> int | str:
        dynamic = []
        for slot, axis in size.axes:
            dim = None if slot == MERGED_RESULT else self.operands[slot].dims[axis]
            if not isinstance(dim, str):
                raise Unmodelled
            dynamic.append(dim)
        if not dynamic:
            return size.number
        is_plain = size.number == len(dynamic) == 1
        product = dynamic[0] if is_plain else self.writer.dialect.product_text(size.number, dynamic)
        if product is None:
            raise Unmodelled
        return product
