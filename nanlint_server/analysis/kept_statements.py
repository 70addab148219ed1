"""Which statements stay in float32 when the rest is half. The analysis, engines and transforms all ask here.

Values are followed into subgraphs and through calls, so a model gets the same answer once it is inlined.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nanlint_server.analysis.keep import GraphPath, Keep, Kept, KeptNames
from nanlint_server.analysis.memo import Memo
from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.resolved import entry_of


class _Traits(NamedTuple):
    """What a statement says, given its types. Unlike its neighbours, these outlast an edit elsewhere."""

    names: tuple[str, ...]
    matches: bool = False  # the user asks for it by name
    floats: tuple[str, ...] = ()  # the operands that may be float32
    real_halves: tuple[str, ...] = ()
    literal: bool = False
    copied: str = ""  # the operand whose elements it holds
    widens: bool = False  # a cast from a real half to float32
    narrows: bool = False  # a cast to a real half
    reads_sizes: bool = False


@dataclass(eq=False, slots=True)
class _Statement:
    """An op, an input or an initializer, in one call of its function."""

    path: GraphPath
    traits: _Traits
    kept: bool
    constant: bool
    sources: "Sequence[_Statement]" = ()  # those whose float32 elements it reads
    inner: "Sequence[_Statement]" = ()  # all that its subgraphs hold


_Makers = dict[str, _Statement | None]


def may_keep(analysis: Analysis, keep: Keep) -> bool:
    """A quick test that spares most models the search."""
    facts = (known for scope in analysis.scopes for known in set(scope.facts.values()))
    return bool(keep) or any(known.dtype in dtypes.HALVES for known in facts)


def kept_statements(analysis: Analysis, keep: Keep, memo: Memo | None = None) -> Kept:
    """Only the types are read from `analysis`, so it may be at any precision."""
    flow = _Dataflow(keep, memo or Memo())
    outputs = {output for top in (analysis.root, *analysis.uncalled) for output in flow.enter(top, {}, False)}
    for statement in _widened(flow.statements):
        for each in (statement, *statement.inner):
            each.kept = True
    read_by_kept: set[_Statement] = set()
    read_by_others = set(outputs)
    rounded: set[_Statement] = set()
    for each in reversed(flow.statements):
        if each.constant and each in read_by_kept and each not in read_by_others:
            each.kept = True
        if each.sources and not each.traits.reads_sizes:
            (read_by_kept if each.kept else read_by_others).update(each.sources)
            rounded.update(() if each.kept or each.traits.narrows else each.sources)
    by_graph: dict[GraphPath, list[_Statement]] = defaultdict(list)
    for each in flow.statements:
        # Rounding an operand would do nothing for these two, or would round it twice.
        takes_wide = each.traits.reads_sizes or each.traits.narrows
        if each.kept or (takes_wide and any(source.kept for source in each.sources)):
            by_graph[each.path].append(each)
    return {
        path: KeptNames(
            frozenset(name for each in kept for name in each.traits.names if name),
            frozenset(name for each in kept for name in each.traits.real_halves),
            frozenset(name for each in kept if each in rounded for name in each.traits.names if name),
        )
        for path, kept in by_graph.items()
    }


def _widened(statements: list[_Statement]) -> set[_Statement]:
    """What lies between a cast that widens a real half and one that narrows it again.

    Where none narrows it, the region goes on until other float32 data comes in. Otherwise one widened mask
    or weight would keep all the rest of a model.
    """
    behind: dict[_Statement, None] = {}
    unmixed: set[_Statement] = set()
    for each in statements:
        if each.traits.widens or (behind and not behind.keys().isdisjoint(each.sources)):
            behind[each] = None
            data = [source in unmixed for source in each.sources if not source.constant]
            if (each.traits.widens and not each.constant) or (any(data) and (all(data) or each.inner)):
                unmixed.add(each)
    before: set[_Statement] = set()
    for each in reversed(behind):
        if each.traits.narrows or each in before:
            before.update((each, *each.sources))
    return (before & behind.keys()) | unmixed


class _Dataflow:
    def __init__(self, keep: Keep, memo: Memo) -> None:
        self.keep = keep
        self.statements: list[_Statement] = []  # each after those that it reads
        self.earlier: dict[object, list[_Traits]] = memo.traits
        self.traits = memo.traits = {}

    def enter(self, scope: Scope, makers: _Makers, asked: bool) -> list[_Statement | None]:
        """`makers` has the statement behind each name from outside. Returns those behind the outputs."""
        graph, nodes = scope.graph, scope.graph.nodes
        if not scope.is_call:
            self.declare(scope, makers, asked)
        children = defaultdict(list)
        for child in scope.children:
            children[child.holder].append(child)
        starts = {start - (scope.base or 0) for start in self.keep.starts if scope.base is not None}
        commented = {index for index, start in enumerate(nodes.starts if starts else ()) if start in starts}
        for index, traits in enumerate(self.traits_in(scope)):
            kept = asked or traits.matches or index in commented
            held = children.get(index)
            if held and held[0].is_call:
                formal = (value.name for value in held[0].graph.inputs)
                pairs = zip(formal, nodes[index].inputs, strict=False)
                passed = {inner: makers.get(name) for inner, name in pairs if name}
                makers.update(zip(traits.names, self.enter(held[0], passed, kept), strict=False))
                continue
            sources = list(filter(None, map(makers.get, traits.floats)))
            copied = makers.get(traits.copied) if traits.copied else None
            made = _Statement(
                scope.path, traits, kept, copied.constant if copied else traits.literal, sources
            )
            if held:
                first = len(self.statements)
                sources += (maker for child in held for maker in self.returned(child, makers, kept))
                made.inner = self.statements[first:]
            self.statements.append(made)
            for name in traits.names:
                makers[name] = made
        return [makers.get(value.name) for value in graph.outputs]

    def declare(self, scope: Scope, makers: _Makers, asked: bool) -> None:
        for block in (scope.graph.inputs, scope.graph.values):
            for index, value in enumerate(block):
                if value.tensor or block is scope.graph.inputs:
                    # The inputs of a subgraph have the types of the node that holds it.
                    is_free = bool(value.tensor) or scope.parent is None
                    kept = asked or (is_free and self.keep.asks_for(value, block.start(index, scope.base)))
                    constant = bool(value.tensor) or value.is_weight
                    makers[value.name] = made = _Statement(scope.path, _Traits((value.name,)), kept, constant)
                    self.statements.append(made)

    def returned(self, subgraph: Scope, outer: _Makers, asked: bool) -> list[_Statement]:
        makers = self.enter(subgraph, {name: outer.get(name) for name in subgraph.graph.free_names}, asked)
        pairs = zip(subgraph.graph.outputs, makers, strict=True)
        return [maker for value, maker in pairs if maker and _may_be_float(subgraph, value.name)]

    def traits_in(self, scope: Scope) -> list[_Traits]:
        found: list[_Traits] = []
        for run in scope.runs:
            steps = scope.steps[len(found) : len(found) + len(run.nodes)]
            key = (run, self.keep.patterns, *steps)
            known = self.traits.get(key) or self.earlier.get(key)
            self.traits[key] = known or [_traits_of(node, scope, self.keep) for node in run.nodes]
            found += self.traits[key]
        return found


def _may_be_float(scope: Scope, name: str) -> bool:
    return bool(name) and scope.fact(name).dtype in (dtypes.FLOAT, dtypes.UNDEFINED)


def _traits_of(node: Node, scope: Scope, keep: Keep) -> _Traits:
    entry, operand = entry_of(node, scope.opsets), node.inputs[0] if node.inputs else ""
    target = scope.fact(node.outputs[0]).dtype if entry.casts and node.outputs else dtypes.UNDEFINED
    return _Traits(
        node.outputs,
        keep.asks_for(node, None),
        tuple(name for name in node.inputs if _may_be_float(scope, name)),
        tuple(name for name in node.inputs if scope.fact(name).dtype in dtypes.HALVES),
        literal=entry.literal is not None,
        copied=operand if entry.keeps_values else "",
        widens=target == dtypes.FLOAT and scope.fact(operand).dtype in dtypes.HALVES,
        narrows=target in dtypes.HALVES,
        reads_sizes=entry.reads_sizes,
    )
