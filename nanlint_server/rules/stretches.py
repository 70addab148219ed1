"""What the broadcast rules share."""

from collections.abc import Iterable

from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape
from nanlint_server.ir.repairs import ExpandOperands, Operand
from nanlint_server.ops.entry import Role
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.review import Review
from nanlint_server.targets.judging import Judgement

# The most operands that a message names.
LISTED = 4


def operands_of(scope: Scope, index: int) -> tuple[Operand, ...]:
    facts = scope.steps[index].operands
    return tuple(
        [
            Operand(name, facts[slot].dtype, facts[slot].shape)
            for slot, name in enumerate(scope.graph.nodes[index].inputs)
        ]
    )


def result_shape(scope: Scope, index: int) -> Shape:
    return scope.steps[index].results[0].shape or ()


def is_fixed(scope: Scope) -> bool:
    """A function or a loop body may run at other sizes than the ones seen here."""
    return scope.parent is None and scope.function is None


def is_kept(review: Review, scope: Scope, index: int) -> bool:
    """Whether a `keep` pattern holds this node in float32."""
    keep = review.analysis.assumptions.keep
    return (
        bool(keep.patterns)
        and any(fact.dtype == dtypes.FLOAT for fact in scope.steps[index].operands)
        and keep.asks_for(scope.graph.nodes[index], None)
    )


def expansion(
    review: Review, scope: Scope, index: int, operands: tuple[Operand, ...], slots: Iterable[int]
) -> ExpandOperands:
    shape, kept = result_shape(scope, index), is_kept(review, scope, index)
    fixed = dims.is_static(shape) and is_fixed(scope)
    return ExpandOperands(
        tuple(dict.fromkeys(map(operands.__getitem__, slots))), operands, shape, fixed, kept
    )


def _counts_positions(scope: Scope, name: str) -> bool:
    for _ in range(8):
        if not (node := scope.producer(name)) or not node.inputs:
            break
        entry = entry_of(node)
        if not (entry.casts or entry.role(0) & Role.TERM or (entry.move and Role.TABLE not in entry.role(0))):
            return entry.counts
        name = node.inputs[0]
    return False


def outer_size(scope: Scope, index: int, judgement: Judgement) -> Dim | None:
    """The N of an `[N,1]` against an `[N]`. Positions that meet so build a mask, and are meant."""
    if judgement.outer is None or any(
        _counts_positions(scope, name) for name in scope.graph.nodes[index].inputs
    ):
        return None
    return judgement.outer
