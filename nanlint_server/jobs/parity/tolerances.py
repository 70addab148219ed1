"""How close two tensors must be."""

import math
from typing import Any, NamedTuple

from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.precisions import NumberFormat
from nanlint_server.settings.values import one_of

# How far fusing may move a result, as a share of the largest value: 64 steps of float32, whose sums are made
# in another order, and 4 of a half type, which loses only some roundings between ops.
_FUSING_SHARES = {"float": 64 * 2.0**-23, "float16": 4 * 2.0**-10, "bfloat16": 4 * 2.0**-7}
_LEAST_GAIN = 1e-3


class Tolerance(NamedTuple):
    """With no threshold at all, the bits must be equal."""

    name: str
    cos_min: float | None = None
    max_abs: float | None = None
    max_rel: float | None = None
    peak_share: float = 0  # `max_abs` grows to this share of the tensor's largest magnitude
    max_gain: float | None = None  # how far the two lengths may differ, as a share; a cosine cannot see that
    chosen_by: str | None = None  # the type that set the bounds, where the user named none

    @property
    def is_exact(self) -> bool:
        return self.cos_min is None and self.max_abs is None and self.max_rel is None

    def __str__(self) -> str:
        bounds = {"cosine >=": self.cos_min, "max abs <=": self.max_abs, "max rel <=": self.max_rel}
        terms = [f"{words} {bound:.12g}" for words, bound in bounds.items() if bound is not None]
        terms += [f"length within {100 * self.max_gain:.3g}%"] if self.max_gain else []
        share = f" or {100 * self.peak_share:.2g}% of the largest value" if self.peak_share else ""
        name = f"{self.name} for {self.chosen_by}" if self.chosen_by else self.name
        return f"{name} ({', '.join(terms) or 'equal bits'}{share})"


PRESETS = {
    preset.name: preset
    for preset in (
        Tolerance("exact"),
        Tolerance("strict", 0.9999, 1e-4),
        Tolerance("quantized", 0.9998),
        Tolerance("loose", 0.999, 1e-3),
    )
}


def tolerance_of(options: JobOptions, default: Tolerance = PRESETS["strict"]) -> Tolerance:
    """The preset that the options name, with their thresholds in place of its own."""
    preset = (
        default if options.tolerance is None else PRESETS[one_of(options.tolerance, PRESETS, "tolerance")]
    )
    given = {"cos_min": options.cos_min, "max_abs": options.max_abs, "max_rel": options.max_rel}
    bounds: dict[str, Any] = {name: bound for name, bound in given.items() if bound is not None}
    if not bounds:
        return preset
    # A named bound on the error replaces what a default allows for the types. A named cosine sees no scale,
    # so the lengths may then differ by as much as that angle moves a value.
    if preset.max_gain and bounds.keys() == {"cos_min"}:
        bounds["max_gain"] = max(math.sqrt(2 - 2 * bounds["cos_min"]), _LEAST_GAIN)
    return Tolerance("custom", preset.cos_min, preset.max_abs)._replace(**bounds)


def for_type(narrowest: NumberFormat, reorders: bool) -> Tolerance:
    """The default for a pair. With `reorders`, the two sides may sum in different orders."""
    if narrowest.cos_min:
        return Tolerance("quantized", narrowest.cos_min, max_gain=narrowest.noise, chosen_by=narrowest.name)
    return for_fusing(PRESETS["strict"], narrowest) if reorders else PRESETS["strict"]


def for_fusing(preset: Tolerance, narrowest: NumberFormat) -> Tolerance:
    """Allows for rounding, since large neighbouring floats are further apart than a preset allows."""
    if narrowest.is_quantized:
        return for_type(narrowest, reorders=True)
    return preset._replace(peak_share=_FUSING_SHARES.get(narrowest.name, 0))
