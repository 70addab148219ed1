"""RNN, GRU and LSTM. ONNX's reference implementations ignore lengths, activations and clipping."""

import math
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.bounds import holds_only_numbers, most_of
from nanlint_server.ops.common.flows import per_taint
from nanlint_server.ops.common.fused_activations import Activation, activation
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.entry import Summing
from nanlint_server.ops.kernels import KernelCall, KernelError, reserve, widen
from nanlint_server.ops.onnx.recurrent_facts import (
    ACTIVATIONS,
    DEFAULT_ACTIVATIONS,
    GATES,
    TAKES_ALPHA,
    TAKES_BETA,
    recurrent_bounds,
    recurrent_envelope,
    recurrent_flow,
    recurrent_shape,
)
from nanlint_server.ops.registry import define


class _Cell(NamedTuple):
    """One direction's parameters. `step` takes the projected input and a state, and gives the next."""

    call: KernelCall
    weight: Array
    bias: Array
    peepholes: Array | None
    activations: list[Activation]

    def clipped(self, x: Array) -> Array:
        limit = self.call.get("clip", math.inf)
        return np.clip(x, -limit, limit)

    def step(self, x: Array, hidden: Array, memory: Array) -> tuple[Array, Array]:
        carried = self.call.adder.product(hidden, self.weight.T) + self.bias
        if self.call.name == "RNN":
            return self.activations[0](self.clipped(x + carried)), memory
        if self.call.name == "GRU":
            return self.gru(x, carried, hidden), memory
        return self.lstm(x + carried, memory)

    def gru(self, x: Array, carried: Array, hidden: Array) -> Any:
        gate, squash = self.activations
        last = 2 * hidden.shape[1]
        update, reset = np.split(gate(self.clipped(x[:, :last] + carried[:, :last])), 2, 1)
        if self.call.get("linear_before_reset"):
            kept = reset * carried[:, last:]
        else:
            kept = self.call.adder.product(reset * hidden, self.weight[last:].T) + self.bias[last:]
        return (1 - update) * squash(self.clipped(x[:, last:] + kept)) + update * hidden

    def lstm(self, sums: Array, memory: Array) -> tuple[Array, Array]:
        gate, squash, finish = self.activations

        def opened(i: int, seen: Array) -> Any:
            peeped = 0 if self.peepholes is None else np.split(self.peepholes, 3)[i] * seen
            return gate(self.clipped(parts[i] + peeped))

        parts = np.split(sums, 4, 1)
        admit = opened(0, memory)
        keep = 1 - admit if self.call.get("input_forget") else opened(2, memory)
        memory = keep * memory + admit * squash(self.clipped(parts[3]))
        return opened(1, memory) * finish(memory), memory


def _activations(call: KernelCall, directions: int) -> list[Activation]:
    pending = {key: list(call.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    found = []
    usual = DEFAULT_ACTIVATIONS[call.name] * directions
    for given in (call.get("activations") or usual)[: len(usual)]:
        if (name := ACTIVATIONS.get(given.lower())) is None:
            raise KernelError(f"`{given}` is not an activation")
        keys = ["alpha"] * (name in TAKES_ALPHA) + ["beta"] * (name in TAKES_BETA)
        found.append(activation(name, {key: pending[key].pop(0) for key in keys if pending[key]}))
    return found


def _kernel(call: KernelCall, *operands: Any) -> Any:
    x, weights, recurrences, biases, lengths, *initial, peepholes = map(widen, (*operands, *[None] * 5)[:8])
    batch_first = call.get("layout")
    x = x.swapaxes(0, 1) if batch_first else x
    (steps, batch, _), (directions, gates, size) = x.shape, recurrences.shape
    reserve([steps, batch, gates], x.itemsize)
    sequence = np.zeros((steps, directions, batch, size), x.dtype)
    states = np.zeros((2, directions, batch, size), x.dtype)
    for state, given in zip(states, initial, strict=True):
        if given is not None:
            state[...] = given.swapaxes(0, 1) if batch_first else given
    lengths = np.full(batch, steps) if lengths is None else lengths
    biases = np.zeros((directions, 2 * gates), x.dtype) if biases is None else biases
    activations, each = _activations(call, directions), len(DEFAULT_ACTIVATIONS[call.name])
    for d in range(directions):
        own = activations[d * each : (d + 1) * each]
        cell = _Cell(
            call, recurrences[d], biases[d, gates:], None if peepholes is None else peepholes[d], own
        )
        projected = call.adder.product(x, weights[d].T) + biases[d, :gates]
        for t in range(steps)[:: -1 if d or call.get("direction") == "reverse" else 1]:
            active = (t < lengths)[:, None]
            states[:, d] = np.where(active, cell.step(projected[t], *states[:, d]), states[:, d])
            sequence[t, d] = np.where(active, states[0, d], 0)
    if batch_first:
        sequence, states = sequence.transpose(2, 0, 1, 3), states.swapaxes(1, 2)
    return tuple(result.astype(operands[0].dtype) for result in (sequence, *states))


def _examples(name: str) -> list[str]:
    rows, has_memory = 2 * GATES[name], name == "LSTM"
    weights, results = f"[1,{rows},4], [1,{rows},2]", "y, last" + ", memory" * has_memory
    both_ways = f"[2,{rows},4], [2,{rows},2], [2,{2 * rows}], , [2,3,2]" + ", [2,3,2], [2,6]" * has_memory
    return [
        f"{results} = {name}<hidden_size = 2>(x, {weights})",
        f"{results} = {name}<hidden_size = 2>([1,3,4], {weights}, , , [1,3,2])",
        f'{results} = {name}<hidden_size = 2, direction = "bidirectional">(x, {both_ways})',
        f'{name}<hidden_size = 2, direction = "reverse">(x, {weights}, , int32[3] {{2, 1, 2}})',
    ]


for _name in GATES:
    define(
        _name,
        choices={"direction": ("forward", "reverse", "bidirectional")},
        shape=recurrent_shape,
        kernel=_kernel,
        summing=Summing(lambda op: max(most_of(size_along(op, slot, -1)) for slot in (1, 2))),
        foldable=holds_only_numbers,
        bounds=recurrent_bounds,
        envelope=recurrent_envelope,
        flow=per_taint(recurrent_flow, every_result=True),
        fan_in=lambda op, slot, shape, transposed: shape[-1] if slot in (1, 2) and len(shape) > 1 else 0,
        examples=_examples(_name),
    )
