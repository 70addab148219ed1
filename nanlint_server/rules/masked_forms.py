"""A stable form that passes a mask on, as the logarithm of a softmax does, needs that mask to be finite."""

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Site
from nanlint_server.ir.repairs import Repair, Rewrite, SetLiteral, Several, Steps
from nanlint_server.rules.masks import finite_mask
from nanlint_server.rules.replacing import names_in
from nanlint_server.rules.trails import trail


def finite_masks_in(scope: Scope, rewrite: Rewrite) -> Steps | None:
    """The repairs of each written Inf that an expression reads. None if one of them has none."""
    origins = {taint.origin: name for name in names_in(rewrite) for taint in scope.fact(name).taints}
    steps: list[tuple[Site, Repair]] = []
    for origin, name in origins.items():
        places = list(trail(scope, name, origin)) if origin.intended else []
        fixes = finite_mask(*places[-1][:2]) if places else ()
        if not fixes or not isinstance(fixes[0].repair, SetLiteral):
            return None
        steps.append((places[-1][1], fixes[0].repair))
    return steps


def along_with(repair: Several, more: Steps) -> Several:
    return Several(lambda fresh: [*repair.steps(fresh), *more])
