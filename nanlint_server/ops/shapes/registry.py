"""What shape rules share. A rule refuses only what is wrong at every size of the named dims."""

from collections.abc import Callable, Sequence

from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ops.use import Use

# A shape in the making: None for a size, or for the whole, that is not known.
Draft = tuple[Dim | None, ...] | None
# A rule gives the first result's shape, or a list with one for each result.
ShapeRule = Callable[[Use], Draft | list[Draft]]

SHAPE_RULES: dict[str, ShapeRule] = {}


def shape_rule(*ops: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        SHAPE_RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def differ(a: Dim | None, b: Dim | None) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def better(a: Dim, b: Dim) -> Dim:
    """The one that says more, of two sizes that must be equal."""
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return a if a.source <= b.source else b


def joint_shape(shapes: Sequence[Shape]) -> Shape | None:
    """The shape that these broadcast to, or None if they never do."""
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    joint: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(joint) - len(shape)):
            merged = dims.broadcast(joint[axis], size)
            if merged is None:
                return None
            joint[axis] = merged
    return tuple(joint)


def stretches_to(shape: Shape, target: Sequence[Dim | None]) -> bool:
    """False if `shape` can never broadcast to `target` in one direction."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and not any(size != 1 and differ(size, full) for size, full in pairs)


def sizes_of(use: Use, index: int, attribute: str = "") -> list[Dim | None] | None:
    """An operand that lists sizes, none of them negative."""
    sizes = use.items(index, attribute)
    if sizes and any(isinstance(size, int) and size < 0 for size in sizes):
        raise use.mismatch(
            f"{dims.shape_text(sizes)} holds a negative size", index if use[index].dtype else None
        )
    return sizes


def set_dtype(use: Use, attribute: str, default: int, index: int = 0) -> None:
    """Takes a result's type from an attribute."""
    code = use.get(attribute) or default
    if isinstance(code, str):
        code = dtypes.BY_NAME.get(code.lower(), -1)
    if not 0 <= code < len(dtypes.NAMES) or (attribute == "to" and not code):
        raise use.bad_attribute(attribute, f"`{use.get(attribute)}` is not the number of an element type")
    if index < len(use.dtypes):
        use.dtypes[index] = code
