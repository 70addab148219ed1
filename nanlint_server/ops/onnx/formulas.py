"""What the stable forms share: reading the nodes of a pattern, and writing a formula in their place."""

from typing import NamedTuple

from nanlint_server.facts.bounds import point
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import collapsed
from nanlint_server.ir.graph import shared_attributes
from nanlint_server.ir.repairs import Rewrite
from nanlint_server.ops.hazards import Pole, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.rewrites import Neighbourhood, Replacement, is_standard
from nanlint_server.ops.schemas import lookup

Term = str | Rewrite
BROADCASTING_MAX = 8
LONGEST = 8


def call(op: str, dtype: int, *inputs: Term | float | tuple[int, ...], **attributes: object) -> Rewrite:
    return Rewrite(op, inputs, shared_attributes(**attributes), dtype)


def as_type(term: Term, dtype: int, wanted: int) -> Term:
    return term if dtype == wanted else call("Cast", wanted, term, to=wanted)


def in_place_of(last: Neighbourhood, formula: Rewrite, hint: str, *steps: str) -> Replacement:
    cast = as_type(formula, formula.dtype, last.fact(last.result).dtype)
    assert isinstance(cast, Rewrite)
    return Replacement(last.node, cast, formula.op, hint, (*steps, last.result))


def is_float_cast(near: Neighbourhood) -> bool:
    types = {near.fact(name).dtype for name in (*near.node.inputs[:1], near.result)}
    return entry_of(near.node).casts and types <= dtypes.ARITHMETIC_FLOATS


def made_by(near: Neighbourhood, name: str, op: str) -> Neighbourhood | None:
    """The node of this op that gives a value, through casts."""
    for _ in range(LONGEST):
        source = near.maker(name)
        if source is None or not is_float_cast(source):
            return source if source and is_standard(source.node, op) else None
        name = source.node.inputs[0]
    return None


def _takes_axes(near: Neighbourhood, op: str) -> bool:
    """Whether a reduction's axes are an operand at this opset."""
    schema = lookup(op, near.op.version)
    return schema is not None and "axes" not in schema.attributes


def reduction(
    near: Neighbourhood, op: str, x: Term, dtype: int, axes: tuple[int, ...], keeps: bool = True
) -> Rewrite:
    if _takes_axes(near, op):
        return call(op, dtype, x, axes, keepdims=int(keeps))
    return call(op, dtype, x, **{"axes": axes} if axes else {}, keepdims=int(keeps))


class Rows(NamedTuple):
    """What a reduction runs over. `axes` is a value's name if it is not constant."""

    near: Neighbourhood
    axes: tuple[int, ...] | str
    keeps: bool

    def reduced(self, op: str, x: Term, dtype: int, keeps: bool = True) -> Rewrite | None:
        if not _takes_axes(self.near, op):
            return (
                None if isinstance(self.axes, str) else reduction(self.near, op, x, dtype, self.axes, keeps)
            )
        written = "" if self.near.node.lowering else "".join(self.near.node.inputs[1:])
        return call(op, dtype, x, *[written or self.axes] * bool(self.axes), keepdims=int(keeps))


def rows_of(near: Neighbourhood) -> Rows | None:
    op = near.op
    axes = op.combined_axes() or (op.ints(1, "axes") if op.given(1, "axes") else ())
    if near.node.attributes.has_refs or (not axes and op.get("noop_with_empty_axes")):
        return None
    return Rows(near, near.node.inputs[1] if axes is None else axes, bool(op.get("keepdims")))


def lines_up(rows: Rows, moves: list[Neighbourhood]) -> bool:
    """Whether each sum, after these nodes, broadcasts over the row that it came from."""
    axes, shape = rows.axes, rows.near.op[0].shape
    lined_up = rows.keeps or (isinstance(axes, tuple) and axes == tuple(range(len(axes))))
    for near in moves:
        move, found = entry_of(near.node).move, near.fact(near.result).shape
        if move is None:
            continue
        if move.in_place:
            lined_up &= found == shape
        elif shape is None or isinstance(axes, str):
            listed = near.node.inputs[1:] == (axes,) or near.op.ints(1, "axes") == axes
            lined_up = not lined_up and is_standard(near.node, "Unsqueeze") and listed
        else:
            lined_up = move.in_order and found == collapsed(shape, axes, True)
    return lined_up


def inverts(near: Neighbourhood, name: str) -> bool:
    pole, inputs = hazard_in(entry_of(near.node), Pole), near.node.inputs
    if pole is None or not entry_of(near.node).elementwise or inputs[pole.operand] != name:
        return False
    # The other operand is a numerator of 1 or an exponent of -1.
    wanted = point(1 if pole.operand else -1)
    return all(near.fact(other).bounds == wanted for other in inputs if other != name)
