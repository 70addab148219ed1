"""What the two broadcast rules share."""

from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.graph import Node
from nanlint_server.ir.repairs import ExpandOperands, Operand
from nanlint_server.ops.broadcasts import stretched_axes
from nanlint_server.ops.families import CASTS, RESHAPES

_KEEPS_POSITIONS = CASTS | RESHAPES | {"Add", "Sub", "Slice"}


def operands_of(scope: Scope, index: int) -> tuple[Operand, ...]:
    facts = scope.steps[index].operands
    return tuple(
        Operand(n, f.dtype, f.shape) for n, f in zip(scope.graph.nodes[index].inputs, facts, strict=True)
    )


def result_shape(scope: Scope, index: int) -> Shape:
    return scope.steps[index].results[0].shape or ()


def expansion(scope: Scope, index: int, stretched: list[Operand]) -> ExpandOperands:
    target = result_shape(scope, index)
    # A function or a loop body may run at other sizes than the ones seen here.
    fixed = dims.is_static(target) and scope.parent is None and scope.function is None
    return ExpandOperands(tuple(dict.fromkeys(stretched)), operands_of(scope, index), target, fixed)


def _counts_positions(scope: Scope, name: str) -> bool:
    node: Node | None = None
    for _ in range(8):
        if not (node := scope.producer(name)) or node.op not in _KEEPS_POSITIONS or not node.inputs:
            break
        name = node.inputs[0]
    return node is not None and node.op == "Range"


def outer_size(scope: Scope, index: int) -> Dim | None:
    """The N of an `[N,1]` against an `[N]`. Positions that meet so build a mask, and are meant."""
    operands, result = scope.steps[index].operands, result_shape(scope, index)
    if (
        len(operands) != 2
        or (a := operands[0].shape) is None
        or (b := operands[1].shape) is None
        or len(a) == len(b)
    ):
        return None
    if not all(any(size != 1 for size in shape) for shape in (a, b)):
        return None
    sizes = [{result[axis] for axis in stretched_axes(shape, result)} for shape in (a, b)]
    shared = next((size for size in result if size in sizes[0] and size in sizes[1]), None)
    if shared is None or any(_counts_positions(scope, name) for name in scope.graph.nodes[index].inputs):
        return None
    return shared
