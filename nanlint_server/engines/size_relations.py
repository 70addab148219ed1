"""How open dims depend on each other, as a graph's symbolic sizes and the dims' names show it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.engines.size_equations import Equation, name_of, names_in
from nanlint_server.engines.sketch import inputs_among, live_scopes, upstream
from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Shape, Sym
from nanlint_server.ir.graph import Node
from nanlint_server.ops.events import Refusal, Refused
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import entry_of

_POLYNOMIAL = re.compile(r"\s*[\w.?]+(?:\s*[-+*]\s*[\w.?]+)*\s*")
_QUOTIENT = re.compile(r"\((.+)\)/(\d+)([-+].+)?")


class Appended(NamedTuple):
    """New tokens that a graph puts behind a cache."""

    past: Dim
    new: Dim
    single: tuple[Dim, ...] = ()  # as in `KeyCache`
    counts: Mapping[str, int] = {}  # the inputs that hold the sum, and what they add to it
    counted: Collection[str] = ()  # the inputs that the sum is worked out from


def is_sum(size: Dim | None) -> bool:
    """Whether this adds up dims of inputs, and perhaps a number."""
    return (
        isinstance(size, Sym)
        and len(size.terms) > 1
        and all(factor > 0 and len(term) < 2 for term, factor in size.terms.items())
        and not any(atom.function or atom.source for term in size.terms for atom in term)
    )


class GraphRelations:
    """The equations and caches in the branches that can run.

    `axes` has the first axis of each open dim, and `mask_dims` those along which masks are padded.
    """

    def __init__(self, analysis: Analysis, axes: Mapping[str, int], mask_dims: Collection[str]) -> None:
        self._axes, self._mask_dims = axes, mask_dims
        self.caches: list[Appended] = []
        found: list[tuple[Dim | None, Dim | None]] = []
        seen = set()
        for scope in live_scopes(analysis):
            holders = {child.holder for child in scope.children}
            for index, step in enumerate(scope.steps):
                # Repeated layers share their steps.
                if step in seen or index in holders or any(isinstance(e, Refusal) for e in step.events):
                    continue
                seen.add(step)
                with suppress(ArithmeticError, Refused):
                    found += self._of_node(scope, index)
        found += self._of_outputs(analysis.root)
        pairs = dict.fromkeys((a, b) for a, b in found if a is not None and b is not None and a != b)
        self.equations: list[Equation] = sorted(pairs, key=lambda pair: not any(map(is_sum, pair)))

    def _of_node(self, scope: Scope, index: int) -> Iterator[tuple[Dim | None, Dim | None]]:
        op, results = scope.op(index), scope.steps[index].results
        entry, result = op.entry, results[0].shape if results else None
        shapes = [known.shape for known in op.operands if known.shape is not None]
        if entry.cache:
            yield from self._of_attention(scope, index, op)
        elif result is None or not shapes or entry.reads_sizes:
            return
        elif entry.move and entry.move.joins:
            yield from self._of_join(scope, index, shapes, entry.move.axes(op, len(result)))
        elif entry.broadcast == "numpy":
            for axis in range(-len(result), 0):
                sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
                yield from ((sizes[0], size) for size in sizes[1:])
        elif entry.move and entry.move.in_order and entry.move.keeps_all and op[0].shape is not None:
            yield _equal_counts(op[0].shape, result)
        elif not all(map(dims.is_static, shapes)):
            yield from _of_result(result)
            yield from self._of_lookup(op, result)

    def _of_attention(
        self, scope: Scope, index: int, op: OpContext
    ) -> Iterator[tuple[Dim | None, Dim | None]]:
        cache = op.entry.cache(op) if op.entry.cache else None
        if cache is None or cache.past is None or cache.new is None:
            return
        yield from ((total, cache.past + cache.new) for total in cache.totals if total != 1)
        yield from cache.equal
        operands = {slot: (scope, name) for slot, name in enumerate(scope.graph.nodes[index].inputs)}
        counts = {
            name: more
            for slot, more in cache.counts.items()
            for name in inputs_among(upstream([operands[slot]], _keeps_values))
        }
        counted = inputs_among(upstream(operands[slot] for slot in cache.counts))
        single = tuple(size for size in cache.single if size is not None)
        self.caches.append(Appended(cache.past, cache.new, single, counts, counted))

    def _of_join(self, scope: Scope, index: int, shapes: list[Shape], along: list[int]) -> Iterator[Equation]:
        first, *others = shapes
        if any(len(shape) != len(first) for shape in others):
            return
        yield from (
            (size, shape[axis]) for shape in others for axis, size in enumerate(first) if axis not in along
        )
        if len(others) == len(along) == 1:
            past, new = first[along[0]], others[0][along[0]]
            operand = (scope, scope.graph.nodes[index].inputs[0])
            if isinstance(past, int):
                is_cache = along[0] > 0 and bool(inputs_among(upstream([operand], _only_moves)))
            else:
                is_cache = name_of(past) in self._axes.keys() - names_in(new)
            self.caches += [Appended(past, new)] * is_cache

    def _of_lookup(self, op: OpContext, result: Shape) -> Iterator[Equation]:
        """An axis that is read at the places in another operand, or summed against one of that one's axes."""
        kept = names_in(*result)
        for data, other in ((a, b) for a in op.operands for b in op.operands if a is not b):
            own, theirs = names_in(*data.shape or ()), other.shape or ()
            lost = self._one_of(dims.symbol(name) for name in own - kept - names_in(*theirs))
            sizes = [size for size in theirs if isinstance(size, Sym) and own.isdisjoint(names_in(size))]
            if op.entry.fan_in:
                sizes = [size for size in sizes if size not in result]
            elif any(map(is_sum, sizes)) or name_of(lost) not in self._mask_dims:
                # Any table can be read at a few places. Only a mask is as long as the tokens.
                sizes = list(filter(is_sum, sizes))
            if lost is not None and (size := self._one_of(sizes)) is not None:
                yield lost, size

    def _one_of(self, sizes: Iterable[Dim]) -> Dim | None:
        """The only one of these sizes, or the only one that is no batch."""
        found = set(sizes)
        if len(found) > 1:
            found = {size for size in found if any(self._axes.get(name) for name in names_in(size))}
        return found.pop() if len(found) == 1 else None

    def _of_outputs(self, root: Scope) -> Iterator[Equation]:
        """An output may be declared with an input's dim, where the analysis finds a sum."""
        for value in root.graph.outputs:
            declared, found = value.type and value.type.dims, root.fact(value.name).shape
            for name, size in zip(declared or (), found or (), strict=False):
                if isinstance(name, str) and name in self._mask_dims and is_sum(size):
                    yield dims.symbol(name), size


def _keeps_values(_: Scope, node: Node) -> bool:
    return entry_of(node).keeps_values


def _only_moves(_: Scope, node: Node) -> bool:
    entry = entry_of(node)
    return entry.casts or (entry.move is not None and not entry.move.joins)


def _equal_counts(before: Shape, after: Shape) -> Equation:
    left, right = list(before), list(after)
    for size in before:
        if size in right:
            left.remove(size)
            right.remove(size)
    return dims.product(left), dims.product(right)


def _of_result(result: Shape) -> Iterator[Equation]:
    """An axis that is stretched to another size, or cut off at a sum."""
    for atom in (size.atom for size in result if isinstance(size, Sym)):
        if atom and atom.function == "either":
            yield from ((atom.arguments[0], other) for other in atom.arguments[1:])
        elif atom and atom.function == "min":
            a, b = atom.arguments
            if (name_of(a) and is_sum(b)) or (name_of(b) and is_sum(a)):
                yield a, b


def _polynomial(text: str, names: Collection[str]) -> Dim:
    """Raises ArithmeticError for a text that is no sum of products of these names and numbers."""
    terms = [term.split("*") for term in text.replace(" ", "").replace("-", "+-1*").split("+")]
    words = (word for term in terms for word in term)
    if not _POLYNOMIAL.fullmatch(text) or not all(
        w in names or w.removeprefix("-").isdecimal() for w in words
    ):
        raise ArithmeticError
    return sum(dims.product(dims.symbol(word) if word in names else int(word) for word in t) for t in terms)


def named_equations(names: Sequence[str]) -> Iterator[Equation]:
    """Exporters name some dims by a formula of others, such as `past + seq`, or call that `total_seq`."""
    for name in names:
        with suppress(ArithmeticError):
            if quotient := _QUOTIENT.fullmatch(name):
                whole = dims.floor_div(_polynomial(quotient[1], names), int(quotient[2]))
                yield dims.symbol(name), whole + _polynomial(f"0{quotient[3] or ''}", names)
            elif (size := _polynomial(name, names)) != dims.symbol(name):
                yield dims.symbol(name), size
    for name in (name for name in names if name.startswith("total")):
        past, rest = name.replace("total", "past", 1), name.removeprefix("total").lstrip("_")
        news = [each for each in names if each == rest] or [each for each in names if each.startswith("seq")]
        if past in names and len(news) == 1:
            yield dims.symbol(name), dims.symbol(past) + dims.symbol(news[0])
