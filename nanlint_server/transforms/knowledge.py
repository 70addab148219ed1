"""What the analysis knows about each value, looked up by the graph that uses it."""

from collections import defaultdict

from nanlint_server.analysis.result import Scope
from nanlint_server.analysis.walk import analyze
from nanlint_server.facts.fact import UNKNOWN, Fact
from nanlint_server.ir.graph import Graph, Model


class Knowledge:
    def __init__(self, model: Model) -> None:
        self._scopes: defaultdict[Graph, list[Scope]] = defaultdict(list)
        for scope in analyze(model).scopes:
            self._scopes[scope.graph].append(scope)

    def cases(self, graph: Graph, names: tuple[str, ...]) -> list[tuple[Fact, ...]]:
        """The facts of these values for each way that the graph runs: a function has one for each call."""
        found = [tuple(_seen_from(scope, name) for name in names) for scope in self._scopes[graph]]
        return found or [(UNKNOWN,) * len(names)]

    def fact(self, graph: Graph, name: str) -> Fact:
        """What holds every time that the graph runs."""
        first, *others = (case[0] for case in self.cases(graph, (name,)))
        if all(other is first for other in others):
            return first
        if any((other.dtype, other.container) != (first.dtype, first.container) for other in others):
            return UNKNOWN
        shape = first.shape if all(other.shape == first.shape for other in others) else None
        return UNKNOWN.replace(dtype=first.dtype, shape=shape, container=first.container)


def _seen_from(scope: Scope, name: str) -> Fact:
    while name not in scope.facts and scope.parent and not scope.is_call:
        scope = scope.parent
    return scope.facts.get(name, UNKNOWN)
