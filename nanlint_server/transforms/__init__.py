"""Rewrites of a model. Each keeps the names of its inputs and outputs, and shares what it does not change."""

from collections.abc import Callable

from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model
from nanlint_server.ir.types import Loader
from nanlint_server.targets.target import DEFAULT, Target
from nanlint_server.transforms.cse import cse
from nanlint_server.transforms.dce import dce
from nanlint_server.transforms.decompose import decompose
from nanlint_server.transforms.editing import Transformed
from nanlint_server.transforms.fold import fold
from nanlint_server.transforms.halve import halve
from nanlint_server.transforms.legalize import legalize
from nanlint_server.transforms.outputs import expose, stats

__all__ = ["TRANSFORMS", "Transformed", "apply"]

TRANSFORMS: dict[str, Callable[[Model, Loader, tuple[Target, ...]], Transformed]] = {
    "legalize": lambda model, _, targets: legalize(model, targets),
    "fold": lambda model, weights, _: fold(model, weights),
    "cse": lambda model, *_: cse(model),
    "dce": lambda model, *_: dce(model),
    "stats": lambda model, *_: stats(model),
    "expose": lambda model, *_: expose(model),
    "decompose": lambda model, *_: decompose(model),
    "f16": lambda model, weights, _: halve(model, dtypes.FLOAT16, weights),
    "bf16": lambda model, weights, _: halve(model, dtypes.BFLOAT16, weights),
}


def apply(
    name: str, model: Model, weights: Loader = None, targets: tuple[Target, ...] = (DEFAULT,)
) -> Transformed:
    """`model` must have no structural errors. `weights` gives the elements of its external tensors."""
    if name not in TRANSFORMS:
        raise NanlintError(f"unknown transform `{name}`; choose from {', '.join(TRANSFORMS)}")
    return TRANSFORMS[name](model, weights, targets)
