"""The inputs that pick a branch, and the combinations of their values to run."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.engines.consumers import Consumers
from nanlint_server.engines.sketch import inputs_among, live_scopes, upstream
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.graph import Model, Node, nodes_of
from nanlint_server.ops.common.checks import may_be_single
from nanlint_server.ops.resolved import entry_of

MOST_COMBINATIONS = 16
_MOST_CONSTANTS = 8

Flags = dict[str, float]
Outcome = dict[object, bool]  # the answer of each test that is decided


def has_branches(model: Model) -> bool:
    return any(_branches(node) for node in nodes_of(model))


def _branches(node: Node) -> bool:
    control = entry_of(node).control if node.attributes.graphs else None
    return control is not None and control.branches


def _keeps_single(scope: Scope, node: Node) -> bool:
    """Whether a flag can pass: a condition that sums up a larger tensor is about data."""
    if node.attributes.graphs or any(child.is_call for child in scope.children if _holds(scope, child, node)):
        return True
    shapes = [scope.fact(name).shape for name in node.inputs[:1]]
    entry = entry_of(node)
    if entry.elementwise or entry.keeps_values:
        return all(map(may_be_single, shapes))
    return all(dims.is_static(shape) and may_be_single(shape) for shape in shapes)


def _holds(scope: Scope, child: Scope, node: Node) -> bool:
    return scope.graph.nodes[child.holder] is node


class Conditions:
    """The conditions of one model's branches, and all that they are computed from."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        holders = [(s, node) for s in live_scopes(analysis) for node in s.graph.nodes if _branches(node)]
        found = list(upstream(((s, name) for s, node in holders for name in node.inputs), _keeps_single))
        self._steps = [(scope, item) for scope, item in found if isinstance(item, Node)]
        self._nodes = {node for _, node in (*holders, *self._steps)}
        inputs = {value.public_name: value for value in analysis.model.graph.inputs}
        self.flags = [name for name in inputs_among(found) if self._is_flag(inputs[name].name)]

    def _is_flag(self, name: str) -> bool:
        known, model = self._analysis.root.fact(name), self._analysis.model
        if known.container or not may_be_single(known.shape):
            return False
        if known.dtype in dtypes.FLOATS:
            # A number that is also computed with is data, although a branch may guard that.
            return all(use.node in self._nodes for use in Consumers(model).of(model.graph, name))
        return known.dtype == dtypes.BOOL or known.dtype in dtypes.INTEGERS

    def landmarks(self) -> list[float]:
        """The constants that the conditions compare with, and their neighbours."""
        compared = (
            s.fact(name).value for s, node in self._steps if entry_of(node).compares for name in node.inputs
        )
        numbers = (each.item() for each in compared if each is not None and each.size == 1)
        finite = dict.fromkeys(float(n) for n in numbers if not isinstance(n, str) and math.isfinite(n))
        return [number + step for step in (0, 1, -1) for number in list(finite)[:_MOST_CONSTANTS]]

    def outcome(self, pinned: Analysis) -> Outcome:
        """What the tests among the conditions answer, in an analysis where a flag is a constant."""
        scopes = {scope.path: scope for scope in pinned.root.walk()}
        results = {(s.path, n): scopes[s.path].fact(n.value) for s, n in self._steps if s.path in scopes}
        return {
            test: bool(known.bounds.low)
            for test, known in results.items()
            if known.dtype == dtypes.BOOL and known.bounds.low == known.bounds.high
        }


def distinct_values(candidates: Sequence[float], outcome: Callable[[float], Outcome]) -> list[float]:
    """The candidates of which any two make some test answer differently."""
    found: dict[float, Outcome] = {}
    for value in dict.fromkeys(candidates):
        new = outcome(value)
        if all(any(old[test] != new[test] for test in old.keys() & new.keys()) for old in found.values()):
            found[value] = new
    return list(found)


def combinations(values: Mapping[str, Sequence[float]]) -> list[Flags]:
    """All of them if they are few. Else each value of each flag, and then one flag changed at a time."""
    lists = list(values.values())
    few = math.prod(map(len, lists)) <= MOST_COMBINATIONS
    rows = dict.fromkeys(itertools.product(*lists) if few else _spread(lists))
    return [dict(zip(values, row, strict=True)) for row in itertools.islice(rows, MOST_COMBINATIONS)]


def _spread(lists: Sequence[Sequence[float]]) -> Iterator[tuple[float, ...]]:
    bases = [tuple(each[turn % len(each)] for each in lists) for turn in range(max(map(len, lists)))]
    yield from bases
    for index, each in enumerate(lists):
        yield from ((*base[:index], value, *base[index + 1 :]) for base in bases[:2] for value in each)
