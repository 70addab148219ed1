"""Makes random ops draw the same numbers on both sides of a comparison."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nanlint_server.engines.base import Frame
from nanlint_server.ir.graph import Attribute, Attributes, Block, Graph, Model, Node, with_subgraphs
from nanlint_server.ops.kernels import KernelError, evaluate, seed_of
from nanlint_server.ops.onnx.random import training_switch
from nanlint_server.ops.resolved import entry_of, is_constant
from nanlint_server.transforms.inline import inline

# A graph, then those around it.
Scopes = tuple[Graph, ...]


def same_noise(first: Model, second: Model) -> tuple[Model, Model]:
    """Both models, with equal seeds on the random ops that correspond. Two stated seeds stay as they are.

    A model with a random op in a function is inlined, so that each call draws its own numbers.
    """
    one = _flattened(first)
    other = one if second is first else _flattened(second)
    mine, theirs = (list(_random_ops((model.graph,))) for model in (one, other))
    partners = _partners(mine, theirs)
    my_seeds = [_stated(node) for node in mine]
    their_seeds = [_stated(node) for node in theirs]
    for index, seed in enumerate(my_seeds):
        if seed is None and index in partners:
            seed = their_seeds[partners[index]]
        my_seeds[index] = seed = seed_of(f"first {index}") if seed is None else seed
        if index in partners and their_seeds[partners[index]] is None:
            their_seeds[partners[index]] = seed
    their_seeds = [seed_of(f"second {i}") if seed is None else seed for i, seed in enumerate(their_seeds)]
    seeded = _with_seeds(one, my_seeds)
    return seeded, seeded if second is first else _with_seeds(other, their_seeds)


def holds_noise(node: Node, frame: Frame) -> bool:
    """Whether the node may draw, or an op in its subgraphs may."""
    scopes = tuple(_graphs_around(frame))
    inner = (op for _, graph in node.attributes.graphs for op in _random_ops((graph, *scopes)))
    return _draws(node, scopes) or any(inner)


def for_round(node: Node, frame: Frame) -> Node:
    """The node as it runs in this round of its loops: a random op has another seed in each."""
    entry = entry_of(node)
    if not (entry.random or training_switch(node)):
        return node
    rounds = [round_ for _, attribute, round_ in frame.path if attribute == "body"]
    if not any(rounds):
        return node
    return _seeded(node, seed_of(f"{seed_of(node.value, _stated(node))} {rounds}"))


def _graphs_around(frame: Frame | None) -> Iterator[Graph]:
    while frame:
        yield frame.graph
        frame = frame.parent


def _draws(node: Node, scopes: Scopes) -> bool:
    switch = training_switch(node)
    return entry_of(node).random or bool(switch and not _is_false(switch, scopes))


def _is_false(name: str, scopes: Scopes) -> bool:
    """Whether a value is a constant, and false. Exporters leave such switches in, and optimisers do not."""
    for graph in scopes:
        if any(value.name == name for value in graph.inputs):
            return False
        if name in graph.initializers:
            stored = graph.initializers[name].array()
            return stored is not None and not stored.any()
        if node := next((node for node in graph.nodes if name in node.outputs), None):
            try:
                is_known = is_constant(node) and not node.attributes.has_refs
                return is_known and not np.any(evaluate(node, {}, [])[0])
            except KernelError:
                return False
    return False


def _random_ops(scopes: Scopes) -> Iterator[Node]:
    """Those of the first graph, in order. Subgraphs go by name, since writers order attributes freely."""
    for node in scopes[0].nodes:
        if _draws(node, scopes):
            yield node
        for graph in _subgraphs(node):
            yield from _random_ops((graph, *scopes))


def _subgraphs(node: Node) -> list[Graph]:
    return [graph for _, graph in sorted(node.attributes.graphs, key=lambda named: named[0])]


def _flattened(model: Model) -> Model:
    has_noise = any(op for function in model.functions for op in _random_ops((function.graph,)))
    if not has_noise:
        return model
    flat = inline(model)
    # A switch that the callers pass may turn out to be off.
    return flat if any(_random_ops((flat.graph,))) else model


def _partners(mine: list[Node], theirs: list[Node]) -> dict[int, int]:
    """Pairs go by order. Names come first where they show that ops were only moved, added or removed."""
    my_names, their_names = ([node.value for node in nodes] for nodes in (mine, theirs))
    partners: dict[int, int] = {}
    free = dict(enumerate(their_names))
    if len(mine) != len(theirs) or sorted(my_names) == sorted(their_names):
        for index, name in enumerate(my_names):
            if (found := next((place for place in free if free[place] == name), None)) is not None:
                partners[index] = found
                del free[found]
    rest = [index for index in range(len(mine)) if index not in partners]
    return partners | dict(zip(rest, free, strict=False))


def _stated(node: Node) -> Any:
    return node.attributes.values.get("seed")


def _seeded(node: Node, seed: float) -> Node:
    is_whole = entry_of(node).random_in_training
    item = Attribute("seed", "int", int(seed)) if is_whole else Attribute("seed", "float", float(seed))
    others = (each for each in node.attributes.items if each.name != "seed")
    return node.replace(attributes=Attributes([*others, item]))


def _with_seeds(model: Model, seeds: list[Any]) -> Model:
    """`seeds` are in the order of `_random_ops`."""
    if all(_stated(node) is not None for node in _random_ops((model.graph,))):
        return model
    pending = iter(seeds)

    def visit(scopes: Scopes) -> Graph:
        graph, nodes = scopes[0], []
        for node in graph.nodes:
            if _draws(node, scopes):
                nodes.append(_seeded(node, next(pending)))
            else:
                done = {inner: visit((inner, *scopes)) for inner in _subgraphs(node)}
                nodes.append(with_subgraphs(node, done.__getitem__))
        return replace(graph, nodes=Block(nodes, graph.nodes.starts))

    return replace(model, graph=visit((model.graph,)))
