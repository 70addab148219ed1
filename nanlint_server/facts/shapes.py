"""Comparing and combining shapes."""

from collections.abc import Callable, Sequence

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, differ

# None stands for a size, or for the whole shape, that is not known.
PartialShape = tuple[Dim | None, ...] | None
# Gives the size of an axis where two shapes differ.
Differing = Callable[[int, Dim, Dim], Dim]


def better(a: Dim, b: Dim) -> Dim:
    """The one that says more, of two sizes that must be equal."""
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return a if a.source <= b.source else b


def joint_shape(shapes: Sequence[Shape]) -> Shape | None:
    """The shape that these broadcast to, or None if they never do."""
    if len(distinct := set(filter(None, shapes))) < 2:
        return distinct.pop() if distinct else ()
    joint: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(joint) - len(shape)):
            if size == 1 or size == joint[axis]:
                continue
            merged = dims.broadcast(joint[axis], size)
            if merged is None:
                return None
            joint[axis] = merged
    return tuple(joint)


def stretches_to(shape: Shape, target: Sequence[Dim | None]) -> bool:
    """False if `shape` can never broadcast to `target` in one direction."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and not any(size != 1 and differ(size, full) for size, full in pairs)


def sizes_allow_empty(shape: Shape | None) -> bool:
    """Only the sizes of the graph's inputs are taken to be at least 1."""
    for size in shape or ():
        if (size if isinstance(size, int) else size.low) < 1:
            return True
    return shape is None


def join_shapes(a: Shape | None, b: Shape | None, differing: Differing) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else differing(axis, x, y) for axis, (x, y) in enumerate(zip(a, b, strict=True)))
