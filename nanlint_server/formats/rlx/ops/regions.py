"""`ElementwiseRegion`: the chain of element-wise steps that RLX's fusion makes one kernel of."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import VARIANTS, Dims, Typed, dims_text
from nanlint_server.formats.rlx.ops.chains import ChainStep, read_chain
from nanlint_server.formats.rlx.ops.elementwise import activate, combine, compare, select
from nanlint_server.formats.rlx.ops.modulo_reads import (
    SLOTS,
    ModuloRead,
    as_read,
    misread_of,
    reads_of,
    refuse_overrun,
    shape_of,
)
from nanlint_server.formats.rlx.ops.table import op
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.ir import dtypes

_EXAMPLE = (
    '{"chain":[{"Activation":["Relu",{"Input":0}]}],"num_inputs":1,"scalar_input_mask":0,'
    f'"input_modulus":[{",".join("0" * SLOTS)}],"prologue":"None","prologue_input":0}}'
)
_HELD_BY_F32 = (*dtypes.HALVES, dtypes.INT8, dtypes.UINT8, dtypes.INT16)
# The kernel computes in floats, and a backend that takes the region apart in each step's own type.
# These are the variants on which the two agree.
_ON_FLOATS = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow")
_ON_INTEGERS = ("Add", "Sub", "Mul", "Max", "Min", "Relu", "Neg", "Abs", "Sign")
_ON_BOOLEANS = ("Mul", "Max", "Min")
_MOST_ELEMENTS = 2**61


@op("ElementwiseRegion", "x ...", "A fused chain of steps; each operand is read at `i % modulus`", _EXAMPLE)
def _region(b: Builder, *given: Typed) -> Typed:
    b.expect_operands(b.fields.integer("num_inputs"), "num_inputs")
    steps, operands = read_chain(b.fields, len(given)), list(given)
    if (resized := _prologue_slot(b, given)) is not None:
        operands[resized] = _doubled(b, given[resized])
    dims, uses = _result_dims(b, operands), Counter(place for step in steps for place in set(step.reads))
    if len(given) > SLOTS or math.prod(size for size in dims if isinstance(size, int)) > _MOST_ELEMENTS:
        raise Unmodelled

    reads = [read for read in reads_of(b, operands, dims) if uses[read.slot]]
    # The prologue works out its own index, and takes its operand to be half of the result.
    if resized is not None and uses[resized] and operands[resized].dims != dims:
        raise Unmodelled
    reads = [read for read in reads if read.slot != resized]
    for read in reads:
        refuse_overrun(b, read)
    b.misread = misread_of(b, reads)
    try:
        result = _chain(b, steps, _inputs(b, operands, reads, uses))
    except Unmodelled:
        raise Unmodelled(b.misread) from None
    if result.dims != dims:
        result = result._replace(name=b.emit("Expand", result.name, shape_of(b, dims, operands)), dims=dims)
    return result._replace(name=b.emit("Identity", result.name))


def _inputs(
    b: Builder, operands: Sequence[Typed], reads: Sequence[ModuloRead], uses: Counter[int]
) -> list[Typed]:
    values, names = list(operands), b.statement.operands
    for read in reads:
        values[read.slot] = as_read(b, read, operands)
    for slot, value in enumerate(values):
        # A fix guards an operand for the whole statement, so it must not find one that several steps read.
        # One that no step reads must still be seen to be in use.
        if uses[slot] != 1 or names.count(names[slot]) > 1:
            values[slot] = value._replace(name=b.emit("Identity", value.name))
    return values


def _prologue_slot(b: Builder, operands: Sequence[Typed]) -> int | None:
    """Files from before the prologue have neither of its fields."""
    if not b.fields.has("prologue") or b.fields.choice("prologue", ("None", "ResizeNearest2x")) == "None":
        return None
    slot = b.fields.integer("prologue_input") if b.fields.has("prologue_input") else 0
    if slot >= len(operands):
        raise b.fields.fault("prologue_input", f"is {slot}, but the last input is {len(operands) - 1}")
    return slot


def _doubled(b: Builder, x: Typed) -> Typed:
    if len(x.dims) != 4:
        raise b.mismatch(f"resizes an operand of the shape [N, C, H, W], not {dims_text(x.dims)}")
    sizes = [2 * size for size in x.dims[2:] if isinstance(size, int)]
    if len(sizes) != 2:
        raise Unmodelled
    # `Resize` takes fewer types.
    tiled = b.emit("Tile", b.emit("Unsqueeze", x.name, b.constant([3, 5])), b.constant([1, 1, 1, 2, 1, 2]))
    return Typed(b.emit("Reshape", tiled, b.constant([0, 0, *sizes])), x.dtype, (*x.dims[:2], *sizes))


def _result_dims(b: Builder, operands: Sequence[Typed]) -> Dims:
    """As RLX infers them: an operand that does not broadcast with those before it is passed over."""
    dims = operands[0].dims
    for operand in operands[1:]:
        with suppress(StatementError):
            dims = b.broadcast(dims, operand.dims)
    return dims


def _chain(b: Builder, steps: Sequence[ChainStep], operands: Sequence[Typed]) -> Typed:
    """Half floats are widened on the way in, and only the last step is rounded."""
    types = [operand.dtype for operand in operands]
    values = [b.cast(value, dtypes.FLOAT) if value.dtype in dtypes.HALVES else value for value in operands]
    for number, step in enumerate(steps):
        types.append(_step_type(step, [types[place] for place in step.reads]))
        with b.step("" if step.kind == "Cast" else step.variant or step.kind):
            value = _computed(b, step, [values[place] for place in step.reads])
        values.append(b.part(value, f"step {number} of `{b.declared.name}`"))
    return b.cast(values[-1], types[-1])


def _step_type(step: ChainStep, types: list[int]) -> int:
    """Raises Unmodelled for a step whose result depends on the backend."""
    first, last = types[0], types[-1]
    match step.kind:
        case "Compare":
            agreed, result = True, dtypes.BOOL
        case "Where":
            result = types[1]
            agreed = result == last or result in dtypes.FLOATS
        case "Cast":
            # The kernel converts nothing, which is right only if no value changes.
            result = VARIANTS[step.variant]
            is_wide = result in (dtypes.FLOAT, dtypes.DOUBLE)
            agreed = first in (result, dtypes.BOOL) or (is_wide and first in _HELD_BY_F32)
        case _ if first in dtypes.FLOATS:
            agreed, result = step.kind == "Activation" or step.variant in _ON_FLOATS, first
        case _:
            exact = _ON_BOOLEANS if first == dtypes.BOOL else _ON_INTEGERS
            agreed, result = first == last and step.variant in exact, first
    if not agreed:
        raise Unmodelled
    return result


def _computed(b: Builder, step: ChainStep, operands: list[Typed]) -> Typed:
    match step.kind:
        case "Activation":
            return activate(b, step.variant, *operands)
        case "Binary":
            return combine(b, step.variant, *operands)
        case "Compare":
            return compare(b, step.variant, *operands)
        case "Where":
            return select(b, *operands)
    dtype = VARIANTS[step.variant]
    return b.cast(operands[0], dtypes.FLOAT if dtype in dtypes.HALVES else dtype)
