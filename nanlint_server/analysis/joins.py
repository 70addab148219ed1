"""One fact that covers two: the branches of an If, or the rounds of a loop."""

from collections.abc import Callable

from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ops.bounds.intervals import hull, of_dtype
from nanlint_server.ops.facts import NON_FINITE, Fact, Taint, fact
from nanlint_server.ops.taints.cells import loose

# Gives the size of an axis where two shapes differ.
Differing = Callable[[int, Dim, Dim], Dim]


def _shape(a: Shape | None, b: Shape | None, differing: Differing) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else differing(axis, x, y) for axis, (x, y) in enumerate(zip(a, b, strict=True)))


def _taints(a: Fact, b: Fact) -> tuple[Taint, ...]:
    left, right = ({taint.origin: taint for taint in side.taints} for side in (a, b))
    joint = []
    for origin, taint in (left | right).items():
        x, y = left.get(origin), right.get(origin)
        if x and y:
            joint.append(Taint(origin, x.kinds | y.kinds, x.some and y.some and x.some | y.some))
        else:
            joint.append(loose(taint))
    return tuple(joint)


def joined(a: Fact, b: Fact, differing: Differing) -> Fact:
    if a is b:
        return a
    if not a.dtype or (b.dtype and a.container != b.container):
        return fact(taints=_taints(a, b))
    shape, bounds = _shape(a.shape, b.shape, differing), hull([a.bounds, b.bounds])
    bounds = bounds if a.dtype == b.dtype else of_dtype(a.dtype)
    return fact(a.dtype, shape, bounds=bounds, taints=_taints(a, b), container=a.container)


def carried(known: Fact) -> Fact:
    """A fact without what a loop's rounds are likely to change, so that they soon settle."""
    taints = tuple(loose(taint, 0, NON_FINITE) for taint in known.taints)
    shape = None if known.container else known.shape
    return fact(known.dtype, shape, bounds=of_dtype(known.dtype), taints=taints, container=known.container)
