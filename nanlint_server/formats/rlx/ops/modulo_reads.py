"""How an `ElementwiseRegion` reads an operand: element `i % period`, whatever the operand's shape."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Dims, Typed, dims_text, element_count
from nanlint_server.formats.rlx.fields import is_integer
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.ir.dims import differ
from nanlint_server.ir.misreads import Misread
from nanlint_server.ir.source import TextEdit

SLOTS = 16
_MASK, _MODULUS = "scalar_input_mask", "input_modulus"


class ModuloRead(NamedTuple):
    slot: int
    operand: Typed
    result: Dims
    period: int  # 0 reads element `i`
    cause: str  # the field that sets the period, in words

    @property
    def length(self) -> int | None:
        return element_count(self.operand.dims)

    @property
    def _own(self) -> Dims:
        return (1,) * (len(self.result) - len(self.operand.dims)) + self.operand.dims

    @property
    def broadcasts(self) -> bool:
        pairs = zip(self._own, self.result, strict=False)
        return len(self._own) == len(self.result) and not any(a != 1 and differ(a, b) for a, b in pairs)

    @property
    def _stretched(self) -> list[int]:
        pairs = zip(self._own, self.result, strict=False)
        return [axis for axis, (own, full) in enumerate(pairs) if own == 1 != full]

    @property
    def right_period(self) -> int | None:
        """One that reads the operand as it broadcasts, at any size."""
        if not self.broadcasts or not self._stretched:
            return 0 if self.broadcasts else None
        return self.length if all(size == 1 for size in self._own[: self._stretched[-1]]) else None

    @property
    def needs_expand_at_any_size(self) -> bool:
        fixed = [axis for axis in self._stretched if isinstance(self.result[axis], int)]
        return any(differ(size, 1) for size in self._own[: max(fixed, default=0)])

    @property
    def is_right(self) -> bool:
        total = element_count(self.result)
        wraps = self.period and (total is None or self.period < total)
        return total == 0 or (self.period if wraps else 0) == self.right_period

    @property
    def overruns(self) -> bool:
        """At every size of the result, but an empty one."""
        if self.length is None:
            fixed = any(isinstance(self.result[axis], int) for axis in self._stretched)
            return fixed and self.broadcasts and not self.period
        least = math.prod(size for size in self.result if isinstance(size, int))
        return min(self.period or least, least) > self.length


def reads_of(b: Builder, operands: Sequence[Typed], result: Dims) -> list[ModuloRead]:
    mask, moduli = b.fields.integer(_MASK), _moduli(b)
    return [
        ModuloRead(slot, operand, result, 1, f"its bit of `{_MASK}` is set")
        if mask >> slot & 1
        else ModuloRead(slot, operand, result, modulus, f"its `{_MODULUS}` is {modulus}")
        for slot, (operand, modulus) in enumerate(zip(operands, moduli, strict=False))
    ]


def _moduli(b: Builder) -> list[int]:
    def fits(value: object) -> bool:
        return isinstance(value, list) and len(value) == SLOTS and all(map(is_integer, value))

    return list(b.fields.get(_MODULUS, fits, f"a list of {SLOTS} integers of at least 0"))


def _corrections(b: Builder, reads: Sequence[ModuloRead]) -> tuple[TextEdit, ...]:
    """Each operand gets its right period, or that of one which has been expanded."""
    mask, moduli = b.fields.integer(_MASK), _moduli(b)
    for read in reads:
        moduli[read.slot] = read.right_period or 0
        mask &= ~(1 << read.slot)
    # The dialect writes whole ops, so the list is cut out of one.
    listed = b.fields.dialect.op_text({"Op": {"list": moduli}})
    changes = (
        (_MASK, mask, str(mask)),
        (_MODULUS, moduli, listed[listed.index("[") : listed.index("]") + 1]),
    )
    return tuple(
        TextEdit(b.fields.span(name), text) for name, value, text in changes if value != b.fields.values[name]
    )


def _advice(read: ModuloRead) -> str:
    if read.right_period is not None:
        unmask = f", and clear its bit of `{_MASK}`" * (_MASK in read.cause)
        return f"set its `{_MODULUS}` to {read.right_period}{unmask}"
    if read.broadcasts:
        return "no modulus reads this shape: insert an `Expand`, and set its modulus to 0"
    return "give it a shape that broadcasts to the result"


def refuse_overrun(b: Builder, read: ModuloRead) -> None:
    if not read.overruns:
        return
    name, shape, result = b.statement.operands[read.slot], *map(dims_text, (read.operand.dims, read.result))
    message = f"`{b.statement.spelling}` reads past the end of `{name}` {shape} for a result of {result}"
    # Its modulus is all that can be wrong here, since a set bit of the mask reads element 0.
    edits = _corrections(b, [read]) if read.right_period is not None and read.length else ()
    fix = (f"Set its modulus to {read.right_period}", edits[0]) if edits else None
    span = b.statement.layout.inputs[read.slot]
    raise StatementError("shape-mismatch", span, f"{message}: {read.cause}", _advice(read), fix)


def _complaint(read: ModuloRead, name: str) -> str:
    shape, result = dims_text(read.operand.dims), dims_text(read.result)
    start = f"`{name}` {shape} for a result of {result}: {read.cause}, so it "
    if read.length is None and read.period:
        return f"can misread {start}takes the operand to have {read.period} element{'s' * (read.period > 1)}"
    if not read.period or read.period > (read.length or 0):
        return f"can misread {start}reads past the end once the dynamic sizes are large enough"
    if read.period == read.length:
        verb = "misreads" if read.needs_expand_at_any_size else "can misread"
        return f"{verb} {start}repeats the whole operand, and does not stretch its axes of 1"
    return f"misreads {start}reads only the first {read.period} of {read.length} elements"


def misread_of(b: Builder, reads: Sequence[ModuloRead]) -> Misread | None:
    """An operand that does not broadcast has no other meaning than the one that its period gives it."""
    wrong = [read for read in reads if read.broadcasts and not read.is_right]
    if not wrong:
        return None
    first, names = wrong[0], b.statement.operands
    message = f"`{b.statement.spelling}` {_complaint(first, names[first.slot])}"
    others = ", ".join(f"`{names[read.slot]}`" for read in wrong[1:])
    expanded = tuple(dict.fromkeys(names[read.slot] for read in wrong if read.right_period is None))
    # An operand is replaced wherever the statement lists it.
    is_fixable = all(names.count(name) == 1 for name in expanded)
    title = f"Expand {' and '.join(f'`{name}`' for name in expanded)}" if expanded else "Correct the modulus"
    return Misread(
        first.slot,
        message + f". The same goes for {others}" * bool(others),
        _advice(first),
        title * is_fixable,
        expanded,
        _corrections(b, wrong),
    )


def shape_of(b: Builder, dims: Dims, operands: Sequence[Typed]) -> str:
    """As a tensor. Each dynamic dim of a region's result comes from an operand."""
    sources = {
        dim: (x.name, axis) for x in operands for axis, dim in enumerate(x.dims) if isinstance(dim, str)
    }
    return b.shape(dims, partial(b.size_in, sources))


def as_read(b: Builder, read: ModuloRead, operands: Sequence[Typed]) -> Typed:
    """What the kernel sees of an operand, in a shape that broadcasts to the result."""
    x, period, total = read.operand, read.period, element_count(read.result)
    # Without a period, a stretched operand is read past its end, which has no value to compute.
    if read.is_right or (read.broadcasts and not period):
        return x
    if not period and total is None:
        raise Unmodelled
    period = min(period or total or 0, total or period)
    shape, start = shape_of(b, read.result, operands), b.constant([0])
    cycle = b.emit("Slice", b.emit("Reshape", x.name, b.constant([-1])), start, b.constant([period]))
    if total is None:
        end = b.emit("ReduceProd", shape)
        repeats = b.emit("Div", b.emit("Add", end, b.constant([period - 1])), b.constant([period]))
    else:
        end, repeats = b.constant([total]), b.constant([-(-total // period)])
    repeated = b.emit("Tile", cycle, repeats)
    if total is None or total % period:
        repeated = b.emit("Slice", repeated, start, end)
    return Typed(b.emit("Reshape", repeated, shape, allowzero=1), x.dtype, read.result)
