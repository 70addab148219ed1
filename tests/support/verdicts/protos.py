"""Walks and copies ONNX's own form of a model."""

import numpy as np
import onnx


def copied(message):
    return type(message).FromString(message.SerializeToString())


def bodies_of(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from graphs_in(body)


def with_bodies_entered(model, choices):
    """A copy in which each If makes the next of these choices, and each Loop runs once."""
    model, choices = copied(model), iter(choices)
    for graph in [graph for root in (model.graph, *model.functions) for graph in graphs_in(root)]:
        for node in [node for node in graph.node if node.op_type in ("If", "Loop")]:
            for slot, forced in enumerate([next(choices)] if node.op_type == "If" else [1, True]):
                node.input[slot] = name = f"{node.output[0]}_forced{slot}"
                tensor = onnx.numpy_helper.from_array(np.array(forced))
                graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], value=tensor))
    return model
