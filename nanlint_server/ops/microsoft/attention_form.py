"""What the fused attention ops have in common: a description of one node, and checks of its shapes."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from nanlint_server.facts.shapes import PartialShape, better
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, TooComplex, differ
from nanlint_server.ops.common.checks import may_have_shape
from nanlint_server.ops.common.sizes import Size
from nanlint_server.ops.op_context import OpContext

Sizes = tuple[Size, ...]
ALL_COLUMNS = slice(None)


class Projection(Enum):
    QUERY = auto()
    KEY = auto()
    VALUE = auto()


class ProjectionSource(NamedTuple):
    """An operand that the queries, the keys or the values are made from."""

    slot: int
    part: Projection
    columns: slice | None = ALL_COLUMNS  # of the last axis. None: it is not known which elements
    per_token: bool = True  # its last axis but one counts tokens. Otherwise every token gets all of it
    past: bool = False
    always_read: bool = True


class AttentionForm(NamedTuple):
    """One node, in the terms that bounds and the flow of NaN and Inf need."""

    shapes: list[PartialShape]
    sources: Sequence[ProjectionSource]
    caches: Mapping[int, Sequence[Projection]]  # what each result that is a cache holds
    head_size: Size
    new_keys: Size
    all_keys: Size
    score_bias: int | None  # the slot of what is added to the scores
    causal: bool
    masked: bool = False  # a runtime mask hides keys
    # Runtime lengths say which tokens count, so a query can be padding too. Such a kernel gives 0 for a row
    # in which it finds no peak.
    ragged: bool = False
    windowed: bool = False
    rotates: bool = False
    sink: int | None = None  # the slot of a score for each head that no value belongs to
    # False where onnxruntime may read or return cache memory that it never wrote.
    fills_caches: bool = True
    modelled: bool = True


def past_sources(keys: int, values: int, is_buffer: bool = False) -> list[ProjectionSource]:
    """Of a buffer, only the part that a runtime length marks is read."""
    columns = None if keys == values else ALL_COLUMNS
    slots = ((keys, Projection.KEY), (values, Projection.VALUE))
    return [
        ProjectionSource(slot, part, columns, past=True, always_read=not is_buffer) for slot, part in slots
    ]


def shapes_of(op: OpContext, form: AttentionForm) -> list[PartialShape]:
    if not form.modelled:
        op.count_as_unmodelled()
    return form.shapes


def given_slot(op: OpContext, slot: int) -> int | None:
    return slot if op.has_operand(slot) else None


def check_together(op: OpContext, first: int, second: int, what: str) -> None:
    if op.has_operand(first) != op.has_operand(second):
        raise op.bad_operands(f"`{op.spelling}` takes {what} together, or neither")


def combined(operation: Callable[[Dim, Dim], Size], a: Size, b: Size) -> Size:
    """Arithmetic on sizes that may not be known."""
    try:
        return None if a is None or b is None else operation(a, b)
    except TooComplex:
        return None


def plus(a: Size, b: Size) -> Size:
    return combined(lambda x, y: x + y, a, b)


def times(a: Size, b: Size) -> Size:
    return combined(lambda x, y: x * y, a, b)


def agreed(a: Size, b: Size) -> Size:
    """The one that says more, of two sizes that must be equal."""
    return b if a is None else a if b is None else better(a, b)


def split(op: OpContext, slot: int, size: Size, count: int, what: str = "heads") -> Size:
    """The size of each of `count` equal pieces."""
    if isinstance(size, int) and size % count:
        raise op.mismatch(f"the {size} columns of {op.shaped(slot)} do not split into {count} {what}", slot)
    return combined(dims.exact_quotient, size, count)


def column_ranges(*widths: Size) -> list[slice | None]:
    """Where pieces of these widths lie, side by side."""
    known = dims.static(widths)
    if known is None:
        return [None] * len(widths)
    return [slice(sum(known[:index]), sum(known[: index + 1])) for index in range(len(known))]


def check_layouts(op: OpContext, slot: int, layouts: Mapping[str, Sizes]) -> None:
    """Refuses an operand that has none of these layouts. Each is keyed by its axes' names."""
    shape = op[slot].shape
    if shape is None or any(may_have_shape(shape, wanted) for wanted in layouts.values()):
        return
    near = {axes: wanted for axes, wanted in layouts.items() if len(wanted) == len(shape)} or layouts
    texts = (
        f"[{axes}]" + f" = {dims.shape_text(wanted)}" * any(size is not None for size in wanted)
        for axes, wanted in near.items()
    )
    raise op.mismatch(f"{op.shaped(slot)} does not fit: `{op.spelling}` needs {' or '.join(texts)}", slot)


def laid_out(op: OpContext, slot: int, axes: str, *wanted: Size) -> Sizes:
    """All that is known of the sizes of an operand that must have the `wanted` ones."""
    check_layouts(op, slot, {axes: wanted})
    return tuple(map(agreed, wanted, op[slot].shape or [None] * len(wanted)))


def key_mask_layouts(batch: Size, sequence: Size, keys: Size) -> dict[str, Sizes]:
    return {
        "batch": (batch,),
        "3 * batch + 2": (plus(times(batch, 3), 2),),
        "batch, all keys": (batch, keys),
        "batch, sequence, all keys": (batch, sequence, keys),
    }


def check_score_bias(op: OpContext, slot: int, batch: Size, heads: int, sequence: Size, keys: Size) -> None:
    shape = op[slot].shape
    if shape is not None:
        first, second = (*shape, None, None)[:2]
        # A size that is not a number may be 1.
        leading = (batch if differ(first, 1) else None, heads if differ(second, 1) else None)
        check_layouts(op, slot, {"batch or 1, heads or 1, sequence, all keys": (*leading, sequence, keys)})


def mask_lengths(op: OpContext, *slots: int) -> list[Size]:
    """How many keys each of these masks covers. One of rank 1 holds lengths, and does not show that."""
    return [shape[-1] for slot in slots if (shape := op[slot].shape) and len(shape) > 1]
