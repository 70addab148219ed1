"""Which ops could give birth to a NaN or Inf, and which of them the bounds prove safe."""

from collections.abc import Iterator
from typing import NamedTuple

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.engines.base import Place, output_names
from nanlint_server.engines.interpreter import RUNTIME_DOMAIN
from nanlint_server.engines.schedule import schedule
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.facts import ABSENT, UNKNOWN, Fact
from nanlint_server.ops.families import CASTS, COMPARISONS, NORMS

# These fail on some operands of an ordinary size.
DOMAIN_OPS = frozenset({
    "Log", "Log1p", "Sqrt", "Asin", "Acos", "Acosh", "Atanh", "Mod", "Softmax", "LogSoftmax", "ReduceLogSum",
    "ReduceLogSumExp", "Attention",
})  # fmt: skip
HAZARDS = DOMAIN_OPS | NORMS | {
    "Div", "Reciprocal", "Pow", "Exp", "Expm1", "Sinh", "Cosh", "BatchNormalization",
    "MeanVarianceNormalization", "LpNormalization", "LRN",
}  # fmt: skip
# These fail only by overflow, or on an Inf.
SUMS = frozenset({
    "Add", "Sub", "Mul", "Sum", "Mean", "MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "CumSum",
    "CumProd", "ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare", "Det", "Tan", "PRelu",
    "Selu", "DequantizeLinear", "DFT", "STFT",
})  # fmt: skip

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

    def operand(self, slot: int) -> Fact:
        return self.scope.steps[self.place[1]].operands[slot]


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
            node, step = scope.graph.nodes[index], scope.steps[index]
            result = step.results[0] if step.results else UNKNOWN
            operands = [fact for fact in step.operands if fact is not ABSENT]
            if result.dtype and result.dtype not in dtypes.FLOATS:
                continue
            if node.domain == RUNTIME_DOMAIN:
                yield Risk((path, index), scope, False, True)  # it runs, but nothing is known of its bounds
            elif node.op in HAZARDS or (node.op in CASTS and _narrows(operands[0], result)):
                # What a domain op gives is harmless if no output can keep it. An overflow could still vanish.
                safe = result.bounds.finite or (outputs_finite and node.op in DOMAIN_OPS)
                yield Risk((path, index), scope, safe, True)
            elif node.op in SUMS and not result.bounds.finite:
                own = result.dtype == dtypes.FLOAT16 or all(map(_is_proven, operands))
                yield Risk((path, index), scope, False, own)


def landmarks_of(analysis: Analysis) -> list[float]:
    """The constants that values are compared with, such as a padding id. No slope leads to them."""
    found = {
        float(number): None
        for scope in analysis.scopes
        for node, step in zip(scope.graph.nodes, scope.steps, strict=True)
        if node.op in COMPARISONS and not all(fact.is_constant for fact in step.operands)
        for fact in step.operands
        if fact.value is not None and fact.value.size <= _LANDMARKS and fact.dtype != dtypes.STRING
        for number in fact.value.flat
    }
    return list(found)[:_LANDMARKS]


def _is_proven(fact: Fact) -> bool:
    return fact.bounds.finite or fact.dtype in dtypes.INTEGERS


def _narrows(operand: Fact, result: Fact) -> bool:
    if operand.dtype in dtypes.INTEGERS:
        largest: float = dtypes.INTEGERS[operand.dtype][1]
    else:
        largest = dtypes.FLOATS.get(operand.dtype, dtypes.FLOATS[dtypes.DOUBLE]).largest
    return result.dtype in dtypes.FLOATS and largest > dtypes.FLOATS[result.dtype].largest
