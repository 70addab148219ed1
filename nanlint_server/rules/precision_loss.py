"""A cast loses digits that the value has.

The result stays finite, so nothing fails: the model is only less accurate.

Faulty:

    # nanlint: range positions 0 8191
    <ir_version: 10, opset_import: ["" : 21]>
    rotary (int64[seq] positions) => (float16[seq] y)
    {
      angles = Cast <to = 10> (positions)  # <- in float16, 4096 and 4097 are one number
      y = Sin(angles)
    }

Mended:

    # nanlint: range positions 0 8191
    <ir_version: 10, opset_import: ["" : 21]>
    rotary (int64[seq] positions) => (float16[seq] y)
    {
      angles = Cast <to = 1> (positions)
      sines = Sin(angles)
      y = Cast <to = 10> (sines)
    }

Two faults are found:

- Integers are cast to a float type that does not hold them all. float16 holds every integer only up to
  2048, bfloat16 up to 256 and float32 up to 16,777,216, so later positions of a rotary embedding share their
  angles. The range must be declared, as in `# nanlint: range position_ids 0 8191`, or follow from constants
  and fixed sizes. The range of a type does not count, and nor does a size such as `seq`. With `precision`,
  a cast to float32 counts as one to that type.
- A value is narrowed and at once widened again, as converters leave it between two ops that they keep in
  float32. Ops that only move elements, and calls of functions, may stand between the casts. The rule is
  silent if the value is proven exact, as a mask of 0 and 1 is. Where the narrow value has another use, it
  speaks only if a declared or computed range is past what the narrow type holds.

The fix keeps the values wide. It takes a pair of casts out, and computes with integers in float32 until the
results are small again, as they are after `Sin` and `Cos`. There is none where the half value is an output,
where float32 is itself too narrow, or where a function's edge lies between the casts.
"""

from collections.abc import Iterator

from nanlint_server.facts.bounds import magnitude, nearest
from nanlint_server.ir import dtypes
from nanlint_server.ir.repairs import RenameOperand
from nanlint_server.ops.common.exactness import exact_integers, inexact_ends
from nanlint_server.ops.suspects import RoundsIntegers
from nanlint_server.rules.cast_pairs import CastPair, cast_pairs
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import CHANGES, Finding, Fix
from nanlint_server.rules.halve_hint import or_halve
from nanlint_server.rules.keep_wide import SMALL, keep_wide
from nanlint_server.rules.known_numbers import KnownNumbers, not_held
from nanlint_server.rules.lineage import Made, has_birth, suspects
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule


def _first_rounded(numbers: KnownNumbers, value: Made, dtype: int, end: int) -> int | None:
    """The integer nearest to 0, towards one end of the value's range, that the type does not hold."""
    sign = 1 if end else -1
    if (levels := numbers.levels(value)) is not None:
        changed = not_held(levels, dtype)
        changed = changed[changed > 0 if end else changed < 0]
        return int(changed.min() if end else changed.max()) if changed.size else None
    near, far = sorted(sign * bound for bound in value.fact.bounds[:2])
    odd = int(max(near, exact_integers(dtype))) | 1
    return sign * odd if odd <= far else None


def _finding(
    review: Review, cast: Made, message: str, hint: str, group: str, fixes: tuple[Fix, ...]
) -> Finding:
    site = cast.site
    span = review.span(site, "call")
    return review.finding(
        RULE.name, "warning", cast.scope, site, span, message, hint=hint, group=group, fixes=fixes
    )


def _of_integers(review: Review, numbers: KnownNumbers, cast: Made, dtype: int) -> Finding | None:
    value = cast.operand(0)
    known = value.fact
    if not numbers.are_integers(value):
        return None
    ends = (
        end for end in inexact_ends(known.bounds, known.dtype, dtype)[::-1] if numbers.is_stated(value, end)
    )
    rounded = (_first_rounded(numbers, value, dtype, end) for end in ends)
    if (first := next(filter(None, rounded), None)) is None:
        return None
    is_too_large = abs(nearest(first, dtype)) > dtypes.FLOATS[dtype].largest
    if is_too_large and has_birth(cast.scope, cast.position):
        return None
    low, high = (int(known.bounds[end]) if numbers.is_stated(value, end) else None for end in (0, 1))
    if low is None or high is None:
        extent = f"goes down to {low}" if high is None else f"goes up to {high}"
    else:
        extent = f"is {low}" if low == high else f"runs from {low} to {high}"
    narrow, exact = review.syntax.spell_dtype(dtype), exact_integers(dtype)
    example = "is past its range" if is_too_large else f"becomes {int(nearest(first, dtype))}"
    message = f"{narrow} holds every integer only up to {exact}, so {first} {example}: {value.shown} {extent}"
    fits_float = max(abs(low or 0), abs(high or 0)) <= exact_integers(dtypes.FLOAT)
    fixes: tuple[Fix, ...] = ()
    if fits_float:
        fixes = keep_wide(cast.scope, cast.name, SMALL)
        hint = f"compute with these in {review.syntax.spell_dtype(dtypes.FLOAT)}, and narrow the result"
        hint = or_halve(hint, dtype) if fixes else hint
    else:
        hint = (
            f"subtract an offset while they are integers, or use {review.syntax.spell_dtype(dtypes.DOUBLE)}"
        )
    return _finding(review, cast, message, hint, f"integers that {narrow} does not hold", fixes)


def _without(pair: CastPair) -> tuple[Fix, ...]:
    """A region that is kept wide lies in one graph, and is of a half type. Other pairs are read around."""
    cast = pair.narrowing
    in_one_graph = all(widening.scope is cast.scope for widening in pair.widenings)
    if pair.crosses_call:
        return ()
    if in_one_graph and cast.fact.dtype in dtypes.HALVES and not pair.is_shared:
        return keep_wide(cast.scope, cast.name)
    if any(each.node.inputs[0] != cast.name for each in pair.widenings):
        return ()
    source, (first, *others) = cast.node.inputs[0], (each.site for each in pair.widenings)
    title = f"Read {shown(cast.scope, source)} before it is narrowed{CHANGES}"
    return (Fix(title, "unsafe", first, RenameOperand(cast.name, source), cast.scope.opsets, tuple(others)),)


def _of_pair(review: Review, numbers: KnownNumbers, pair: CastPair) -> Finding | None:
    cast, spell = pair.narrowing, review.syntax.spell_dtype
    value, dtype = cast.operand(0), cast.fact.dtype
    info, widening = dtypes.FLOATS[dtype], pair.widenings[0]
    reach = magnitude(value.fact.bounds)
    overflows = reach > info.largest and numbers.is_stated(value, int(reach == value.fact.bounds.high))
    if (
        (pair.is_shared and not overflows)
        or has_birth(cast.scope, cast.position)
        or numbers.fits(value, dtype)
    ):
        return None
    then = "and" if pair.is_shared else "only to be"
    message = f"{value.shown} is narrowed to {spell(dtype)} {then} widened again as {widening.shown}"
    group = f"a cast to {spell(dtype)} and back"
    if overflows:
        message += f"; its size can reach {reach:.5g}, and {spell(dtype)} ends at {number_text(info.largest)}"
        group += ", which can overflow"
    elif info.epsilon > dtypes.FLOATS[value.fact.dtype].epsilon:
        message += f", which keeps {_bits(dtype)} of its {_bits(value.fact.dtype)} significant bits"
    hint = "remove both casts: converters leave such a pair between two ops that they keep wide"
    if pair.is_shared:
        hint = f"make {widening.shown} from {value.shown} itself, and see that the other readers can take Inf"
    message = f"a cast and its reverse can {'overflow' if overflows else 'lose precision'}: {message}"
    return _finding(review, cast, message, or_halve(hint, dtype), group, _without(pair))


def _bits(dtype: int) -> int:
    return round(2 / dtypes.FLOATS[dtype].epsilon).bit_length() - 1


def check(review: Review) -> Iterator[Finding]:
    numbers, reported = KnownNumbers(review), set()
    for cast, event in suspects(review, RoundsIntegers):
        if finding := _of_integers(review, numbers, cast, event.dtype):
            reported.add(cast)
            yield finding
    pairs = (pair for pair in cast_pairs(review) if pair.narrowing not in reported)
    yield from filter(None, (_of_pair(review, numbers, pair) for pair in pairs))


RULE = Rule("precision-loss", "warning", __doc__, check)
