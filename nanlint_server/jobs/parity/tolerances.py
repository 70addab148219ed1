"""How close two tensors must be."""

from typing import Any, NamedTuple

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model, graphs_of
from nanlint_server.jobs.options import JobOptions
from nanlint_server.ops.resolved import entry_of
from nanlint_server.settings.values import one_of

# How far fusing may move a result, in steps of a type. Half precision loses only some roundings between ops,
# while sums are made in float32, and in another order.
_FUSING_STEPS = {dtypes.FLOAT16: 4, dtypes.BFLOAT16: 4, dtypes.FLOAT: 64}


class Tolerance(NamedTuple):
    """With no threshold at all, the bits must be equal."""

    name: str
    cos_min: float | None = None
    max_abs: float | None = None
    max_rel: float | None = None
    peak_share: float = 0  # `max_abs` grows to this share of the tensor's largest magnitude

    @property
    def is_exact(self) -> bool:
        return self.cos_min is None and self.max_abs is None and self.max_rel is None

    def __str__(self) -> str:
        bounds = {"cosine >=": self.cos_min, "max abs <=": self.max_abs, "max rel <=": self.max_rel}
        terms = [f"{words} {bound:.12g}" for words, bound in bounds.items() if bound is not None]
        share = f" or {100 * self.peak_share:.2g}% of the largest value" if self.peak_share else ""
        return f"{self.name} ({', '.join(terms) or 'equal bits'}{share})"


PRESETS = {
    preset.name: preset
    for preset in (
        Tolerance("exact"),
        Tolerance("strict", 0.9999, 1e-4),
        Tolerance("quantized", 0.9998),
        Tolerance("loose", 0.999, 1e-3),
    )
}


def tolerance_of(options: JobOptions, default: str = "strict") -> Tolerance:
    """The preset that the options name, with their thresholds in place of its own."""
    preset = PRESETS[
        one_of(default if options.tolerance is None else options.tolerance, PRESETS, "tolerance")
    ]
    given = {"cos_min": options.cos_min, "max_abs": options.max_abs, "max_rel": options.max_rel}
    bounds: dict[str, Any] = {name: bound for name, bound in given.items() if bound is not None}
    return preset._replace(name="custom", **bounds) if bounds else preset


def for_fusing(preset: Tolerance, model: Model) -> Tolerance:
    """Allows for rounding, since large neighbouring floats are further apart than `loose` allows."""
    used: set[object] = set()
    for placed in graphs_of(model):
        graph = placed.graph
        for value in (*graph.inputs, *graph.outputs, *graph.values):
            used |= {part.dtype for part in (value.type, value.tensor) if part}
        used |= {node.attributes.values.get("to") for node in graph.nodes if entry_of(node).casts}
    shares = (steps * dtypes.FLOATS[dtype].epsilon for dtype, steps in _FUSING_STEPS.items() if dtype in used)
    return preset._replace(peak_share=max(shares, default=0))
