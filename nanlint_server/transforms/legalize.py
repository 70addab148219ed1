"""Rewrites every broadcast that a target could refuse or misread."""

from dataclasses import replace

from nanlint_server.analysis.walk import analyze
from nanlint_server.formats.merged_axes import merging_nodes, needs_elements
from nanlint_server.ir.dims import static
from nanlint_server.ir.graph import Graph, Model, Node
from nanlint_server.ir.repairs import MergeAxes
from nanlint_server.ops.events import Broadcast
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.writer import NodeWriter
from nanlint_server.targets.judging import judge
from nanlint_server.targets.merging import merge_for
from nanlint_server.targets.ranks import RankLimits
from nanlint_server.targets.target import Target
from nanlint_server.transforms.editing import Transformed, rewrite_nodes
from nanlint_server.transforms.knowledge import Knowledge
from nanlint_server.transforms.opsets import raised
from nanlint_server.words import counted, listed

# Expand came with opset 8, and integer constants with 9.
_OPSET = 9


def legalize(model: Model, targets: tuple[Target, ...]) -> Transformed:
    done = _legalize(model, targets)
    if not (done.changed or done.notes) or (newer := raised(model, _OPSET)).model is model:
        return done
    done = _legalize(newer.model, targets)
    return replace(done, original=model, notes=(*newer.notes, *done.notes))


def _legalize(model: Model, targets: tuple[Target, ...]) -> Transformed:
    """The rank comes first, so that no `Expand` is written at one that is too high."""
    lowered = _lowered(model, targets)
    expanded = _expanded(lowered.model, targets)
    return Transformed(model, expanded.model, lowered.changed + expanded.changed, notes=lowered.notes)


def _lowered(model: Model, targets: tuple[Target, ...]) -> Transformed:
    if not any(target.max_rank for target in targets):
        return Transformed(model, model, 0)
    analysis, limits = analyze(model), RankLimits(targets)
    left: list[str] = []
    assuming: list[str] = []
    plans: dict[tuple[Graph, tuple[str, ...]], MergeAxes | None] = {}
    for scope in analysis.scopes:
        for index, _ in scope.broadcasts:
            results = scope.graph.nodes[index].outputs
            if limits.exceeded(scope, results[0]):
                plans[scope.graph, results] = merge_for(
                    analysis, scope, index, limits.goal(scope, results[0])
                )

    def rewrite(node: Node, graph: Graph, writer: NodeWriter) -> bool:
        if (graph, node.outputs) not in plans:
            return False
        plan = plans[graph, node.outputs]
        around = plan and merging_nodes(node, plan, writer.version, writer.names.fresh)
        if not around:
            left.append(f"`{node.value}`")
            return False
        if plan and needs_elements(plan, writer.version):
            assuming.append(f"`{node.value}`")
        inputs, (result,) = tuple(around.names.get(name, name) for name in node.inputs), node.outputs
        merged = node.replace(inputs=inputs, outputs=(around.names[result],), lowering=None)
        writer.nodes += (*around.before, merged, *around.after)
        return True

    done = rewrite_nodes(model, rewrite)
    notes = {
        f"{counted(len(left), 'broadcast')} could not be brought down to the target's rank": left,
        "before opset 14, axes that are merged must not have a size of 0": assuming,
    }
    return replace(done, notes=tuple(f"{note}: {listed(names)}" for note, names in notes.items() if names))


def _expanded(model: Model, targets: tuple[Target, ...]) -> Transformed:
    if all(target.broadcast == "numpy" for target in targets):
        return Transformed(model, model, 0)
    knowledge = Knowledge(model)

    def rewrite(node: Node, graph: Graph, writer: NodeWriter) -> bool:
        operands = tuple(dict.fromkeys(node.inputs))
        if not entry_of(node).broadcast or len(operands) < 2 or node.has_own_kernel:
            return False
        cases = [
            [fact.shape for fact in case] for case in knowledge.cases(graph, (*operands, node.outputs[0]))
        ]
        slots = {
            slot for *sides, result in cases for slot in judge(Broadcast(tuple(sides), result), targets).risky
        }
        if not slots:
            return False
        results = {static(case[-1]) for case in cases}
        fixed = writer.constant(results.pop()) if len(results) == 1 and None not in results else ""
        expanded = {}
        for name in (operands[slot] for slot in sorted(slots)):
            # Expand broadcasts both ways, so the other operands' shapes lead to the result's.
            shapes = [fixed] if fixed else [writer.shape_of(other) for other in operands if other != name]
            value = name
            for shape in shapes:
                value = writer.expand(value, shape)
            expanded[name] = value
        writer.nodes.append(node.replace(inputs=tuple(expanded.get(name, name) for name in node.inputs)))
        return True

    return rewrite_nodes(model, rewrite)
