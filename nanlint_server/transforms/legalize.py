"""Expands every operand that a kernel which reads `operand[i % len]` could misread."""

from dataclasses import replace

from nanlint_server.ir.dims import static
from nanlint_server.ir.graph import Graph, Model, Node
from nanlint_server.ops.broadcasts import read_by_modulo
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.writer import NodeWriter
from nanlint_server.transforms.editing import Transformed, rewrite_nodes
from nanlint_server.transforms.knowledge import Knowledge
from nanlint_server.transforms.opsets import raised

# Expand came with opset 8, and integer constants with 9.
_OPSET = 9


def legalize(model: Model) -> Transformed:
    done = _legalize(model)
    if not done.changed or (newer := raised(model, _OPSET)).model is model:
        return done
    return replace(_legalize(newer.model), original=model, notes=newer.notes)


def _legalize(model: Model) -> Transformed:
    knowledge = Knowledge(model)

    def rewrite(node: Node, graph: Graph, writer: NodeWriter) -> bool:
        operands = tuple(dict.fromkeys(node.inputs))
        if not entry_of(node).broadcast or len(operands) < 2:
            return False
        if node.lowering and (node.lowering.fused or node.is_inner):
            return False
        cases = knowledge.cases(graph, (*operands, node.outputs[0]))
        risky = [
            name
            for i, name in enumerate(operands)
            if not all(read_by_modulo(c[i].shape, c[-1].shape) == "right" for c in cases)
        ]
        if not risky:
            return False
        targets = {static(case[-1].shape) for case in cases}
        fixed = writer.constant(targets.pop()) if len(targets) == 1 and None not in targets else ""
        expanded = {}
        for name in risky:
            # Expand broadcasts both ways, so the other operands' shapes lead to the result's.
            shapes = [fixed] if fixed else [writer.shape_of(other) for other in operands if other != name]
            value = name
            for shape in shapes:
                value = writer.expand(value, shape)
            expanded[name] = value
        writer.nodes.append(node.replace(inputs=tuple(expanded.get(name, name) for name in node.inputs)))
        return True

    return rewrite_nodes(model, rewrite)
