"""The analysis of a model without its weights, which tells what inputs it takes without a run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from nanlint_server.analysis.memo import Memo
from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.analysis.walk import analyze
from nanlint_server.engines.base import converted
from nanlint_server.ir import dims
from nanlint_server.ir.graph import Block, Model, Node, Value
from nanlint_server.ir.rebuilding import with_tensors
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.events import Failure, Refusal, Skipped, Tolerated
from nanlint_server.ops.resolved import entry_of

# A larger tensor holds no sizes, and scanning it would cost as much as a run.
_SMALL_TENSOR = 4096

Shapes = Mapping[str, tuple[int | str, ...]]  # by an input's public name
Located = tuple[Scope, str]  # a value, and a scope that sees it


class Sketch:
    def __init__(self, model: Model) -> None:
        self.stored = 0  # elements that were left out

        def tensor_for(tensor: Tensor, *_: object) -> Tensor:
            if tensor.size <= _SMALL_TENSOR:
                return tensor
            self.stored += tensor.size
            return Tensor(tensor.dtype, tensor.shape)

        self._model = with_tensors(model, tensor_for)
        self._memo = Memo()

    def analysed(self, shapes: Shapes, flags: Mapping[str, float]) -> Analysis:
        """With the inputs in these shapes, each of `flags` as a constant, and the rest at their defaults."""
        graph = self._model.graph
        inputs, stored = Block[Value](), dict(graph.initializers)
        for value in graph.inputs:
            shape, declared = shapes.get(value.public_name), value.type
            if shape is None and value.name in stored:
                continue
            stored.pop(value.name, None)
            if shape is None or declared is None or declared.kind != "tensor":
                inputs.append(value)
            elif value.public_name in flags:
                filled = np.full((1,) * len(shape), flags[value.public_name])
                stored[value.name] = Tensor.of(converted(filled, declared.dtype))
            else:
                inputs.append(replace(value, type=declared._replace(dims=shape), tensor=None))
        values = Block(value for value in graph.values if not value.tensor)
        values += (Value(name, tensor=tensor) for name, tensor in stored.items())
        return analyze(
            replace(self._model, graph=replace(graph, inputs=inputs, values=values)), memo=self._memo
        )


def live_scopes(analysis: Analysis) -> list[Scope]:
    return [scope for scope in analysis.root.walk() if scope.taken]


def dead_nodes(analysis: Analysis) -> set[Node]:
    """Those that stand only in branches which are proven not to run."""
    live = {node for scope in live_scopes(analysis) for node in scope.graph.nodes}
    return {node for scope in analysis.scopes for node in scope.graph.nodes} - live


def is_settled(analysis: Analysis) -> bool:
    """Whether each op took its operands' shapes and gave fixed ones, so that a run would show no more."""
    for scope in live_scopes(analysis):
        for _, _, event in scope.events:
            if isinstance(event, Refusal | Tolerated | Failure) or (
                isinstance(event, Skipped) and event.what == "op"
            ):
                return False
        if not all(dims.is_static(known.shape) for name, known in scope.facts.items() if name):
            return False
    return True


def upstream(
    ends: Iterable[Located], passes: Callable[[Scope, Node], bool] = lambda scope, node: True
) -> Iterator[tuple[Scope, Node | Value]]:
    """The statements whose elements these values are computed from, by way of the nodes that `passes`."""
    pending = list(ends)
    seen = set(pending)
    for reader, name in pending:
        if not name or (found := reader.definition(name)) is None:
            continue
        scope, (item, _) = found
        if isinstance(item, Node) and (entry_of(item).reads_sizes or not passes(scope, item)):
            continue
        yield scope, item
        sources = _operands(scope, item, name) if isinstance(item, Node) else _passed_in(scope, item)
        pending += (fresh := [each for each in dict.fromkeys(sources) if each not in seen])
        seen.update(fresh)


def inputs_among(statements: Iterable[tuple[Scope, Node | Value]]) -> list[str]:
    """The public names of the main graph's inputs."""
    found = (item for scope, item in statements if isinstance(item, Value) and not scope.parent)
    return list(dict.fromkeys(value.public_name for value in found if not value.tensor))


def _operands(scope: Scope, node: Node, result: str) -> Iterator[Located]:
    bodies = [child for child in scope.children if child.holder == scope.producers[result]]
    if not any(body.is_call for body in bodies):
        yield from ((scope, name) for name in (node.inputs[:1] if entry_of(node).casts else node.inputs))
    slot = node.outputs.index(result)
    for body in bodies:
        outputs = body.graph.outputs[slot : slot + 1] if body.is_call else body.graph.outputs
        yield from ((body, value.name) for value in outputs if body.taken)


def _passed_in(scope: Scope, value: Value) -> Iterator[Located]:
    if scope.parent and value in scope.graph.inputs:
        holder, slot = scope.parent.graph.nodes[scope.holder], scope.graph.inputs.index(value)
        control = entry_of(holder).control
        if scope.is_call or (control and control.first_passed is not None and slot >= control.first_passed):
            yield from ((scope.parent, name) for name in holder.inputs[slot : slot + 1])
