"""Fixes that rewrite the elements of a literal."""

from collections.abc import Callable

import numpy as np

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.repairs import SetLiteral
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.kernels import evaluate
from nanlint_server.ops.resolved import is_constant
from nanlint_server.rules.findings import CHANGES, Fix


def written(site: Site) -> Callable[[], Array | None] | None:
    """Reads the elements as the statement holds them, if it is a literal."""
    item = site.item
    tensor = item.attributes.values.get("value") if isinstance(item, Node) else item.tensor
    if isinstance(tensor, Tensor):
        return None if tensor.external else tensor.array
    if isinstance(item, Node) and is_constant(item) and not item.attributes.has_refs:
        return lambda: evaluate(item, {}, [])[0]
    return None


def rewritten(scope: Scope, site: Site, title: str, change: Callable[[Array], Array]) -> tuple[Fix, ...]:
    """`change` maps the elements as float64. It runs only if the fix is asked for."""
    read = written(site)
    if read is None:
        return ()

    def values() -> Array:
        old = np.asarray(read())
        with np.errstate(all="ignore"):
            return np.asarray(change(old.astype(np.float64))).astype(old.dtype)

    return (Fix(f"{title}{CHANGES}", "unsafe", site, SetLiteral(values), scope.opsets),)
