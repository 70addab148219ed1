"""How close two tensors must be."""

from typing import NamedTuple

from nanlint_server.engines.options import Options, choose


class Tolerance(NamedTuple):
    """With no threshold at all, the bits must be equal."""

    name: str
    cos_min: float | None = None
    max_abs: float | None = None
    max_rel: float | None = None

    @property
    def is_exact(self) -> bool:
        return self.cos_min is None and self.max_abs is None and self.max_rel is None

    def __str__(self) -> str:
        bounds = {"cosine >=": self.cos_min, "max abs <=": self.max_abs, "max rel <=": self.max_rel}
        terms = [f"{words} {bound:.12g}" for words, bound in bounds.items() if bound is not None]
        return f"{self.name} ({', '.join(terms) or 'equal bits'})"


PRESETS = {
    preset.name: preset
    for preset in (
        Tolerance("exact"),
        Tolerance("strict", 0.9999, 1e-4),
        Tolerance("quantized", 0.9998),
        Tolerance("loose", 0.999, 1e-3),
    )
}


def tolerance_of(options: Options, default: str = "strict") -> Tolerance:
    """The preset that the options name, with their thresholds in place of its own."""
    preset = PRESETS[
        choose(default if options.tolerance is None else options.tolerance, PRESETS, "tolerance")
    ]
    given = (options.cos_min, options.max_abs, options.max_rel)
    if given == (None, None, None):
        return preset
    return Tolerance(
        "custom", *(old if new is None else new for old, new in zip(preset[1:], given, strict=True))
    )
