"""The judge and the tolerance that fit a pair, where the user names none."""

from typing import NamedTuple

from nanlint_server.engines.base import Engine
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.dump import Dump
from nanlint_server.jobs.parity.pairing import wired_alike
from nanlint_server.jobs.parity.precisions import narrowest, precisions_of
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.parity.tolerances import PRESETS, Tolerance, for_fusing, for_type, tolerance_of

JUDGES = ("ops", "outputs")


class Terms(NamedTuple):
    judge: str
    tolerance: Tolerance
    noise: float  # how far apart rounding may leave two values that are one, as a share of their length
    dequantizes: bool  # one side is quantised. Two quantised graphs are compared by their integers.


def terms_for(
    first: Side, second: Side | Dump, engines: tuple[Engine, Engine], preset: str | None, options: JobOptions
) -> Terms:
    """`preset` is the tolerance that the check itself asks for."""
    mine = precisions_of(first.model)
    if isinstance(second, Dump):
        theirs, is_rewritten = second.precisions(), True
    else:
        theirs, is_rewritten = precisions_of(second.model), not wired_alike(first.model, second.model)
    quantized = [any(each.is_quantized for each in side) for side in (mine, theirs)]
    rounds_alike = engines[0].name == engines[1].name or all(
        isinstance(each, NumpyEngine) for each in engines
    )
    differs = (
        is_rewritten
        or mine != theirs
        or any(each.fuses or each.compiles for each in engines)
        or (any(quantized) and not rounds_alike)  # the last bit of a float then decides a whole step
    )
    # Where both sides quantise alike, their integers are equal and add no error.
    least = narrowest(each for each in mine | theirs if differs or not each.is_quantized)
    default = PRESETS[preset] if preset else for_type(least, reorders=differs or not rounds_alike)
    tolerance = tolerance_of(
        options, for_fusing(default, least) if preset and not default.is_exact else default
    )
    judge = options.judge or ("outputs" if differs and not tolerance.is_exact else "ops")
    return Terms(judge, tolerance, least.noise, quantized[0] != quantized[1])
