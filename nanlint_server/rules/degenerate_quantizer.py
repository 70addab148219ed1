"""A quantiser erases values that differ, and the output stays finite.

The model runs and gives no NaN, but a tensor, or a part of one, no longer depends on its input.

Faulty:

    # nanlint: range scores 0 1
    <ir_version: 10, opset_import: ["" : 21]>
    quantized (float[8] scores) => (float[8] y)
    <float scale = {2.5}, uint8 zero = {0}>
    {
      codes = QuantizeLinear(scores, scale, zero)  # <- steps of 2.5, so every score becomes 0
      y = DequantizeLinear(codes, scale, zero)
    }

Mended:

    # nanlint: range scores 0 1
    <ir_version: 10, opset_import: ["" : 21]>
    quantized (float[8] scores) => (float[8] y)
    <float scale = {0.004}, uint8 zero = {0}>
    {
      codes = QuantizeLinear(scores, scale, zero)
      y = DequantizeLinear(codes, scale, zero)
    }

Three faults are found, in `QuantizeLinear`, `DequantizeLinear` and the ops that take quantised operands:

- A scale is 0 or Inf, for a whole tensor, a channel or a block. A scale of 0 over stored numbers that are
  all equal, as in a pruned channel, erases nothing. Dividing by a scale of 0 is `always-non-finite`, and a
  NaN scale is `non-finite-literal`, as is an Inf that reaches an output. Those are not repeated here.
- One step is wider than the whole range of the operand, or of one part of a `Concat` before it. Pixel
  coordinates up to 640 beside scores up to 1 need a step of 2.5 in int8, so every score becomes 0. The
  ranges are the declared or computed ones.
- An int32 bias is at the limit of its type. Its step is the input's scale times the weights', so weights
  near 0 leave no room for it, and it was clipped. That goes too for one added after an integer product.

There is no fix: the right scale comes from the float model and its calibration data.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.bounds import Bounds, magnitude
from nanlint_server.facts.constants import comparable
from nanlint_server.facts.taints import Origin
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.quantizers import INT32_LIMIT, first_varying
from nanlint_server.ops.entry import Role, Scaled
from nanlint_server.ops.suspects import BadScale, ClippedBias, IntegerSums, Rounds
from nanlint_server.rules.births import cases
from nanlint_server.rules.describe import extent_text, number_text
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.guards import reads_of
from nanlint_server.rules.lineage import DEPTH, Made, elements, has_birth, suspects
from nanlint_server.rules.quantized_parts import Crushed, crushed_by, is_within_step, narrowest_part
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


class _Fault(NamedTuple):
    message: str
    hint: str
    group: str


def _rounded(number: float) -> str:
    return number_text(float(f"{number + 0.0:.5g}"))


def _place(flagged: Array, index: int) -> str:
    """As in " at [3] (2 of 64 elements)"."""
    first = tuple(map(int, np.unravel_index(index, flagged.shape)))
    return extent_text(first, int(np.count_nonzero(flagged)), flagged.size)


def _first_erasing(review: Review, op: Made, operand: Scaled | None, flagged: Array) -> int | None:
    """The first flagged scale that stands over numbers which differ, or may at run time."""
    if not flagged.any():
        return None
    data = op.operand(operand.data) if operand else op
    if operand and (values := elements(review, data)) is not None:
        return first_varying(operand, values, flagged)
    is_absent = data.tensor or (data.declaration and data.declaration.is_weight)
    return None if is_absent or data.fact.bounds.low >= data.fact.bounds.high else int(flagged.argmax())


def _is_reported(scale: Made, event: BadScale, errors: set[Origin]) -> bool:
    """The rules for NaN and Inf take a written Inf to be meant, unless it reaches an output.

    It does not get through an op that divides by it, so such an error is about another op.
    """
    origins = [taint.origin for taint in scale.fact.taints]
    return any(not origin.intended or (origin in errors and not event.written) for origin in origins)


def _bad_scale(review: Review, op: Made, event: BadScale, errors: set[Origin]) -> _Fault | None:
    scale = op.operand(event.slot)
    if (values := elements(review, scale)) is None:
        return None
    values = comparable(values)
    flagged = np.isinf(values)
    if flagged.any() and not _is_reported(scale, event, errors):
        index: int | None = int(flagged.argmax())
        hint = "look for an Inf in the calibration data, such as a mask, and leave that tensor in float"
    elif has_birth(op.scope, op.position):
        return None
    else:
        flagged = values == 0
        index = _first_erasing(review, op, event.operand, flagged)
        hint = "look for a range of 0 in the calibration data, or for a scale too small for its type"
    if index is None:
        return None
    number = number_text(values.flat[index])
    rounding = scale.scope.rounding(scale.name)
    where = f" in {review.syntax.spell_dtype(rounding)}" * (rounding != scale.fact.dtype)
    subject = op.operand(event.operand.data).shown if event.operand else "its result"
    message = f"`{op.node.spelling}` erases {'the' if flagged.all() else 'some'} values of {subject}: "
    message += f"the scale {scale.shown} is {number}{where}{_place(flagged, index)}"
    return _Fault(message, hint, f"a scale of {number} in `{op.node.spelling}`")


def _wide_step(review: Review, op: Made, event: Rounds) -> _Fault | None:
    scale, quantization = op.operand(event.slot), op.entry.quantization
    low, high, _ = scale.fact.bounds
    if not (scale.fact.bounds.finite and low > 0 and quantization):
        return None
    if event.operand is None:
        whole = quantization.result_range
    else:
        whole = op.scope.steps[op.position].operands[event.operand.data].bounds
    steps, place = scale.fact.elements, ""
    if whole and steps is not None and is_within_step(whole, high) and (low < high or event.operand is None):
        # Only some channels may have too wide a step, and those may be pruned.
        flagged = comparable(steps) > whole.high - whole.low
        if (index := _first_erasing(review, op, event.operand, flagged)) is None:
            return None
        step, place = float(steps.flat[index]), _place(flagged, index)
        found: Crushed | None = Crushed(op.operand(event.operand.data) if event.operand else op, whole)
    else:
        step, found = low, crushed_by(op, low)
    return found and _crushing(op, f"the step {scale.shown} is {_rounded(step)}{place}", step, found)


def _crushing(op: Made, start: str, step: float, found: Crushed) -> _Fault:
    spelling, (low, high, _) = op.node.spelling, found.bounds
    subject = "its result" if found.value == op else "the part " * found.is_part + found.value.shown
    message = f"`{spelling}` rounds a whole range to {_outcome(found.bounds, step)}: "
    message += f"{start}, wider than the whole range of {subject} ({_rounded(low)} to {_rounded(high)})"
    if found.is_part:
        hint = "bring the parts to one range before they are joined, or quantise each on its own"
    else:
        hint = "look for outliers in the calibration data, or for a scale that belongs to another tensor"
    what = "a part of its operand" if found.is_part else "its range"
    return _Fault(message, hint, f"a step of `{spelling}` wider than {what}")


def _outcome(bounds: Bounds, step: float) -> str:
    first, last = round(bounds.low / step), round(bounds.high / step)
    return "one value" if first == last else "two values at most"


def _clipped_bias(review: Review, op: Made, event: ClippedBias) -> _Fault | None:
    bias = op.operand(event.slot)
    if (values := bias.fact.elements) is None:
        return None
    flagged = np.abs(values.astype(np.int64)) >= INT32_LIMIT
    index = int(flagged.argmax())
    stored = int(values.flat[index])
    message = f"a bias was clipped at the limit of int32: {bias.shown} is {stored}{_place(flagged, index)}"
    scales = [op.operand(slot).fact.elements for slot in event.scales]
    steps = [
        each.flat[index % each.size] for each in scales if each is not None and each.size in (1, values.size)
    ]
    if scales and len(steps) == len(scales):
        message += f", which stands for {_rounded(stored * math.prod(map(float, steps)))}"
    hint = "look for weights near 0: raise their scale until the bias fits, or leave this op in float"
    return _Fault(message, hint, "an int32 bias at its limit")


def _added_biases(sums: Made) -> Iterator[tuple[Made, ClippedBias]]:
    """The ops that add a constant at the limit of int32 to an integer product."""
    pending = [(sums.scope, sums.name)]
    for value in pending:
        for read in reads_of(*value):
            reader = Made(read.scope, read.node.outputs[0], read.position)
            if reader.entry.move and read.is_passed_whole and len(pending) < DEPTH:
                pending.append((reader.scope, reader.name))
            for slot in range(len(read.node.inputs)) if read.has_role(Role.ADDED) else ():
                bias = reader.operand(slot).fact
                if bias.is_constant and magnitude(bias.bounds) >= INT32_LIMIT:
                    yield reader, ClippedBias(slot, ())


def _writer(value: Made) -> Made:
    """The op that quantised a value, before any that only move or pool its integers."""
    for _ in range(DEPTH):
        if value.position < 0 or value.entry.quantization:
            break
        value = value.operand(0)
    return value


def _faults(review: Review) -> Iterator[tuple[Made, _Fault | None]]:
    bad = list(suspects(review, BadScale))
    errors = (
        {case.birth.origin for case in cases(review, "literal") if case.severity != "hint"} if bad else set()
    )
    # What one op writes with a bad scale, the next reads with it.
    written = {(op, op.operand(event.slot).fact) for op, event in bad if event.written}
    for op, event in bad:
        writer = _writer(op.operand(event.operand.data)) if event.operand and not event.written else None
        if (writer, op.operand(event.slot).fact) not in written:
            yield op, _bad_scale(review, op, event, errors)
    # Most graphs have no range that is narrower than a step, and so need no search.
    if widths := [rounds.width for _, _, _, rounds in review.events(Rounds)]:
        narrowest = min(*widths, *map(narrowest_part, review.analysis.scopes))
        wide = suspects(review, Rounds, lambda rounds: rounds.step > narrowest)
        yield from ((op, _wide_step(review, op, rounds)) for op, rounds in wide)
    added = dict.fromkeys(each for sums, _ in suspects(review, IntegerSums) for each in _added_biases(sums))
    yield from (
        (op, _clipped_bias(review, op, bias)) for op, bias in (*suspects(review, ClippedBias), *added)
    )


def check(review: Review) -> Iterator[Finding]:
    for op, fault in _faults(review):
        if fault:
            site = op.site
            span = review.span(site, "call")
            yield review.finding(
                RULE.name, "warning", op.scope, site, span, fault.message, hint=fault.hint, group=fault.group
            )


RULE = Rule("degenerate-quantizer", "warning", __doc__, check)
