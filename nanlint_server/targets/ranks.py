"""Holds the values of a graph to the highest rank that a target takes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node
from nanlint_server.ops.resolved import entry_of
from nanlint_server.targets.target import Target


class RankGoal(NamedTuple):
    most: int
    holds_batch: bool  # the first axis must stay as it is


class RankLimits:
    """Remembers which values have a batch axis, since finding out may take a walk over the graph."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets = [target for target in targets if target.max_rank]
        self._is_batched: dict[tuple[Scope, str], bool] = {}

    def exceeded(self, scope: Scope, name: str) -> list[Target]:
        """The targets that cannot hold a value of this rank."""
        rank = len(scope.fact(name).shape or ())
        above = (target for target in self.targets if rank > (target.max_rank or 0))
        return [target for target in above if rank > self._most(target, scope, name)]

    def goal(self, scope: Scope, name: str) -> RankGoal:
        """What would suit every target."""
        holds_batch = any(target.batch_axis for target in self.targets) and self.is_batched(scope, name)
        return RankGoal(min(self._most(target, scope, name) for target in self.targets), holds_batch)

    def _most(self, target: Target, scope: Scope, name: str) -> int:
        return (target.max_rank or 0) + (target.batch_axis and self.is_batched(scope, name))

    def is_batched(self, scope: Scope, name: str) -> bool:
        """As ncnn's converter decides: the first axis is handed on, either way, to an op with a batch."""
        seen, waiting = {name}, [name]
        found = self._is_batched.get((scope, name))
        while waiting and found is None:
            value = waiting.pop()
            found = self._is_batched.get((scope, value))
            for other, is_batched in _with_same_first_axis(scope, value):
                found = found or is_batched or None
                if other not in seen:
                    seen.add(other)
                    waiting.append(other)
        self._is_batched |= {(scope, value): bool(found) for value in seen}
        return bool(found)


def _with_same_first_axis(scope: Scope, name: str) -> Iterator[tuple[str, bool]]:
    """The values at the ops around this one, and whether the op takes their first axis for a batch."""
    own = scope.fact(name).shape or ()
    producer = [scope.producers[name]] if name in scope.producers else []
    for node in (scope.graph.nodes[index] for index in (*producer, *scope.readers.get(name, ()))):
        batched = (*node.inputs[:1], *node.outputs[:1]) if entry_of(node).batch_first else ()
        for other in () if _moves_first_axis(node) else (*node.inputs, *node.outputs):
            shape = scope.fact(other).shape or ()
            is_same = len(shape) == len(own) if entry_of(node).broadcast else shape[:1] == own[:1]
            if len(shape) > 1 and is_same and other not in scope.graph.initializers:
                yield other, other in batched


def _moves_first_axis(node: Node) -> bool:
    move, order = entry_of(node).move, node.attributes.values.get("perm")
    return bool(move and move.transposes) and (not order or order[0] != 0)


def values_above_rank(scopes: Iterable[Scope], targets: Sequence[Target]) -> int:
    """A value in a function counts once, however often that is called."""
    limits = RankLimits(targets)
    return len(
        {
            (scope.graph, name)
            for scope in (scopes if limits.targets else ())
            if scope.taken
            for name in (*scope.declarations, *scope.producers)
            if limits.exceeded(scope, name)
        }
    )
