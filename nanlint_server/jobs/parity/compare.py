"""Judges two values against a tolerance. `compare` and `assert_parity` are public."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nanlint_server.engines.base import LabelledValues
from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import shape_text
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.options import PARITY_OPTIONS, read_options
from nanlint_server.jobs.parity.metrics import Gap, Metrics, fills_of, measure, peak
from nanlint_server.jobs.parity.tolerances import Tolerance, tolerance_of
from nanlint_server.words import counted, listed


@dataclass(frozen=True)
class Comparison:
    """The verdict on one pair of values. A metric is None where it is undefined."""

    passed: bool
    tolerance: Tolerance
    reason: str = ""  # why it failed
    cosine: float | None = None
    max_abs: float | None = None
    max_abs_index: int | None = None  # counts elements in row-major order
    max_rel: float | None = None
    bits_different: int | None = None
    total: int = 0
    shape: tuple[int, ...] = ()
    worst_pair: tuple[str, str] | None = None  # the two elements at `max_abs_index`
    shared_non_finite: int = 0
    tells_nothing: bool = False  # both sides hold only zeros and NaNs
    gap: Gap = Gap()  # noqa: RUF009
    is_discrete: bool = False  # it holds integers or booleans
    is_retyped: bool = False  # the two are floats of different widths
    length_ratio: float = 1.0  # of the second to the first

    def __bool__(self) -> bool:
        return self.passed

    @property
    def is_measured(self) -> bool:
        """False where the two values have other shapes, types or kinds."""
        return self.bits_different is not None

    @property
    def note(self) -> str:
        """What a pass should not hide."""
        notes = []
        if self.shared_non_finite:
            notes.append(f"the same NaN or Inf on both sides in {counted(self.shared_non_finite, 'element')}")
        if self.tells_nothing:
            notes.append(
                f"both sides are {'all zero or NaN' if self.total else 'empty'}, which tells nothing"
            )
        return "; ".join(notes)

    @property
    def worst_element(self) -> str:
        """Where the largest error is, and the two values there."""
        if self.worst_pair is None or self.max_abs_index is None:
            return ""
        index = shape_text(int(i) for i in np.unravel_index(self.max_abs_index, self.shape))
        return f"{f'at {index}: ' if self.shape else ''}{self.worst_pair[0]} against {self.worst_pair[1]}"

    @property
    def metrics(self) -> str:
        if self.bits_different is None:
            return ""
        return (
            f"cosine {cosine_text(self.cosine)}, max abs {error_text(self.max_abs)}, "
            f"max rel {error_text(self.max_rel)}, bits differ in {self.bits_different:,} of {self.total:,}"
        )

    def __str__(self) -> str:
        details = {
            "metrics": self.metrics,
            "largest error": self.worst_element,
            "tolerance": str(self.tolerance),
            "note": self.note,
        }
        verdict = "parity holds" if self.passed else f"parity fails: {self.reason}"
        return "\n".join([verdict, *(f"  {name}: {text}" for name, text in details.items() if text)])


def compare(
    expected: Any,
    actual: Any,
    tolerance: str = "strict",
    *,
    cos_min: float | None = None,
    max_abs: float | None = None,
    max_rel: float | None = None,
) -> Comparison:
    """Compares two arrays, or two lists or dicts of arrays. The result is true when they agree.

    `tolerance` is `exact`, `strict`, `quantized` or `loose`; the thresholds override it.
    """
    given = {"tolerance": tolerance, "cos_min": cos_min, "max_abs": max_abs, "max_rel": max_rel}
    return judge(expected, actual, tolerance_of(read_options(given, PARITY_OPTIONS)))


def assert_parity(
    expected: Any,
    actual: Any,
    tolerance: str = "strict",
    *,
    label: str = "",
    cos_min: float | None = None,
    max_abs: float | None = None,
    max_rel: float | None = None,
) -> Comparison:
    """As `compare`, but a failure raises AssertionError with the label, the metrics and the thresholds."""
    __tracebackhide__ = True  # pytest then points at the caller
    found = compare(expected, actual, tolerance, cos_min=cos_min, max_abs=max_abs, max_rel=max_rel)
    if not found:
        raise AssertionError(f"{label}: {found}" if label else str(found))
    return found


def cosine_text(cosine: float | None) -> str:
    return "undefined" if cosine is None else f"{cosine:.6f}"


def error_text(error: float | None) -> str:
    return "-" if error is None else f"{error:.3g}"


def length_text(found: Comparison) -> str:
    """How many times as long the second tensor is as the first."""
    return "-" if found.cosine is None else f"{found.length_ratio:#.4g}".rstrip(".") + "x"


def badness(found: Comparison) -> tuple[bool, float, float]:
    """Sorts the worst last: failures, then by the metric that the tolerance goes by."""
    error = np.inf if found.max_abs is None else found.max_abs
    angle = np.inf if found.cosine is None else 1 - found.cosine
    by_angle = found.tolerance.cos_min is not None and found.tolerance.max_abs is None
    return (not found.passed, angle, error) if by_angle else (not found.passed, error, angle)


def judge(a: Any, b: Any, tolerance: Tolerance) -> Comparison:
    """Compares two values of any of ONNX's kinds: tensors, sequences, maps and empty optionals."""
    if a is None or b is None:
        if a is b:
            return _measured(np.zeros(0), np.zeros(0), tolerance)
        return Comparison(False, tolerance, f"the {'first' if a is None else 'second'} side has no value")
    if isinstance(a, LabelledValues) and isinstance(b, LabelledValues) and a.labels != b.labels:
        labels = (listed(list(map(repr, side.labels)), 5) for side in (a, b))
        return Comparison(False, tolerance, f"the class labels differ: {' against '.join(labels)}")
    first, second = _members(a), _members(b)
    if first is None and second is None:
        return _tensors(_array(a), _array(b), tolerance)
    if first is None or second is None:
        return Comparison(False, tolerance, "one side is a tensor, and the other a collection of them")
    for side, lacks in (("second", first.keys() - second.keys()), ("first", second.keys() - first.keys())):
        if lacks:
            return Comparison(
                False, tolerance, f"item {min(map(repr, lacks))} is missing from the {side} side"
            )
    if not first:
        return judge(None, None, tolerance)
    results = {key: judge(value, second[key], tolerance) for key, value in first.items()}
    key, worst = max(results.items(), key=lambda item: badness(item[1]))
    return replace(
        worst,
        reason=worst.reason and f"in item {key!r}, {worst.reason}",
        bits_different=worst.bits_different and sum(found.bits_different or 0 for found in results.values()),
        total=sum(found.total for found in results.values()),
        shared_non_finite=sum(found.shared_non_finite for found in results.values()),
        tells_nothing=all(found.tells_nothing for found in results.values()),
    )


def _members(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a collection. A list of plain numbers is a tensor."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple) and all(
        item is None or isinstance(item, Mapping) or (hasattr(item, "shape") and not np.isscalar(item))
        for item in value
    ):
        return dict(enumerate(value))
    return None


def _array(value: Any) -> Array:
    if type(value).__name__ == "ModelProto":
        raise NanlintError("cannot compare a ModelProto as an array; `parity(a, b)` compares two models")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise NanlintError(f"cannot compare a {type(value).__name__}: {error}") from None
    array = array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array
    is_text = array.dtype != object or all(isinstance(item, str | bytes) for item in array.flat)
    if not (dtypes.from_numpy(array.dtype) and is_text):
        raise NanlintError(f"cannot compare a {type(value).__name__} of dtype {array.dtype}")
    return array


def _tensors(a: Array, b: Array, tolerance: Tolerance) -> Comparison:
    first, second = dtypes.from_numpy(a.dtype), dtypes.from_numpy(b.dtype)
    if a.shape != b.shape:
        reason = f"the shapes differ: {shape_text(a.shape)} against {shape_text(b.shape)}"
    elif first != second and not (
        {first, second} <= dtypes.FLOATS.keys() or a.dtype.kind == b.dtype.kind == "c"
    ):
        reason = f"the dtypes differ: {dtypes.NAMES[first]} against {dtypes.NAMES[second]}"
    elif first == dtypes.STRING:
        return _strings(a, b, tolerance)
    elif a.dtype.kind == "c":
        return _measured(np.stack([a.real, a.imag], -1), np.stack([b.real, b.imag], -1), tolerance)
    else:
        return _measured(a, b, tolerance)
    return Comparison(False, tolerance, reason, total=a.size, shape=a.shape)


def _strings(a: Array, b: Array, tolerance: Tolerance) -> Comparison:
    different = np.flatnonzero(a.astype(object) != b.astype(object))
    found = Comparison(True, tolerance, bits_different=len(different), total=a.size, shape=a.shape)
    if not len(different):
        return replace(found, cosine=1.0, max_abs=0.0, max_rel=0.0, tells_nothing=not a.size)
    index = int(different[0])
    pair = repr(a.item(index))[:40], repr(b.item(index))[:40]
    return replace(found, passed=False, reason="the strings differ", max_abs_index=index, worst_pair=pair)


def _measured(a: Array, b: Array, tolerance: Tolerance) -> Comparison:
    found = measure(a.ravel(), b.ravel())
    index = found.max_abs_index
    bounds = tolerance
    is_float = dtypes.from_numpy(a.dtype) in dtypes.FLOATS
    if tolerance.peak_share and tolerance.max_abs and is_float and found.max_abs > tolerance.max_abs:
        allowed = float(f"{tolerance.peak_share * peak(a.ravel()):.3g}")
        bounds = tolerance._replace(max_abs=max(tolerance.max_abs, allowed))
    reason = _breach(found, bounds, a.size)
    if reason.startswith("max abs"):
        reason += _rounding_remark(a, b, found)
    # No cosine excuses a wrong index or label. A bound on the error itself, if one is named, does.
    if not is_float and found.bits_different and tolerance.max_abs is None and tolerance.max_rel is None:
        kind = "booleans" if a.dtype == bool else "integers"
        reason = f"{found.bits_different:,} of {a.size:,} {kind} differ"
    # Beside a mask's fill any error is a small angle and a small share, so the rest must pass by itself too.
    may_hide = not reason and is_float and found.may_hold_fills
    if (
        may_hide
        and (fills := fills_of(a, b)) is not None
        and not (rest := _measured(a[~fills], b[~fills], tolerance))
    ):
        reason = f"apart from {counted(int(fills.sum()), 'masked element')}, {rest.reason}"
    return Comparison(
        not reason,
        tolerance,
        reason,
        found.cosine,
        found.max_abs,
        index if a.size else None,
        found.max_rel,
        found.bits_different,
        a.size,
        a.shape,
        (str(a.flat[index]), str(b.flat[index])) if found.max_abs else None,
        found.shared_non_finite,
        found.is_blank and not found.lone_non_finite,
        found.gap,
        not is_float,
        a.dtype != b.dtype,
        found.length_ratio,
    )


def _breach(found: Metrics, tolerance: Tolerance, total: int) -> str:
    if not found.bits_different:
        return ""
    if found.lone_non_finite:
        return f"NaN or Inf on one side only, in {found.lone_non_finite:,} of {counted(total, 'element')}"
    if tolerance.is_exact:
        signs = "" if found.max_abs else ", only in the sign of zero"
        return f"the bits differ in {found.bits_different:,} of {counted(total, 'element')}{signs}"
    breaches = []
    if tolerance.cos_min is not None and found.cosine is None:
        zero = "one side is all zero" if found.max_abs else "the zeros differ in sign"
        breaches.append(f"{zero}, so the cosine is undefined")
    elif tolerance.cos_min is not None and found.cosine is not None and found.cosine < tolerance.cos_min:
        breaches.append(
            f"cosine {_apart(found.cosine, tolerance.cos_min, 6)} is below {tolerance.cos_min:.12g}"
        )
    elif tolerance.max_gain is not None and abs(found.length_ratio - 1) > tolerance.max_gain:
        breaches.append(f"the second side is {found.length_ratio:.3g} times as large")
    for name, error, bound in (
        ("max abs", found.max_abs, tolerance.max_abs),
        ("max rel", found.max_rel, tolerance.max_rel),
    ):
        if bound is not None and error > bound:
            breaches.append(f"{name} {_apart(error, bound, 3)} is above {bound:.12g}")
    return ", and ".join(breaches)


def _rounding_remark(a: Array, b: Array, found: Metrics) -> str:
    """A fixed bound on the error can be finer than the type is at large values."""
    dtype = dtypes.from_numpy(min(a.dtype, b.dtype, key=lambda kind: kind.itemsize))
    if dtype not in dtypes.ARITHMETIC_FLOATS:
        return ""
    step = dtypes.FLOATS[dtype].epsilon * abs(float(a.flat[found.max_abs_index]))
    return f", though only the last bits of a {dtypes.NAMES[dtype]} that large" * (found.max_abs <= 8 * step)


def _apart(value: float, bound: float, digits: int) -> str:
    """`value`, with enough digits to tell it from `bound`."""
    texts = (f"{value:.{count}g}" for count in range(digits, 18))
    return next(text for text in texts if float(text) != bound)
