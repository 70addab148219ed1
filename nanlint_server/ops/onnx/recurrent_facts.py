"""What is known of RNN, GRU and LSTM before they run: shapes, bounds, and where a NaN goes."""

import math

from nanlint_server.facts.bounds import Bounds, hull, magnitude, widened
from nanlint_server.facts.classes import NAN
from nanlint_server.facts.envelopes import UNBOUNDED, Envelope
from nanlint_server.facts.shapes import PartialShape
from nanlint_server.facts.taints import Taint, scattered
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ops.common.bounds import zero_if_absent
from nanlint_server.ops.common.checks import check_shape, check_up_to, not_a_choice
from nanlint_server.ops.common.flows import Flow
from nanlint_server.ops.common.shapes import size_along
from nanlint_server.ops.events import Refusal, Refused
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep, most_along

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
TAKES_BETA = ("HardSigmoid", "Affine", "ScaledTanh")
TAKES_ALPHA = ("LeakyRelu", "ThresholdedRelu", "Elu", *TAKES_BETA)
# By their names in lower case: onnxruntime reads those of GRU and LSTM in any case.
ACTIVATIONS = {
    name.lower(): name for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", *TAKES_ALPHA)
}
_X, _W, _R, _BIAS, _LENGTHS, _HIDDEN, _MEMORY, _PEEPHOLES = range(8)


def _directions(op: OpContext) -> int:
    return 2 if op.get("direction") == "bidirectional" else 1


def _check_activations(op: OpContext) -> None:
    names, each = op.get("activations", ()), len(DEFAULT_ACTIVATIONS[op.name])
    wanted, is_plain = each * _directions(op), op.name == "RNN"
    # The default of RNN lists two, whatever the direction is.
    if names and len(names) != wanted and not (is_plain and len(names) == 2):
        message = f"`activations` needs {each} for each direction, so {wanted} here, not {len(names)}"
        raise op.bad_attribute("activations", message)
    for name in names[:wanted]:
        known = ACTIVATIONS.get(name.lower())
        if known is None or (is_plain and known != name):
            raise Refused(not_a_choice(op, "activations", name, list(ACTIVATIONS.values())))


def _check_attributes(op: OpContext) -> None:
    if op.get("hidden_size") is None:
        hint = "it is the size of the last axis of the third operand"
        raise Refused(Refusal("bad-attribute", f"`{op.name}` needs the attribute `hidden_size`", hint=hint))
    if op.get("hidden_size") < 0:
        raise op.bad_attribute("hidden_size", "`hidden_size` cannot be negative")
    if op.get("layout") not in (0, 1):
        raise op.bad_attribute("layout", "`layout` is 0 for steps first, or 1 for batch first")
    if op.name != "RNN" and not op.get("clip", 1) > 0:
        raise op.bad_attribute("clip", "`clip` must be above 0")
    _check_activations(op)


def recurrent_shape(op: OpContext) -> list[PartialShape]:
    _check_attributes(op)
    steps, batch, width = op.ranked(_X, 3, 3) or (None, None, None)
    directions, size, gates = _directions(op), op.get("hidden_size"), GATES[op.name]
    state: tuple[Dim | None, ...] = (directions, batch, size)
    sequence, state_axes = (steps, *state), "directions, batch, hidden_size"
    if op.get("layout"):
        steps, batch = batch, steps
        state, state_axes = (batch, directions, size), "batch, directions, hidden_size"
        sequence = (batch, steps, directions, size)
    rows = f"{gates} * hidden_size".removeprefix("1 * ")
    check_shape(op, _W, f"directions, {rows}, input size", (directions, gates * size, width))
    check_shape(op, _R, f"directions, {rows}, hidden_size", (directions, gates * size, size))
    check_shape(op, _BIAS, f"directions, {2 * gates} * hidden_size", (directions, 2 * gates * size))
    check_shape(op, _LENGTHS, "batch", (batch,))
    check_up_to(op, _LENGTHS, steps, "length", "the number of steps")
    check_shape(op, _HIDDEN, state_axes, state)
    check_shape(op, _MEMORY, state_axes, state)
    check_shape(op, _PEEPHOLES, "directions, 3 * hidden_size", (directions, 3 * size))
    return [sequence, state, state]


def _has_default_activations(op: OpContext) -> bool:
    usual = DEFAULT_ACTIVATIONS[op.name] * 2
    return all(a.lower() == b.lower() for a, b in zip(op.get("activations", ()), usual, strict=False))


def recurrent_bounds(op: OpContext) -> list[Bounds | None] | None:
    """A hidden state is a Tanh, a share of one, or for GRU a mix of one with the state before."""
    if not _has_default_activations(op):
        return None
    # The sums inside may overflow, and two of them then cancel to NaN.
    squashed = Bounds(-1, 1, True)
    mixed = hull([squashed, zero_if_absent(op, _HIDDEN)])
    sequence = mixed if op.name == "GRU" else squashed
    return [widened(sequence, 1e-3), widened(mixed if op.given(_LENGTHS) else sequence, 1e-3)]


def _nan_lasts(flow: Flow) -> bool:
    """Whether a NaN in this operand surely reaches this result, given that every step is taken."""
    op, operand = flow.op, flow.operand
    if operand == _MEMORY or (operand == _HIDDEN and op.name == "GRU"):
        # These reach the next state without passing a gate.
        return True
    # As onnxruntime adds the bias of a GRU or LSTM it clamps the sum, which turns a NaN into a number.
    if op.name != "RNN" and op.given(_BIAS):
        return False
    if operand in (_X, _HIDDEN):
        return True
    # One weight belongs to one gate, and the memory of an LSTM does not pass them all.
    if flow.output == 2 or operand == _PEEPHOLES:
        return False
    shape = op[_X].shape
    recurs = op.given(_HIDDEN) or (shape is not None and dims.low(shape[op.get("layout")]) > 1)
    return operand != _R or recurs


def recurrent_flow(flow: Flow) -> Taint | None:
    """An Inf may just saturate a gate, so only a NaN is proven to pass."""
    op, taint = flow.op, flow.taint
    is_usual = _has_default_activations(op) and op.get("clip") is None and not op.get("input_forget")
    if taint.proven == NAN and is_usual and not op.given(_LENGTHS) and _nan_lasts(flow):
        return scattered(taint, NAN, flow.mixed_kinds)
    return flow.maybe_somewhere()


def recurrent_envelope(step: ProofStep) -> list[Envelope | None]:
    """The results keep the walk's bounds. A gate holds two products and two biases before its activation."""
    op = step.op
    x, weights, recurrence, bias, _, first, _, peepholes = (step.operand(slot).peak for slot in range(8))
    found = recurrent_bounds(op)
    state = max(magnitude(found[0]), first) if found and found[0] and not peepholes else math.inf
    inputs, hidden = (most_along([size_along(op, slot, -1)]) for slot in (1, 2))
    gates = (inputs * x * weights + hidden * state * recurrence + 2 * bias) * (
        1 + step.sum_error(inputs + hidden)
    )
    return [Envelope(UNBOUNDED, inner=gates * (1 + 4 * dtypes.FLOATS[op.rounding].epsilon))] * len(op.dtypes)
