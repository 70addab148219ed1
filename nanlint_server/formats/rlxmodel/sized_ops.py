"""Lowers the ops whose fields depend on a dim, as `Narrow{axis: 1, start: seq-1, len: 1}` does."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from nanlint_server.formats.rlx.builder import Builder, Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlx.fields import is_integer
from nanlint_server.formats.rlx.ops import OPS
from nanlint_server.formats.rlx.statements import Statement
from nanlint_server.formats.rlxmodel.sizes import Formula, Term, formula_of
from nanlint_server.ir.dims import with_size
from nanlint_server.ir.types import DeclaredDim


class _Sizes:
    """Computes sizes from the shapes of the graph's inputs and of one operand. Each is an int64[1]."""

    def __init__(self, b: Builder, x: Typed) -> None:
        self.b = b
        own = {dim: (x.name, axis) for axis, dim in enumerate(x.dims) if isinstance(dim, str)}
        self.holders = {**own, **b.sources}

    def of(self, size: DeclaredDim | Formula) -> str:
        b = self.b
        if size is None:
            raise Unmodelled
        if isinstance(size, int):
            return b.constant([size])
        formula = formula_of(size) if isinstance(size, str) else size
        if formula.text in self.holders:
            return b.size_in(self.holders, formula.text)
        total = self._sum(formula.divided)
        if formula.divisor > 1:
            # Div rounds towards 0, and RLX rounds down.
            divisor = b.constant([formula.divisor])
            total = b.emit("Div", b.emit("Sub", total, b.emit("Mod", total, divisor)), divisor)
        return b.emit("Add", total, self._sum(formula.added)) if formula.added else total

    def _sum(self, terms: tuple[Term, ...]) -> str:
        return reduce(lambda a, b: self.b.emit("Add", a, b), map(self._product, terms))

    def _product(self, term: Term) -> str:
        factors = [self._symbol(name) for name in term.symbols]
        factors += [self.b.constant([term.factor])] if term.factor != 1 or not factors else []
        return reduce(lambda a, b: self.b.emit("Mul", a, b), factors)

    def _symbol(self, name: str) -> str:
        """An input may have only a multiple of it, as an image has `h*32`."""
        if name in self.holders:
            return self.b.size_in(self.holders, name)
        for dim in self.holders:
            _, (first, *rest), divisor, added = formula_of(dim)
            rest += added
            if (
                first.symbols == (name,)
                and first.factor
                and divisor == 1
                and not any(t.symbols for t in rest)
            ):
                b, offset = self.b, sum(term.factor for term in rest)
                multiple = b.emit("Sub", b.size_in(self.holders, dim), b.constant([offset]))
                return b.emit("Div", multiple, b.constant([first.factor]))
        raise Unmodelled


def _is_size(value: Any, least: int = 0) -> bool:
    return isinstance(value, Formula) or is_integer(value, least)


def _target(b: Builder, field: str) -> list[Any]:
    def fits(value: Any) -> bool:
        return isinstance(value, list) and all(_is_size(each, -1) for each in value)

    return list(b.fields.get(field, fits, "a list of sizes"))


def _reshape(b: Builder, x: Typed) -> Typed:
    target, dims = _target(b, "new_shape"), b.declared.dims
    if len(target) != len(dims):
        raise b.mismatch(f"gives {len(target)} axes, but {len(dims)} are declared")
    if 0 in target:
        raise Unmodelled
    open_axis = target.index(-1) if target.count(-1) == 1 else None
    wanted = [
        size if is_integer(size) and isinstance(dim, int) else dim
        for size, dim in zip(target, dims, strict=True)
    ]
    sizes, parts = _Sizes(b, x), list[int | str]()
    for axis, dim in enumerate(wanted):
        if axis == open_axis:
            parts.append(-1)
        elif isinstance(dim, int):
            parts.append(dim)
        elif x.dims[axis : axis + 1] == (dim,):
            parts.append(0)  # ONNX then takes the operand's size
        else:
            try:
                parts.append(sizes.of(dim))
            except Unmodelled:
                parts.append(-1)
    if parts.count(-1) > 1:
        raise Unmodelled
    return Typed(b.emit("Reshape", x.name, b.shape(parts, str)), x.dtype, tuple(wanted))


def _expand(b: Builder, x: Typed) -> Typed:
    target, dims = _target(b, "target_shape"), b.declared.dims
    is_dynamic = [False] * len(target) + [isinstance(dim, str) for dim in dims]
    pairs = zip(target, is_dynamic[len(dims) :], strict=True)
    plain = [-1 if dynamic or isinstance(size, Formula) else size for size, dynamic in pairs]
    b.fields.values = {"target_shape": plain}
    return OPS["Expand"].lower(b, x)


def _slice(b: Builder, x: Typed) -> Typed:
    axis, sizes = b.fields.axis(len(x.dims)), _Sizes(b, x)
    start, count = (b.fields.get(name, _is_size, "a size") for name in ("start", "len"))
    step = b.fields.signed("step") if b.statement.payload.op == "Slice" else 1
    if step < 1:
        raise Unmodelled
    if isinstance(count, Formula):
        # RLX may write a length as a symbol that stands for the formula in the declared shape.
        declared = b.declared.dims[axis : axis + 1]
        count = declared[0] if declared and isinstance(declared[0], str) else count.text
    first, length = sizes.of(start), sizes.of(count)
    end = b.emit("Add", first, length if step == 1 else b.emit("Mul", length, b.constant([step])))
    name = b.emit("Slice", x.name, first, end, b.constant([axis]), b.constant([step]))
    return Typed(name, x.dtype, with_size(x.dims, axis, count))


def _unmodelled(b: Builder, *operands: Typed) -> Typed:
    raise Unmodelled


_LOWERINGS: dict[str, Callable[..., Typed]] = {
    "Reshape": _reshape, "Expand": _expand, "Narrow": _slice, "Slice": _slice,
}  # fmt: skip
# For each op that follows its declared shape: the field, and what a plain one has where that is dynamic.
_TARGETS = {"Reshape": ("new_shape", (-1,)), "Expand": ("target_shape", (-1, 1))}


def sized_lowering(statement: Statement, has_formula: bool) -> Callable[..., Typed] | None:
    """None where the op's own lowering will do."""
    op = statement.payload.op
    return (
        _LOWERINGS.get(op, _unmodelled) if has_formula or (op in _TARGETS and _is_stale(statement)) else None
    )


def _is_stale(statement: Statement) -> bool:
    """Where no formula fits a target, RLX leaves the sizes of one build in it, and goes by the shape."""
    op, body, dims = statement.payload.op, statement.payload.body, statement.result.dims
    field, placeholders = _TARGETS[op]
    target = body.get(field) if isinstance(body, dict) else None
    if not isinstance(target, list) or len(target) != len(dims):
        return False
    dynamic = [size for size, dim in zip(target, dims, strict=True) if isinstance(dim, str)]
    return any(size not in placeholders for size in dynamic) or (op == "Reshape" and len(dynamic) > 1)
