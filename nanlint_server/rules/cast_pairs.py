"""Finds a cast that narrows a value only for another to widen it again."""

from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dtypes
from nanlint_server.ops.common.exactness import holds_all
from nanlint_server.ops.common.moves import moved_operands
from nanlint_server.ops.suspects import Widens
from nanlint_server.rules.lineage import DEPTH, Made, suspects
from nanlint_server.rules.review import Review


class CastPair(NamedTuple):
    narrowing: Made
    widenings: list[Made]
    moves: list[Made]  # the ops between them, which only move elements
    is_shared: bool  # the narrow value is also there for its own sake

    @property
    def crosses_call(self) -> bool:
        scopes = {_body_of(each.scope) for each in (self.narrowing, *self.widenings, *self.moves)}
        return len(scopes) > 1


def _body_of(scope: Scope) -> Scope:
    """The call of a function, or the main graph, that a scope lies in."""
    return scope if scope.is_call or scope.parent is None else _body_of(scope.parent)


def _moves_one(value: Made) -> bool:
    """Whether an op's elements all come from its first operand."""
    return value.entry.move is not None and moved_operands(value.scope.op(value.position)) == [0]


def _narrowing_before(widening: Made, wide: int) -> Made | None:
    value = widening.operand(0)
    for _ in range(DEPTH):
        if not _moves_one(value):
            break
        value = value.operand(0)
    if not value.entry.casts or value.node.spelling != value.node.op:
        return None
    source, narrow = value.operand(0).fact.dtype, value.fact.dtype
    if source not in dtypes.FLOATS or narrow not in dtypes.FLOATS or holds_all(narrow, source):
        return None
    return value if wide == source or dtypes.BITS[wide] > dtypes.BITS[narrow] else None


def _readers(scope: Scope, name: str) -> Iterator[Made | None]:
    """The first result of each node that reads a value's elements. None stands for any other use."""
    for slot in (slot for slot, output in enumerate(scope.graph.outputs) if output.name == name):
        if scope.parent and scope.is_call:
            for result in filter(None, scope.parent.graph.nodes[scope.holder].outputs[slot : slot + 1]):
                yield from _readers(scope.parent, result)
        else:
            yield None
    for position in scope.readers.get(name, ()):
        node = scope.graph.nodes[position]
        reader = Made(scope, node.outputs[0] if node.outputs else "", position)
        calls = (child for child in scope.children if child.holder == position and child.is_call)
        if node.domain and (call := next(calls, None)):
            for given, value in zip(node.inputs, call.graph.inputs, strict=False):
                yield from _readers(call, value.name) if given == name else ()
            continue
        for child in scope.children if node.attributes.graphs else ():
            if child.holder == position and name in child.graph.free_names:
                yield from _readers(child, name)
        entry = reader.entry
        if name in (node.inputs[:1] if entry.casts else node.inputs) and not entry.reads_sizes:
            yield reader if node.inputs[0] == name else None


def _pair(narrowing: Made, widenings: list[Made]) -> CastPair:
    moves: list[Made] = []
    pending, is_shared = [narrowing], False
    for value in pending:
        for reader in _readers(value.scope, value.name):
            if reader in widenings or reader in moves:
                continue
            if reader is None or not _moves_one(reader):
                is_shared = True
                continue
            moves.append(reader)
            pending += [reader._replace(name=name) for name in reader.node.outputs if name]
    return CastPair(narrowing, widenings, moves, is_shared)


def cast_pairs(review: Review) -> Iterator[CastPair]:
    found: dict[Made, list[Made]] = {}
    for widening, event in suspects(review, Widens):
        if narrowing := _narrowing_before(widening, event.dtype):
            found.setdefault(narrowing, []).append(widening)
    return (_pair(*each) for each in found.items())
