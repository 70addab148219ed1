"""Which ops could give birth to a NaN or Inf, and which of them the bounds prove safe."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.engines.base import Place, output_names
from nanlint_server.engines.schedule import schedule
from nanlint_server.facts.fact import ABSENT, UNKNOWN, Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.hazards import Growth, Hazard, Narrowing, Overflow, hazards_of
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import entry_of

_LANDMARKS = 16

ScopePath = tuple[tuple[int, str], ...]


class Risk(NamedTuple):
    place: Place
    scope: Scope
    safe: bool
    # False for a float32 sum whose bounds are open only because an op before it is undecided.
    listed: bool

    @property
    def node(self) -> Node:
        return self.scope.graph.nodes[self.place[1]]

    @property
    def op(self) -> OpContext:
        return self.scope.op(self.place[1])


def only_overflows(hazards: Sequence[Hazard]) -> bool:
    """Whether this is a sum or product, which fails only when its result outgrows its type."""
    return bool(hazards) and all(isinstance(hazard, Overflow) for hazard in hazards)


def scopes_by_path(scope: Scope, path: ScopePath = ()) -> dict[ScopePath, Scope]:
    """Each scope, under the path that an engine's frames have for it."""
    found = {path: scope}
    for child in scope.children:
        graphs = scope.graph.nodes[child.holder].attributes.graphs
        label = next((name for name, graph in graphs if graph is child.graph), "")
        found |= scopes_by_path(child, (*path, (child.holder, label)))
    return found


def risks_of(analysis: Analysis) -> Iterator[Risk]:
    """The risky ops that an output depends on."""
    root = analysis.root
    outputs_finite = all(_is_proven(root.facts.get(name, UNKNOWN)) for name in output_names(root.graph))
    live: dict[ScopePath, set[int]] = {}
    for path, scope in scopes_by_path(root).items():
        if not scope.taken or (path and path[-1][0] not in live.get(path[:-1], ())):
            continue
        live[path] = {task.index for task in schedule(scope.graph, frozenset(output_names(scope.graph)))}
        for index in sorted(live[path]):
            result = next(iter(scope.steps[index].results), UNKNOWN)
            if result.dtype and result.dtype not in dtypes.FLOATS:
                continue
            op = scope.op(index)
            if scope.kept.rounded:
                result = scope.narrowest(next(iter(scope.graph.nodes[index].outputs), ""))
            hazards = hazards_of(op)
            if op.operation.domain and not op.entry.bounds and not op.entry.hazards:
                yield Risk((path, index), scope, False, True)  # it runs, but nothing is known of its bounds
            elif hazards and not only_overflows(op.entry.hazards):
                # A NaN is harmless if no output can keep it. An overflow could still vanish.
                may_vanish = any(isinstance(hazard, Overflow | Growth | Narrowing) for hazard in hazards)
                yield Risk(
                    (path, index), scope, result.bounds.finite or (outputs_finite and not may_vanish), True
                )
            elif hazards and not result.bounds.finite:
                operands = (fact for fact in op.operands if fact is not ABSENT)
                yield Risk(
                    (path, index),
                    scope,
                    False,
                    result.dtype == dtypes.FLOAT16 or all(map(_is_proven, operands)),
                )


def landmarks_of(analysis: Analysis) -> list[float]:
    """The constants that values are compared with, such as a padding id. No slope leads to them."""
    found = {
        float(number): None
        for scope in analysis.scopes
        for node, step in zip(scope.graph.nodes, scope.steps, strict=True)
        if entry_of(node).compares and not all(fact.is_constant for fact in step.operands)
        for fact in step.operands
        if fact.value is not None and fact.value.size <= _LANDMARKS and fact.dtype != dtypes.STRING
        for number in fact.value.flat
    }
    return list(found)[:_LANDMARKS]


def _is_proven(fact: Fact) -> bool:
    return fact.bounds.finite or fact.dtype in dtypes.INTEGERS
