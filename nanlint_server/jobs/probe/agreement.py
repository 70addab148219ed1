"""Whether a fixed graph gives the right outputs on one input."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.engines.base import converted, is_number, tensors_in
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.jobs.probe.judge import Fault

_SHARE = 0.02
# Rounding leaves an error of about this share of an output's usual size, even in elements that are near 0.
_NOISE = {dtypes.FLOAT16: 0.01, dtypes.BFLOAT16: 0.05}
_FLOAT_NOISE = 1e-4
_SPREAD = 4  # how many times that error a half type's worst elements have
_FLOAT_SHARE = 1e-4
_NEAR_ONE = 2.4e-7  # two float32 steps at 1, which is the error of a `Log` whose result is near 0
_OUTLIERS, _FAR = 0.001, 5


class Reference(NamedTuple):
    """The outputs of the graph before the fix, on one input."""

    own: list[Any]
    exact: list[Any]  # in float64
    single: list[Any]  # with each half type as float32, which is the best that keeping a region can do
    narrow: int  # the half type that the graph works in, or 0


class _Output(NamedTuple):
    position: int
    fixed: Array
    own: Array
    exact: Array
    usual: float  # the size of an element
    slack: Array  # how far from `exact` counts as right
    rounding: Array  # how far from `own` counts as unchanged

    @property
    def error(self) -> Array:
        """The distance from float64, in units of the slack. Where that is not finite, any number will do."""
        is_finite = np.where(np.isfinite(self.fixed), 0, np.inf)
        return np.where(np.isfinite(self.exact), abs(self.fixed - self.exact) / self.slack, is_finite)

    @property
    def change(self) -> Array:
        return np.where(np.isfinite(self.own), abs(self.fixed - self.own) / self.rounding, np.inf)

    @property
    def harm(self) -> Array:
        """How much further from float64 it is than before, in units of rounding."""
        before = abs(self.own - self.exact)
        # Any change moves the noise of rounding to other elements.
        noise = min(float(np.max(before, initial=0, where=np.isfinite(before))), self.usual)
        return np.asarray((abs(self.fixed - self.exact) - np.maximum(before, noise)) / self.rounding)


class _Reshaped(Exception):
    pass


def _outputs(fixed: list[Any], reference: Reference) -> Iterator[_Output]:
    noise = _NOISE.get(reference.narrow, _FLOAT_NOISE)
    for position, values in enumerate(zip(fixed, *reference[:3], strict=True)):
        for arrays in zip(*map(tensors_in, values), strict=False):
            if not all(map(is_number, arrays)):
                continue
            new, own, exact, single = (converted(array, dtypes.DOUBLE) for array in arrays)
            if new.shape != exact.shape:
                raise _Reshaped
            own, single = (
                x if x.shape == exact.shape else np.full_like(exact, np.nan) for x in (own, single)
            )
            sizes = abs(exact[np.isfinite(exact) & (exact != 0)])
            # The median, since a mask among the elements would dwarf the rest.
            usual = max(float(np.median(sizes)) if sizes.size else 0, noise)
            floor = noise * usual * (_SPREAD if reference.narrow else 1)
            lost = np.nan_to_num(abs(single - exact), posinf=0) if reference.narrow else 0
            slack = _SHARE * abs(exact) + floor + lost
            rounding = (noise if reference.narrow else _FLOAT_SHARE) * abs(own) + max(floor, _NEAR_ONE)
            yield _Output(position, new, own, exact, usual, slack, rounding)


def _are_within(distances: Array) -> bool:
    """Among many elements, rounding always throws a few further out."""
    return bool((distances <= _FAR).all() and (distances > 1).sum() <= distances.size * _OUTLIERS)


def is_mended(fixed: list[Any], reference: Reference, fault: Fault | None, others_remain: bool) -> bool:
    """On the witness, each element agrees with float64, or is finite where float64 is not.

    An element that the fault never touched may stay as it was, and so may one that another fault spoils.
    """
    try:
        with np.errstate(all="ignore"):
            for output in _outputs(fixed, reference):
                error, is_tensor = output.error, not isinstance(fixed[output.position], list)
                blamed = fault.sample if fault and output.position == fault.output and is_tensor else None
                if blamed and (error.size != blamed.total or not error[blamed.index] <= 1):
                    return False
                spoiled = others_remain & ~np.isfinite(output.own) & ~np.isfinite(output.fixed)
                if not _are_within(np.where(spoiled, 0, np.fmin(error, output.change))):
                    return False
    except _Reshaped:
        return False
    return True


def is_unharmed(fixed: list[Any], reference: Reference) -> bool:
    """On an input that was fine, each element is as it was, or no further from float64."""
    try:
        with np.errstate(all="ignore"):
            return all(_are_within(np.fmin(each.change, each.harm)) for each in _outputs(fixed, reference))
    except _Reshaped:
        return False
