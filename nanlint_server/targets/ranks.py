"""Holds the values of a graph to the highest rank that a target takes."""

from collections.abc import Iterable, Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ops.resolved import entry_of
from nanlint_server.targets.target import Target


class RankLimits:
    """Remembers which values have a batch axis, since finding out may take a walk over the graph."""

    def __init__(self) -> None:
        self._is_batched: dict[tuple[Scope, str], bool] = {}

    def exceeded(self, scope: Scope, name: str, targets: Iterable[Target]) -> list[Target]:
        """The targets that cannot hold a value of this rank."""
        rank = len(scope.fact(name).shape or ())
        return [
            target
            for target in targets
            if target.max_rank
            and rank > target.max_rank
            and not (target.batch_axis and rank == target.max_rank + 1 and self._has_batch_axis(scope, name))
        ]

    def _has_batch_axis(self, scope: Scope, name: str) -> bool:
        """As ncnn's converter decides: the first size is handed on, either way, to an op with a batch."""
        seen, waiting = {name}, [name]
        found = self._is_batched.get((scope, name))
        while waiting and found is None:
            value = waiting.pop()
            found = self._is_batched.get((scope, value))
            for other, is_batched in _with_same_first_size(scope, value):
                found = found or is_batched or None
                if other not in seen:
                    seen.add(other)
                    waiting.append(other)
        self._is_batched |= {(scope, value): bool(found) for value in seen}
        return bool(found)


def _with_same_first_size(scope: Scope, name: str) -> Iterator[tuple[str, bool]]:
    """The values at the ops around this one, and whether the op takes their first axis for a batch."""
    first = (scope.fact(name).shape or ())[:1]
    producer = [scope.producers[name]] if name in scope.producers else []
    for node in (scope.graph.nodes[index] for index in (*producer, *scope.readers.get(name, ()))):
        batched = (*node.inputs[:1], *node.outputs[:1]) if entry_of(node).batch_first else ()
        for other in (*node.inputs, *node.outputs):
            shape = scope.fact(other).shape or ()
            if len(shape) > 1 and shape[:1] == first and other not in scope.graph.initializers:
                yield other, other in batched


def lowest_rank(targets: Iterable[Target]) -> int:
    return min(target.max_rank for target in targets if target.max_rank)


def values_above_rank(scopes: Iterable[Scope], targets: Iterable[Target]) -> int:
    """A value in a function counts once, however often that is called."""
    limited, limits = [target for target in targets if target.max_rank], RankLimits()
    return len(
        {
            (scope.graph, name)
            for scope in (scopes if limited else ())
            if scope.taken
            for name in (*scope.declarations, *scope.producers)
            if limits.exceeded(scope, name, limited)
        }
    )
