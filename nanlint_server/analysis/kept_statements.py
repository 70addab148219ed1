"""Which statements stay in float32 when the rest is half. The analysis, engines and transforms all ask here.

Values are followed into subgraphs and through calls, so a model gets the same answer once it is inlined.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from nanlint_server.analysis.keep import GraphPath, Keep, Kept, KeptNames
from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.resolved import entry_of

_HALVES = frozenset(dtypes.PRECISIONS.values())


@dataclass(eq=False, slots=True)
class _Statement:
    """An op, an input or an initializer, in one call of its function."""

    path: GraphPath
    names: tuple[str, ...]
    kept: bool
    constant: bool = False
    widens: bool = False  # a cast from a real half to float32
    narrows: bool = False  # a cast from float32 to a real half
    reads_sizes: bool = False
    is_output: bool = False
    real_halves: tuple[str, ...] = ()
    # The statements whose float32 elements it reads, and those that read its own.
    sources: "list[_Statement]" = field(default_factory=list)
    readers: "list[_Statement]" = field(default_factory=list)
    inner: "list[_Statement]" = field(default_factory=list)  # all that its subgraphs hold


def kept_statements(analysis: Analysis, keep: Keep) -> Kept:
    """Only the types are read from `analysis`, so it may be at any precision."""
    flow = _Dataflow(keep)
    for top in (analysis.root, *analysis.uncalled):
        for output in flow.enter(top, {}, False):
            if output:
                output.is_output = True
    statements = flow.statements
    for statement in _widened(statements):
        for each in (statement, *statement.inner):
            each.kept = True
    for statement in reversed(statements):
        if statement.constant and not statement.is_output and not statement.kept:
            readers = [reader for reader in statement.readers if not reader.reads_sizes]
            statement.kept = bool(readers) and all(reader.kept for reader in readers)
    by_graph: dict[GraphPath, list[_Statement]] = defaultdict(list)
    for each in statements:
        # Rounding an operand would do nothing for these two, or would round it twice.
        if each.kept or ((each.reads_sizes or each.narrows) and any(source.kept for source in each.sources)):
            by_graph[each.path].append(each)
    return {path: _names_in(kept) for path, kept in by_graph.items()}


def _names_in(kept: list[_Statement]) -> KeptNames:
    rounded = (each for each in kept if not all(r.kept or r.reads_sizes or r.narrows for r in each.readers))
    return KeptNames(
        frozenset(name for each in kept for name in each.names if name),
        frozenset(name for each in kept for name in each.real_halves),
        frozenset(name for each in rounded for name in each.names if name),
    )


def may_keep(analysis: Analysis, keep: Keep) -> bool:
    """A quick test that spares most models the search."""
    facts = (known for scope in analysis.scopes for known in set(scope.facts.values()))
    return bool(keep) or any(known.dtype in _HALVES for known in facts)


def _widened(statements: list[_Statement]) -> set[_Statement]:
    """What lies between a cast that widens a real half and one that narrows it again.

    Where none narrows it, the region goes on until other float32 data comes in. Otherwise one widened mask
    or weight would keep all the rest of a model.
    """
    behind: set[_Statement] = set()
    unmixed: set[_Statement] = set()
    for each in statements:
        if each.widens or not behind.isdisjoint(each.sources):
            behind.add(each)
            data = [source in unmixed for source in each.sources if not source.constant]
            if (each.widens and not each.constant) or (any(data) and (all(data) or each.inner)):
                unmixed.add(each)
    closed: set[_Statement] = set()
    for each in reversed(statements):
        if each in behind and (each.narrows or not closed.isdisjoint(each.readers)):
            closed.add(each)
    return closed | unmixed


class _Dataflow:
    def __init__(self, keep: Keep) -> None:
        self.keep = keep
        self.statements: list[_Statement] = []  # each after those that it reads

    def enter(
        self, scope: Scope, makers: dict[str, _Statement | None], asked: bool
    ) -> list[_Statement | None]:
        """`makers` has the statement behind each name from outside. Returns those behind the outputs."""
        graph, keep = scope.graph, self.keep
        for block in (graph.inputs, graph.values) if not scope.is_call else ():
            for index, value in enumerate(block):
                if value.tensor or block is graph.inputs:
                    # The inputs of a subgraph have the types of the node that holds it.
                    is_free = bool(value.tensor) or scope.parent is None
                    kept = asked or (is_free and keep.asks_for(value, block.start(index, scope.base)))
                    constant = bool(value.tensor) or value.is_weight
                    makers[value.name] = made = _Statement(scope.path, (value.name,), kept, constant)
                    self.statements.append(made)
        children = defaultdict(list)
        for child in scope.children:
            children[child.holder].append(child)
        for index, node in enumerate(graph.nodes):
            kept = asked or keep.asks_for(node, graph.nodes.start(index, scope.base))
            held = children.get(index, [])
            if held and held[0].is_call:
                formal = (value.name for value in held[0].graph.inputs)
                passed = dict(zip(formal, map(makers.get, node.inputs), strict=False))
                makers.update(zip(node.outputs, self.enter(held[0], passed, kept), strict=False))
                continue
            first = len(self.statements)
            returned = [
                maker
                for child in held
                for value, maker in zip(
                    child.graph.outputs,
                    self.enter(child, {name: makers.get(name) for name in child.graph.free_names}, kept),
                    strict=True,
                )
                if _may_be_float(child, value.name)
            ]
            read = (makers.get(name) for name in node.inputs if _may_be_float(scope, name))
            made = _of_node(scope, node, kept, [source for source in (*read, *returned) if source], makers)
            made.inner = self.statements[first:]
            self.statements.append(made)
            makers.update((name, made) for name in node.outputs if name)
        return [makers.get(value.name) for value in graph.outputs]


def _may_be_float(scope: Scope, name: str) -> bool:
    return scope.fact(name).dtype in (dtypes.FLOAT, dtypes.UNDEFINED)


def _of_node(
    scope: Scope, node: Node, kept: bool, sources: list[_Statement], makers: dict[str, _Statement | None]
) -> _Statement:
    entry, operand = entry_of(node, scope.opsets), node.inputs[0] if node.inputs else ""
    made = _Statement(scope.path, node.outputs, kept, reads_sizes=entry.reads_sizes, sources=sources)
    copied = makers.get(operand) if entry.keeps_values else None
    made.constant = entry.literal is not None or (copied is not None and copied.constant)
    made.real_halves = tuple(name for name in node.inputs if scope.fact(name).dtype in _HALVES)
    if entry.casts and node.outputs:
        before, after = scope.fact(operand).dtype, scope.fact(node.outputs[0]).dtype
        made.widens = before in _HALVES and after == dtypes.FLOAT
        made.narrows = after in _HALVES
    for source in sources:
        source.readers.append(made)
    return made
