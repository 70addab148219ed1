"""Gives two graphs the same inputs, although they may name or declare them differently."""

from dataclasses import replace
from typing import Any

from nanlint_server.engines.inputs import Inputs
from nanlint_server.engines.user_inputs import fit_user_inputs
from nanlint_server.errors import prefixed
from nanlint_server.ir.graph import Block, Model, Value
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.words import listed


def _required(model: Model) -> dict[str, Value]:
    return {v.public_name: v for v in model.graph.inputs if v.name not in model.graph.initializers}


def _listed(names: list[str]) -> str:
    return listed([f"`{name}`" for name in names])


def with_inputs_of(first: Side, second: Side) -> tuple[Side, list[str]]:
    """The second side, whose inputs of other names take the first's by position, and notes on that."""
    known = [{value.public_name for value in side.model.graph.inputs} for side in (first, second)]
    mine = [name for name in _required(first.model) if name not in known[1]]
    theirs = [name for name in _required(second.model) if name not in known[0]]
    if len(mine) != len(theirs):
        lone = (("first", mine), ("second", theirs))
        return second, [f"only the {side} graph takes {_listed(names)}" for side, names in lone if names]
    if not mine:
        return second, []
    aliases = dict(zip(theirs, mine, strict=True))
    graph = second.model.graph
    inputs = (replace(value, alias=aliases.get(value.public_name, value.alias)) for value in graph.inputs)
    model = replace(second.model, graph=replace(graph, inputs=Block(inputs, graph.inputs.starts)))
    return second.with_model(model), [
        f"inputs were paired by position: {_listed(mine)} with {_listed(theirs)}"
    ]


def fixed_by(first: Model, second: Model) -> dict[str, int]:
    """The sizes that the second graph fixes for dims that the first leaves open."""
    theirs = _required(second)
    return {
        dim: size
        for name, value in _required(first).items()
        if name in theirs and value.type and (other := theirs[name].type)
        for dim, size in zip(value.type.dims or (), other.dims or (), strict=False)
        if dim and isinstance(dim, str) and isinstance(size, int) and size >= 0
    }


def feeds_for(side: Side, inputs: Inputs) -> dict[str, Any]:
    """The inputs in the types that this side declares."""
    declared = side.model.graph.inputs
    own = {v.public_name: inputs.feeds[v.public_name] for v in declared if v.public_name in inputs.feeds}
    with prefixed(f"{side.file} cannot take the first graph's inputs:"):
        return fit_user_inputs(own, declared, [], {})[0]
