"""Puts a graph's declarations into its scope, and holds computed values to their declared types."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from nanlint_server.analysis import declared
from nanlint_server.analysis.memo import Memo
from nanlint_server.analysis.result import Assumptions, Noticed, Scope
from nanlint_server.analysis.stale import judged
from nanlint_server.facts.fact import UNKNOWN, Fact
from nanlint_server.facts.taints import Origin
from nanlint_server.ir.graph import Block, Graph, Model, Node, Value
from nanlint_server.ir.types import Tensor, Type
from nanlint_server.ops.events import Event, Inferred, Refusal, Tolerated
from nanlint_server.ops.op_context import Environment


class _Declared(NamedTuple):
    """The main graph's declarations, which most edits leave as they are."""

    basis: object
    starts: object  # which only the events depend on
    facts: dict[str, Fact]
    events: list[Noticed]
    steps: list[Inferred]


class _Listed(NamedTuple):
    """What was last found in the main graph's lists of values and outputs."""

    blocks: tuple[Block[Value], Block[Value]]
    stored: list[Value]
    notes: dict[str, Value]


class Declarations:
    def __init__(self, model: Model, assumptions: Assumptions, memo: Memo) -> None:
        self.assumptions = assumptions
        self.memo = memo
        self.defaults = model.defaults()
        stated = {value.type for value in model.graph.inputs}
        shapes = (each.unwrapped()[0].dims or () for each in stated if each)
        self.named = frozenset(dim for sizes in shapes for dim in sizes if isinstance(dim, str))
        self.tensors = memo.table(("tensors", assumptions.precision, assumptions.weights))
        self.notes = memo.table(("notes", self.named))
        self.steps: list[Inferred] = []

    def stored(self, tensor: Tensor, origin: Origin, environment: Environment) -> Inferred:
        # By place, so that an entry which is parsed again does not have its weights scanned again.
        key = (
            (tensor.dtype, tensor.shape, *tensor.external.items()) if tensor.external else tensor,
            origin,
            environment.precision,
        )
        step = self.tensors.get(key)
        if step is None:
            step = declared.tensor_step(tensor, origin, self.assumptions, environment)
            self.memo.add(self.tensors, key, step)
        self.steps.append(step)
        return step

    def declare(
        self, scope: Scope, given: Sequence[Fact] | None, environment: Environment
    ) -> dict[str, Value]:
        """Defines the inputs and initializers. Returns the declarations of computed values, by name.

        Those that nodes own are left to `own_notes`, so that a run which is replayed costs nothing for them.
        """
        graph = scope.graph
        if given is not None:
            self._declare(scope, given, environment)
            return _notes(graph)
        listed: _Listed | None = self.memo.listed
        if listed is None or listed.blocks != (graph.values, graph.outputs):
            stored = [value for value in graph.values if value.tensor] if graph.initializers else []
            listed = self.memo.listed = _Listed((graph.values, graph.outputs), stored, _notes(graph))
        kept = scope.kept.defined and scope.kept.defined & scope.declarations.keys()
        basis = self.tensors, self.defaults, dict(self.assumptions.ranges), graph.inputs, listed.stored, kept
        starts = graph.inputs.starts, graph.values.starts
        last: _Declared | None = self.memo.declared.get(bool(kept))
        # In RLX the weights stand among the nodes, so every edit moves some.
        if last is None or last.basis != basis or (last.events and last.starts != starts):
            self._declare(scope, None, environment)
            last = _Declared(basis, starts, scope.facts.copy(), scope.events.copy(), self.steps.copy())
            self.memo.declared[bool(kept)] = last
        scope.facts, scope.events, self.steps[:] = last.facts.copy(), last.events.copy(), last.steps
        return listed.notes

    def _declare(self, scope: Scope, given: Sequence[Fact] | None, environment: Environment) -> None:
        graph, initializers = scope.graph, {}

        def around(value: Value) -> Environment:
            return environment._replace(precision=0) if value.name in scope.kept.defined else environment

        for block in (graph.inputs, graph.values) if graph.initializers else ():
            for index, value in [(index, value) for index, value in enumerate(block) if value.tensor]:
                if value.name in initializers:
                    _notice(
                        scope,
                        block,
                        index,
                        [Refusal("redefined-value", f"`{value.name}` is already defined")],
                    )
                elif value.tensor:
                    step = self.stored(value.tensor, Origin(scope.id, value.name), around(value))
                    initializers[value.name], scope.facts[value.name] = step, step.results[0]
                    if step.events:
                        _notice(scope, block, index, step.events)
        seen = set()
        weights: dict[object, Inferred] = {}  # RLX has one input for each, and layers repeat their types
        for index, value in enumerate(graph.inputs):
            events: Sequence[Event] = ()
            if value.name in seen:
                events = [Refusal("redefined-value", f"`{value.name}` is already defined")]
            elif given is not None and value.name and (index < len(given) or value.name not in initializers):
                scope.facts[value.name], events = self._passed(
                    scope, value, given[index] if index < len(given) else None
                )
            elif (
                value.is_weight
                and value.name not in initializers
                and value.public_name not in self.assumptions.ranges
            ):
                key = value.type, value.name in scope.kept.defined
                step = weights.get(key) or declared.input_step(value, None, self.assumptions, around(value))
                scope.facts[value.name], events = step.results[0], step.events
                if not events:
                    weights[key] = step
            elif value.name and (value.name in self.defaults or value.name not in initializers):
                step = declared.input_step(
                    value, initializers.get(value.name), self.assumptions, around(value)
                )
                scope.facts[value.name], events = step.results[0], step.events
            seen.update([value.name] if value.name else [])
            if events:
                _notice(scope, graph.inputs, index, events)

    def _passed(self, scope: Scope, value: Value, known: Fact | None) -> tuple[Fact, list[Event]]:
        """An input of a subgraph or a function. Exporters declare the sizes of one round or call there."""
        if value.type is None:
            return known or UNKNOWN, []
        stated = value.type if known is None or value.type.dims == () else value.type._replace(dims=None)
        refusal = declared.conflict(value.name, known or UNKNOWN, stated._replace(dims=None))
        if refusal and known and known.container == stated.unwrapped()[1]:
            event = judged(refusal, scope, None, value, known)
            return declared.disputed(known, stated) if event is refusal else known, [event]
        return declared.refined(value.name, known or UNKNOWN, stated, self.named), []

    def noted(self, scope: Scope, node: Node, name: str, known: Fact, note: Value) -> Fact:
        """A result of the node just walked, in the light of its declared type."""
        step = self.notes.get((known, note))
        if step is None:
            step = self.notes[known, note] = self._checked(node, name, known, note.type or Type())
        self.steps.append(step)
        for refusal in step.events:
            if isinstance(refusal, Refusal):
                index = len(scope.steps) - 1
                event = judged(refusal._replace(output=node.outputs.index(name)), scope, node, note, known)
                scope.events.append(Noticed(scope.site(index), index, event))
                if isinstance(event, Tolerated):
                    return known
        return step.results[0]

    def _checked(self, node: Node, name: str, known: Fact, stated: Type) -> Inferred:
        refusal = declared.conflict(name, known, stated)
        if refusal is None:
            return Inferred((), (declared.refined(name, known, stated, self.named),))
        # RLX's reader has checked its own declarations, by RLX's rules.
        if node.lowering:
            return Inferred((), (known,))
        return Inferred((), (declared.disputed(known, stated),), (refusal,))

    def finish(self, scope: Scope) -> None:
        """Checks a graph's outputs, and that a subgraph does not take over an outer name."""
        graph = scope.graph
        inputs = {value.name for value in graph.inputs}
        for index, value in enumerate(graph.outputs):
            name, stated = value.name, value.type
            refusal: Event | None = None
            if name not in scope.facts:
                refusal = Refusal("undefined-value", f"the output `{name}` is not defined")
            elif name and scope.parent and not scope.is_call and name in graph.free_names:
                message = f"a subgraph cannot return the outer value `{name}` itself"
                refusal = Refusal("undefined-value", message, hint="pass it through `Identity`")
            elif stated and name in inputs and (found := declared.conflict(name, scope.facts[name], stated)):
                refusal = judged(found, scope, None, value, scope.facts[name])
            _notice(scope, graph.outputs, index, [refusal] if refusal else [])
        outer = scope
        while outer.parent and not outer.is_call:
            outer = outer.parent
            for name in sorted((scope.facts.keys() & outer.facts.keys()).difference(graph.free_names)):
                if name in scope.producers:
                    index = scope.producers[name]
                    message = f"`{name}` is already defined outside this subgraph"
                    refusal = Refusal(
                        "redefined-value", message, output=graph.nodes[index].outputs.index(name)
                    )
                    scope.events.append(Noticed(scope.site(index), index, refusal))


def _notes(graph: Graph) -> dict[str, Value]:
    values = () if graph.nodes_own_notes else (*graph.values, *graph.outputs)
    return {value.name: value for value in values if value.type and not value.tensor}


def own_notes(scope: Scope, count: int) -> dict[str, Value]:
    """Those of the next `count` nodes to be walked."""
    values, starts = scope.graph.values, scope.graph.nodes.starts[len(scope.steps) : len(scope.steps) + count]
    owned = values[bisect_left(values.starts, min(starts)) : bisect_right(values.starts, max(starts))]
    return {value.name: value for value in owned}


def _notice(scope: Scope, block: Block[Value], index: int, events: Sequence[Event]) -> None:
    site = block.site(index, scope.base)
    for event in events:
        scope.events.append(tuple.__new__(Noticed, (site, -1, event)))  # half the time of `Noticed(...)`
