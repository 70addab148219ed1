"""Notes where a NaN or Inf spoils runtime data, and where an op makes that data finite again."""

from collections.abc import Iterator, Sequence

from nanlint_server.facts.cells import certain, is_set
from nanlint_server.facts.classes import NAN
from nanlint_server.facts.fact import ABSENT, Fact, origins_of
from nanlint_server.facts.taints import Origin, Taint, cells_of
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.flows import rows_of, stops_here
from nanlint_server.ops.common.zeros import zero_where_masked
from nanlint_server.ops.entry import Role
from nanlint_server.ops.events import Birth, Contact, LostOrigins
from nanlint_server.ops.hazards import Pole, hazard_in
from nanlint_server.ops.op_context import OpContext

# A score this low still hides its position from a softmax.
_FINITE_MASK = -1e4


def _is_whole(taint: Taint | None) -> bool:
    return taint is not None and taint.cells is not None and bool(certain(taint.cells).all())


def _is_no_mask(taint: Taint, holder: Fact) -> bool:
    """Whether it is more than an Inf in one part of a value."""
    if _is_whole(taint) or holder.dtype not in dtypes.FLOATS:
        return True
    cells = cells_of(taint)
    return not taint.origin.intended and bool(
        taint.proven & NAN or (certain(cells) & is_set(cells, NAN)).any()
    )


def _may_be_no_mask(op: OpContext, taint: Taint, holder: Fact) -> bool:
    """For a computed Inf of unknown extent, where the op does to it what nobody does to a mask."""
    is_placed = taint.cells is not None or bool(holder.mask_rows)
    if taint.origin.intended or is_placed or not op.entry.elementwise:
        return False
    floors = (known for slot, known in enumerate(op.operands) if Role.FLOOR in op.entry.role(slot))
    is_floored = any(known.is_constant and known.bounds.high <= _FINITE_MASK for known in floors)
    return not is_floored and op.entry.zeros is not zero_where_masked


def _hides_a_row(op: OpContext, taint: Taint) -> bool:
    cells, axes = rows_of(op, cells_of(taint))
    return bool(axes) and bool(certain(cells).all(axes).any())


def _only_selects(op: OpContext) -> bool:
    """Whether the result would be the same with any number in the place of the elements that are lost."""
    entry = op.entry
    return entry.copies or (
        entry.flow is stops_here and entry.booleans is None and op.dtypes[0] != dtypes.BOOL
    )


def _is_passed_over(op: OpContext, slot: int, taint: Taint) -> bool:
    """For a constant that leaves no NaN or Inf: it lost a maximum or minimum, or that part was not read."""
    if op.entry.role(slot) & (Role.FLOOR | Role.CEILING):
        return not taint.kinds & NAN
    return not op.entry.elementwise and not _is_whole(taint)


def _read_slots(op: OpContext, origin: Origin) -> list[int]:
    return [
        slot
        for slot, known in enumerate(op.value_operands)
        if (taint := known.taint_from(origin))
        and not (known.is_constant and _is_passed_over(op, slot, taint))
    ]


def _ends_here(op: OpContext, origin: Origin, slots: list[int], results: Sequence[Fact]) -> Iterator[Contact]:
    if _only_selects(op):
        if any(Role.CHOSEN in op.entry.role(slot) and not op[slot].is_constant for slot in slots):
            yield Contact(origin, "replaces")
        return
    is_test = results[0].dtype == dtypes.BOOL
    # `x < Inf` is how people ask whether x is finite.
    for slot in (slot for slot in slots if not (is_test and origin.intended and op[slot].is_constant)):
        taint = op[slot].taint_from(origin)
        divides = Role.DIVISOR in op.entry.role(slot)
        if taint and (
            _is_no_mask(taint, op[slot])
            or divides
            or (not slot and _hides_a_row(op, taint))
            or (not is_test and _may_be_no_mask(op, taint, op[slot]))
        ):
            yield Contact(origin, "spoils")
    yield Contact(origin, "tests" if is_test else "absorbs")


def _folded_away(op: OpContext, result: Fact) -> Iterator[Contact]:
    pole = hazard_in(op.entry, Pole)
    for origin in origins_of(op.operands):
        if not result.taint_from(origin):
            yield Contact(origin, "inverts" if pole and op[pole.operand].taint_from(origin) else "folds")


def contacts(op: OpContext, results: Sequence[Fact]) -> Iterator[Contact | LostOrigins]:
    """For an op with a NaN or Inf among its operands or results."""
    runtime = [
        slot for slot, known in enumerate(op.value_operands) if not known.is_constant and known is not ABSENT
    ]
    if all(0 in (known.shape or ()) for known in results):
        return
    if not runtime:
        yield from () if _only_selects(op) else _folded_away(op, results[0])
        return
    if op.entry.sized_by_data or op.entry.counts:
        # It may decide the result's size, which `Shape` reads.
        yield LostOrigins(tuple(origins_of(op.operands)))
    # These are followed no further, or under another name.
    elsewhere = {origin for event in op.events if isinstance(event, LostOrigins) for origin in event.origins}
    elsewhere.update(origin for event in op.events if isinstance(event, Birth) for origin in event.replaces)
    # A selection puts a constant beside runtime data. A lookup by runtime indices makes runtime data of it.
    mixes = not op.entry.copies or any(Role.INDEX in op.entry.role(slot) for slot in runtime)
    for origin in origins_of([*op.operands, *results]):
        slots = [] if origin in elsewhere else _read_slots(op, origin)
        kept = [(taint, known) for known in results if (taint := known.taint_from(origin))]
        if mixes and any(_is_no_mask(*pair) for pair in kept):
            yield Contact(origin, "spoils")
        if slots and (len(kept) < sum(op.results) or _loses_some(op, origin, slots, kept[0][0])):
            yield from _ends_here(op, origin, slots, results)


def _loses_some(op: OpContext, origin: Origin, slots: list[int], after: Taint) -> bool:
    if not op.entry.elementwise or op.entry.copies or _is_whole(after):
        return False
    return any(_is_whole(op[slot].taint_from(origin)) for slot in slots)
